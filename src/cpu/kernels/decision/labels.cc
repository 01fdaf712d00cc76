// Resizing labels: each output is a vote among its taps.
//
// A tile's labels first become 32-bit codes in the same order. Each lane then goes through the
// codes of its own taps, from the least up, and adds each one's weights. So the work depends on how
// many labels meet at an output, and not on how many there are; and taps that agree need none.
// Where a wide window holds many labels, each lane counts its taps in a hash table instead.
#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/kernels/decision/epilogues.h"
#include "cpu/kernels/decision/strips.h"
#include "cpu/kernels/decision/targets.h"
#include "cpu/kernels/decision/votes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decision/labels.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/decision/scores-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWide = kLanes<float>;

// Writes a box of labels as codes, in rows of `pitch`, and says in the codebook what they mean.
template <class Label>
void encode(const View& box, int64_t pitch, int32_t* __restrict codes,
            decision::Codebook& codebook) {
  const int64_t width = box.extent[kWidth];
  const int64_t rows = box.extent[kDepth] * box.extent[kHeight];
  const auto row_of = [&](int64_t row) {
    return reinterpret_cast<const Label*>(box.data) +
           row / box.extent[kHeight] * box.strides[kDepth] +
           row % box.extent[kHeight] * box.strides[kHeight];
  };
  const auto bits_of = [](Label label) { return static_cast<std::uint64_t>(+label); };
  Label least = std::numeric_limits<Label>::lowest();
  codebook.labels.clear();
  if constexpr (sizeof(Label) >= sizeof(int32_t)) {
    Label greatest = least = *row_of(0);
    for (int64_t row = 0; row < rows; ++row) {
      const Label* labels = row_of(row);
      for (int64_t x = 0; x < width; ++x) {
        least = labels[x] < least ? labels[x] : least;
        greatest = labels[x] > greatest ? labels[x] : greatest;
      }
    }
    if (bits_of(greatest) - bits_of(least) > INT32_MAX) {
      // Too far apart for offsets, so the codes are ranks. Runs of one label are looked up once.
      std::vector<std::uint64_t>& ranked = codebook.labels;
      for (int64_t row = 0; row < rows; ++row) {
        for (const Label label : std::span(row_of(row), width)) {
          const std::uint64_t offset = bits_of(label) - bits_of(least);
          if (ranked.empty() || ranked.back() != offset) ranked.push_back(offset);
        }
      }
      decision::sort_distinct(ranked);
      for (int64_t row = 0; row < rows; ++row, codes += pitch) {
        const Label* labels = row_of(row);
        for (int64_t x = 0; x < width; ++x) {
          codes[x] = x > 0 && labels[x] == labels[x - 1]
                         ? codes[x - 1]
                         : decision::rank_of(ranked, bits_of(labels[x]) - bits_of(least));
        }
      }
      for (std::uint64_t& label : ranked) label += bits_of(least);
      return;
    }
  }
  codebook.least = bits_of(least);
  for (int64_t row = 0; row < rows; ++row, codes += pitch) {
    const Label* __restrict labels = row_of(row);
    for (int64_t x = 0; x < width; ++x) codes[x] = static_cast<int32_t>(labels[x] - least);
  }
}

// `portable::decision::Ballot` in each lane, for labels that are offered in rising order.
struct Ballot {
  Vector<int32_t> favourite;
  Vector<int32_t> leader = favourite;
  Vector<float> to_beat = hn::Zero(Tag<float>());  // The leader's total, and the margin of a tie.
  Vector<float> favourite_total = hn::Zero(Tag<float>());

  HWY_INLINE void offer(Vector<int32_t> code, Vector<float> total) {
    const auto wins = hn::Gt(total, to_beat);
    const auto margin = hn::Set(Tag<float>(), portable::decision::kTiedVotes<float>);
    leader = hn::IfThenElse(hn::RebindMask(Tag<int32_t>(), wins), code, leader);
    to_beat = hn::IfThenElse(wins, hn::Add(total, margin), to_beat);
    favourite_total = hn::IfThenElse(hn::RebindMask(Tag<float>(), hn::Eq(code, favourite)), total,
                                     favourite_total);
  }

  HWY_INLINE Vector<int32_t> winner() const {
    const auto margins = hn::Set(Tag<float>(), 2 * portable::decision::kTiedVotes<float>);
    const auto ties = hn::Ge(hn::Add(favourite_total, margins), to_beat);
    return hn::IfThenElse(hn::RebindMask(Tag<int32_t>(), ties), favourite, leader);
  }
};

class VoteStage final : public decision::StripStage {
  using Strip = decision::ColumnTable<float>::Strip;
  using Taps = ResizedScores<float>::Taps;
  using Codes = Vector<int32_t>;
  // For each source row, `fetch` leaves these vectors, of which the taps are several.
  enum Fetched : std::uint8_t { kLeast, kGreatest, kFavourite, kTaps };

 public:
  VoteStage(const decision::StripKernel& kernel, decision::Codebook& codebook)
      : StripStage(kernel.plan()),
        codebook_(codebook),
        tables_(plan().maps(), kWide, kernel.tables<float>()),
        taps_(2 * decision::pairs_of(plan().maps()[2])) {}

  void run(const StageCall& call) override {
    const Tile& tile = call.tile;
    const decision::StripScratch layout(plan(), tile, call.sources);
    auto* const box = reinterpret_cast<int32_t*>(call.scratch + layout.box);
    fetched_ = reinterpret_cast<int32_t*>(call.scratch + layout.taps);
    sources_ = call.sources;
    tables_.cover(tile[kDepth], tile[kHeight], tile[kWidth]);
    decision::with_integer(plan().work.dtype, [&](auto label) {
      encode<decltype(label)>(call.source.view, layout.pitch, box, codebook_);
    });
    find_favourites(tile);
    const View& result = call.result.view;
    for (int64_t x = tile[kWidth].begin; x < tile[kWidth].end; x += kWide) {
      const Strip strip = tables_.width().strip_at<kWide>(x);
      fetch(strip, &favourites_[2][x - tile[kWidth].begin], box, layout.pitch);
      for (int64_t z = tile[kDepth].begin; z < tile[kDepth].end; ++z) {
        const Taps depths = tables_.depth().taps_of(z);
        const int32_t* slice =
            row_at(favourites_[0][z - tile[kDepth].begin], sources_[kHeight].begin);
        int32_t* to = reinterpret_cast<int32_t*>(result.data) + (x - tile[kWidth].begin) +
                      (z - tile[kDepth].begin) * result.strides[kDepth];
        for (int64_t y = tile[kHeight].begin; y < tile[kHeight].end; ++y) {
          const int64_t row = favourites_[1][y - tile[kHeight].begin] - sources_[kHeight].begin;
          const int32_t* favourite = slice + (row * (kTaps + taps_) + kFavourite) * kWide;
          store_integers(vote(depths, tables_.height().taps_of(y), strip.weights, favourite),
                         tile[kWidth].end - x, to);
          to += result.strides[kHeight];
        }
      }
    }
  }

 private:
  void find_favourites(const Tile& tile) {
    const auto& decision = std::get<ResizedDecision>(plan().work.kind);
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      const Range outputs = tile[kDepth + axis];
      if (std::exchange(favourites_for_[axis], outputs) == outputs) continue;
      favourites_[axis].clear();
      for (int64_t output = outputs.begin; output < outputs.end; ++output) {
        favourites_[axis].push_back(decision.favourite_source(axis, output));
      }
      // Lanes past the last output repeat it.
      favourites_[axis].resize(round_up(outputs.size(), kWide), favourites_[axis].back());
    }
  }

  void fetch(const Strip& strip, const int64_t* favourites, const int32_t* row,
             int64_t pitch) const {
    const Tag<int32_t> tag;
    HWY_ALIGN int32_t lanes[kWide];
    for (int64_t lane = 0; lane < kWide; ++lane)
      lanes[lane] = static_cast<int32_t>(favourites[lane] - favourites[0]);
    const Codes favourite_offsets = hn::Load(tag, lanes);
    const auto fetch_any = [](const int32_t* from, int64_t span, Codes offsets) HWY_ATTR {
      return span <= kWide       ? fetch_tap<1>(from, offsets)
             : span <= 2 * kWide ? fetch_tap<2>(from, offsets)
                                 : fetch_tap<0>(from, offsets);
    };
    const int64_t rows = sources_[kDepth].size() * sources_[kHeight].size();
    const int64_t taps = taps_;
    const int64_t origin = sources_[kWidth].begin;
    int32_t* to = fetched_;
    for (int64_t index = 0; index < rows; ++index, row += pitch, to += (kTaps + taps) * kWide) {
      Codes least = hn::Set(tag, INT32_MAX);
      Codes greatest = hn::Zero(tag);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const auto [first, span] = strip.pairs[tap / 2];
        const Codes codes =
            fetch_any(row + (first - origin), span, hn::LoadU(tag, strip.offsets + tap * kWide));
        least = hn::Min(least, codes);
        greatest = hn::Max(greatest, codes);
        hn::Store(codes, tag, to + (kTaps + tap) * kWide);
      }
      hn::Store(least, tag, to + kLeast * kWide);
      hn::Store(greatest, tag, to + kGreatest * kWide);
      hn::Store(fetch_any(row + (favourites[0] - origin), lanes[kWide - 1] + 1, favourite_offsets),
                tag, to + kFavourite * kWide);
    }
  }

  // What `fetch` left for a source row.
  const int32_t* row_at(int64_t z, int64_t y) const {
    const int64_t row =
        (z - sources_[kDepth].begin) * sources_[kHeight].size() + y - sources_[kHeight].begin;
    return fetched_ + row * (kTaps + taps_) * kWide;
  }

  // Calls `visit(row, weight)` for each source row of an output.
  template <class Visit>
  HWY_INLINE void for_each_row(Taps depths, Taps heights, const Visit& visit) const {
    for (const Tap& depth : depths) {
      for (const Tap& height : heights)
        visit(row_at(depth.position, height.position),
              depth.weight<float>() * height.weight<float>());
    }
  }

  // `vote_among_any` for two taps an axis, as in a linear resize: all of them stay in registers.
  template <int kDepths>
  HWY_INLINE Codes vote_among_pairs(Taps depths, Taps heights, const float* column_weights,
                                    const int32_t* favourite) const {
    const Tag<int32_t> tag;
    const Tag<float> floats;
    constexpr int kRows = 2 * kDepths;
    Codes left[kRows];
    Codes right[kRows];
    float weights[kRows];
    Codes code = hn::Set(tag, INT32_MAX);
    Codes greatest = hn::Zero(tag);
#pragma GCC unroll 4
    for (int index = 0; index < kRows; ++index) {
      const Tap& depth = depths[index / 2];
      const Tap& height = index % 2 == 0 ? heights.front() : heights.back();
      const int32_t* row = row_at(depth.position, height.position);
      code = hn::Min(code, hn::Load(tag, row + kLeast * kWide));
      greatest = hn::Max(greatest, hn::Load(tag, row + kGreatest * kWide));
      left[index] = hn::Load(tag, row + kTaps * kWide);
      right[index] = hn::Load(tag, row + (kTaps + 1) * kWide);
      weights[index] =
          index % 2 < std::ssize(heights) ? depth.weight<float>() * height.weight<float>() : 0;
    }
    if (hn::AllTrue(tag, hn::Eq(code, greatest))) return code;

    Ballot ballot{hn::Load(tag, favourite)};
    auto unspent = hn::Set(floats, 1);
    do {
      auto of_left = hn::Zero(floats);
      auto of_right = hn::Zero(floats);
      Codes next = greatest;
      const auto count = [&](Codes tap, float weight, Vector<float>& sum) HWY_ATTR {
        sum = hn::IfThenElse(hn::RebindMask(floats, hn::Eq(tap, code)),
                             hn::Add(sum, hn::Set(floats, weight)), sum);
        next = hn::IfThenElse(hn::Gt(tap, code), hn::Min(next, tap), next);
      };
#pragma GCC unroll 4
      for (int index = 0; index < kRows; ++index) {
        count(left[index], weights[index], of_left);
        count(right[index], weights[index], of_right);
      }
      const auto total = hn::MulAdd(of_left, hn::LoadU(floats, column_weights),
                                    hn::Mul(of_right, hn::LoadU(floats, column_weights + kWide)));
      ballot.offer(code, total);
      unspent = hn::Sub(unspent,
                        hn::IfThenElseZero(hn::RebindMask(floats, hn::Lt(code, greatest)), total));
      code = next;
    } while (!hn::AllTrue(tag, hn::Eq(code, greatest)));
    // The weights add up to 1, so the last label needs no round of its own.
    ballot.offer(greatest, unspent);
    return ballot.winner();
  }

  HWY_INLINE Codes vote(Taps depths, Taps heights, const float* column_weights,
                        const int32_t* favourite) {
    if (taps_ > 2 || heights.size() > 2 || depths.size() > 2)
      return vote_among_any(depths, heights, column_weights, favourite);
    return depths.size() == 1 ? vote_among_pairs<1>(depths, heights, column_weights, favourite)
                              : vote_among_pairs<2>(depths, heights, column_weights, favourite);
  }

  HWY_NOINLINE Codes vote_among_any(Taps depths, Taps heights, const float* column_weights,
                                    const int32_t* favourite) {
    const Tag<int32_t> tag;
    const Tag<float> floats;
    Codes code = hn::Set(tag, INT32_MAX);
    Codes greatest = hn::Zero(tag);
    for_each_row(depths, heights, [&](const int32_t* row, float /*weight*/) HWY_ATTR {
      code = hn::Min(code, hn::Load(tag, row + kLeast * kWide));
      greatest = hn::Max(greatest, hn::Load(tag, row + kGreatest * kWide));
    });
    if (hn::AllTrue(tag, hn::Eq(code, greatest))) return code;

    Ballot ballot{hn::Load(tag, favourite)};
    // By then the rounds have taken about as long as counting each lane by itself.
    constexpr int64_t kMostRounds = 3 * kWide;
    for (int64_t round = 0; round < kMostRounds; ++round) {
      auto total = hn::Zero(floats);
      Codes next = greatest;
      for_each_row(depths, heights, [&](const int32_t* row, float weight) HWY_ATTR {
        auto sum = hn::Zero(floats);
        for (int64_t pair = 0; pair < taps_; pair += 2) {
          for (const int64_t tap : {pair, pair + 1}) {
            const Codes codes = hn::Load(tag, row + (kTaps + tap) * kWide);
            sum =
                hn::IfThenElse(hn::RebindMask(floats, hn::Eq(codes, code)),
                               hn::Add(sum, hn::LoadU(floats, column_weights + tap * kWide)), sum);
            next = hn::IfThenElse(hn::Gt(codes, code), hn::Min(next, codes), next);
          }
        }
        total = hn::MulAdd(sum, hn::Set(floats, weight), total);
      });
      ballot.offer(code, total);
      if (hn::AllTrue(tag, hn::Eq(code, greatest))) return ballot.winner();
      code = next;
    }
    return vote_lane_by_lane(depths, heights, column_weights, favourite);
  }

  HWY_NOINLINE Codes vote_lane_by_lane(Taps depths, Taps heights, const float* column_weights,
                                       const int32_t* favourite) {
    HWY_ALIGN int32_t winners[kWide];
    for (int64_t lane = 0; lane < kWide; ++lane) {
      // A tile has no room for a window with more taps than `Votes` has for labels.
      for_each_row(depths, heights, [&](const int32_t* row, float weight) {
        for (int64_t at = lane; at < taps_ * kWide; at += kWide) {
          votes_.add(row[kTaps * kWide + at], weight * column_weights[at]);
        }
      });
      portable::decision::Ballot<double> ballot{favourite[lane],
                                                portable::decision::kTiedVotes<float>};
      votes_.close(ballot);
      winners[lane] = static_cast<int32_t>(ballot.winner());
    }
    return hn::Load(Tag<int32_t>(), winners);
  }

  decision::Codebook& codebook_;
  decision::TileTables<float> tables_;
  int64_t taps_;  // Along the width.
  Tile sources_{};
  int32_t* fetched_ = nullptr;
  // For each axis, where the favourites of a range of outputs lie.
  std::array<Range, kMaxSpatialAxes> favourites_for_{};
  std::array<std::vector<int64_t>, kMaxSpatialAxes> favourites_;
  decision::Votes votes_;
};

}  // namespace

void sweep_labels(const decision::StripKernel& kernel, const SweepPart& part) {
  decision::Codebook codebook;
  VoteStage stage(kernel, codebook);
  auto epilogue = decision::Epilogue::decoding(kernel.plan().target, sizeof(int32_t),
                                               size_of(kernel.plan().work.dtype), codebook);
  part.through({&stage, &epilogue});
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::decision {
namespace {

class LabelsKernel final : public StripKernel {
 public:
  using StripKernel::StripKernel;

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const Work& work = plan().work;
    const auto [depth, height, width] = work.source_size;
    const Stager source(buffers.source, source_shape_of(work), Layout::channels_first,
                        size_of(work.dtype),
                        {plan().tiling.extent[kPlanes], depth, height, width, 1});
    const Stager result = result_stager(buffers.result, work.dtype);
    drive(sweep(), {&source, &result}, options, [&](const SweepPart& part) {
      TILEFOLD_FOR_TARGET(plan().target, sweep_labels)(*this, part);
    });
  }
};

}  // namespace

std::shared_ptr<const Kernel> make_labels_kernel(const StripPlan& plan) {
  return std::make_shared<LabelsKernel>(plan);
}

}  // namespace tilefold::cpu::decision
#endif
