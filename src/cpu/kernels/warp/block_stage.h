// What the stages of a warp share: cutting a tile into blocks, and finding each block's windows.
#pragma once

#include "cpu/kernels/warp/passes.h"

namespace tilefold::cpu::warp {

// It reaches all tensors itself, a block at a time, through the copier.
class BlockStage : public Stage {
 public:
  BlockStage(const Pass& pass, Target target, bool with_slopes);

  Tile sources_of(const Tile& tile) const final { return tile; }
  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) final {
    return sizeof(Scratch);
  }
  int64_t element_bytes() const final { return element_bytes_; }
  void run(const StageCall& call) final;

 protected:
  struct Scratch {
    Block block;
    std::array<float, 3 * kPitch> grid;  // Or its gradient.
    std::array<List<float>, 3> slopes;
    std::array<List<float>, kMostChannels> values;
    std::array<List<std::uint64_t>, kMostChannels> elements;  // Of any type.
    FieldRows field;
  };
  // How a block's elements lie in scratch.
  struct Packing {
    int64_t position_stride;
    int64_t channel_stride;
  };
  static constexpr Packing kLists{1, kPitch};

  virtual void start(int64_t /*sample*/, Range /*channels*/) {}
  virtual void run_block(int64_t sample, Range channels) = 0;
  virtual void finish(int64_t /*sample*/, Range /*channels*/) {}

  // Copy the block's part of a tensor, whose elements have the work's type.
  void read(const Copier& copy, const Strided& tensor, int64_t sample, Range channels, void* to,
            Packing packing) const;
  void write(const Copier& copy, const void* from, Packing packing, const Strided& tensor,
             int64_t sample, Range channels) const;

  // The block's part of a tensor, if its positions lie `position_stride` apart, in rows that hold
  // whole vectors or with `as_one_row` in a single one. Otherwise it has no data.
  Destination in_place(const Strided& tensor, int64_t position_stride, int64_t sample,
                       int64_t channel, bool as_one_row = false) const;

  const Block& block() const { return scratch_->block; }
  Scratch& scratch() const { return *scratch_; }
  const Pass& pass() const { return pass_; }
  const Windows& windows() const { return windows_; }
  const Primitives& primitives() const { return primitives_; }
  Sizes index_of(int64_t lane) const;
  portable::WarpTaps plain_taps(int64_t lane);
  bool has_zero_weight(int64_t lane) const;
  // The results whose grid entries are not finite. Their windows have no weight.
  const Lanes& irregular() const { return irregular_; }

 private:
  void fetch_results(int64_t sample, Range channels, const Sizes& first, const Sizes& shape) const;
  void find_coordinates(int64_t sample, const WarpMatrix& matrix);
  void find_grid_coordinates(int64_t sample);
  void run_sample(int64_t sample, const WarpBox& tile, const Sizes& shape, Range channels);

  const Pass& pass_;
  Target target_;
  int64_t element_bytes_;
  Primitives primitives_;
  Windows windows_;
  Scratch* scratch_ = nullptr;
  const WarpMatrix* unlisted_ = nullptr;  // The block's matrix, until its coordinates are listed.
  Lanes irregular_;
};

// Takes the pass through one such stage, in tiles of this size.
template <class OneStage>
void sweep_blocks(const Pass& pass, Target target, const TileSize& tile) {
  const TileSize extent{pass.samples.size(), pass.box[0].size(), pass.box[1].size(),
                        pass.box[2].size(), pass.channels()};
  if (product(extent) == 0) return;
  const Sweep sweep{.tiling = {extent, tile},
                    .cores = pass.cores,
                    .fastest_first = {kWidth, kHeight, kDepth, kChannels, kPlanes, kGroups}};
  drive(sweep, {}, pass.options, [&](const SweepPart& part) {
    OneStage stage(pass, target);
    part.through({&stage});
  });
}

}  // namespace tilefold::cpu::warp
