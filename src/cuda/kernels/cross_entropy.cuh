// A resize with two taps on each axis, and then the cross-entropy or its gradient. No atomics.
//
//   forward    `losses_of_cells`: each target's loss, or each warp's total; then `add_totals`
//   backward   for a mean, those two for the total weight alone; `losses_of_cells` again, to save
//              16 bytes of each target; `gradient_of_cells`, which gathers from the saved targets
#pragma once

#include <cfloat>

#include "cuda/kernels/cells.cuh"
#include "portable/decision/loss.h"

namespace tilefold::cuda {

using portable::decision::Totals;
using LossCall = portable::decision::LossCall<float>;

inline constexpr float kLog2E = 1.4426950408889634F;

// One instruction, with an error of 2 units in the last place.
__device__ inline float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return std::exp2(x);
#endif
}

// Every lane gets the sum.
__device__ inline Totals sum_over_warp(Totals sums) {
  TILEFOLD_UNROLL
  for (int bits = kWarpThreads / 2; bits > 0; bits /= 2) {
    sums.loss += __shfl_xor_sync(kWholeWarp, sums.loss, bits);
    sums.weight += __shfl_xor_sync(kWholeWarp, sums.weight, bits);
  }
  return sums;
}

using BandValues = std::array<float, kBandRows>;

// For each row of a band, the sum of exp(score) over the classes is `exp(largest) * sum`.
struct Exponentials {
  BandValues largest;
  BandValues sums;
};

template <class Element>
__device__ Exponentials sum_exponentials(const Band<Element>& band, int classes) {
  Exponentials all{};
  // From a finite start, a score of -infinity adds 0, and only +infinity and NaN add a NaN.
  all.largest.fill(-FLT_MAX);
  TILEFOLD_KEEP_LOOP
  for (int first = 0; first < classes; first += kForwardClasses) {
    auto ends = band.read(first);
    TILEFOLD_UNROLL
    for (int k = 1; k < kForwardClasses; ++k) {
      if (first + k >= classes) ends[k].upper = -INFINITY;
    }
    TILEFOLD_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      std::array<float, kForwardClasses> scores;
      float largest = all.largest[r];
      TILEFOLD_UNROLL
      for (int k = 0; k < kForwardClasses; ++k) {
        scores[k] = band.score(r, ends[k]);
        largest = fmaxf(largest, scores[k]);
      }
      all.sums[r] *= fast_exp2((all.largest[r] - largest) * kLog2E);
      TILEFOLD_UNROLL
      for (int k = 0; k < kForwardClasses; ++k) {
        all.sums[r] += fast_exp2((scores[k] - largest) * kLog2E);
      }
      all.largest[r] = largest;
    }
  }
  return all;
}

// For each row, the weighted sum of the losses that all the classes would have as its target.
template <class Element>
__device__ BandValues sum_class_losses(const Band<Element>& band, const LossCall& call,
                                       const BandValues& largest, const BandValues& logarithms) {
  BandValues sums{};
  TILEFOLD_KEEP_LOOP
  for (int index = 0; index < call.classes; ++index) {
    const Ends ends = band.template read<1>(index)[0];
    const float weight = call.weight_of(index);
    TILEFOLD_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      sums[r] = fmaf(weight, largest[r] - band.score(r, ends) + logarithms[r], sums[r]);
    }
  }
  return sums;
}

struct LossPass {
  enum class Goal : std::uint8_t { each_loss, totals, total_weight, saved_targets };

  Goal goal;
  LossCall call;
  AnyTensor each;  // Forward, each target's loss. Backward, the gradient for it.
  Totals* totals;  // The grand total, and then each warp's.
  SavedTarget* saved;
  bool mean;
};

template <class Element>
__global__ void __launch_bounds__(kCellThreads, 4)
    losses_of_cells(const __grid_constant__ Bands bands, const __grid_constant__ LossPass pass) {
  using Goal = LossPass::Goal;
  const LossCall& call = pass.call;
  Totals totals;
  bands.for_each<Element>([&](const Band<Element>& band) {
    const int classes = pass.goal == Goal::total_weight ? 0 : bands.scores.classes;
    const auto [largest, sums] = sum_exponentials(band, classes);
    BandValues logarithms;
    TILEFOLD_UNROLL
    for (int r = 0; r < kBandRows; ++r) logarithms[r] = logf(sums[r]);
    const bool smooths = call.smooths && pass.goal <= Goal::totals;
    const BandValues smooth =
        smooths ? sum_class_losses(band, call, largest, logarithms) : BandValues{};

    TILEFOLD_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      if (r >= band.rows) break;
      const int64_t target = call.target_at(band.sample, band.place(r));
      const bool counts = target != call.ignore_index;
      const float weight = counts ? call.weight_of(target) : 0;
      const auto index = static_cast<int>(clamped(target, 0, call.classes - 1));
      std::byte* const each = pass.each.at(band.sample, band.place(r));
      if (pass.goal == Goal::saved_targets) {
        float factor = pass.each.real<float>(each);
        if (pass.mean) factor /= static_cast<float>(pass.totals->weight);
        // The gradient's kernel clamps each probability, so a NaN must travel in a factor.
        factor += 0 * logarithms[r];
        const auto& [depth, height, width] = bands.scores.axes;
        const int64_t layer = int64_t{band.sample} * depth.results + band.z;
        pass.saved[(layer * height.results + band.y + r) * width.results + band.x] =
            counts ? SavedTarget{(largest[r] + logarithms[r]) * kLog2E, index,
                                 factor * call.kept * weight, factor * call.spread}
                   : SavedTarget{};
        continue;
      }
      float loss = 0;
      if (counts && pass.goal != Goal::total_weight) {
        const float own = band.score(r, band.template read<1>(index)[0]);
        loss = call.kept * weight * (largest[r] - own + logarithms[r]) + call.spread * smooth[r];
      }
      if (pass.goal == Goal::each_loss) pass.each.set_real(each, loss);
      totals.loss += loss;
      totals.weight += weight;
    }
  });
  if (pass.goal != Goal::totals && pass.goal != Goal::total_weight) return;
  totals = sum_over_warp(totals);
  const int thread = blockIdx.x * kCellThreads + threadIdx.x;
  if (thread % kWarpThreads == 0) pass.totals[1 + thread / kWarpThreads] = totals;
}

inline constexpr int kTotalThreads = kWarpThreads * kWarpThreads;

// One block adds `count` totals that follow the first, into the first and into `loss` if given.
static __global__ void __launch_bounds__(kTotalThreads)
    add_totals(Totals* totals, int count, bool mean, const __grid_constant__ AnyTensor loss) {
  auto* const of_warps = reinterpret_cast<Totals*>(shared_memory);
  Totals sums;
  for (int index = threadIdx.x; index < count; index += kTotalThreads) {
    sums.loss += totals[1 + index].loss;
    sums.weight += totals[1 + index].weight;
  }
  sums = sum_over_warp(sums);
  if (threadIdx.x % kWarpThreads == 0) of_warps[threadIdx.x / kWarpThreads] = sums;
  __syncthreads();
  if (threadIdx.x >= kWarpThreads) return;
  sums = sum_over_warp(of_warps[threadIdx.x]);
  if (threadIdx.x != 0) return;
  totals[0] = sums;
  if (loss.given()) loss.set_real(loss.at(0), mean ? sums.loss / sums.weight : sums.loss);
}

// Backward, a thread walks down a strip of one column of cells, for a few classes, and sums each
// cell's share of its corners. A source's gradient is the share of its own lane's cells and that of
// the lane before. So a warp writes 31 columns, and its first lane only serves the second.
struct GradientPass {
  Scores scores;
  LossCall call;
  const SavedTarget* saved;
  AnyTensor result;
  Divider columns, groups, strips, layers;
  int strip_rows;
  int threads;
};

// Shares of the left and the right source. The last entry sums `SavedTarget::even`.
struct Shares {
  std::array<float, kGradientClasses + 1> left{}, right{};

  __device__ void add(float weight, const Shares& other) {
    TILEFOLD_UNROLL
    for (int k = 0; k <= kGradientClasses; ++k) {
      left[k] = fmaf(weight, other.left[k], left[k]);
      right[k] = fmaf(weight, other.right[k], right[k]);
    }
  }
};

// The targets of one row of a cell, whose scores have these corners, times log2(e).
__device__ inline Shares shares_of_row(const std::array<Corners, kGradientClasses>& corners,
                                       Blend row, const SavedTarget* saved, const Blend* columns,
                                       int count, int first_class, float all_weights) {
  std::array<float, kGradientClasses> left, right;
  TILEFOLD_UNROLL
  for (int k = 0; k < kGradientClasses; ++k) {
    left[k] = blend(row.before * kLog2E, corners[k].upper_left, row.after * kLog2E,
                    corners[k].lower_left);
    right[k] = blend(row.before * kLog2E, corners[k].upper_right, row.after * kLog2E,
                     corners[k].lower_right);
  }
  Shares shares;
  TILEFOLD_KEEP_LOOP
  for (; count > 0; --count) {
    const SavedTarget target = *saved++;
    const Blend column = *columns++;
    // Testing the bits of a mask takes fewer instructions than comparing with each class.
    const auto own_class = static_cast<unsigned>(target.target - first_class);
    const unsigned is_target = own_class < kGradientClasses ? 1U << own_class : 0;
    const float all = fmaf(target.even, all_weights, target.own);
    const auto add = [&](int k, float slope) {
      shares.left[k] = fmaf(column.before, slope, shares.left[k]);
      shares.right[k] = portable::multiply_add_unless_zero(column.after, slope, shares.right[k]);
    };
    TILEFOLD_UNROLL
    for (int k = 0; k < kGradientClasses; ++k) {
      const float exponent = portable::multiply_add_unless_zero(
          column.after, right[k], fmaf(column.before, left[k], -target.log2_sum));
      // The clamp also turns a NaN into 0, so that none passes through an ignored target.
      float slope = all * __saturatef(fast_exp2(exponent));
      if ((is_target >> k & 1U) != 0) slope -= target.own;
      add(k, slope);
    }
    add(kGradientClasses, target.even);
  }
  return shares;
}

template <class Element>
__global__ void __launch_bounds__(kCellThreads, 3)
    gradient_of_cells(const __grid_constant__ GradientPass pass) {
  const auto& [depth, height, width] = pass.scores.axes;
  const LossCall& call = pass.call;
  const int lane = threadIdx.x % kWarpThreads;
  const int warp = (blockIdx.x * kCellThreads + threadIdx.x) / kWarpThreads;
  const int wanted = warp * (kWarpThreads - 1) + lane - 1;
  const bool exists = wanted >= 0 && wanted < pass.threads;
  int sample = exists ? wanted : 0;
  const int column = pass.columns.peel(sample);
  const int first_class = pass.groups.peel(sample) * kGradientClasses;
  const int first_row = pass.strips.peel(sample) * pass.strip_rows;
  const int layer = pass.layers.peel(sample);
  const int x = width.starts[column];
  const int count = width.starts[column + 1] - x;
  const float all_weights = call.all_weights();

  Shares lower;
  TILEFOLD_KEEP_LOOP
  for (int row = first_row - 1; row < first_row + pass.strip_rows; ++row) {
    const bool inside = exists && row >= 0 && row < height.sources;
    Shares upper = lower;
    lower = {};
    const int z_end = inside ? depth.starts[layer + 1] : 0;
    TILEFOLD_KEEP_LOOP
    for (int z = depth.starts[layer > 0 ? layer - 1 : 0]; z < z_end; ++z) {
      const Blend layers = depth.blends[z];
      const float weight = layers.first == layer ? layers.before : layers.after;
      if (weight == 0) continue;
      const auto corners = Cell<Element>(pass.scores, sample, layers, row, column)
                               .template read<kGradientClasses>(first_class);
      TILEFOLD_KEEP_LOOP
      for (int y = height.starts[row]; y < height.starts[row + 1]; ++y) {
        const Blend rows = height.blends[y];
        const int64_t line = (int64_t{sample} * depth.results + z) * height.results + y;
        const Shares shares = shares_of_row(corners, rows, pass.saved + line * width.results + x,
                                            width.blends + x, count, first_class, all_weights);
        upper.add(weight * rows.before, shares);
        if (rows.after != 0) lower.add(weight * rows.after, shares);
      }
    }

    TILEFOLD_UNROLL
    for (int k = 0; k <= kGradientClasses; ++k) {
      // The last cell of a row has no share on its right, so the next row's first lane adds 0.
      upper.left[k] += __shfl_up_sync(kWholeWarp, upper.right[k], 1);
    }
    if (!inside || row < first_row || lane == 0) continue;
    std::byte* const results = pass.result.at(sample, first_class, {layer, row, column});
    TILEFOLD_UNROLL
    for (int k = 0; k < kGradientClasses; ++k) {
      if (first_class + k >= pass.scores.classes) break;
      float gradient = upper.left[k];
      if (call.smooths) gradient -= upper.left.back() * call.weight_of(first_class + k);
      *reinterpret_cast<Element*>(results + k * pass.result.stride(1)) =
          portable::to_element<Element>(gradient);
    }
  }
}

inline void launch_cross_entropy(const DecisionProgram& program, const Buffers& buffers,
                                 const std::byte* tables, std::byte* scratch,
                                 const DeviceLauncher& launcher) {
  using Goal = LossPass::Goal;
  const Work& work = program.work;
  const Reduction reduction = std::get<ResizedLoss>(work.kind).reduction;
  const bool forward = work.direction == Direction::forward;
  const bool mean = reduction == Reduction::mean;
  const Bands bands(program, forward ? buffers.source : buffers[kSavedInput], tables);
  const LossCall call(work, buffers);
  const AnyTensor result(buffers.result, work.dtype);
  const AnyTensor each = forward ? result : AnyTensor(buffers.source, work.dtype);
  auto* const totals = reinterpret_cast<Totals*>(scratch);
  auto* const saved = reinterpret_cast<SavedTarget*>(totals + 1);

  with_cell_element(work.dtype, [&](auto element) {
    using Element = decltype(element);
    const auto run_pass = [&](Goal goal) {
      launcher.launch(losses_of_cells<Element>, bands.blocks(), kCellThreads, 0, bands,
                      {goal, call, each, totals, saved, mean});
    };
    if (forward && reduction == Reduction::none) return run_pass(Goal::each_loss);
    if (forward || mean) {
      run_pass(forward ? Goal::totals : Goal::total_weight);
      launcher.launch(add_totals, 1, kTotalThreads, kWarpThreads * sizeof(Totals), totals,
                      bands.blocks() * (kCellThreads / kWarpThreads), mean,
                      forward ? result : AnyTensor({}, work.dtype));
    }
    if (forward) return;

    run_pass(Goal::saved_targets);
    const auto& [depth, height, width] = bands.scores.axes;
    const auto strip_rows = static_cast<int>(program.cells->strip_rows);
    const auto threads = static_cast<int>(program.cells->gradient_threads);
    launcher.launch(gradient_of_cells<Element>,
                    cell_blocks(ceil_divide(threads, kWarpThreads - 1) * kWarpThreads),
                    kCellThreads, 0,
                    {bands.scores, call, saved, result, Divider(width.sources),
                     Divider(ceil_divide(call.classes, kGradientClasses)),
                     Divider(ceil_divide(height.sources, strip_rows)), Divider(depth.sources),
                     strip_rows, threads});
  });
}

}  // namespace tilefold::cuda
