// The `strips` template, for argmax, labels and the loss: what its planner hands to its stages.
//
// A tile holds every class of its places. Its sources are copied to scratch once, and resized one
// strip of columns at a time (tables.h), so the resized values never leave the registers and the
// first-level cache. Tiles have the axes (sample, depth, height, width, 1); for labels, each
// channel counts as a sample.
//
// Where the classes are too many for that, a tile takes them in *blocks*, and each output carries
// a few running values, such as its best score so far, from one block to the next.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "cpu/engine/driver.h"
#include "cpu/engine/lazy.h"
#include "cpu/engine/target.h"
#include "cpu/kernels/decision/tables.h"
#include "ops/decisions.h"
#include "portable/any_tensor.h"

namespace tilefold::cpu::decision {

struct StripPlan {
  Work work;
  Target target;
  int64_t lanes;
  int64_t classes;  // 1 for labels.
  int64_t block;    // The classes that are in scratch at once.
  Tiling tiling;    // Of the result, so backward of the scores.
  int64_t cores;

  const AxisMaps& maps() const { return *work.maps(); }
  bool has_blocks() const { return block < classes; }
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (int64_t first = 0; first < classes; first += block)
      visit(Range{first, lesser(first + block, classes)});
  }
  // Sums are float64 for that type, and else float32.
  bool is_double() const { return work.dtype == DType::float64; }
  int64_t lane_bytes() const { return is_double() ? sizeof(double) : sizeof(float); }
  // Resized rows are kept for as long as an output needs them, each in slot `row % ring_rows()`.
  int64_t ring_rows() const {
    return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(maps()[1].max_taps())));
  }
  // An odd number of vectors, so that the classes' rows spread over the cache's sets.
  int64_t pitch_of(int64_t columns) const { return (ceil_divide(columns, lanes) | 1) * lanes; }

  // The resized positions that a piece of the result needs along a spatial axis. Forward, they are
  // the piece itself. Backward, they are all the positions that read the piece, in whole strips.
  Range outputs_for(int axis, Range piece) const;
  Tile outputs_for(Tile tile) const;
  // The scores that those positions read. Backward, they include the piece even if a shrink skips
  // it.
  Range sources_for(int axis, Range piece) const;
};

// The first element of a block of classes, in a box of one sample's scores.
inline std::byte* corner_of(const Strided& scores, DType dtype, const Tile& box, Range block) {
  return portable::AnyTensor(scores, dtype)
      .at(box[kPlanes].begin, block.begin,
          {box[kDepth].begin, box[kHeight].begin, box[kWidth].begin});
}

// Vectors that a row of a strip carries between blocks.
inline constexpr int64_t kCarriedVectors = 4;

// Where a stage keeps things in its scratch. Only the boxes' extents count.
struct StripScratch {
  StripScratch(const StripPlan& plan, const Tile& outputs, const Tile& sources);

  int64_t pitch;
  int64_t box;        // The sources: (depth, height, class, pitch).
  int64_t slice;      // Those of one output depth: (height, class, pitch).
  int64_t ring;       // Source rows, resized along a strip: (slot, class, lane).
  int64_t ring_tags;  // The row in each slot.
  int64_t row;        // One output row of a strip: (class, lane).
  int64_t classes;    // Two lists of classes.
  int64_t winners;    // Argmax: the slice's own, (height, pitch).
  int64_t taps;       // Labels: (depth, height, three summaries and each tap, lane).
  int64_t carried;    // Between blocks: (depth, strip, height, kCarriedVectors, lane).
  // The loss's backward pass: like `ring`, and then the box's (depth, height, width, class).
  int64_t gradient_ring;
  int64_t gradient_tags;
  int64_t gradient;
  int64_t bytes;
};

class StripKernel : public Kernel {
 public:
  explicit StripKernel(const StripPlan& plan) : plan_(plan) {}

  int64_t table_bytes() const override;
  const StripPlan& plan() const { return plan_; }
  template <class Real>
  const StripTables<Real>& tables() const {
    return std::get<Lazy<StripTables<Real>>>(tables_).get(plan_.maps(), plan_.lanes);
  }

 protected:
  // Also builds the tables, before the threads start.
  Sweep sweep() const;
  // Numbers the result's elements as the tiles do.
  Stager result_stager(const Strided& result, DType dtype) const;

 private:
  StripPlan plan_;
  std::tuple<Lazy<StripTables<float>>, Lazy<StripTables<double>>> tables_;
};

// What the template's stages have in common. They write integers or sums as wide as a lane.
class StripStage : public Stage {
 public:
  explicit StripStage(const StripPlan& plan) : plan_(plan) {}

  Tile sources_of(const Tile& tile) const override {
    Tile sources = tile;
    for (int axis = kDepth; axis <= kWidth; ++axis)
      sources[axis] = plan_.sources_for(axis - kDepth, tile[axis]);
    return sources;
  }
  int64_t scratch_bytes(const Tile& tile, const Tile& sources) override {
    return StripScratch(plan_, plan_.outputs_for(tile), sources).bytes;
  }
  int64_t element_bytes() const override { return plan_.lane_bytes(); }

 protected:
  const StripPlan& plan() const { return plan_; }

 private:
  const StripPlan& plan_;
};

// What the threads of one run of the loss share.
struct LossRun {
  const Buffers& buffers;
  std::tuple<std::vector<float>, std::vector<double>> weights{};  // Of the classes; 1 if absent.
  double all_weights = 0;
  std::vector<double> tile_sums{};  // Forward.
  double factor = 0;  // Backward, with a reduction: the gradient of each target's loss.
};

std::shared_ptr<const Kernel> make_argmax_kernel(const StripPlan& plan);
std::shared_ptr<const Kernel> make_labels_kernel(const StripPlan& plan);
std::shared_ptr<const Kernel> make_loss_kernel(const StripPlan& plan);

}  // namespace tilefold::cpu::decision
