// The body of argmax, threshold and labels: a task for each result, and no memory of its own.
#pragma once

#include <cmath>
#include <cstdint>

#include "portable/decision/taps.h"

namespace tilefold::portable::decision {

// Labels whose total weights differ by less than this tie. Equal shares of a window, summed in
// different orders, would otherwise go to whichever was rounded up.
template <class Real>
inline constexpr Real kTiedVotes = sizeof(Real) == sizeof(float) ? Real(1e-6) : Real(1e-12);

// Finds the winner of a vote from each label's total weight, in any order of the labels.
template <class Real>
struct Ballot {
  int64_t favourite;  // See `ResizedDecision::nearest`.
  Real margin = kTiedVotes<Real>;
  int64_t leader = 0;
  Real most = -INFINITY;
  Real favourite_total = -INFINITY;

  TILEFOLD_HOST_DEVICE void offer(int64_t label, Real total) {
    if (label == favourite) favourite_total = total;
    if (total > most + margin || (total >= most - margin && label < leader)) leader = label;
    if (total > most) most = total;
  }
  TILEFOLD_HOST_DEVICE int64_t winner() const {
    return favourite_total >= most - margin ? favourite : leader;
  }
};

// Flipping the top bit orders uint64 as signed numbers.
TILEFOLD_HOST_DEVICE inline int64_t order_flip(DType dtype) {
  return dtype == DType::uint64 ? INT64_MIN : 0;
}

template <class Axis>
struct Decide {
  using Real = typename Axis::Real;
  using Rule = ResizedDecision::Rule;

  Places grid;
  Axes<Axis> resize;
  Rule rule;
  Real threshold;
  int64_t channels;
  int64_t packed_width;  // In bits; 0 unless the result is packed.
  AnyTensor source;
  AnyTensor result;

  Decide(const Work& work, const ResizedDecision& decision, const Axes<Axis>& resize,
         const Buffers& buffers)
      : grid{work.batch * work.result_channels, work.result_size},
        resize(resize),
        rule(decision.rule),
        threshold(static_cast<Real>(decision.threshold)),
        channels(work.source_channels),
        packed_width(decision.packed ? decision.resize[2].result_size : 0),
        source(buffers.source, work.dtype),
        result(buffers.result, decision.result_dtype) {}

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Sizes place;
    const int64_t plane = grid.locate(task, place);
    if (rule == Rule::argmax) {
      return result.set_integer(result.at(plane, place),
                                best_class(Taps<Axis>::of(resize, place), plane));
    }
    const int64_t sample = plane / channels;
    const int64_t channel = plane % channels;
    result.set_integer(result.at(sample, channel, place),
                       rule == Rule::vote
                           ? vote(Taps<Axis>::of(resize, place), sample, channel, place)
                           : flags(sample, channel, place));
  }

 private:
  TILEFOLD_HOST_DEVICE int64_t best_class(const Taps<Axis>& taps, int64_t sample) const {
    int64_t winner = 0;
    Real best = -INFINITY;
    TILEFOLD_KEEP_LOOP
    for (int64_t first = 0; first < channels; first += kClassBlock) {
      const ClassBlock<Real> scores = taps.scores(source, sample, first, channels);
      for (int index = 0; index < kClassBlock; ++index) {
        if (first + index >= channels || scores[index] <= best) continue;
        winner = first + index;
        best = scores[index];
        if (std::isnan(best)) return winner;
      }
    }
    return winner;
  }

  // One flag, or if they are packed a byte of them.
  TILEFOLD_HOST_DEVICE int64_t flags(int64_t sample, int64_t channel, Sizes place) const {
    const int count = packed_width > 0 ? kFlagsPerByte : 1;
    place[2] *= count;
    int64_t bits = 0;
    TILEFOLD_KEEP_LOOP
    for (int bit = count - 1; bit >= 0; --bit) {
      bits |= is_above(Taps<Axis>::of(resize, place), sample, channel) << bit;
      if (++place[2] == packed_width) break;
    }
    return bits;
  }

  TILEFOLD_HOST_DEVICE int64_t is_above(const Taps<Axis>& taps, int64_t sample,
                                        int64_t channel) const {
    Real sum = 0;
    taps.for_each(source, sample, channel, [&](const std::byte* address, Real weight) {
      sum += weight * source.real<Real>(address);
    });
    return source.rounded(sum) > threshold ? 1 : 0;
  }

  // Each round adds up one label's weights, and finds the next larger label among the taps.
  TILEFOLD_HOST_DEVICE int64_t vote(const Taps<Axis>& taps, int64_t sample, int64_t channel,
                                    const Sizes& place) const {
    const int64_t flip = order_flip(source.dtype());
    const Sizes favourite{resize[0].favourite(place[0]), resize[1].favourite(place[1]),
                          resize[2].favourite(place[2])};
    Ballot<Real> ballot{source.integer(source.at(sample, channel, favourite)) ^ flip};
    int64_t label = INT64_MIN;
    for (bool more = true; more;) {
      Real total = 0;
      int64_t next = INT64_MAX;
      more = false;
      taps.for_each(source, sample, channel, [&](const std::byte* address, Real weight) {
        const int64_t tap = source.integer(address) ^ flip;
        if (tap == label) total += weight;
        if (tap <= label) return;
        next = lesser(next, tap);
        more = true;
      });
      if (total > 0) ballot.offer(label, total);
      label = next;
    }
    return ballot.winner() ^ flip;
  }
};

}  // namespace tilefold::portable::decision
