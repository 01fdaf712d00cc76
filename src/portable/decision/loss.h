// The bodies of the cross-entropy, and the order of their launches.
//
//   forward    `Losses`: each target's loss, or with a reduction the totals of a few; then `AddUp`
//   backward   for a mean, `Losses` and `AddUp` for the total weight alone;
//              `LogSums`: one number for each target; `Gradient`: a gather from those
//
// A device cannot throw, so there a target outside the classes makes its loss and gradients NaN.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/decisions.h"
#include "portable/decision/taps.h"

namespace tilefold::portable::decision {

struct Totals {
  double loss = 0;
  double weight = 0;
};

// What all the bodies know of a call.
template <class Real>
struct LossCall {
  int64_t classes;
  int64_t ignore_index;
  bool smooths;
  Real kept;    // The target's own share of its loss.
  Real spread;  // The share that smoothing gives each class.
  AnyTensor scores;
  AnyTensor target;
  AnyTensor weight;

  LossCall(const Work& work, const Buffers& buffers)
      : LossCall(work, std::get<ResizedLoss>(work.kind), buffers) {}
  LossCall(const Work& work, const ResizedLoss& loss, const Buffers& buffers)
      : classes(classes_of(work)),
        ignore_index(loss.ignore_index),
        smooths(loss.smoothing != 0),
        kept(static_cast<Real>(1 - loss.smoothing)),
        spread(static_cast<Real>(loss.smoothing) / static_cast<Real>(classes)),
        scores(work.direction == Direction::forward ? buffers.source : buffers[kSavedInput],
               work.dtype),
        target(buffers[kTarget], loss.target_dtype),
        weight(buffers[kWeight], work.dtype) {}

  TILEFOLD_HOST_DEVICE int64_t target_at(int64_t sample, const Sizes& place) const {
    return target.integer(target.at(sample, place));
  }
  TILEFOLD_HOST_DEVICE Real weight_of(int64_t index) const {
    if (index < 0 || index >= classes) return NAN;
    return weight.given() ? weight.real<Real>(weight.at(index)) : 1;
  }
  // The sum of the class weights, which only smoothing needs; without smoothing, 0.
  TILEFOLD_HOST_DEVICE Real all_weights() const {
    if (!smooths) return 0;
    if (!weight.given()) return static_cast<Real>(classes);
    Real sum = 0;
    TILEFOLD_KEEP_LOOP
    for (int64_t index = 0; index < classes; ++index) sum += weight_of(index);
    return sum;
  }

  // Calls `visit(class, resized score)` for each class in turn.
  template <class Axis, class Visit>
  TILEFOLD_HOST_DEVICE void for_each_score(const Taps<Axis>& taps, int64_t sample,
                                           const Visit& visit) const {
    TILEFOLD_KEEP_LOOP
    for (int64_t first = 0; first < classes; first += kClassBlock) {
      const ClassBlock<Real> block = taps.scores(scores, sample, first, classes);
      for (int index = 0; index < kClassBlock; ++index) {
        if (first + index < classes) visit(first + index, block[index]);
      }
    }
  }
};

// The logarithm of a sum of exponentials, in one pass: `largest + log(sum)`.
template <class Real>
struct LogSum {
  Real largest = -INFINITY;
  Real sum = 0;

  TILEFOLD_HOST_DEVICE void add(Real score) {
    if (score == -INFINITY) return;
    const Real smaller = std::exp(-std::abs(score - largest));
    // The product with 0 makes an infinite score NaN, as in PyTorch.
    sum = score > largest ? sum * smaller + (1 + 0 * score) : sum + smaller;
    largest = score > largest ? score : largest;
  }
};

template <class Axis>
struct Losses {
  using Real = typename Axis::Real;

  Places grid;
  Axes<Axis> resize;
  LossCall<Real> call;
  AnyTensor each;  // Written only without a reduction.
  Totals* totals;  // With a reduction, one for each task.
  bool only_weights;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Totals sums;
    TILEFOLD_KEEP_LOOP
    for (int64_t index = task; index < grid.count(); index += grid.tasks()) {
      Sizes place;
      const int64_t sample = grid.locate(index, place);
      const int64_t target = call.target_at(sample, place);
      const bool counts = target != call.ignore_index;
      const Real value = counts && !only_weights ? loss_at(sample, place, target) : 0;
      if (totals == nullptr) each.set_real(each.at(sample, place), value);
      sums.loss += value;
      sums.weight += counts ? call.weight_of(target) : 0;
    }
    if (totals != nullptr) totals[task] = sums;
  }

  TILEFOLD_HOST_DEVICE Real loss_at(int64_t sample, const Sizes& place, int64_t target) const {
    const auto taps = Taps<Axis>::of(resize, place);
    LogSum<Real> all;
    Real own = 0;
    call.for_each_score(taps, sample, [&](int64_t index, Real score) {
      all.add(score);
      own = index == target ? score : own;
    });
    const Real logarithm = std::log(all.sum);
    const Real plain = call.kept * call.weight_of(target) * (all.largest - own + logarithm);
    if (!call.smooths) return plain;
    Real smooth = 0;
    call.for_each_score(taps, sample, [&](int64_t index, Real score) {
      smooth += call.weight_of(index) * (all.largest - score + logarithm);
    });
    return plain + call.spread * smooth;
  }
};

// Leaves the sums of `grid.count()` totals in the first `grid.tasks()` of them.
struct AddUp {
  Places grid;
  Totals* totals;
  int64_t count;     // The grid's count, but 0 if there are no totals.
  AnyTensor result;  // If given, receives the loss when one total is left.
  bool mean;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Totals sums;
    TILEFOLD_KEEP_LOOP
    for (int64_t index = task; index < count; index += grid.tasks()) {
      sums.loss += totals[index].loss;
      sums.weight += totals[index].weight;
    }
    totals[task] = sums;
    if (grid.tasks() > 1 || !result.given()) return;
    result.set_real(result.at(0), mean ? sums.loss / sums.weight : sums.loss);
  }
};

template <class Axis>
struct LogSums {
  using Real = typename Axis::Real;

  Places grid;
  Axes<Axis> resize;
  LossCall<Real> call;
  Real* log_sums;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Sizes place;
    const int64_t sample = grid.locate(task, place);
    if (call.target_at(sample, place) == call.ignore_index) return;
    LogSum<Real> all;
    call.for_each_score(Taps<Axis>::of(resize, place), sample,
                        [&](int64_t /*index*/, Real score) { all.add(score); });
    log_sums[task] = all.largest + std::log(all.sum);
  }
};

// A task is a block of classes at one place of the scores, and visits the targets that read
// that place.
template <class Axis>
struct Gradient {
  using Real = typename Axis::Real;

  Places grid;
  Axes<Axis> resize;
  Places targets;
  LossCall<Real> call;
  AnyTensor upstream;
  AnyTensor result;
  const Totals* total;  // Null unless the loss is a mean.
  const Real* log_sums;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Sizes own;
    const int64_t plane = grid.locate(task, own);
    const int64_t blocks = ceil_divide(call.classes, kClassBlock);
    const int64_t sample = plane / blocks;
    const int64_t first = plane % blocks * kClassBlock;
    const Real all_weights = call.all_weights();

    const std::array runs{resize[0].readers(own[0]), resize[1].readers(own[1]),
                          resize[2].readers(own[2])};
    ClassBlock<Real> sums{};
    Taps<Axis> taps;
    Sizes place;
    // Moves to another target along an axis, and returns the weight that it gives this place.
    const auto move = [&](int axis, int64_t step) {
      place[axis] = runs[axis].first + step;
      taps.axes[axis] = resize[axis].taps(place[axis]);
      return taps.axes[axis].weight(own[axis] - taps.axes[axis].run.first);
    };
    TILEFOLD_KEEP_LOOP
    for (int64_t z = 0; z < runs[0].count; ++z) {
      const Real depth_weight = move(0, z);
      TILEFOLD_KEEP_LOOP
      for (int64_t y = 0; y < runs[1].count; ++y) {
        const Real row_weight = depth_weight * move(1, y);
        ClassBlock<Real> row{};
        TILEFOLD_KEEP_LOOP
        for (int64_t x = 0; x < runs[2].count; ++x) {
          const Real weight = row_weight * move(2, x);
          if (weight != 0) add_target(taps, sample, place, first, weight, all_weights, row);
        }
        // A loop keeps these rarely used sums out of the registers, which float64 fills on sm_100.
        TILEFOLD_KEEP_LOOP
        for (int index = 0; index < kClassBlock; ++index) sums[index] += row[index];
      }
    }
    for (int index = 0; index < kClassBlock; ++index) {
      if (first + index >= call.classes) break;
      result.set_real(result.at(sample, first + index, own), sums[index]);
    }
  }

  TILEFOLD_HOST_DEVICE void add_target(const Taps<Axis>& taps, int64_t sample, const Sizes& place,
                                       int64_t first, Real weight, Real all_weights,
                                       ClassBlock<Real>& sums) const {
    const int64_t target = call.target_at(sample, place);
    if (target == call.ignore_index) return;
    Real factor = weight * upstream.real<Real>(upstream.at(sample, place));
    if (total != nullptr) factor /= static_cast<Real>(total->weight);
    const Real own_weight = call.kept * call.weight_of(target);
    const Real log_sum = log_sums[targets.index_of(sample, place)];
    const ClassBlock<Real> scores = taps.scores(call.scores, sample, first, call.classes);
    for (int index = 0; index < kClassBlock; ++index) {
      if (first + index >= call.classes) break;
      Real slope = (own_weight + call.spread * all_weights) * std::exp(scores[index] - log_sum);
      if (first + index == target) slope -= own_weight;
      if (call.smooths) slope -= call.spread * call.weight_of(first + index);
      sums[index] += factor * slope;
    }
  }
};

inline Places targets_of(const Work& work) {
  return {work.batch, work.direction == Direction::forward ? work.result_size : work.source_size};
}

// With so many targets for each of the `Totals`, those take one float for each target.
inline constexpr int64_t kTargetsPerTotal = sizeof(Totals) / sizeof(float);

// The grand total comes first. The other totals share their place with the later log sums.
template <class Real>
int64_t loss_workspace_bytes(const Work& work) {
  const int64_t each = work.direction == Direction::forward ? sizeof(float) : sizeof(Real);
  return int64_t{sizeof(Totals)} + targets_of(work).count() * each;
}

template <class Axis, class Launcher>
void run_loss(const Work& work, const Axes<Axis>& resize, const Buffers& buffers,
              std::byte* workspace, const Launcher& launcher) {
  using Real = typename Axis::Real;
  const LossCall<Real> call(work, buffers);
  const Reduction reduction = std::get<ResizedLoss>(work.kind).reduction;
  const bool forward = work.direction == Direction::forward;
  const bool mean = reduction == Reduction::mean;
  const Places targets = targets_of(work);
  const AnyTensor result(buffers.result, work.dtype);
  if (forward && reduction == Reduction::none) {
    return launcher.tasks(Losses<Axis>{targets, resize, call, result, nullptr, false});
  }

  auto* const totals = reinterpret_cast<Totals*>(workspace);
  if (forward || mean) {
    const Places grouped{targets.planes, targets.size, kTargetsPerTotal};
    launcher.tasks(Losses<Axis>{grouped, resize, call, result, totals, !forward});
    constexpr int64_t kTermsPerSum = 64;
    int64_t count = grouped.tasks();
    do {
      const Places sums{greater(count, 1), {1, 1, 1}, kTermsPerSum};
      launcher.tasks(
          AddUp{sums, totals, count, forward ? result : AnyTensor({}, work.dtype), mean});
      count = sums.tasks();
    } while (count > 1);
  }
  if (forward) return;

  auto* const log_sums = reinterpret_cast<Real*>(totals + 1);
  launcher.tasks(LogSums<Axis>{targets, resize, call, log_sums});
  launcher.tasks(
      Gradient<Axis>{{work.batch * ceil_divide(call.classes, kClassBlock), work.result_size},
                     resize,
                     targets,
                     call,
                     AnyTensor(buffers.source, work.dtype),
                     result,
                     mean ? totals : nullptr,
                     log_sums});
}

}  // namespace tilefold::portable::decision
