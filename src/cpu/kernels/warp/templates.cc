#include "cpu/kernels/warp/templates.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <optional>

#include "cpu/engine/cost.h"
#include "cpu/engine/tile_search.h"
#include "cpu/kernels/warp/passes.h"
#include "cpu/kernels/warp/separable.h"
#include "cpu/kernels/warp/spline.h"
#include "ops/elements.h"

namespace tilefold::cpu::warp {
namespace {

// A block's offsets have 32 bits.
bool has_small_planes(const WarpedArray& array) {
  int64_t span = 0;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis)
    span += std::abs(array.tensor.strides[2 + axis]) * (array.held[axis].size() - 1);
  return greater(span, volume_of(array.held)) < INT32_MAX;
}

class WarpKernel final : public Kernel {
 public:
  WarpKernel(const Request& request, int64_t cores, const std::optional<Blocking>& blocking)
      : work_(request.work), cores_(cores), blocking_(blocking) {
    if (blocking && Separable::may_serve(work_)) separable_.emplace(request);
  }

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const WarpCoordinates coordinates(work_, buffers);
    const Sizes& size = coordinates.warping().output_size;
    const bool forward = work_.direction == Direction::forward;
    const WarpedArray array =
        portable::warped_array(work_, forward ? buffers.source : buffers.result);
    const Pass pass{work_,
                    buffers,
                    options,
                    coordinates,
                    array,
                    {0, work_.batch},
                    {{{0, size[0]}, {0, size[1]}, {0, size[2]}}},
                    cores_};
    if (forward) return run_forward(pass);
    if (buffers[kGridGradient].data != nullptr) {
      const WarpedArray input = portable::warped_array(work_, buffers[kSavedInput]);
      run_pass(with_array(pass, input, pass.samples, pass.box), differentiate_in_blocks,
               differentiate_plainly);
    }
    if (buffers.result.data != nullptr && work_.result_elements() > 0) run_backward(pass);
  }

  int64_t table_bytes() const override { return separable_ ? separable_->table_bytes() : 0; }

 private:
  void run_forward(const Pass& pass) const {
    if (const auto rest = separable_ ? separable_->run(pass) : std::nullopt) {
      for (const WarpBox& box : *rest)
        run_pass(with_array(pass, pass.array, pass.samples, box), sample_in_blocks, sample_plainly);
    } else if (has_spline(pass)) {
      for_each_spline(pass, [&](Spline& spline, const Pass& over_coefficients) {
        spline.compute();
        run_pass(over_coefficients, sample_in_blocks, sample_plainly);
      });
    } else {
      run_pass(pass, sample_in_blocks, sample_plainly);
    }
  }

  void run_backward(const Pass& pass) const {
    if (!has_spline(pass)) return run_pass(pass, scatter_in_blocks, scatter_plainly);
    for_each_spline(pass, [&](Spline& spline, const Pass& over_coefficients) {
      run_pass(over_coefficients, scatter_in_blocks, scatter_plainly);
      spline.write_gradient();
    });
  }

  static bool has_spline(const Pass& pass) {
    return pass.coordinates.warping().filter == Warping::Filter::spline && volume_of(pass.box) > 0;
  }

  void for_each_spline(const Pass& pass, const auto& visit) const {
    for (int64_t sample = 0; sample < work_.batch; ++sample) {
      const Pass one = with_array(pass, pass.array, {sample, sample + 1}, pass.box);
      Spline spline(one, blocking_ ? blocking_->target : Target::scalar);
      visit(spline, with_array(one, spline.coefficients(), one.samples, one.box));
    }
  }

  void run_pass(const Pass& pass, void (*in_blocks)(const Pass&, const Blocking&),
                void (*plainly)(const Pass&)) const {
    blocking_&& has_small_planes(pass.array) ? in_blocks(pass, *blocking_) : plainly(pass);
  }

  Work work_;
  int64_t cores_;
  std::optional<Blocking> blocking_;
  std::optional<Separable> separable_;
};

double taps_of(const Work& work) {
  return std::pow(std::get<Warping>(work.kind).taps(), work.spatial_axes);
}

std::optional<Declined> why_not_blocks(const Work& work, Target target) {
  const auto& warping = std::get<Warping>(work.kind);
  if (target == Target::scalar) return decline("needs vectors");
  if (warping.has_grid && work.dtype == DType::float64) return decline("takes no grid of float64");
  if (work.direction == Direction::backward && work.dtype == DType::float64)
    return decline("takes no gradients in float64");
  if (work.source_elements() == 0 || work.result_elements() == 0)
    return decline("takes no empty tensor");
  if (std::ranges::max(warping.whole_input_size) > kLongestAxis)
    return decline("takes axes of at most {} elements", kLongestAxis);
  if (warping.filter == Warping::Filter::vote && size_of(work.dtype) == 8 &&
      static_cast<int64_t>(warping.fill_bits) != static_cast<int32_t>(warping.fill_bits)) {
    return decline("takes a fill of at most 32 bits");
  }
  return std::nullopt;
}

// Cubes keep what a rotated tile reads within the second-level cache.
TileRules tile_rules(const Work& work) {
  const auto& warping = std::get<Warping>(work.kind);
  const Sizes& size = warping.output_size;
  const Sizes block = block_shape(size, widest_block(warping));
  const int64_t channels =
      lesser(work.source_channels, work.layout == Layout::channels_last ? kMostChannels : 8);
  const int64_t blocks_across = widest_block(warping) < 64 ? 2 : 1;
  const int64_t rows = work.spatial_axes == 3 ? 32 : warping.has_grid ? 128 : 512;
  const auto side = [&](int axis, int64_t most) {
    return lesser(size[axis], round_up(most, block[axis]));
  };
  const int64_t samples = clamped(8 * kBlockResults / product(size), 1, work.batch);
  TileRules rules{.largest = {samples, side(0, 16), side(1, greater(rows, 4 * block[1])),
                              side(2, blocks_across * block[2]), channels},
                  .smallest = {1, block[0], block[1], block[2], channels},
                  .unit = {1, block[0], block[1], block[2], 1},
                  .extent = {work.batch, size[0], size[1], size[2], work.source_channels},
                  .most_bytes = real(kMaxTileBytes)};
  // A grid is read in its own order.
  if (warping.has_grid && work.spatial_axes == 2) rules.largest[kWidth] = side(2, 16 * block[2]);
  return rules;
}

}  // namespace

Admission admit_blocks(const Request& request) {
  const Work& work = request.work;
  const Machine machine(request.platform);
  if (auto declined = why_not_blocks(work, machine.target)) return *declined;
  const TileRules rules = tile_rules(work);
  const double vectors = real(product(rules.extent)) / (vector_bytes(machine.target) / 4.0);
  const auto estimate = [&](const TileSize& tile) {
    Cost cost(machine.target);
    cost.add(CostTerm::tile, real(Tiling{rules.extent, tile}.count()));
    cost.add(CostTerm::gather_vector, vectors * work.spatial_axes);
    cost.add(CostTerm::gather_tap_vector, vectors * taps_of(work));
    return Estimate{cost};
  };
  const std::optional<TileChoice> choice =
      find_tile(rules, machine.cores, request.alternative, estimate);
  if (!choice) return decline("finds no tile");
  std::vector<Fact> facts;
  describe(choice->tiling, choice->threads, facts);
  facts.push_back({"index_bits", int64_t{32}});
  choice->cost.describe(choice->threads, facts);
  const Blocking blocking{machine.target, choice->tiling.size};
  return Admitted{std::move(facts),
                  std::make_shared<WarpKernel>(request, choice->threads, blocking),
                  choice->cost.total_ns()};
}

Admission admit_general(const Request& request) {
  const Work& work = request.work;
  const double positions =
      real(work.batch) * real(product(std::get<Warping>(work.kind).output_size));
  Cost cost(target_of(request.platform));
  // It also pays for a tile, so that the smallest calls have the bits of the others.
  cost.add(CostTerm::tile, real(work.batch) * real(greater(work.source_channels, 1)));
  cost.add(CostTerm::simt_decision_place, positions);
  cost.add(CostTerm::simt_decision_tap, positions * real(work.source_channels) * taps_of(work));
  const int64_t cores = useful_cores(cost.total_ns(), integer_figure(request.platform, "cores"));
  std::vector<Fact> facts{{"cores", cores}, {"index_bits", int64_t{64}}};
  cost.describe(cores, facts);
  return Admitted{std::move(facts), std::make_shared<WarpKernel>(request, cores, std::nullopt),
                  cost.total_ns()};
}

}  // namespace tilefold::cpu::warp
