#include "cpu/kernels/image/kernel.h"

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/engine/lazy.h"
#include "cpu/kernels/image/stages.h"

namespace tilefold::cpu::image {
namespace {

// A link of about this size stays in the second-level cache, beside the next.
constexpr int64_t kLinkBytes = int64_t{256} << 10;
constexpr int64_t kMostTileRows = 128;
// Keeps a staged band of rows well within a thread's memory.
constexpr int64_t kMostSourceColumns = int64_t{1} << 14;

double step_of(const ImageAxis& axis) { return std::max(axis.step, 0x1p-20); }

int64_t inputs_for(const ImageAxis& axis, int64_t positions) {
  const auto inputs = static_cast<int64_t>(static_cast<double>(positions) * step_of(axis));
  return lesser(inputs + longest_window(axis), axis.input_size);
}

int64_t positions_for(const ImageAxis& axis, int64_t inputs) {
  return greater(static_cast<int64_t>(static_cast<double>(inputs) / step_of(axis)), 1);
}

// Of an image that is a tensor's last two axes. An axis of one element has the stride 0 there.
Patch patch_of(const Strided& tensor, const Sizes& size, int64_t channels, int64_t element_bytes) {
  return {.data = reinterpret_cast<std::uint8_t*>(tensor.data),
          .rows = size[1],
          .width = size[2],
          .channels = channels,
          .row_stride = tensor.strides[3] * element_bytes,
          .pixel_stride = (size[2] > 1 ? tensor.strides[4] : channels) * element_bytes,
          .channel_stride = (channels > 1 ? tensor.strides[1] : 1) * element_bytes};
}

Range result_range(const ImageAxis& axis) {
  return {axis.result_origin, axis.result_origin + axis.kept.size()};
}

// The part of the result that is not zeros, as it is before the flip.
Patch picture_in(const Patch& result, const ImageResize& resize) {
  const Patch picture = result.part({0, resize.picture[0]}, {0, resize.picture[1]});
  return resize.flips ? picture.mirrored() : picture;
}

// What the stages see of an axis of the source.
Range source_range(const ImageAxis& axis, const WindowTable& table, int64_t size) {
  if (!table.windows.empty() || axis.kept.size() == 0) return {0, size};
  const Range inputs = axis.inputs_of(axis.kept);
  return {inputs.begin - axis.source_origin, inputs.end - axis.source_origin};
}

class ImageKernel final : public Kernel {
 public:
  ImageKernel(const Work& work, const Primitives& primitives, int64_t cores)
      : work_(work), primitives_(primitives), cores_(cores) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const auto& resize = std::get<ImageResize>(work_.kind);
    const ImageTables& tables = tables_.get(resize);
    const int64_t channels = work_.source_channels;
    const int64_t result_bytes = size_of(work_.dtype);
    Patch source = patch_of(buffers.source, work_.source_size, channels, 1)
                       .part(source_range(resize.height, tables.height, work_.source_size[1]),
                             source_range(resize.width, tables.width, work_.source_size[2]));
    if (!tables.used_rows.empty()) {
      source.row_list = tables.used_rows.data();
      source.rows = std::ssize(tables.used_rows);
    }
    const bool has_patches = resize.patches.side > 0;
    const Patch whole =
        patch_of(buffers.result, work_.result_size, work_.result_channels, result_bytes);
    const Job job{
        .resize = resize,
        .tables = tables,
        .primitives = primitives_,
        .dtype = work_.dtype,
        .source = source,
        .result = has_patches ? whole
                              : picture_in(whole, resize)
                                    .part(result_range(resize.height), result_range(resize.width)),
        .source_image_stride = buffers.source.strides[0],
        .result_image_stride = buffers.result.strides[has_patches ? 1 : 0] * result_bytes,
        .is_planar = std::abs(source.pixel_stride) < std::abs(source.channel_stride) &&
                     channels > 1 && !resize.premultiplies && !resize.unused_channel};

    const bool has_border = job.result.rows < whole.rows || job.result.width < whole.width;
    std::vector<std::uint8_t> border(has_border ? whole.width * channels : 0);
    if (job.result.rows > 0 && job.result.width > 0) {
      drive(sweep_of(work_, primitives_, job.is_planar, cores_), {}, options,
            [&](const SweepPart& part) { walk_through_stages(job, part); });
    }
    for (int64_t image = 0; has_border && image < work_.batch; ++image) {
      Patch result = whole;
      result.data += image * job.result_image_stride;
      write_border(job, result, border);
    }
  }

  int64_t table_bytes() const override {
    if (const ImageTables* tables = tables_.if_built()) return tables->bytes();
    const auto& resize = std::get<ImageResize>(work_.kind);
    const auto bytes = [](const ImageAxis& axis) {
      return axis.kept.size() * (int64_t{sizeof(Window)} + longest_window(axis) * 4);
    };
    return bytes(resize.height) + bytes(resize.width);
  }

 private:
  // Writes all but the kept part: the picture's grey, and the zeros beside the picture. `pixels`
  // has room for a row.
  static void write_border(const Job& job, const Patch& result, std::span<std::uint8_t> pixels) {
    const ImageResize& resize = job.resize;
    const auto fill_around = [&](const Patch& frame, Range rows, Range columns, const Levels& bias,
                                 std::uint8_t pixel) {
      std::ranges::fill(pixels, pixel);
      for (const Patch& side :
           {frame.part({0, rows.begin}, {0, frame.width}), frame.part(rows, {0, columns.begin}),
            frame.part(rows, {columns.end, frame.width}),
            frame.part({rows.end, frame.rows}, {0, frame.width})}) {
        if (side.rows == 0 || side.width == 0) continue;
        const Patch to = side.pixel_stride < 0 ? side.mirrored() : side;
        Patch from = Patch::in_scratch(pixels.data(), to.rows, to.width, to.channels,
                                       to.is_planar(size_of(job.dtype)));
        from.row_stride = 0;
        write_pixels(job, from, bias, to);
      }
    };
    fill_around(picture_in(result, resize), result_range(resize.height), result_range(resize.width),
                resize.bias, resize.fill);
    fill_around(result, {0, resize.picture[0]}, {0, resize.picture[1]}, {}, 0);
  }

  Work work_;
  Primitives primitives_;
  int64_t cores_;
  Lazy<ImageTables> tables_;
};

}  // namespace

int64_t longest_window(const ImageAxis& axis) {
  if (axis.only_shifts() || axis.filter == ImageFilter::nearest) return 1;
  const int64_t middle = axis.resized_size / 2;
  return axis.inputs_of({middle, middle + 1}).size() + 1;
}

Sweep sweep_of(const Work& work, const Primitives& primitives, bool is_planar, int64_t cores) {
  const auto& resize = std::get<ImageResize>(work.kind);
  const ImageAxis& height = resize.height;
  const int64_t channels = work.source_channels;
  const int64_t band = primitives.band_rows(is_planar ? 1 : channels);
  const int64_t block = resize.patches.block();  // No tile may cut one.
  const int64_t all_rows = greater(height.kept.size(), 1);
  const int64_t all_columns = greater(resize.width.kept.size(), 1);
  // With the width first, the link holds rows of the source, and the next tile reads the last rows
  // again.
  const bool has_halo = !resize.height_first && longest_window(height) > 1;
  const int64_t halo = has_halo ? longest_window(height) : 0;

  const auto link_row_bytes = [&](int64_t columns) {
    return channels *
           (resize.height_first ? greater(inputs_for(resize.width, columns), columns) : columns);
  };
  // Narrower than this, vectors would be wasted.
  const int64_t fewest_columns = primitives.lanes > 0 ? 4 * primitives.lanes : 1;
  int64_t pieces = ceil_divide(all_columns, positions_for(resize.width, kMostSourceColumns));
  while (all_columns / pieces >= 2 * fewest_columns &&
         link_row_bytes(all_columns / pieces) * (halo + 2 * greater(band, block)) >
             2 * kLinkBytes) {
    pieces += ceil_divide(pieces, 4);
  }
  const int64_t columns = round_up(ceil_divide(all_columns, pieces), block);

  const int64_t link_rows =
      greater(lesser(kLinkBytes / link_row_bytes(columns), kMostTileRows) / band, 1) * band;
  const int64_t share = ceil_divide(all_rows, ceil_divide(cores, work.batch * pieces));
  int64_t rows = lesser(lesser(link_rows, round_up(share, band)), all_rows);
  if (has_halo) {
    // In an enlargement, it is the write stage's link that is the larger.
    const int64_t most = lesser(positions_for(height, link_rows), 4 * link_rows);
    rows = ceil_divide(share, ceil_divide(share, most));
  }
  rows = greater(rows / block, 1) * block;

  Sweep sweep{.tiling = {.extent = {work.batch, 1, all_rows, 1, 1}, .size = {1, 1, rows, 1, 1}},
              .cores = cores,
              .fastest_first = {kHeight, kChannels, kWidth, kDepth, kPlanes, kGroups}};
  sweep.tiling.extent[column_axis(is_planar)] = all_columns;
  sweep.tiling.size[column_axis(is_planar)] = columns;
  sweep.tiling.extent[channel_axis(is_planar)] = channels;
  sweep.tiling.size[channel_axis(is_planar)] = channels;
  if (has_halo) {
    // A task computes its first halo anew, and ends within a band.
    const int64_t worthwhile = ceil_divide(positions_for(height, 16 * (halo + band)), rows);
    const int64_t each_core = ceil_divide(sweep.tiles(), cores);
    sweep.tiles_per_task = ceil_divide(each_core, greater(each_core / worthwhile, 1));
  }
  return sweep;
}

std::shared_ptr<const Kernel> make_kernel(const Work& work, const Primitives& primitives,
                                          int64_t cores) {
  return std::make_shared<ImageKernel>(work, primitives, cores);
}

}  // namespace tilefold::cpu::image
