// The class with the largest resized score.
//
// Where no weight is negative, most classes need not be resized. A *cell* is the outputs of one
// strip that read the same two rows, and its *leaders* are the classes that win at its sources.
// One leader wins the whole cell. Of several, the best is nowhere below their mean; and as a resize
// is linear, a class that is below that mean at every source is below it at every output:
//
//   sources    x0   x1
//   class 0     8    0    leader
//   class 1     0    8    leader
//   the mean    4    4
//   class 2     3    3    cannot win
//   class 3     5    5    does, in the middle
//
// A cell with more than four leaders is noise. Finding that out takes a few instructions.
#include <array>
#include <limits>

#include "cpu/kernels/decision/epilogues.h"
#include "cpu/kernels/decision/strips.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decision/argmax.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/decision/scores-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
class ArgmaxStage final : public decision::StripStage {
  using Scores = ResizedScores<Real>;
  using Index = typename Scores::Index;
  using Classes = typename Scores::Classes;
  using Taps = typename Scores::Taps;
  static constexpr int64_t kWide = kLanes<Real>;
  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  static constexpr Index kUnsure = -1;  // The winner of a source that holds NaN or +infinity.

 public:
  ArgmaxStage(const decision::StripKernel& kernel, const Strided& scores)
      : StripStage(kernel.plan()), scores_(kernel, scores), prunes_(can_prune(plan().maps())) {}

  void run(const StageCall& call) override {
    plan().for_each_block([&](Range block) { run_block(call, block); });
  }

 private:
  void run_block(const StageCall& call, Range block) {
    const Tile& tile = call.tile;
    const decision::StripScratch layout(plan(), tile, call.sources);
    scores_.start_tile(tile, call.sources, block, call.scratch, layout);
    sources_ = call.sources;
    winners_ = reinterpret_cast<Index*>(call.scratch + layout.winners);
    const View& result = call.result.view;
    for (int64_t z = tile[kDepth].begin; z < tile[kDepth].end; ++z) {
      scores_.start_depth(z);
      if (prunes_) find_winners();
      Index* const slice =
          reinterpret_cast<Index*>(result.data) + (z - tile[kDepth].begin) * result.strides[kDepth];
      for (int64_t x = tile[kWidth].begin; x < tile[kWidth].end; x += kWide) {
        scores_.start_strip(x);
        decide_strip(tile[kHeight], tile[kWidth].end - x, slice + (x - tile[kWidth].begin),
                     result.strides[kHeight]);
      }
    }
  }

  // Pruning pays where the sources of a slice are much fewer than its outputs.
  static bool can_prune(const AxisMaps& maps) {
    const auto is_convex = [](const AxisMap& map) {
      return map.max_taps() <= 2 && (map.rule.kind != AxisRule::Kind::filter ||
                                     map.rule.filter.curve == Filter::Curve::triangle);
    };
    return is_convex(maps[1]) && is_convex(maps[2]) &&
           maps[1].sources_per_result() * maps[2].sources_per_result() < 0.4;
  }

  struct Best {
    Vector<Real> score;
    Vector<Index> index;
    Vector<Real> sum;  // Of all scores. If it is NaN, `score` and `index` may be wrong.
  };

  static HWY_INLINE Best first_largest(const Blend<Real> blend, int64_t stride, Classes classes) {
    const Tag<Index> indices;
    Best best{blend.at(0), hn::Set(indices, classes[0]), blend.at(0)};
    for (int64_t position = 1; position < std::ssize(classes); ++position) {
      const auto score = blend.at(position * stride);
      const auto wins = hn::RebindMask(indices, hn::Gt(score, best.score));
      best = {hn::Max(score, best.score),
              hn::IfThenElse(wins, hn::Set(indices, classes[position]), best.index),
              hn::Add(best.sum, score)};
    }
    return best;
  }

  // Unlike `first_largest`, it lets the first NaN win.
  static HWY_INLINE Best winner_of(const Blend<Real>& blend, Classes classes) {
    const Tag<Index> indices;
    Best best = first_largest(blend, kWide, classes);
    if (hn::AllTrue(Tag<Real>(), is_number(best.sum, best.sum))) return best;
    for (int64_t position = std::ssize(classes) - 1; position >= 0; --position) {
      const auto score = blend.at(position * kWide);
      best.score = hn::IfThenElse(is_number(score, score), best.score, score);
      best.index = hn::IfThenElse(hn::RebindMask(indices, is_number(score, score)), best.index,
                                  hn::Set(indices, classes[position]));
    }
    return best;
  }

  // The winner of this block and all the earlier ones.
  HWY_INLINE Vector<Index> winner_so_far(Best best) {
    const Tag<Real> tag;
    const Tag<Index> indices;
    Real* const carried = scores_.next_carried();
    best.index = hn::Add(best.index, hn::Set(indices, static_cast<Index>(scores_.block().begin)));
    if (!scores_.is_first_block()) {
      const auto earlier = hn::Load(tag, carried);
      const auto wins = hn::AndNot(hn::Le(best.score, earlier), is_number(earlier, earlier));
      best.score = hn::IfThenElse(wins, best.score, earlier);
      best.index = hn::IfThenElse(hn::RebindMask(indices, wins), best.index,
                                  hn::BitCast(indices, hn::Load(tag, carried + kWide)));
    }
    hn::Store(best.score, tag, carried);
    hn::Store(hn::BitCast(tag, best.index), tag, carried + kWide);
    return best.index;
  }

  Index* winners_at(int64_t y, int64_t x) const {
    return winners_ + (y - sources_[kHeight].begin) * scores_.pitch() +
           (x - sources_[kWidth].begin);
  }

  void find_winners() {
    const Tag<Index> indices;
    for (int64_t y = sources_[kHeight].begin; y < sources_[kHeight].end; ++y) {
      for (int64_t x = sources_[kWidth].begin; x < sources_[kWidth].end; x += kWide) {
        const Best best = first_largest(Blend<Real>::of(scores_.sources_at(y, x)), scores_.pitch(),
                                        scores_.all_classes());
        const auto sure = hn::And(is_number(best.sum, best.sum),
                                  hn::Lt(best.score, hn::Set(Tag<Real>(), kInfinity)));
        hn::Store(
            hn::IfThenElse(hn::RebindMask(indices, sure), best.index, hn::Set(indices, kUnsure)),
            indices, winners_at(y, x));
      }
    }
  }

  using Leaders = std::array<Index, 4>;

  // Returns how many there are, or 0 if they are too many or not sure.
  HWY_INLINE int find_leaders(int64_t upper, int64_t lower, Leaders& leaders) const {
    const Tag<Index> indices;
    const auto [first, span] = scores_.strip().pairs[0];
    if (span > kWide) return 0;
    int count = 0;
    for (const int64_t y : {upper, lower}) {
      const Index* winners = winners_at(y, first);
      const auto row = hn::LoadU(indices, winners);
      auto unseen = hn::FirstN(indices, span);
      for (int seen = 0; seen < count; ++seen) {
        unseen = hn::AndNot(hn::Eq(row, hn::Set(indices, leaders[seen])), unseen);
      }
      while (!hn::AllFalse(indices, unseen)) {
        const Index leader = winners[hn::FindFirstTrue(indices, unseen)];
        if (leader == kUnsure || count == std::ssize(leaders)) return 0;
        leaders[count++] = leader;
        unseen = hn::AndNot(hn::Eq(row, hn::Set(indices, leader)), unseen);
      }
    }
    return count;
  }

  // The mean takes four leaders, repeating some, since quarters of small whole numbers are exact.
  // The limit keeps every leader a candidate however it is rounded.
  HWY_INLINE Vector<Real> mean_of(const Real* sources, const Leaders& leaders, int count) const {
    const Tag<Real> tag;
    auto mean = hn::Zero(tag);
    auto limit = hn::Set(tag, -kInfinity);
    for (int index = 0; index < std::ssize(leaders); ++index) {
      const auto score = hn::LoadU(
          tag, sources + leaders[index < count ? index : lesser(index - count, count - 1)] *
                             scores_.pitch());
      mean = hn::MulAdd(score, hn::Set(tag, Real(0.25)), mean);
      limit = hn::Max(limit, score);
    }
    return hn::Min(mean, limit);
  }

  Classes find_candidates(int64_t upper, int64_t lower, const Leaders& leaders, int count) const {
    const Tag<Real> tag;
    const auto [first, span] = scores_.strip().pairs[0];
    const Real* above = scores_.sources_at(upper, first);
    const Real* below = scores_.sources_at(lower, first);
    const auto mean_above = mean_of(above, leaders, count);
    const auto mean_below = mean_of(below, leaders, count);
    const auto inside = hn::FirstN(tag, span);
    const int64_t pitch = scores_.pitch();
    const int64_t classes = scores_.block().size();
    Index* const candidates = scores_.spare_classes();
    Index* end = candidates;
    for (Index index = 0; index < classes; ++index) {
      const auto reaches = hn::Or(hn::Ge(hn::LoadU(tag, above + index * pitch), mean_above),
                                  hn::Ge(hn::LoadU(tag, below + index * pitch), mean_below));
      *end = index;
      end += hn::AllFalse(tag, hn::And(reaches, inside)) ? 0 : 1;
    }
    return {candidates, end};
  }

  void decide_strip(Range rows, int64_t columns, Index* to, int64_t row_stride) {
    const decision::RowTable& table = scores_.tables().height();
    const bool has_blocks = plan().has_blocks();
    constexpr int64_t kFewestToSift = 8;  // Fewer classes are resized sooner than sifted.
    for (int64_t y = rows.begin; y < rows.end;) {
      const int64_t upper = table.taps_of(y).front().position;
      int64_t lower = upper;
      int64_t end = prunes_ ? y : rows.end;
      for (; end < rows.end && table.taps_of(end).front().position == upper; ++end) {
        lower = greater(lower, table.taps_of(end).back().position);
      }
      Leaders leaders{};
      const int count = prunes_ ? find_leaders(upper, lower, leaders) : 0;
      if (count == 1 && !has_blocks) {
        for (; y < end; ++y, to += row_stride)
          store_integers(hn::Set(Tag<Index>(), leaders[0]), columns, to);
        continue;
      }
      const bool sifts = count > 0 && plan().block >= kFewestToSift && end - y > 1;
      const Classes classes =
          sifts ? find_candidates(upper, lower, leaders, count) : scores_.all_classes();
      if (sifts) scores_.forget_rows();
      for (; y < end; ++y, to += row_stride) {
        const Best best = winner_of(scores_.resize(table.taps_of(y), classes), classes);
        store_integers(has_blocks ? winner_so_far(best) : best.index, columns, to);
      }
      if (sifts) scores_.forget_rows();
    }
  }

  Scores scores_;
  bool prunes_;
  Tile sources_{};
  Index* winners_ = nullptr;
};

template <class Real>
void sweep_through(const decision::StripKernel& kernel, const Strided& scores, Stage& epilogue,
                   const SweepPart& part) {
  ArgmaxStage<Real> stage(kernel, scores);
  part.through({&stage, &epilogue});
}

}  // namespace

void sweep_argmax(const decision::StripKernel& kernel, const Strided& scores, Stage& epilogue,
                  const SweepPart& part) {
  (kernel.plan().is_double() ? sweep_through<double> : sweep_through<float>)(kernel, scores,
                                                                             epilogue, part);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::decision {
namespace {

class ArgmaxKernel final : public StripKernel {
 public:
  using StripKernel::StripKernel;

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const DType dtype = std::get<ResizedDecision>(plan().work.kind).result_dtype;
    const Stager result = result_stager(buffers.result, dtype);
    const Codebook plain;
    drive(sweep(), {.result = &result}, options, [&](const SweepPart& part) {
      Epilogue epilogue =
          Epilogue::decoding(plan().target, plan().lane_bytes(), size_of(dtype), plain);
      TILEFOLD_FOR_TARGET(plan().target, sweep_argmax)(*this, buffers.source, epilogue, part);
    });
  }
};

}  // namespace

std::shared_ptr<const Kernel> make_argmax_kernel(const StripPlan& plan) {
  return std::make_shared<ArgmaxKernel>(plan);
}

}  // namespace tilefold::cpu::decision
#endif
