// The label with the largest total weight in each window of a block. Its time does not depend on
// how many labels there are, and a vector whose corners all agree needs no arithmetic.
#if defined(TILEFOLD_WARP_VOTES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_VOTES_INL_H_
#undef TILEFOLD_WARP_VOTES_INL_H_
#else
#define TILEFOLD_WARP_VOTES_INL_H_
#endif

#include "cpu/kernels/warp/filters-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

HWY_INLINE void list_lanes(hn::Mask<Tag<float>> mask, int64_t at, const Block& block,
                           warp::Lanes& list) {
  if (hn::AllFalse(Tag<float>(), mask)) return;
  HWY_ALIGN float flags[kStep];
  store(hn::IfThenElseZero(mask, splat(1.F)), flags);
  for (int64_t lane = at; lane < lesser(at + kStep, block.count); ++lane) {
    if (flags[lane - at] != 0) list.lanes[list.count++] = static_cast<std::int16_t>(lane);
  }
}

struct Election {
  Words winner;
  hn::Mask<Tag<float>> is_close;  // Within float32's roundings of a tie.
};

// The last candidate is `fill`.
template <int kCorners>
HWY_NOINLINE Election elect(const Windows& windows, const Block& block, int64_t at,
                            const Words (&labels)[kCorners + 1]) {
  const Tag<float> floats;
  Floats totals[kCorners + 1];
#pragma GCC unroll 8
  for (int corner = 0; corner < kCorners; ++corner) {
    totals[corner] = layer_weight(windows, block, corner / 4, at) *
                     load(&block.weights[1][corner / 2 % 2][at]) *
                     load(&block.weights[2][corner % 2][at]);
  }
  totals[kCorners] = block.has_outside ? load(&block.outside[at]) : splat(0.F);
  // A label's first corner collects the weights of its later ones.
  Words winner = labels[0];
  Floats best = splat(-1.F);
#pragma GCC unroll 9
  for (int corner = 0; corner <= kCorners; ++corner) {
#pragma GCC unroll 8
    for (int later = corner + 1; later <= kCorners; ++later) {
      const auto agrees = hn::RebindMask(floats, hn::Eq(labels[corner], labels[later]));
      totals[corner] = totals[corner] + hn::IfThenElseZero(agrees, totals[later]);
    }
    const auto leads = hn::RebindMask(Tag<int32_t>(), hn::Gt(totals[corner], best));
    winner = hn::IfThenElse(leads, labels[corner], winner);
    best = hn::Max(best, totals[corner]);
  }
  Floats second = splat(0.F);
#pragma GCC unroll 9
  for (int corner = 0; corner <= kCorners; ++corner) {
    const auto has_won = hn::RebindMask(floats, hn::Eq(labels[corner], winner));
    second = hn::Max(second, hn::IfThenZeroElse(has_won, totals[corner]));
  }
  return {winner, hn::Lt(best - second, splat(2e-6F))};
}

// `Label` is signed, whatever the array's type. Of 8 bytes, it decides only what fits in 4.
template <class Label, int kCorners, Along kAlong>
void vote(const Windows& windows, const Block& block, const std::byte* plane, std::byte* results,
          warp::Lanes& undecided) {
  const Tag<int32_t> words;
  constexpr int64_t kSize = sizeof(Label);
  const Words fill_bits = splat(static_cast<int32_t>(windows.warping.fill_bits));
  const Words fill = element_of<std::conditional_t<kSize == 8, int32_t, Label>, 0>(fill_bits);
  HWY_ALIGN warp::List<int32_t> winners;
  const int64_t count = block.count;
  for (int64_t at = 0; at < count; at += kStep) {
    fetch_ahead<kSize>(windows, block, plane, at);
    Words labels[kCorners + 1];
    Words too_wide = splat(0);
    if constexpr (kSize == 8) {
#pragma GCC unroll 8
      for (int corner = 0; corner < kCorners; ++corner) {
        const int64_t step = windows.steps[0][corner / 4] + windows.steps[1][corner / 2 % 2] +
                             windows.steps[2][corner % 2];
        const WordPair pair = fetch_pair(Places<kSize>{plane + step * kSize, &block.offsets[at]});
        labels[corner] = pair.low;
        too_wide = hn::Or(too_wide, hn::Xor(pair.high, hn::ShiftRight<31>(pair.low)));
      }
    } else {
      fetch_corners<Label, kAlong, kCorners>(windows, plane, &block.offsets[at], labels);
    }
    Words differences = too_wide;
#pragma GCC unroll 8
    for (int corner = 1; corner < kCorners; ++corner)
      differences = hn::Or(differences, hn::Xor(labels[corner], labels[0]));
    if (block.has_outside)
      differences = hn::Or(differences, hn::BitCast(words, load(&block.outside[at])));
    Words winner = labels[0];
    if (!hn::AllTrue(words, hn::Eq(differences, splat(0)))) {
      labels[kCorners] = fill;
      const Election election = elect<kCorners>(windows, block, at, labels);
      winner = election.winner;
      const auto is_wide = hn::RebindMask(Tag<float>(), hn::Not(hn::Eq(too_wide, splat(0))));
      list_lanes(hn::Or(election.is_close, is_wide), at, block, undecided);
    }
    hn::Store(winner, words, &winners[at]);
  }
  auto* const to = reinterpret_cast<Label*>(results);
  for (int64_t at = 0; at < count; ++at) to[at] = static_cast<Label>(winners[at]);
}

template <class Label>
void vote_any(const Windows& windows, const Block& block, const std::byte* plane,
              std::byte* results, warp::Lanes& undecided) {
  using enum Along;
  auto loop = windows.first_axis == 0 ? vote<Label, 8, none> : vote<Label, 4, none>;
  if constexpr (sizeof(Label) < 8) {
    const Along along = adjacent_axis<Label>(windows, block);
    if (along == width)
      loop = windows.first_axis == 0 ? vote<Label, 8, width> : vote<Label, 4, width>;
    if (along == depth) loop = vote<Label, 8, depth>;
  }
  loop(windows, block, plane, results, undecided);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
