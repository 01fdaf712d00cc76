#include "cpu/kernels/image/stages.h"

#include <array>
#include <cstring>
#include <span>

namespace tilefold::cpu::image {
namespace {

class ImageStage : public Stage {
 public:
  explicit ImageStage(const Job& job) : job_(job), columns_(column_axis(job.is_planar)) {}

  int64_t element_bytes() const override { return 1; }
  int64_t source_slack(const Tile& /*tile*/, const Tile& /*sources*/) const override {
    return kSlackBytes;
  }

 protected:
  static bool is_first(const StageCall& call) { return call.source.view.data == nullptr; }
  bool premultiplies(const StageCall& call) const {
    return is_first(call) && job_.resize.premultiplies;
  }

  Patch source_of(const StageCall& call) const {
    return patch_of(call.source, call.sources, job_.source, job_.source_image_stride);
  }
  Patch result_of(const StageCall& call) const {
    return patch_of(call.result, call.tile, job_.result, job_.result_image_stride);
  }

  // A dense copy, premultiplied if this stage is the one to do that.
  Patch staged(const StageCall& call, const Patch& source, std::byte* scratch) const {
    const Patch copy =
        Patch::in_scratch(scratch, source.rows, source.width, source.channels, job_.is_planar);
    job_.primitives.copy(source, copy);
    if (premultiplies(call)) job_.primitives.premultiply(copy);
    return copy;
  }

  // Planar channels go through a pass one by one.
  int64_t planes() const { return job_.is_planar ? job_.source.channels : 1; }
  Patch plane_of(const Patch& patch, int64_t plane) const {
    return job_.is_planar ? patch.some_channels(plane, 1) : patch;
  }

  const Job& job() const { return job_; }
  TileAxis columns() const { return columns_; }

 private:
  Patch patch_of(const TileData& link, const Tile& box, Patch tensor, int64_t image_stride) const {
    if (link.view.data != nullptr) {
      return Patch::in_scratch(link.view.data, box[kHeight].size(), box[columns_].size(),
                               job_.source.channels, job_.is_planar);
    }
    tensor.data += box[kPlanes].begin * image_stride;
    return tensor.part(box[kHeight], box[columns_]);
  }

  const Job& job_;
  TileAxis columns_;
};

// The channels that go through the width's pass together.
int64_t band_channels(const Job& job) {
  if (job.is_planar) return 1;
  return job.resize.unused_channel && job.primitives.lanes > 0 ? 3 : job.source.channels;
}

class WidthStage final : public ImageStage {
 public:
  explicit WidthStage(const Job& job) : ImageStage(job) {}

  Tile sources_of(const Tile& tile) const override {
    Tile sources = tile;
    sources[columns()] = job().tables.width.inputs_of(tile[columns()]);
    return sources;
  }

  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& sources) override {
    const int64_t width = sources[columns()].size();
    return pass_bytes(width) + band_rows() * width * band_channels(job());
  }

  void run(const StageCall& call) override {
    const Patch source = source_of(call);
    const Patch result = result_of(call);
    const int64_t channels = band_channels(job());
    for (int64_t plane = 0; plane < planes(); ++plane) {
      for (int64_t first = 0; first < source.rows; first += band_rows()) {
        const Range rows{first, lesser(first + band_rows(), source.rows)};
        Patch band = source.some_channels(plane, channels).part(rows, {0, source.width});
        const Patch next = rows_below(call, band, rows.end);
        if (premultiplies(call) || !suits_width_pass(band)) {
          band = staged(call, band, call.scratch + pass_bytes(source.width));
        }
        job().primitives.resize_width(
            {job().tables.width, call.tile[columns()], call.sources[columns()].begin, band,
             result.some_channels(plane, channels).part(rows, {0, result.width}), call.scratch,
             next});
      }
    }
  }

 private:
  // The band after one that ends at this row of the tile, if that is in the source; or the same.
  Patch rows_below(const StageCall& call, const Patch& band, int64_t end) const {
    const int64_t left = job().source.rows - call.sources[kHeight].begin - end;
    if (!is_first(call) || left <= 0) return band;
    return band.part({band.rows, band.rows + lesser(left, band_rows())}, {0, band.width});
  }
  int64_t band_rows() const { return job().primitives.band_rows(band_channels(job())); }
  int64_t pass_bytes(int64_t width) const {
    const int64_t lanes = job().primitives.lanes;
    if (lanes == 0) return 0;
    return width_scratch_bytes(transposed_inputs(job().tables.width, lanes, width), lanes);
  }
};

class HeightStage final : public ImageStage {
 public:
  HeightStage(const Job& job, bool follows_width)
      : ImageStage(job),
        follows_width_(follows_width),
        band_rows_(follows_width ? job.primitives.band_rows(band_channels(job)) : 1) {}

  // Rounded up, so that what the next tile adds to the link is whole bands.
  Tile sources_of(const Tile& tile) const override {
    const WindowTable& table = job().tables.height;
    const Range rows = table.inputs_of(tile[kHeight]);
    const int64_t top = table.windows.front().begin;
    Tile sources = tile;
    sources[kHeight] = {
        rows.begin, lesser(top + round_up(rows.end - top, band_rows_), table.windows.back().end)};
    return sources;
  }

  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& sources) override {
    if (follows_width_ || !must_stage()) return 0;
    return sources[kHeight].size() * strip_width(sources) * job().source.channels;
  }

  void run(const StageCall& call) override {
    const Patch source = source_of(call);
    const Patch result = result_of(call);
    const bool stages = is_first(call) && must_stage();
    const int64_t width = stages ? strip_width(call.sources) : source.width;
    for (int64_t first = 0; first < source.width; first += width) {
      const Range strip{first, lesser(first + width, source.width)};
      Patch from = source.part({0, source.rows}, strip);
      if (stages) from = staged(call, from, call.scratch);
      for (int64_t plane = 0; plane < planes(); ++plane) {
        job().primitives.resize_height({job().tables.height,
                                        call.tile[kHeight],
                                        call.sources[kHeight].begin,
                                        plane_of(from, plane),
                                        plane_of(result.part({0, result.rows}, strip), plane),
                                        nullptr,
                                        {}});
      }
    }
  }

 private:
  bool must_stage() const {
    return job().resize.premultiplies || job().source.row_list != nullptr ||
           !plane_of(job().source, 0).is_interleaved();
  }
  int64_t strip_width(const Tile& sources) const {
    const int64_t column_bytes = sources[kHeight].size() * job().source.channels;
    return clamped(kStagedBytes / column_bytes, 1, sources[columns()].size());
  }

  bool follows_width_;
  int64_t band_rows_;
};

// Always the first stage.
class NearestStage final : public ImageStage {
 public:
  using ImageStage::ImageStage;

  Tile sources_of(const Tile& tile) const override {
    Tile sources = tile;
    sources[kHeight] = job().tables.height.inputs_of(tile[kHeight]);
    sources[columns()] = job().tables.width.inputs_of(tile[columns()]);
    return sources;
  }
  int64_t scratch_bytes(const Tile& tile, const Tile& /*sources*/) override {
    return tile[columns()].size() * int64_t{sizeof(int64_t)};
  }

  void run(const StageCall& call) override {
    const Window* const rows = &job().tables.height.windows[call.tile[kHeight].begin];
    const Window* const picks = &job().tables.width.windows[call.tile[columns()].begin];
    const std::span offsets(reinterpret_cast<int64_t*>(call.scratch), call.tile[columns()].size());
    for (std::size_t x = 0; x < offsets.size(); ++x) {
      offsets[x] = (picks[x].first - picks[0].first) * job().source.pixel_stride;
    }
    for (int64_t plane = 0; plane < planes(); ++plane) {
      const Patch source = plane_of(source_of(call), plane);
      const Patch result = plane_of(result_of(call), plane);
      constexpr std::array kPickers{pick<1>, pick<2>, pick<3>, pick<4>};
      for (int64_t y = 0; y < result.rows; ++y) {
        if (y > 0 && rows[y].first == rows[y - 1].first) {
          std::memcpy(result.row(y), result.row(y - 1), result.row_bytes());
        } else {
          kPickers[source.channels - 1](source.row(rows[y].first - rows[0].first), offsets,
                                        source.channel_stride, result.row(y));
        }
      }
    }
  }

 private:
  template <int kCount>
  static void pick(const std::uint8_t* row, std::span<const int64_t> offsets,
                   int64_t channel_stride, std::uint8_t* to) {
    if (kCount == 1 || channel_stride == 1) {
      const std::size_t count = offsets.size();
#pragma GCC unroll 4
      for (std::size_t x = 0; x < count; ++x) {
        std::memcpy(to + x * kCount, row + offsets[x], kCount);
      }
      return;
    }
    for (const int64_t offset : offsets) {
      for (int channel = 0; channel < kCount; ++channel)
        *to++ = row[offset + channel * channel_stride];
    }
  }
};

// Undoes premultiplication, flips, rearranges and normalizes. Always the last stage.
class WriteStage final : public ImageStage {
 public:
  using ImageStage::ImageStage;

  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t scratch_bytes(const Tile& tile, const Tile& /*sources*/) override {
    return product(extent_of(tile));
  }

  void run(const StageCall& call) override {
    Patch from = source_of(call);
    Patch to = result_of(call);
    if (job().resize.premultiplies) {
      if (is_first(call)) from = staged(call, from, call.scratch);
      job().primitives.unpremultiply(from);
    }
    // Vectors write forward, so it is the source that is read backward.
    if (to.pixel_stride < 0) {
      from = from.mirrored();
      to = to.mirrored();
    }
    const bool to_planes = to.is_planar(size_of(job().dtype));
    if (job().dtype != DType::uint8 && !(to_planes ? from.is_planar() : from.is_interleaved())) {
      const Patch arranged =
          Patch::in_scratch(call.scratch, from.rows, from.width, from.channels, to_planes);
      job().primitives.copy(from, arranged);
      from = arranged;
    }
    write_pixels(job(), from, job().resize.bias, to);
  }
};

// In place of the write stage, for a result of patches. A tile is whole blocks of them.
//
// A patch's rows are too short for vectors. So its bytes are first gathered in the result's order,
// and then normalized in one stretch.
class PatchStage final : public ImageStage {
 public:
  explicit PatchStage(const Job& job)
      : ImageStage(job),
        patches_(job.resize.patches),
        block_(patches_.block()),
        values_(int64_t{patches_.side} * patches_.side),
        span_(greater(kColumnsAtOnce / block_, 1) * block_) {}

  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) override {
    return 2 * part_bytes();
  }

  void run(const StageCall& call) override {
    const int64_t width = job().resize.picture[1];
    const bool flips = job().resize.flips;
    const Patch from = flips ? source_of(call).mirrored() : source_of(call);
    const int64_t first_column =
        flips ? width - call.tile[columns()].end : call.tile[columns()].begin;
    Patch result = job().result;
    result.data += call.tile[kPlanes].begin * job().result_image_stride;
    for (int64_t top = 0; top < from.rows; top += block_) {
      for (int64_t left = 0; left < from.width; left += span_) {
        const Patch blocks =
            from.part({top, top + block_}, {left, lesser(left + span_, from.width)});
        const Patch bytes = gathered(blocks, call.scratch);
        const int64_t earlier_pixels =
            (call.tile[kHeight].begin + top) * width + (first_column + left) * block_;
        Patch to = bytes;
        to.row_stride = result.row_stride;
        to.pixel_stride = result.pixel_stride;
        to.channel_stride = patches_.frames * values_ * result.pixel_stride;
        for (int64_t frame = 0; frame < patches_.frames; ++frame) {
          to.data = result.row(earlier_pixels / values_) + frame * values_ * result.pixel_stride;
          write_pixels(job(), bytes, job().resize.bias, to);
        }
      }
    }
  }

 private:
  // Their results stay in the cache from one channel and frame to the next.
  static constexpr int64_t kColumnsAtOnce = 256;

  int64_t part_bytes() const { return block_ * span_ * job().source.channels + kSlackBytes; }

  // A planar row for each patch of some blocks that lie side by side.
  Patch gathered(const Patch& blocks, std::byte* scratch) const {
    const int64_t side = patches_.side;
    const int64_t channels = blocks.channels;
    const Patch planes = Patch::in_scratch(scratch, block_, blocks.width, channels, true);
    job().primitives.copy(blocks, planes);
    const Patch rows = Patch::in_scratch(scratch + part_bytes(), block_ * blocks.width / values_,
                                         values_, channels, true);
    std::uint8_t* to = rows.data;
    for (int64_t patch = 0; patch < rows.rows; ++patch) {
      const int64_t merge = patches_.merge;
      const int64_t left = patch / (merge * merge) * block_ + patch % merge * side;
      const std::uint8_t* const corner = planes.row(patch / merge % merge * side) + left;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const std::uint8_t* from = corner + channel * planes.channel_stride;
        for (int64_t y = 0; y < side; ++y, from += planes.row_stride, to += side) {
          // What a copy writes past a row is replaced by the next.
          for (int64_t x = 0; x < side; x += kBlockBytes)
            std::memcpy(to + x, from + x, kBlockBytes);
        }
      }
    }
    return rows;
  }

  ImagePatches patches_;
  int64_t block_;
  int64_t values_;  // In one channel of a patch.
  int64_t span_;    // Columns that are gathered together.
};

}  // namespace

void walk_through_stages(const Job& job, const SweepPart& part) {
  const bool is_nearest = job.resize.width.filter == ImageFilter::nearest;
  const bool resizes_width = !is_nearest && !job.tables.width.windows.empty();
  const bool resizes_height = !is_nearest && !job.tables.height.windows.empty();
  const bool is_dense = job.is_planar ? job.result.is_planar() : job.result.is_interleaved();
  NearestStage nearest(job);
  WidthStage width(job);
  HeightStage height(job, resizes_width && !job.resize.height_first);
  WriteStage write(job);
  PatchStage patches(job);

  std::array<Stage*, 3> chain{};
  std::size_t length = 0;
  if (is_nearest) chain[length++] = &nearest;
  if (resizes_height && job.resize.height_first) chain[length++] = &height;
  if (resizes_width) chain[length++] = &width;
  if (resizes_height && !job.resize.height_first) chain[length++] = &height;
  if (job.resize.patches.side > 0) {
    chain[length++] = &patches;
  } else if (length == 0 || !is_dense || job.dtype != DType::uint8 || job.resize.premultiplies) {
    chain[length++] = &write;
  }
  if (length == 1) part.through({chain[0]});
  if (length == 2) part.through({chain[0], chain[1]});
  if (length == 3) part.through({chain[0], chain[1], chain[2]});
}

void write_pixels(const Job& job, const Patch& from, const Levels& bias, const Patch& to) {
  if (job.dtype == DType::uint8) {
    job.primitives.copy(from, to);
  } else {
    job.primitives.normalize(from, job.resize.scale.data(), bias.data(), job.dtype, to);
  }
}

}  // namespace tilefold::cpu::image
