// A tile's scores, resized one strip of columns at a time: depth first, then width, then height.
#if defined(TILEFOLD_CPU_DECISION_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_DECISION_SCORES_INL_H_
#undef TILEFOLD_CPU_DECISION_SCORES_INL_H_
#else
#define TILEFOLD_CPU_DECISION_SCORES_INL_H_
#endif

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "cpu/engine/copier.h"
#include "cpu/engine/simd-inl.h"
#include "cpu/kernels/decision/strips.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// One tap of a strip, from the sources at its pair's `first`. The pair spans at most `kVectors`
// vectors, or with 0 any number.
template <int kVectors, class Lane>
HWY_INLINE Vector<Lane> fetch_tap(const Lane* first, Vector<LaneIndex<Lane>> offsets) {
  const Tag<Lane> tag;
  if constexpr (kVectors == 1) {
    return permute(hn::LoadU(tag, first), offsets);
  } else if constexpr (kVectors == 2) {
    return permute(hn::LoadU(tag, first), hn::LoadU(tag, first + kLanes<Lane>), offsets);
  } else {
    return hn::GatherIndex(tag, first, offsets);
  }
}

// The last step of the resize, which is left to whoever uses a score: a blend of two lists.
template <class Real>
struct Blend {
  const Real* upper;
  const Real* lower;
  Real upper_weight;
  Real lower_weight;

  // Halves rather than 1 and 0, which would turn an infinity into NaN.
  static Blend of(const Real* only, Real weight = 1) {
    return {only, only, weight / 2, weight / 2};
  }

  HWY_INLINE Vector<Real> at(int64_t offset) const {
    const Tag<Real> tag;
    return hn::MulAdd(hn::Load(tag, lower + offset), hn::Set(tag, lower_weight),
                      hn::Mul(hn::Load(tag, upper + offset), hn::Set(tag, upper_weight)));
  }
};

template <class Real>
class ResizedScores {
 public:
  using Index = LaneIndex<Real>;
  using Classes = std::span<const Index>;
  using Taps = std::span<const Tap>;
  using Strip = typename decision::ColumnTable<Real>::Strip;
  static constexpr int64_t kWide = kLanes<Real>;

  ResizedScores(const decision::StripKernel& kernel, const Strided& scores)
      : plan_(kernel.plan()),
        scores_(scores),
        widen_(Copier::widening(plan_.target, plan_.work.dtype)),
        tables_(plan_.maps(), kWide, kernel.tables<Real>()),
        slots_(plan_.ring_rows()),
        carried_step_(plan_.has_blocks() ? decision::kCarriedVectors * kWide : 0) {}

  // Copies in the `sources` of these outputs. Classes then count from the start of the `block`.
  void start_tile(const Tile& outputs, const Tile& sources, Range block, std::byte* scratch,
                  const decision::StripScratch& layout) {
    tables_.cover(outputs[kDepth], outputs[kHeight], outputs[kWidth]);
    sources_ = sources;
    block_ = block;
    count_ = block.size();
    carried_ = reinterpret_cast<Real*>(scratch + layout.carried);
    pitch_ = layout.pitch;
    box_ = reinterpret_cast<Real*>(scratch + layout.box);
    blended_ = reinterpret_cast<Real*>(scratch + layout.slice);
    ring_ = reinterpret_cast<Real*>(scratch + layout.ring);
    ring_tags_ = reinterpret_cast<int64_t*>(scratch + layout.ring_tags);
    row_ = reinterpret_cast<Real*>(scratch + layout.row);
    classes_ = reinterpret_cast<Index*>(scratch + layout.classes);
    std::iota(classes_, classes_ + count_, 0);
    copy_sources();
  }

  void start_depth(int64_t output) {
    const Taps taps = tables_.depth().taps_of(output);
    const int64_t elements = sources_[kHeight].size() * count_ * pitch_;
    const auto slice_of = [&](int64_t z) { return box_ + (z - sources_[kDepth].begin) * elements; };
    // An output's weights add up to 1, so a lone one is 1.
    slice_ = taps.size() == 1 ? slice_of(taps[0].position) : blended_;
    if (taps.size() > 1) add_up(taps, slice_of, elements, blended_);
  }

  void start_strip(int64_t first_output) {
    strip_ = tables_.width().template strip_at<kWide>(first_output);
    forget_rows();
  }

  // The ring holds only the classes last asked for, so call this whenever the list of classes
  // changes.
  void forget_rows() {
    for (int64_t slot = 0; slot < slots_; ++slot) ring_tags_[slot] = -1;
  }

  // The strip's scores in the output row with these taps: `classes[i]` has them at `i * kWide`.
  HWY_INLINE Blend<Real> resize(Taps taps, Classes classes) {
    const auto row_of = [&](int64_t y) HWY_ATTR {
      const int64_t slot = y & (slots_ - 1);
      Real* const row = ring_ + slot * count_ * kWide;
      if (ring_tags_[slot] != y) resize_across(y, classes, row);
      ring_tags_[slot] = y;
      return row;
    };
    if (taps.size() == 1)
      return Blend<Real>::of(row_of(taps[0].position), taps[0].template weight<Real>());
    if (taps.size() == 2) {
      return {row_of(taps[0].position), row_of(taps[1].position), taps[0].template weight<Real>(),
              taps[1].template weight<Real>()};
    }
    add_up(taps, row_of, std::ssize(classes) * kWide, row_);
    return Blend<Real>::of(row_);
  }

  const decision::TileTables<Real>& tables() const { return tables_; }
  Range block() const { return block_; }
  bool is_first_block() const { return block_.begin == 0; }
  bool is_last_block() const { return block_.end == plan_.classes; }
  // The running values of the next row of a strip. Every block asks for them in the same order.
  Real* next_carried() { return std::exchange(carried_, carried_ + carried_step_); }
  const Strip& strip() const { return strip_; }
  Classes all_classes() const { return {classes_, classes_ + count_}; }
  // Room for another list of classes, and one more entry.
  Index* spare_classes() const { return classes_ + count_; }
  // Room for a row of scores. A blend may read it, so write each score after taking it.
  Real* spare_row() const { return row_; }
  // Class 0 of the present depth's sources. The next class follows after `pitch()`.
  const Real* sources_at(int64_t y, int64_t x) const {
    return slice_ + (y - sources_[kHeight].begin) * count_ * pitch_ + (x - sources_[kWidth].begin);
  }
  int64_t pitch() const { return pitch_; }

 private:
  void copy_sources() const {
    const auto [samples, depth, height, width, channels] = extent_of(sources_);
    // A row's last vector is filled up with zeros, since stale subnormals would be slow.
    for (int64_t row = 0; row < depth * height * count_; ++row) {
      hn::Store(hn::Zero(Tag<Real>()), Tag<Real>(),
                box_ + row * pitch_ + (width - 1) / kWide * kWide);
    }
    const auto& strides = scores_.strides;
    const std::byte* const corner =
        decision::corner_of(scores_, plan_.work.dtype, sources_, block_);
    widen_(corner, box_,
           {{depth, strides[2], height * count_ * pitch_},
            {height, strides[3], count_ * pitch_},
            {count_, strides[1], pitch_},
            {width, strides[4], 1}});
  }

  // For two or more taps.
  template <class ListOf>
  static HWY_NOINLINE void add_up(Taps taps, const ListOf& list_of, int64_t elements, Real* sums) {
    const Tag<Real> tag;
    for (size_t tap = 0; tap < taps.size(); tap += 2) {
      const Blend<Real> blend =
          tap + 1 < taps.size()
              ? Blend<Real>{list_of(taps[tap].position), list_of(taps[tap + 1].position),
                            taps[tap].template weight<Real>(),
                            taps[tap + 1].template weight<Real>()}
              : Blend<Real>::of(list_of(taps[tap].position), taps[tap].template weight<Real>());
      for (int64_t at = 0; at < elements; at += kWide) {
        const auto terms = blend.at(at);
        hn::Store(tap == 0 ? terms : hn::Add(terms, hn::Load(tag, sums + at)), tag, sums + at);
      }
    }
  }

  template <int kVectors>
  HWY_INLINE void add_pair(const Real* first, int64_t pair, Classes classes, Real* row) const {
    const Tag<Real> tag;
    const int64_t pitch = pitch_;
    const int64_t at = 2 * pair * kWide;
    const auto left = hn::LoadU(Tag<Index>(), strip_.offsets + at);
    const auto right = hn::LoadU(Tag<Index>(), strip_.offsets + at + kWide);
    const auto left_weight = hn::LoadU(tag, strip_.weights + at);
    const auto right_weight = hn::LoadU(tag, strip_.weights + at + kWide);
    const auto has_left = hn::Ne(left_weight, hn::Zero(tag));
    const auto has_right = hn::Ne(right_weight, hn::Zero(tag));
    for (const Index index : classes) {
      const Real* sources = first + index * pitch;
      const auto left_tap = fetch_tap<kVectors>(sources, left);
      const auto right_tap = fetch_tap<kVectors>(sources, right);
      auto sum = pair == 0 ? hn::Zero(tag) : hn::Load(tag, row);
      sum = add_product_where(has_left, left_tap, left_weight, sum);
      hn::Store(add_product_where(has_right, right_tap, right_weight, sum), tag, row);
      row += kWide;
    }
  }

  HWY_NOINLINE void resize_across(int64_t y, Classes classes, Real* row) const {
    for (int64_t pair = 0; pair < std::ssize(strip_.pairs); ++pair) {
      const auto [first, span] = strip_.pairs[pair];
      if (span <= kWide) {
        add_pair<1>(sources_at(y, first), pair, classes, row);
      } else if (span <= 2 * kWide) {
        add_pair<2>(sources_at(y, first), pair, classes, row);
      } else {
        add_pair<0>(sources_at(y, first), pair, classes, row);
      }
    }
  }

  const decision::StripPlan& plan_;
  const Strided& scores_;
  Copier widen_;
  decision::TileTables<Real> tables_;
  int64_t slots_;
  int64_t carried_step_;

  // Of the present tile: see `StripScratch`.
  Tile sources_{};
  Range block_;
  int64_t count_ = 0;  // Of the block's classes.
  Real* carried_ = nullptr;
  int64_t pitch_ = 0;
  Real* box_ = nullptr;
  Real* blended_ = nullptr;
  Real* ring_ = nullptr;
  int64_t* ring_tags_ = nullptr;
  Real* row_ = nullptr;
  Index* classes_ = nullptr;

  const Real* slice_ = nullptr;
  Strip strip_{};
};

// Stores the first `count` lanes of integers, or all if there are more.
template <class Integers>
HWY_INLINE void store_integers(Integers values, int64_t count, hn::TFromV<Integers>* to) {
  using Bits = hwy::MakeUnsigned<hn::TFromV<Integers>>;
  if (count >= kLanes<Bits>) return hn::StoreU(values, hn::DFromV<Integers>(), to);
  store_first(hn::BitCast(Tag<Bits>(), values), count, reinterpret_cast<Bits*>(to));
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
