// The `big_window` template of labels and argmax, for windows that are too large for a strip's
// tile.
//
// Each output reads its own window where it lies, a row at a time, so memory does not depend on the
// window's size.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/engine/plain_kernel.h"
#include "cpu/kernels/decision/planning.h"
#include "cpu/kernels/decision/targets.h"
#include "cpu/kernels/decision/votes.h"
#include "ops/decisions.h"

namespace tilefold::cpu::decision {
namespace {

// The weights of a piece of one output's taps along an axis, not yet normalized.
class WindowPiece {
 public:
  static constexpr int64_t kMostTaps = 16384;

  // Does nothing if the piece is the last one again.
  void cover(const AxisMap& map, int64_t output, Range sources) {
    if (output == output_ && sources == sources_) return;
    output_ = output;
    sources_ = sources;
    weights_.resize(sources.size());
    for (int64_t tap = 0; tap < sources.size(); ++tap) {
      weights_[tap] =
          map.rule.raw_weight(output + map.result_origin, sources.begin + tap + map.source_origin);
    }
    sums_.assign(weights_.size() + 1, 0);
    std::partial_sum(weights_.begin(), weights_.end(), sums_.begin() + 1);
  }

  int64_t taps() const { return sources_.size(); }
  double weight(int64_t tap) const { return weights_[tap]; }
  double sum(int64_t begin, int64_t end) const { return sums_[end] - sums_[begin]; }

 private:
  int64_t output_ = -1;
  Range sources_;
  std::vector<double> weights_;
  std::vector<double> sums_;  // Of the weights before each tap.
};

// One for each thread.
class WindowReader {
 public:
  WindowReader(const Work& work, const Strided& source)
      : decision_(std::get<ResizedDecision>(work.kind)), source_(source, work.dtype) {}

  int64_t vote(int64_t sample, int64_t channel, const Sizes& place) {
    const int64_t flip = portable::decision::order_flip(source_.dtype());
    Sizes favourite;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      favourite[axis] = decision_.favourite_source(axis, place[axis]);
    }
    const int64_t favourite_label = source_.integer(source_.at(sample, channel, favourite));
    const std::uint64_t least_near = static_cast<std::uint64_t>(favourite_label) - kNearLabels / 2;
    // A window with more labels than `Votes` holds is read once for each share of them.
    for (std::uint64_t shares = 1;; shares *= 4) {
      portable::decision::Ballot<double> ballot{favourite_label ^ flip};
      bool fits = true;
      for (std::uint64_t share = 0; share < shares && fits; ++share) {
        double total = 0;
        const auto add = [&](int64_t label, double weight) {
          if ((Votes::hash_of(label) >> 20 & (shares - 1)) != share) return;
          if (!votes_.add(label ^ flip, weight)) fits = false;
        };
        with_integer(source_.dtype(), [&]<class Label>(Label) {
          for_each_row(sample, channel, place, [&](const std::byte* row, double weight) {
            if (fits) count_row<Label>(row, weight, least_near, add);
            total += weight * pieces_[2].sum(0, pieces_[2].taps());
          });
        });
        for (std::uint64_t offset = 0; offset < kNearLabels; ++offset) {
          const auto [first, second, third, fourth] = std::exchange(near_totals_[offset], {});
          const double sum = first + second + third + fourth;
          if (sum != 0) add(static_cast<int64_t>(least_near + offset), sum);
        }
        ballot.margin = portable::decision::kTiedVotes<float> * total;
        votes_.close(ballot);
      }
      if (fits) return ballot.winner() ^ flip;
    }
  }

  int64_t best_class(int64_t sample, int64_t classes, const Sizes& place) {
    int64_t winner = 0;
    double best = -INFINITY;
    for (int64_t index = 0; index < classes && !std::isnan(best); ++index) {
      double score = 0;
      for_each_row(sample, index, place,
                   [&](const std::byte* row, double weight) { score += weight * sum_row(row); });
      if (score <= best) continue;
      winner = index;
      best = score;
    }
    return winner;
  }

 private:
  // Calls `visit(its first tap, its weight)` for each row of each piece of the window. Meanwhile
  // `pieces_[2]` has the weights along the row.
  template <class Visit>
  void for_each_row(int64_t sample, int64_t channel, const Sizes& place, const Visit& visit) {
    const auto for_each_piece = [&](int axis, const auto& body) {
      const auto [first, count] = decision_.resize[axis].run(place[axis]);
      for (int64_t begin = first; begin < first + count; begin += WindowPiece::kMostTaps) {
        pieces_[axis].cover(decision_.resize[axis], place[axis],
                            {begin, lesser(begin + WindowPiece::kMostTaps, first + count)});
        body(begin);
      }
    };
    for_each_piece(2, [&](int64_t left) {
      for_each_piece(1, [&](int64_t top) {
        for_each_piece(0, [&](int64_t front) {
          for (int64_t z = 0; z < pieces_[0].taps(); ++z) {
            for (int64_t y = 0; y < pieces_[1].taps(); ++y) {
              const double weight = pieces_[0].weight(z) * pieces_[1].weight(y);
              if (weight != 0)
                visit(source_.at(sample, channel, {front + z, top + y, left}), weight);
            }
          }
        });
      });
    });
  }

  // Blocks of adjacent, equal labels count as one tap.
  template <class Label, class Add>
  void count_row(const std::byte* row, double weight, std::uint64_t least_near, const Add& add) {
    constexpr int64_t kBlock = 8;
    const WindowPiece& width = pieces_[2];
    const int64_t stride = source_.stride(4);
    const auto label_at = [&](int64_t tap) {
      Label label;
      std::memcpy(&label, row + tap * stride, sizeof(label));
      return static_cast<int64_t>(+label);
    };
    const auto repeats = [&](int64_t tap) {
      return stride == sizeof(Label) && tap + kBlock < width.taps() &&
             std::memcmp(row + tap * stride, row + (tap + 1) * stride, kBlock * sizeof(Label)) == 0;
    };
    for (int64_t tap = 0; tap < width.taps();) {
      const int64_t first = tap;
      while (repeats(tap)) tap += kBlock;
      if (tap > first) add(label_at(first), weight * width.sum(first, tap));
      for (const int64_t end = lesser(tap + kBlock, width.taps()); tap < end; ++tap) {
        const int64_t label = label_at(tap);
        const std::uint64_t offset = static_cast<std::uint64_t>(label) - least_near;
        if (offset < kNearLabels) {
          near_totals_[offset][tap & 3] += weight * width.weight(tap);
        } else {
          add(label, weight * width.weight(tap));
        }
      }
    }
  }

  double sum_row(const std::byte* row) const {
    const WindowPiece& width = pieces_[2];
    double sum = 0;
    for (int64_t tap = 0; tap < width.taps(); ++tap) {
      const double weight = width.weight(tap);
      if (weight != 0) sum += weight * source_.real<double>(row + tap * source_.stride(4));
    }
    return sum;
  }

  const ResizedDecision& decision_;
  AnyTensor source_;
  std::array<WindowPiece, kMaxSpatialAxes> pieces_;
  Votes votes_;
  // Labels close to the favourite skip the hash table. Neighbouring taps add to different totals,
  // so that no addition waits for the one before.
  static constexpr std::uint64_t kNearLabels = 64;
  std::array<std::array<double, 4>, kNearLabels> near_totals_{};
};

void run_windows(const Work& work, const Buffers& buffers, const TaskLauncher& launcher) {
  const auto& decision = std::get<ResizedDecision>(work.kind);
  const AnyTensor result(buffers.result, decision.result_dtype);
  const portable::Places places{work.batch * work.result_channels, work.result_size};
  parallel_for(places.count(), launcher.cores, launcher.options, [&](Range outputs) {
    WindowReader reader(work, buffers.source);
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      Sizes place;
      const int64_t plane = places.locate(output, place);
      if (decision.rule == ResizedDecision::Rule::argmax) {
        result.set_integer(result.at(plane, place),
                           reader.best_class(plane, work.source_channels, place));
      } else {
        const int64_t sample = plane / work.result_channels;
        const int64_t channel = plane % work.result_channels;
        result.set_integer(result.at(sample, channel, place), reader.vote(sample, channel, place));
      }
    }
  });
}

}  // namespace

Admission admit_big_window(const Request& request) {
  const Work& work = request.work;
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  if (decision == nullptr || decision->rule == ResizedDecision::Rule::threshold) {
    return Declined{"only takes labels and argmax"};
  }
  const auto& [depth, height, width] = decision->resize;
  const auto windows = static_cast<double>(work.batch * work.source_channels) *
                       static_cast<double>(product(work.result_size));
  Cost cost(target_of(request.platform));
  cost.add(CostTerm::simt_decision_place,
           static_cast<double>(work.result_elements()) * (4 + width.mean_taps() / 4));
  cost.add(CostTerm::simt_tap,
           windows * depth.mean_taps() * height.mean_taps() * (width.mean_taps() + 4));
  return admit_plain(request, cost, run_windows);
}

}  // namespace tilefold::cpu::decision
