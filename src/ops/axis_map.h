// An axis map: along one axis, each result is a weighted sum of a run of sources.
//
// A map is a rule read in one of two directions. Forward, sources are the operator's inputs and
// results its outputs. Transposed, it is the other way round with the very same weights, so every
// backward pass is a gather and the exact adjoint of its forward pass. A map can also be a cut-out
// of its rule, which is how one chunk of a larger array is planned.
//
// A tap whose weight is 0 must contribute nothing, not even a NaN.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/axis_rule.h"
#include "ops/integers.h"
#include "tilefold/plan.h"

namespace tilefold {

struct AxisMap {
  AxisRule rule{};
  bool transposed = false;
  int64_t source_size = 1;
  int64_t result_size = 1;
  int64_t source_origin = 0;  // The rule's indices of source 0 and result 0.
  int64_t result_origin = 0;

  static AxisMap of(const AxisRule& rule);
  static AxisMap identity(int64_t size);
  AxisMap transpose() const;
  // This whole resize, folded into a convolution that has `outputs` outputs: see `AxisRule::Fold`.
  AxisMap folded_into(int64_t taps, int64_t dilation, int64_t pad_before, int64_t outputs) const;
  // The map of just these results, whose sources are just `sources_of(results)`.
  AxisMap restricted_to(Range results) const;

  TILEFOLD_HOST_DEVICE int64_t step() const { return transposed ? 1 : rule.dilation; }

  TILEFOLD_HOST_DEVICE Run run(int64_t result) const {
    const int64_t index = result + result_origin;
    const Run taps = transposed ? rule.readers(index) : rule.run(index);
    return {taps.first - source_origin, taps.count};
  }

  // For a source in `run(result)`. A normalized filter sums all its taps on each call, so loops
  // over many taps use a `TapTable`, or keep `rule.normalizer` themselves.
  TILEFOLD_HOST_DEVICE double weight(int64_t result, int64_t source) const {
    const int64_t output = transposed ? source + source_origin : result + result_origin;
    const int64_t input = transposed ? result + result_origin : source + source_origin;
    return rule.raw_weight(output, input) / rule.normalizer(output);
  }

  // A range that holds every source that these results read. It may be empty.
  Range sources_of(Range results) const;

  // What planners may know of a map's structure. All take constant time.

  // A bound on any run's count.
  int64_t max_taps() const;
  // A bound on how many of a run's taps have a weight. A folded map has fewer than `max_taps`.
  int64_t max_weights() const;
  // The average of that, roughly.
  double mean_taps() const;
  // How far the sources move from one result to the next, on average.
  double sources_per_result() const;
  // A bound on `sources_of` for any range of this many results.
  int64_t max_span(int64_t results) const;
  // Result i is source i.
  bool is_identity() const;
  // Each result is exactly one source, with weight 1.
  bool is_copy() const;
  // All the taps of one result have the same weight.
  bool has_uniform_runs() const;
  // The weight that all the taps of all results have, if they are known to share one.
  std::optional<double> even_weight() const;
  // One output has all inputs as its taps, equally weighted; or the transpose of that.
  bool is_global() const;
  // Away from the borders, the taps recur after this many results; 0 if they are not known to.
  int64_t period() const;
  // Whether the second range has the first one's taps and weights, shifted. It may say no wrongly.
  bool repeats(Range results, Range other_results) const;
};

}  // namespace tilefold
