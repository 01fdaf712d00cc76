// The cross-entropy of resized scores, and its gradient.
//
// Nothing is kept between the passes: the backward pass resizes the scores again. Its tiles are
// boxes of the gradient, and each visits every target that reads its box, so no two write the same
// place. A strip's gradients are added up along the height with lanes along the columns, and then,
// transposed, along the width and depth with lanes along the classes.
#include <array>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/kernels/decision/strips.h"
#include "cpu/kernels/decision/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decision/loss.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/decision/exponential-inl.h"
#include "cpu/kernels/decision/scores-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using decision::AnyTensor;
using decision::LossRun;

// One output row of a strip.
template <class Real>
struct Targets {
  Vector<LaneIndex<Real>> classes;  // 0 in the lanes that do not count.
  hn::Mask<Tag<Real>> count;
};

// Over some classes: the largest score, and the sum of exp(score - largest).
template <class Real>
struct Softmax {
  Vector<Real> largest;
  Vector<Real> sum;
};

// What both passes do.
template <class Real>
class LossStage : public decision::StripStage {
 public:
  using Index = LaneIndex<Real>;
  static constexpr int64_t kWide = kLanes<Real>;

  LossStage(const decision::StripKernel& kernel, const LossRun& run, const Strided& scores)
      : StripStage(kernel.plan()),
        loss_(std::get<ResizedLoss>(plan().work.kind)),
        scores_(kernel, scores),
        target_(run.buffers[kTarget], loss_.target_dtype),
        weights_(std::get<std::vector<Real>>(run.weights).data()),
        weighted_(run.buffers[kWeight].data != nullptr),
        kept_(static_cast<Real>(1 - loss_.smoothing)),
        spread_(static_cast<Real>(loss_.smoothing / static_cast<double>(plan().classes))),
        all_weights_(static_cast<Real>(run.all_weights)) {}

 protected:
  HWY_INLINE Targets<Real> targets_at(int64_t sample, const Sizes& place, int64_t columns) const {
    const Tag<Index> indices;
    const std::byte* first = target_.at(sample, place);
    // The next strip's, as walking down the rows defeats the hardware's prefetcher.
    for (const int64_t ahead : {kWide, kWide * 3 / 2})
      __builtin_prefetch(first + ahead * target_.stride(4));
    std::array<int64_t, kWide> copied;
    const auto* values = reinterpret_cast<const int64_t*>(first);
    if (columns < kWide || target_.dtype() != DType::int64 ||
        target_.stride(4) != sizeof(int64_t) || !target_.aligned()) {
      copied.fill(loss_.ignore_index);
      decision::read_targets(target_, first, lesser(columns, kWide), copied.data());
      values = copied.data();
    }
    // The targets were checked, but another thread may have changed them since.
    const auto classes = static_cast<std::uint64_t>(plan().classes);
    const int64_t ignored = loss_.ignore_index;
    HWY_ALIGN Index lanes[kWide];
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < kWide; ++lane) {
      const int64_t value = values[lane];
      const bool is_class = static_cast<std::uint64_t>(value) < classes;
      const int64_t known = is_class ? value : -1;
      lanes[lane] = static_cast<Index>(value != ignored ? known : -1);
    }
    const auto loaded = hn::Load(indices, lanes);
    const auto count = hn::Gt(loaded, hn::Set(indices, -1));
    return {hn::IfThenElseZero(count, loaded), hn::RebindMask(Tag<Real>(), count)};
  }

  // Leaves the row's scores in `spare_row`, and returns the largest.
  HWY_INLINE Vector<Real> resize_row(int64_t y) {
    const Tag<Real> tag;
    const Blend<Real> blend =
        scores_.resize(scores_.tables().height().taps_of(y), scores_.all_classes());
    Real* const row = scores_.spare_row();
    const int64_t end = scores_.block().size() * kWide;
    auto largest = blend.at(0);
    for (int64_t at = 0; at < end; at += kWide) {
      const auto score = blend.at(at);
      hn::Store(score, tag, row + at);
      largest = hn::Max(score, largest);
    }
    return largest;
  }

  // Resizes a row, and takes this block's classes into the softmax that `carried` begins with.
  HWY_INLINE Softmax<Real> extend_softmax(int64_t y, Real* carried) {
    const Tag<Real> tag;
    auto largest = resize_row(y);
    auto sum = hn::Zero(tag);
    // A whole block may be masked with -infinity, which cannot be subtracted from itself.
    if (plan().has_blocks())
      largest = hn::Max(largest, hn::Set(tag, std::numeric_limits<Real>::lowest()));
    if (!scores_.is_first_block()) {
      const auto earlier = hn::Load(tag, carried);
      largest = hn::Max(largest, earlier);
      sum = hn::Mul(hn::Load(tag, carried + kWide), exponential(hn::Sub(earlier, largest)));
    }
    const Real* const row = scores_.spare_row();
    auto added = hn::Zero(tag);
    for (int64_t at = 0, end = scores_.block().size() * kWide; at < end; at += kWide) {
      added = hn::Add(added, exponential(hn::Sub(hn::Load(tag, row + at), largest)));
    }
    sum = hn::Add(sum, added);
    if (plan().has_blocks()) {
      // With every class masked there are no probabilities.
      if (scores_.is_last_block())
        sum = hn::IfThenElse(hn::Eq(sum, hn::Zero(tag)), hn::NaN(tag), sum);
      hn::Store(largest, tag, carried);
      hn::Store(sum, tag, carried + kWide);
    }
    return {largest, sum};
  }

  // Calls `visit(place, columns, targets, carried)` for each row of each strip of one block, and
  // `end_strip(z)` after each strip.
  template <class Visit, class EndStrip>
  HWY_INLINE void for_each_row(const StageCall& call, Range block, const Visit& visit,
                               const EndStrip& end_strip) {
    const Tile outputs = plan().outputs_for(call.tile);
    if (product(extent_of(outputs)) == 0) return;
    scores_.start_tile(outputs, call.sources, block, call.scratch, {plan(), outputs, call.sources});
    for (int64_t z = outputs[kDepth].begin; z < outputs[kDepth].end; ++z) {
      scores_.start_depth(z);
      for (int64_t x = outputs[kWidth].begin; x < outputs[kWidth].end; x += kWide) {
        scores_.start_strip(x);
        const int64_t columns = lesser(outputs[kWidth].end - x, kWide);
        for (int64_t y = outputs[kHeight].begin; y < outputs[kHeight].end; ++y) {
          const Sizes place{z, y, x};
          visit(place, columns, targets_at(outputs[kPlanes].begin, place, columns),
                scores_.next_carried());
        }
        end_strip(z);
      }
    }
  }

  // The weight of each target's own class, less the share that smoothing takes.
  HWY_INLINE Vector<Real> own_weights(const Targets<Real>& targets) const {
    const Tag<Real> tag;
    const auto kept = hn::Set(tag, kept_);
    return weighted_ ? hn::Mul(kept, hn::GatherIndex(tag, weights_, targets.classes)) : kept;
  }

  const ResizedLoss& loss_;
  ResizedScores<Real> scores_;
  AnyTensor target_;
  const Real* weights_;
  bool weighted_;
  Real kept_;    // 1 - smoothing
  Real spread_;  // smoothing / classes
  Real all_weights_;
};

template <class Real>
class ForwardStage final : public LossStage<Real> {
  using Index = LaneIndex<Real>;
  static constexpr int64_t kWide = kLanes<Real>;

 public:
  ForwardStage(const decision::StripKernel& kernel, LossRun& run)
      : LossStage<Real>(kernel, run, run.buffers.source),
        each_(run.buffers.result, this->plan().work.dtype),
        tile_sums_(run.tile_sums) {}

  void run(const StageCall& call) override {
    const Tag<Real> tag;
    const Tile& tile = call.tile;
    const int64_t sample = tile[kPlanes].begin;
    double sum = 0;
    const auto take_row = [&](const Sizes& place, int64_t columns, const Targets<Real>& targets,
                              Real* carried) HWY_ATTR {
      const auto losses =
          hn::AllFalse(tag, targets.count) ? hn::Zero(tag) : losses_of(place[1], targets, carried);
      if (!this->scores_.is_last_block()) return;
      if (this->loss_.reduction == Reduction::none) {
        write(losses, columns, each_.at(sample, place));
      } else {
        sum += hn::GetLane(hn::SumOfLanes(tag, losses));
      }
    };
    earlier_weights_ = 0;
    this->plan().for_each_block([&](Range block) HWY_ATTR {
      this->for_each_row(call, block, take_row, [](int64_t /*z*/) {});
      if (this->scores_.is_last_block()) return;
      earlier_weights_ = std::accumulate(this->weights_ + block.begin, this->weights_ + block.end,
                                         earlier_weights_);
    });
    const Tiling& tiling = this->plan().tiling;
    int64_t number = 0;
    for (int axis = 0; axis < kTileAxes; ++axis) {
      number = number * tiling.pieces(axis) + tile[axis].begin / tiling.size[axis];
    }
    tile_sums_[number] = sum;
  }

 private:
  // The losses hold only after the last block. Besides the softmax, the blocks carry the targets'
  // own scores, and for smoothing the sum of weight * (largest - score).
  HWY_INLINE Vector<Real> losses_of(int64_t y, const Targets<Real>& targets, Real* carried) {
    const Tag<Real> tag;
    const Tag<Index> indices;
    const bool is_first = this->scores_.is_first_block();
    const bool is_last = this->scores_.is_last_block();
    const auto earlier_largest = is_first ? hn::Zero(tag) : hn::Load(tag, carried);
    const auto [largest, sum] = this->extend_softmax(y, carried);
    const auto log_sum = is_last ? logarithm(sum) : hn::Zero(tag);
    const Real* const row = this->scores_.spare_row();
    const Range block = this->scores_.block();

    const auto in_block =
        hn::Sub(targets.classes, hn::Set(indices, static_cast<Index>(block.begin)));
    const auto clamped_class = hn::Clamp(in_block, hn::Zero(indices),
                                         hn::Set(indices, static_cast<Index>(block.size() - 1)));
    auto own =
        hn::GatherIndex(tag, row,
                        hn::Add(hn::ShiftLeft<std::countr_zero(size_t{kWide})>(clamped_class),
                                hn::Iota(indices, 0)));
    auto smooth = hn::Mul(log_sum, hn::Set(tag, this->all_weights_));
    if (!is_first) {
      own = hn::IfThenElse(hn::RebindMask(tag, hn::Eq(in_block, clamped_class)), own,
                           hn::Load(tag, carried + 2 * kWide));
      smooth = hn::MulAdd(hn::Sub(largest, earlier_largest),
                          hn::Set(tag, static_cast<Real>(earlier_weights_)),
                          hn::Add(smooth, hn::Load(tag, carried + 3 * kWide)));
    }
    auto losses = hn::Mul(this->own_weights(targets), hn::Add(hn::Sub(largest, own), log_sum));
    if (this->loss_.smoothing != 0) {
      for (int64_t index = 0; index < block.size(); ++index) {
        smooth = hn::MulAdd(hn::Sub(largest, hn::Load(tag, row + index * kWide)),
                            hn::Set(tag, this->weights_[block.begin + index]), smooth);
      }
      losses = hn::MulAdd(smooth, hn::Set(tag, this->spread_), losses);
    }
    if (!is_last) {
      hn::Store(own, tag, carried + 2 * kWide);
      hn::Store(smooth, tag, carried + 3 * kWide);
    }
    return hn::IfThenElseZero(targets.count, losses);
  }

  void write(Vector<Real> losses, int64_t columns, std::byte* first) const {
    HWY_ALIGN Real lanes[kWide];
    hn::Store(losses, Tag<Real>(), lanes);
    for (int64_t lane = 0; lane < columns; ++lane)
      each_.set_real(first + lane * each_.stride(4), lanes[lane]);
  }

  AnyTensor each_;
  std::vector<double>& tile_sums_;
  double earlier_weights_ = 0;  // Of the classes before the present block.
};

template <class Real>
class BackwardStage final : public LossStage<Real> {
  using Index = LaneIndex<Real>;
  static constexpr int64_t kWide = kLanes<Real>;

 public:
  BackwardStage(const decision::StripKernel& kernel, const LossRun& run)
      : LossStage<Real>(kernel, run, run.buffers[kSavedInput]),
        upstream_(run.buffers.source, this->plan().work.dtype),
        result_(run.buffers.result),
        factor_(static_cast<Real>(run.factor)),
        slots_(this->plan().ring_rows()) {}

  void run(const StageCall& call) override {
    const decision::StripPlan& plan = this->plan();
    if (plan.has_blocks()) {
      const auto sum_row = [&](const Sizes& place, int64_t /*columns*/,
                               const Targets<Real>& targets, Real* carried) HWY_ATTR {
        if (!hn::AllFalse(Tag<Real>(), targets.count)) this->extend_softmax(place[1], carried);
      };
      plan.for_each_block([&](Range block) HWY_ATTR {
        this->for_each_row(call, block, sum_row, [](int64_t /*z*/) {});
      });
    }
    plan.for_each_block([&](Range block) HWY_ATTR { run_block(call, block); });
  }

 private:
  void run_block(const StageCall& call, Range block) {
    const Tile& tile = call.tile;
    const decision::StripScratch layout(this->plan(), this->plan().outputs_for(tile), call.sources);
    box_ = call.sources;
    padded_classes_ = round_up(block.size(), kWide);
    ring_ = reinterpret_cast<Real*>(call.scratch + layout.gradient_ring);
    ring_tags_ = reinterpret_cast<int64_t*>(call.scratch + layout.gradient_tags);
    gradient_ = reinterpret_cast<Real*>(call.scratch + layout.gradient);
    std::fill_n(ring_, slots_ * padded_classes_ * kWide, 0);
    std::fill_n(ring_tags_, slots_, -1);
    std::fill_n(gradient_, product(extent_of(box_)) * padded_classes_, 0);
    const auto take_row = [&](const Sizes& place, int64_t columns, const Targets<Real>& targets,
                              const Real* carried) HWY_ATTR {
      if (hn::AllFalse(Tag<Real>(), targets.count)) return;
      add_row(place, targets, factors_at(tile[kPlanes].begin, place, columns), carried, tile);
    };
    this->for_each_row(call, block, take_row, [&](int64_t z) HWY_ATTR {
      for (int64_t slot = 0; slot < slots_; ++slot) empty_slot(slot, z, tile);
    });
    // The box has the order (depth, height, width, class), and the tile is a part of it.
    const TileSize box = dense_strides(
        {1, box_[kDepth].size(), box_[kHeight].size(), box_[kWidth].size(), padded_classes_});
    const Real* first = gradient_;
    std::array<CopyAxis, 4> axes{{{block.size(), 1, result_.strides[1]}}};
    for (int axis = kDepth; axis <= kWidth; ++axis) {
      first += (tile[axis].begin - box_[axis].begin) * box[axis];
      axes[axis] = {tile[axis].size(), box[axis], result_.strides[axis + 1]};
    }
    const DType dtype = this->plan().work.dtype;
    Copier::narrowing(this->plan().target, dtype)(
        first, decision::corner_of(result_, dtype, tile, block), axes);
  }

  // What each target's loss is multiplied by.
  HWY_INLINE Vector<Real> factors_at(int64_t sample, const Sizes& place, int64_t columns) const {
    if (this->loss_.reduction != Reduction::none) return hn::Set(Tag<Real>(), factor_);
    HWY_ALIGN Real lanes[kWide] = {};
    const std::byte* first = upstream_.at(sample, place);
    for (int64_t lane = 0; lane < columns; ++lane)
      lanes[lane] = upstream_.real<Real>(first + lane * upstream_.stride(4));
    return hn::Load(Tag<Real>(), lanes);
  }

  HWY_INLINE void add_row(const Sizes& place, const Targets<Real>& targets, Vector<Real> factors,
                          const Real* carried, const Tile& tile) {
    const auto [z, y, x] = place;
    const Tag<Real> tag;
    const Tag<Index> indices;
    const bool has_blocks = this->plan().has_blocks();
    auto largest = this->resize_row(y);
    if (has_blocks) largest = hn::Load(tag, carried);
    Real* const row = this->scores_.spare_row();
    const int64_t first_class = this->scores_.block().begin;
    const int64_t classes = this->scores_.block().size();
    auto sum = hn::Zero(tag);
    for (int64_t at = 0; at < classes * kWide; at += kWide) {
      const auto power = exponential(hn::Sub(hn::Load(tag, row + at), largest));
      hn::Store(hn::IfThenElseZero(targets.count, power), tag, row + at);
      sum = hn::Add(sum, power);
    }
    if (has_blocks) sum = hn::Load(tag, carried + kWide);
    const auto own = hn::Mul(factors, this->own_weights(targets));
    const auto spread = hn::Mul(factors, hn::Set(tag, this->spread_));
    const auto shares = hn::Div(hn::MulAdd(spread, hn::Set(tag, this->all_weights_), own), sum);
    const Real* const weights = this->weights_ + first_class;
    const bool smooths = this->loss_.smoothing != 0;

    for (const Tap& tap : this->scores_.tables().height().taps_of(y)) {
      if (tap.position < tile[kHeight].begin || tap.position >= tile[kHeight].end) continue;
      const int64_t slot = tap.position & (slots_ - 1);
      if (ring_tags_[slot] != tap.position) empty_slot(slot, z, tile);
      ring_tags_[slot] = tap.position;
      const auto weighed = [&](Vector<Real> values) HWY_ATTR {
        return hn::IfThenElseZero(targets.count,
                                  hn::Mul(values, hn::Set(tag, tap.template weight<Real>())));
      };
      const auto share = weighed(shares);
      const auto own_part = weighed(own);
      const auto spread_part = weighed(spread);
      Real* const sums = ring_ + slot * padded_classes_ * kWide;
      auto class_index = hn::Set(indices, static_cast<Index>(first_class));
      for (int64_t index = 0; index < classes; ++index) {
        // Subtracted in the same step, so that a certain, right answer adds exactly nothing.
        auto lost =
            hn::IfThenElseZero(hn::RebindMask(tag, hn::Eq(class_index, targets.classes)), own_part);
        if (smooths) lost = hn::MulAdd(spread_part, hn::Set(tag, weights[index]), lost);
        const auto slope = hn::MulSub(hn::Load(tag, row + index * kWide), share, lost);
        hn::Store(hn::Add(hn::Load(tag, sums + index * kWide), slope), tag, sums + index * kWide);
        class_index = hn::Add(class_index, hn::Set(indices, 1));
      }
    }
  }

  // Adds a source row's sums for this strip to the box's gradient, and clears them.
  HWY_NOINLINE void empty_slot(int64_t slot, int64_t z, const Tile& tile) {
    const Tag<Real> tag;
    if (ring_tags_[slot] < 0) return;
    const int64_t y = std::exchange(ring_tags_[slot], -1) - box_[kHeight].begin;
    const int64_t pitch = padded_classes_;
    Real* const sums = ring_ + slot * pitch * kWide;
    // In place: afterwards vector `first + lane` has that column's classes from `first`.
    for (int64_t first = 0; first < pitch; first += kWide) {
      Vector<Real> square[kWide];
      for (int64_t lane = 0; lane < kWide; ++lane)
        square[lane] = hn::Load(tag, sums + (first + lane) * kWide);
      transpose(square);
      for (int64_t lane = 0; lane < kWide; ++lane)
        hn::Store(square[lane], tag, sums + (first + lane) * kWide);
    }
    const auto strip = this->scores_.strip();
    for (const Tap& depth : this->scores_.tables().depth().taps_of(z)) {
      if (depth.position < tile[kDepth].begin || depth.position >= tile[kDepth].end) continue;
      const int64_t row = (depth.position - box_[kDepth].begin) * box_[kHeight].size() + y;
      const int64_t origin = row * box_[kWidth].size() - box_[kWidth].begin;
      for (int64_t at = 0; at < 2 * std::ssize(strip.pairs) * kWide; ++at) {
        if (strip.weights[at] == 0) continue;
        const auto weight = hn::Set(tag, depth.template weight<Real>() * strip.weights[at]);
        const Real* const from = sums + at % kWide * kWide;
        Real* const to =
            gradient_ + (origin + strip.pairs[at / (2 * kWide)].first + strip.offsets[at]) * pitch;
        for (int64_t first = 0; first < pitch; first += kWide) {
          hn::Store(
              hn::MulAdd(hn::Load(tag, from + first * kWide), weight, hn::Load(tag, to + first)),
              tag, to + first);
        }
      }
    }
    std::fill_n(sums, pitch * kWide, 0);
  }

  AnyTensor upstream_;
  const Strided& result_;
  Real factor_;
  int64_t slots_;

  // Of the present tile: see `StripScratch`.
  Tile box_{};
  int64_t padded_classes_ = 0;
  Real* ring_ = nullptr;
  int64_t* ring_tags_ = nullptr;
  Real* gradient_ = nullptr;
};

template <class Pass>
void sweep_pass(const decision::StripKernel& kernel, LossRun& run, const SweepPart& part) {
  Pass stage(kernel, run);
  part.through({&stage});
}

}  // namespace

void sweep_loss(const decision::StripKernel& kernel, LossRun& run, const SweepPart& part) {
  const bool is_double = kernel.plan().is_double();
  if (kernel.plan().work.direction == Direction::forward) {
    (is_double ? sweep_pass<ForwardStage<double>> : sweep_pass<ForwardStage<float>>)(kernel, run,
                                                                                     part);
  } else {
    (is_double ? sweep_pass<BackwardStage<double>> : sweep_pass<BackwardStage<float>>)(kernel, run,
                                                                                       part);
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::decision {
namespace {

class LossKernel final : public StripKernel {
 public:
  using StripKernel::StripKernel;

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const Work& work = plan().work;
    const Reduction reduction = std::get<ResizedLoss>(work.kind).reduction;
    const double total_weight = check_targets(work, buffers, plan().cores, options);
    const double divisor = reduction == Reduction::mean ? total_weight : 1;

    LossRun run{.buffers = buffers};
    const AnyTensor weight(buffers[kWeight], work.dtype);
    for (int64_t index = 0; index < plan().classes; ++index) {
      const double value = weight.given() ? weight.real<double>(weight.at(index)) : 1;
      std::get<std::vector<float>>(run.weights).push_back(static_cast<float>(value));
      std::get<std::vector<double>>(run.weights).push_back(value);
      run.all_weights += value;
    }
    const bool forward = work.direction == Direction::forward;
    if (forward) {
      run.tile_sums.resize(plan().tiling.count());
    } else if (reduction != Reduction::none) {
      run.factor =
          AnyTensor(buffers.source, work.dtype).real<double>(buffers.source.data) / divisor;
    }
    drive(sweep(), {}, options, [&](const SweepPart& part) {
      TILEFOLD_FOR_TARGET(plan().target, sweep_loss)(*this, run, part);
    });
    if (!forward || reduction == Reduction::none) return;
    const double sum = std::accumulate(run.tile_sums.begin(), run.tile_sums.end(), 0.0);
    AnyTensor(buffers.result, work.dtype).set_real(buffers.result.data, sum / divisor);
  }
};

}  // namespace

std::shared_ptr<const Kernel> make_loss_kernel(const StripPlan& plan) {
  return std::make_shared<LossKernel>(plan);
}

}  // namespace tilefold::cpu::decision
#endif
