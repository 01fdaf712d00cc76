#include "cpu/kernels/warp/block_stage.h"

#include <cmath>
#include <utility>

#include "cpu/engine/fetch_ahead.h"

namespace tilefold::cpu::warp {

int64_t widest_block(const Warping& warping) {
  // A grid and a displacement are read, or enlarged, by whole rows.
  if (warping.has_grid || warping.has_displacement()) return kBlockResults;
  return warping.output_size[0] > 1 ? 32 : 64;
}

Sizes block_shape(const Sizes& box, int64_t widest) {
  const int64_t pieces = ceil_divide(box[2], widest);
  const int64_t width = pieces == 1 ? box[2] : round_up(ceil_divide(box[2], pieces), kWidestVector);
  const int64_t height = lesser(box[1], kBlockResults / width);
  return {lesser(box[0], kBlockResults / (width * height)), height, width};
}

Windows::Windows(const Work& work, const WarpedArray& its_array, bool with_slopes)
    : warping(std::get<Warping>(work.kind)),
      array(its_array),
      first_axis(kMaxSpatialAxes - work.spatial_axes),
      taps(warping.taps()),
      depth_taps(first_axis == 0 ? taps : 1),
      has_slopes(with_slopes),
      is_wide(portable::is_wide(warping, work.dtype)),
      is_adjacent(array.tensor.strides[4] == 1 && array.held[2].size() >= taps) {
  for (int axis = first_axis; axis < kMaxSpatialAxes; ++axis) {
    for (int tap = 0; tap < taps; ++tap)
      steps[axis][tap] = lesser(tap, array.held[axis].size() - 1) * array.tensor.strides[2 + axis];
  }
  last_row = steps[0][taps - 1] + steps[1][taps - 1];
  roomy_end = 2 - 16 / size_of(array.dtype);
  for (int axis = first_axis; axis < kMaxSpatialAxes; ++axis) {
    const int64_t last = (array.held[axis].size() - 1) * array.tensor.strides[2 + axis];
    roomy_end += greater(last - steps[axis][taps - 1], 0);
  }
}

BlockStage::BlockStage(const Pass& pass, Target target, bool with_slopes)
    : pass_(pass),
      target_(target),
      element_bytes_(size_of(pass.work.dtype)),
      primitives_(vector_primitives(target, pass.array.dtype)),
      windows_(pass.work, pass.array, with_slopes) {}

void BlockStage::run(const StageCall& call) {
  scratch_ = reinterpret_cast<Scratch*>(call.scratch);
  WarpBox tile;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const Range range = call.tile[kDepth + axis];
    tile[axis] = {pass_.box[axis].begin + range.begin, pass_.box[axis].begin + range.end};
  }
  const Sizes shape =
      block_shape({tile[0].size(), tile[1].size(), tile[2].size()}, widest_block(windows_.warping));
  for (int64_t plane = call.tile[kPlanes].begin; plane < call.tile[kPlanes].end; ++plane)
    run_sample(pass_.samples.begin + plane, tile, shape, call.tile[kChannels]);
}

void BlockStage::run_sample(int64_t sample, const WarpBox& tile, const Sizes& shape,
                            Range channels) {
  const bool has_grid = windows_.warping.has_grid;
  const WarpMatrix matrix = has_grid ? WarpMatrix{} : pass_.coordinates.matrix(sample);
  // A grid is most often a flow, whose windows move on as its results do. A small plane stays in
  // the cache anyway.
  constexpr int64_t kSmallPlane = int64_t{1} << 17;
  constexpr int64_t kRowsAhead = 4;  // Of blocks.
  const int64_t grid_ahead = has_grid && volume_of(pass_.array.held) > kSmallPlane
                                 ? kRowsAhead * shape[1] * pass_.array.tensor.strides[3]
                                 : 0;
  constexpr int64_t kCachedBytes = int64_t{1} << 20;
  const int64_t position_bytes = pass_.work.batch * pass_.channels() * element_bytes_;
  const bool fetches_by_matrix =
      !has_grid && volume_of(pass_.array.held) > kCachedBytes / position_bytes;
  // An image's block is only a few rows high, and takes too little time to hide a wait for memory.
  const bool is_flat = windows_.first_axis == 1 && !has_grid;
  const double blocks_ahead = is_flat ? 2 : 1;
  const bool fetches_results = is_flat && volume_of(pass_.box) > kCachedBytes / position_bytes;
  const bool may_be_plain =
      !has_grid && !windows_.is_wide && !windows_.warping.has_displacement() && matrix.is_affine();
  scratch_->field.columns = {};
  start(sample, channels);
  Block& block = scratch_->block;
  Sizes first{tile[0].begin, tile[1].begin, tile[2].begin};
  while (first[0] < tile[0].end) {
    Sizes next = first;
    for (int axis = 2; axis >= 0; --axis) {
      block.box[axis] = {first[axis], lesser(first[axis] + shape[axis], tile[axis].end)};
    }
    for (int axis = 2; (next[axis] += shape[axis]) >= tile[axis].end && axis > 0; --axis)
      next[axis] = tile[axis].begin;
    block.count = volume_of(block.box);
    block.to_next = grid_ahead;
    for (int along = windows_.first_axis; along < kMaxSpatialAxes && fetches_by_matrix; ++along) {
      double move = 0;
      for (int axis = 0; axis < kMaxSpatialAxes; ++axis)
        move += matrix.rows[along][axis] * real(next[axis] - first[axis]) * blocks_ahead;
      if (std::abs(move) < real(kLongestAxis))
        block.to_next += static_cast<int64_t>(move) * pass_.array.tensor.strides[2 + along];
    }
    if (fetches_results && next[0] < tile[0].end) fetch_results(sample, channels, next, shape);
    const bool is_plain = may_be_plain && primitives_.find_plain_windows(windows_, matrix, block);
    unlisted_ = is_plain ? &matrix : nullptr;
    if (!is_plain) {
      has_grid ? find_grid_coordinates(sample) : find_coordinates(sample, matrix);
      if (!windows_.is_wide) primitives_.find_windows(windows_, block);
    }
    run_block(sample, channels);
    first = next;
  }
  finish(sample, channels);
}

// A tile's blocks write short pieces of many rows, and the hardware follows only long ones.
void BlockStage::fetch_results(int64_t sample, Range channels, const Sizes& first,
                               const Sizes& shape) const {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kLongPiece = 2048;
  const Strided& result = pass_.buffers.result;
  const int64_t bytes = shape[2] * result.strides[4] * element_bytes_;
  if (pass_.work.direction != Direction::forward || bytes <= 0 || bytes >= kLongPiece) return;
  const auto origin = reinterpret_cast<std::uintptr_t>(
      portable::address_in(result, element_bytes_, sample, channels.begin, first));
  for (int64_t plane = 0; plane < (result.strides[1] == 1 ? 1 : channels.size()); ++plane) {
    for (int64_t y = 0; y < shape[1]; ++y) {
      const std::uintptr_t row =
          origin + (plane * result.strides[1] + y * result.strides[3]) * element_bytes_;
      for (std::uintptr_t line = row & -kLineBytes; line < row + bytes; line += kLineBytes)
        prefetch_line(line);
    }
  }
}

void BlockStage::find_coordinates(int64_t sample, const WarpMatrix& matrix) {
  FieldRows* field = windows_.warping.has_displacement() ? &scratch_->field : nullptr;
  if (field != nullptr) primitives_.enlarge_field(pass_.coordinates, sample, block(), *field);
  primitives_.apply_matrix(pass_.coordinates, matrix, field, scratch_->block);
}

void BlockStage::find_grid_coordinates(int64_t sample) {
  Block& block = scratch_->block;
  const Strided& grid = pass_.coordinates.grid();
  const int first = windows_.first_axis;
  const int64_t axes = kMaxSpatialAxes - first;
  const bool is_plain = pass_.work.dtype == DType::float32 && grid.strides[1] == 1;
  const auto* entries =
      is_plain ? reinterpret_cast<float*>(in_place(grid, axes, sample, 0, true).data) : nullptr;
  if (entries == nullptr) {
    entries = scratch_->grid.data();
    read(Copier::widening(target_, pass_.work.dtype), grid, sample, {0, axes},
         scratch_->grid.data(), {axes, 1});
  }
  irregular_.count = 0;
  if (primitives_.unnormalize(pass_.coordinates, entries, block)) return;
  for (int64_t lane = 0; lane < block.count; ++lane) {
    double sum = 0;
    for (int axis = first; axis < kMaxSpatialAxes; ++axis) sum += block.coordinates[axis][lane];
    if (!std::isfinite(sum)) irregular_.lanes[irregular_.count++] = static_cast<std::int16_t>(lane);
  }
}

Destination BlockStage::in_place(const Strided& tensor, int64_t position_stride, int64_t sample,
                                 int64_t channel, bool as_one_row) const {
  const auto& [depth, height, width] = block().box;
  const auto& strides = tensor.strides;
  const bool is_aligned =
      (reinterpret_cast<std::uintptr_t>(tensor.data) & (element_bytes_ - 1)) == 0;
  const bool has_rows = is_aligned && strides[4] == position_stride &&
                        (depth.size() == 1 || strides[2] == height.size() * strides[3]);
  const bool is_one_row =
      block().count == width.size() || strides[3] == width.size() * position_stride;
  if (!has_rows || !(is_one_row || (!as_one_row && width.size() % kWidestVector == 0))) return {};
  return {portable::address_in(tensor, element_bytes_, sample, channel,
                               {depth.begin, height.begin, width.begin}),
          is_one_row ? block().count : width.size(), strides[3] * element_bytes_,
          strides[1] * element_bytes_};
}

void BlockStage::read(const Copier& copy, const Strided& tensor, int64_t sample, Range channels,
                      void* to, Packing packing) const {
  const auto& [depth, height, width] = block().box;
  const auto& strides = tensor.strides;
  const int64_t step = packing.position_stride;
  copy(portable::address_in(tensor, element_bytes_, sample, channels.begin,
                            {depth.begin, height.begin, width.begin}),
       to,
       {{width.size(), strides[4], step},
        {height.size(), strides[3], step * width.size()},
        {depth.size(), strides[2], step * height.size() * width.size()},
        {channels.size(), strides[1], packing.channel_stride}});
}

void BlockStage::write(const Copier& copy, const void* from, Packing packing, const Strided& tensor,
                       int64_t sample, Range channels) const {
  const auto& [depth, height, width] = block().box;
  const auto& strides = tensor.strides;
  const int64_t step = packing.position_stride;
  copy(from,
       portable::address_in(tensor, element_bytes_, sample, channels.begin,
                            {depth.begin, height.begin, width.begin}),
       {{width.size(), step, strides[4]},
        {height.size(), step * width.size(), strides[3]},
        {depth.size(), step * height.size() * width.size(), strides[2]},
        {channels.size(), packing.channel_stride, strides[1]}});
}

Sizes BlockStage::index_of(int64_t lane) const { return index_in(block().box, lane); }

portable::WarpTaps BlockStage::plain_taps(int64_t lane) {
  if (const WarpMatrix* matrix = std::exchange(unlisted_, nullptr))
    primitives_.apply_matrix(pass_.coordinates, *matrix, nullptr, scratch_->block);
  portable::WarpPoint point{};
  for (int axis = windows_.first_axis; axis < kMaxSpatialAxes; ++axis)
    point[axis] = block().coordinates[axis][lane];
  return {pass_.work, pass_.array, point};
}

bool BlockStage::has_zero_weight(int64_t lane) const {
  for (int axis = windows_.first_axis; axis < kMaxSpatialAxes; ++axis) {
    for (int tap = 0; tap < windows_.taps; ++tap) {
      if (block().weights[axis][tap][lane] == 0) return true;
    }
  }
  return false;
}

}  // namespace tilefold::cpu::warp
