#include "cpu/kernels/convolution/folding/estimate.h"

#include <algorithm>

#include "cpu/kernels/resample/planning/tile_cutter.h"

namespace tilefold::cpu::folding {
namespace {

using convolution::Count;
using convolution::Layer;
using convolution::pieces;

constexpr Sizes kOnce{1, 1, 1};

int64_t rounded_up(double value) { return static_cast<int64_t>(pieces(value, 1)); }

// Boxes that are too large to fit may also be too large to count in integers.
double elements_of(const TileSize& box) {
  double elements = 1;
  for (const int64_t size : box) elements *= Count(size);
  return elements;
}

// Moving a box between a link and a tensor with the sizes that `extent` names, and these channels.
void count_copy(const Tally& tally, const Layer& layer, int64_t convolution::LayerAxis::* extent,
                const TileSize& box, int64_t channels) {
  const std::array<double, 3> space{Count(box[kDepth]), Count(box[kHeight]), Count(box[kWidth])};
  const double positions = Count(box[kPlanes]) * space[0] * space[1] * space[2];
  convolution::count_memory(
      tally, layer, positions * Count(box[kChannels]),
      convolution::contiguous_run(layer, extent, space, box[kChannels], channels),
      Count(layer.batch) * Count(layer.product_of(extent)) * Count(channels));
  if (layer.layout == Layout::channels_last) {
    convolution::count_row_copies(tally, layer, positions, box[kChannels]);
    return;
  }
  convolution::count_layout_change(tally, layer, extent, space, positions, box[kChannels]);
}

// Building the table for this many results of an axis, as a tile comes to them.
void count_table(const Tally& tile, const Frame& frame, const Schedule& passes, int axis,
                 double results) {
  const Axis& along = frame.axis(axis);
  tile.add(CostTerm::listed_tap, results * Count(along.span(1)));
  if (axis == kWidth && passes.pass_over(kWidth)->kind == Pass::Kind::permute) {
    tile.add(CostTerm::compiled_tap, results * along.mean_taps() * Count(frame.channels));
  }
}

}  // namespace

ChainModel::ChainModel(const Work& work, const ChainPlan& plan, const Machine& machine,
                       const TileSize& size)
    : work_(work),
      geometry_(std::get<ResizedConvolution>(work.kind)),
      plan_(plan),
      machine_(machine),
      size_(size) {
  const auto is_idle = [&](int axis) {
    return plan.resize.frame.axis(axis).source_size() == 1 &&
           plan.resize.frame.axis(axis).result_size() == 1;
  };
  while (kept_axis_ < kWidth && is_idle(kept_axis_)) ++kept_axis_;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const AxisMap& resize = geometry_.resize[axis];
    const double outputs = Count(size[kDepth + axis]);
    const double ratio = resize.sources_per_result();
    const double shift = Count((geometry_.kernel[axis] - 1) * geometry_.dilation[axis]);
    pieces_[axis] = pieces(work.result_size[axis], outputs);
    resized_[axis] = std::min<double>(outputs + shift, Count(resize.result_size));
    const double span = (resized_[axis] - 1) * ratio + resize.mean_taps();
    inputs_[axis] = Count(resize.source_size);
    if (pieces_[axis] > 1) inputs_[axis] = std::min(span, inputs_[axis]);
    const bool keeps = kDepth + axis == kept_axis_ && size[kPlanes] == 1 && pieces_[axis] > 1;
    fresh_resized_[axis] = keeps ? std::min(outputs, resized_[axis]) : resized_[axis];
    fresh_inputs_[axis] = keeps ? std::min(outputs * ratio, inputs_[axis]) : inputs_[axis];
  }
}

double ChainModel::halo_in_tiles() const {
  const int axis = kept_axis_ - kDepth;
  // The plain order's halo is only resized again, which is a small part of its work.
  return plan_.order == Order::folded ? inputs_[axis] / fresh_inputs_[axis] - 1 : 0;
}

Estimate ChainModel::estimate(const Schedule& passes) const {
  return plan_.order == Order::folded ? estimate_folded(passes) : estimate_plain(passes);
}

TileSize ChainModel::whole(const Box& box, const Sizes& factors, int64_t channels) const {
  return {size_[kPlanes], rounded_up(box[0]) * factors[0], rounded_up(box[1]) * factors[1],
          rounded_up(box[2]) * factors[2], channels};
}

double ChainModel::bytes_of(const TileSize& box) const {
  return elements_of(box) * Count(plan_.layer.lane_bytes);
}

// What is kept is moved, and then all of it is passed over once more than the products count.
void ChainModel::count_link(const Tally& tile, const TileSize& all, const TileSize& fresh,
                            double bytes) const {
  const double lanes = Count(plan_.layer.lanes);
  const double moved = (elements_of(all) - elements_of(fresh)) / lanes;
  tile.add(CostTerm::copy_vector, moved);
  count_spills(tile, elements_of(all) / lanes + moved,
               static_cast<int64_t>(std::min(bytes, 0x1p60)), machine_);
}

Estimate ChainModel::estimate_folded(const Schedule& passes) const {
  const Frame& frame = plan_.resize.frame;
  const TileSize link = whole(inputs_, geometry_.kernel, size_[kChannels]);
  const TileSize fresh = whole(fresh_inputs_, geometry_.kernel, size_[kChannels]);

  // Halos that are not kept are multiplied again, as if the input were that much longer.
  Layer layer = plan_.layer;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    layer.axes[axis].input = rounded_up(std::min(pieces_[axis] * fresh_inputs_[axis], 0x1p40));
    layer.axes[axis].output = saturating_product(layer.axes[axis].input, geometry_.kernel[axis]);
  }
  Estimate estimate = convolution::estimate_phases(layer, plan_.panels, fresh);
  const Footprint footprint = footprint_of(frame, passes, size_, layer.lanes);
  estimate.bytes = estimate.bytes * elements_of(link) / elements_of(fresh) +
                   kLinkGrowth * bytes_of(link) + kLinkGrowth * bytes_of(size_) +
                   Count(footprint.scratch_bytes);
  if (footprint.table_taps > kMaxTableTaps) estimate.bytes += convolution::kMaxLayerTileBytes;

  const Tally tile(estimate.cost, Count(work_.result_elements()) / elements_of(size_));
  count_passes(tile, frame, passes, size_, link, footprint.scratch_bytes, layer.lanes, machine_);
  tile.add(CostTerm::tile);
  tile.add(CostTerm::pass, passes.size() + 1);
  count_link(tile, link, fresh, bytes_of(link) + Count(footprint.scratch_bytes));
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    // A plan keeps the tables of an axis unless it is long and its taps never repeat.
    const Axis& along = frame.axis(kDepth + axis);
    const double table_bytes = Count(along.result_size()) * along.mean_taps() * sizeof(Tap);
    if (along.period() == 0 && table_bytes > Count(kMaxPlanTableBytes)) {
      count_table(tile, frame, passes, kDepth + axis, Count(size_[kDepth + axis]));
    }
    layer.axes[axis].output = work_.result_size[axis];
  }
  count_copy(tile, layer, &convolution::LayerAxis::output, size_, work_.result_channels);
  return estimate;
}

Estimate ChainModel::estimate_plain(const Schedule& passes) const {
  const Frame& frame = plan_.resize.frame;
  Layer layer = plan_.layer;
  const int64_t channels = plan_.panels.depthwise ? size_[kChannels] : layer.inputs;
  const TileSize loaded = whole(inputs_, kOnce, channels);
  const TileSize link = whole(resized_, kOnce, channels);
  const TileSize fresh = whole(fresh_resized_, kOnce, channels);

  Estimate estimate = convolution::estimate_phases(layer, plan_.panels, size_);
  const Footprint footprint = footprint_of(frame, passes, link, layer.lanes);
  estimate.bytes +=
      kLinkGrowth * (bytes_of(loaded) + bytes_of(link)) + Count(footprint.scratch_bytes);
  if (footprint.table_taps > kMaxTableTaps) estimate.bytes += convolution::kMaxLayerTileBytes;

  const Tally tile(estimate.cost, pieces(work_.batch, size_[kPlanes]) * pieces_[0] * pieces_[1] *
                                      pieces_[2] *
                                      pieces(work_.source_channels * plan_.repeats, channels));
  count_passes(tile, frame, passes, fresh, loaded, footprint.scratch_bytes, layer.lanes, machine_);
  tile.add(CostTerm::tile);
  tile.add(CostTerm::pass, passes.size() + 1);
  count_link(tile, link, fresh, bytes_of(link) + bytes_of(loaded));
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    // A tile with its halo is no piece of a tiling, so the tile builds its own tables. Only the
    // fastest axis counts, since a table of a slower axis serves many tiles.
    const bool repeats = frame.axis(kDepth + axis).period() > 0 && pieces_[axis] > 8;
    if (pieces_[axis] > 1 && kDepth + axis == kept_axis_ && !repeats) {
      count_table(tile, frame, passes, kDepth + axis, fresh_resized_[axis]);
    }
    layer.axes[axis].input = work_.source_size[axis];
  }
  count_copy(tile, layer, &convolution::LayerAxis::input, whole(fresh_inputs_, kOnce, channels),
             work_.source_channels);
  return estimate;
}

}  // namespace tilefold::cpu::folding
