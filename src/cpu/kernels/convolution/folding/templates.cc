#include "cpu/kernels/convolution/folding/templates.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/engine/plain_kernel.h"
#include "cpu/kernels/convolution/folding/estimate.h"
#include "cpu/kernels/resample/planning/candidates.h"
#include "portable/resized_convolution.h"

namespace tilefold::cpu::folding {
namespace {

using convolution::Count;
using convolution::Layer;

const ResizedConvolution& geometry_of(const Work& work) {
  return std::get<ResizedConvolution>(work.kind);
}

// The order's products, as a transposed convolution.
Work products_of(Work work, Order order) {
  const ResizedConvolution geometry = geometry_of(work);
  Convolution convolution{.groups = geometry.groups, .kernel = geometry.kernel};
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    if (order == Order::folded) {
      convolution.stride[axis] = geometry.kernel[axis];
      work.result_size[axis] = work.source_size[axis] * geometry.kernel[axis];
    } else {
      convolution.dilation[axis] = geometry.dilation[axis];
      convolution.pad_before[axis] =
          (geometry.kernel[axis] - 1) * geometry.dilation[axis] - geometry.pad_before[axis];
      work.source_size[axis] = geometry.resize[axis].result_size;
    }
  }
  work.kind = convolution;
  return work;
}

// The order's resize, of one group's channels in a link.
Frame frame_of(const Work& work, const ChainPlan& plan) {
  const bool folds = plan.order == Order::folded;
  const AxisMaps maps =
      folds ? folded_maps(geometry_of(work), work.result_size) : geometry_of(work).resize;
  return {.reducer = WeightedSum{maps}.is_copy() ? Reducer::copy : Reducer::sum,
          .dtype = work.dtype == DType::float64 ? DType::float64 : DType::float32,
          .planes = work.batch,
          .channels = folds || plan.panels.depthwise ? plan.layer.outputs : plan.layer.inputs,
          .axes = {Axis(maps[0]), Axis(maps[1]), Axis(maps[2])}};
}

// Lanes run along the channels or, if those are few, along a row.
std::vector<Schedule> passes_for(const Frame& frame, int64_t lanes) {
  std::vector<Schedule> schedules = schedules_for(frame, Pass::Kind::combine);
  if (frame.channels >= lanes || frame.axis(kWidth).max_taps() > kMaxPermuteTaps) return schedules;
  for (const Schedule& schedule : schedules_for(frame, Pass::Kind::permute)) {
    if (schedule.pass_over(kWidth)->outer == kWidth) schedules.push_back(schedule);
  }
  return schedules;
}

class Planner {
 public:
  Planner(const Request& request, Order order, const Layer& layer)
      : work_(request.work), machine_(request.platform) {
    plan_.order = order;
    plan_.layer = layer;
    std::ranges::sort(plan_.layer.axes, {}, &convolution::LayerAxis::tensor_axis);
    plan_.layer.weight_lists_outputs_first = true;
    plan_.layer.flips_taps = order == Order::plain;
    (order == Order::folded ? plan_.layer.writes_link : plan_.layer.reads_link) = true;
    const int64_t most_repeats = order == Order::plain ? layer.lanes / 2 : 1;
    const bool depthwise = layer.inputs == 1 && layer.outputs <= most_repeats && layer.groups > 1;
    if (depthwise) {
      plan_.repeats = layer.outputs;
      plan_.layer.outputs *= std::exchange(plan_.layer.groups, 1);
    }
    plan_.panels = convolution::make_panels(plan_.layer, depthwise);
    plan_.resize.frame = frame_of(work_, plan_);
    plan_.resize.lanes = layer.lanes;
  }

  Admission admit() {
    if (!choose_panels_and_passes()) return convolution::decline_large_tile();
    const auto choice = search({&plan_.resize.schedule, 1}, plan_.layer.cores);
    if (!choice) return convolution::decline_large_tile();
    adopt(*choice);
    return Admitted{facts(*choice), make_kernel(work_, plan_), choice->cost.total_ns()};
  }

 private:
  using Found = std::optional<TileChoice>;

  // The layer with the whole chain's result, for the tile search.
  Layer with_result_size() const {
    Layer layer = plan_.layer;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      layer.axes[axis].output = work_.result_size[axis];
    }
    return layer;
  }

  // The cheapest of these passes that fits, or else the cheapest.
  std::pair<Estimate, const Schedule*> cheapest(std::span<const Schedule> passes,
                                                const TileSize& size) const {
    const ChainModel model(work_, plan_, machine_, size);
    const auto rank = [](const Estimate& estimate) {
      return std::pair(estimate.bytes > convolution::kMaxLayerTileBytes, estimate.cost.total_ns());
    };
    std::pair best(model.estimate(passes[0]), passes.data());
    for (const Schedule& other : passes.subspan(1)) {
      const Estimate estimate = model.estimate(other);
      if (rank(estimate) < rank(best.first)) best = {estimate, &other};
    }
    return best;
  }

  Found search(std::span<const Schedule> passes, int64_t cores) const {
    Layer layer = with_result_size();
    layer.cores = cores;
    return convolution::find_layer_tile(
        layer, convolution::tile_rules(layer, plan_.panels, {1, layer.batch}),
        [&](const TileSize& size) { return cheapest(passes, size).first; });
  }

  // For one core, since the passes fix the order of a sum. Narrower panels multiply more slowly,
  // but leave room in a link for more positions, and so for smaller halos.
  bool choose_panels_and_passes() {
    const std::vector<Schedule> passes = passes_for(plan_.resize.frame, plan_.layer.lanes);
    const bool narrows = plan_.order == Order::folded && !plan_.panels.depthwise;
    const int64_t narrowest = narrows ? plan_.layer.lanes : plan_.panels.width;
    Found best;
    int64_t best_width = 0;
    for (int64_t& width = plan_.panels.width; width >= narrowest;
         width = width / plan_.layer.lanes / 2 * plan_.layer.lanes) {
      const Found found = search(passes, 1);
      if (!found || (best && found->cost.total_ns() >= best->cost.total_ns())) continue;
      best = found;
      best_width = width;
      plan_.resize.schedule = *cheapest(passes, found->tiling.size).second;
    }
    plan_.panels.width = best_width;
    return best.has_value();
  }

  void adopt(const TileChoice& choice) {
    const ChainModel model(work_, plan_, machine_, choice.tiling.size);
    plan_.products = choice;
    Tiling& products = plan_.products.tiling;
    products.extent = convolution::output_extent(plan_.layer);
    Pipeline& resize = plan_.resize;
    resize.tiling = {resize.frame.result_extent(), choice.tiling.size};
    for (int axis = kDepth; axis <= kWidth; ++axis) {
      products.size[axis] = ceil_divide(products.extent[axis], choice.tiling.pieces(axis));
      if (choice.tiling.pieces(axis) == 1) resize.tiling.size[axis] = resize.tiling.extent[axis];
    }

    // Tiles follow each other so that they share what they can of a link.
    Sweep& sweep = plan_.sweep;
    sweep = {choice.tiling,
             choice.threads,
             plan_.layer.groups,
             {kDepth, kHeight, kWidth, kPlanes, kChannels, kGroups}};
    if (plan_.order == Order::plain && !plan_.panels.depthwise) {
      sweep.fastest_first = {kChannels, kDepth, kHeight, kWidth, kPlanes, kGroups};
    }
    // Each task starts with a whole halo, which must be a small part of it.
    constexpr double kWorkPerHalo = 24;
    const auto least = static_cast<int64_t>(std::clamp<double>(
        kWorkPerHalo * model.halo_in_tiles(), 1, Count(choice.tiling.pieces(model.kept_axis()))));
    const int64_t each_thread = ceil_divide(sweep.tiles(), sweep.cores);
    sweep.tiles_per_task = ceil_divide(each_thread, greater(each_thread / least, 1));
  }

  // Counts both the products and the resize, without halos.
  double multiply_adds(Order order) const {
    const ResizedConvolution& geometry = geometry_of(work_);
    const bool folds = order == Order::folded;
    const AxisMaps maps = folds ? folded_maps(geometry, work_.result_size) : geometry.resize;
    double resize = 0;
    double values = Count(folds ? work_.result_channels : work_.source_channels);
    for (const AxisMap& map : maps) values *= Count(map.source_size);
    for (const AxisMap& map : maps) {
      values *= Count(map.result_size) / Count(map.source_size);
      if (!map.is_identity()) resize += values * map.mean_taps();
    }
    const double products = Count(product(folds ? work_.source_size : work_.result_size)) *
                            Count(product(geometry.kernel)) * Count(work_.result_channels) *
                            Count(work_.source_channels / geometry.groups);
    return std::round(Count(work_.batch) * (products + resize));
  }

  std::vector<Fact> facts(const TileChoice& choice) const {
    std::vector<Fact> facts{{"multiply_adds_folded", multiply_adds(Order::folded)},
                            {"multiply_adds_plain", multiply_adds(Order::plain)},
                            {"passes", plan_.resize.schedule.to_string()},
                            {"panel", plan_.panels.width}};
    for (Fact& fact : convolution::facts_of(choice, with_result_size())) {
      if (fact.name != "phases") facts.push_back(std::move(fact));
    }
    return facts;
  }

  const Work& work_;
  Machine machine_;
  ChainPlan plan_;
};

Admission admit(const Request& request, Order order) {
  const Work products = products_of(request.work, order);
  auto layer =
      convolution::make_layer({request.problem, products, request.platform, request.alternative});
  if (auto* declined = std::get_if<Declined>(&layer)) return std::move(*declined);
  return Planner(request, order, std::get<Layer>(layer)).admit();
}

}  // namespace

Admission admit_folded(const Request& request) { return admit(request, Order::folded); }

Admission admit_plain(const Request& request) { return admit(request, Order::plain); }

Admission admit_general(const Request& request) {
  const Work& work = request.work;
  const auto& geometry = std::get<ResizedConvolution>(work.kind);
  double resize_taps = 1;
  for (const AxisMap& map : geometry.resize) resize_taps *= map.mean_taps();
  const int64_t inputs = work.source_channels / geometry.groups;
  const int64_t outputs = work.result_channels / geometry.groups;
  Cost cost(target_of(request.platform));
  const Tally each_tap(cost, static_cast<double>(work.result_elements()) *
                                 static_cast<double>(product(geometry.kernel)));
  each_tap.add(CostTerm::simt_tap, static_cast<double>(inputs));
  // A block of outputs shares the resize, whose weights come from their formulas.
  const Tally each_weight = each_tap.times(
      resize_taps / static_cast<double>(lesser(outputs, portable::ResizeAndConvolve::kBlock)));
  each_weight.add(CostTerm::listed_tap, kMaxSpatialAxes);
  each_weight.add(CostTerm::simt_tap, static_cast<double>(inputs));
  return cpu::admit_plain(request, cost, run_body<portable::ResizeAndConvolve>);
}

}  // namespace tilefold::cpu::folding
