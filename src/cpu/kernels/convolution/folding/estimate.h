// What a chain costs with a given tile: its stages' own counts, and the traffic in its links.
#pragma once

#include "cpu/kernels/convolution/folding/kernel.h"
#include "cpu/kernels/resample/planning/cost.h"

namespace tilefold::cpu::folding {

// The boxes behind a tile in the middle of the result. Their sizes are averages.
class ChainModel {
 public:
  // Of `plan` it reads the order, the layer, the panels and the resize's frame.
  ChainModel(const Work& work, const ChainPlan& plan, const Machine& machine, const TileSize& size);

  Estimate estimate(const Schedule& passes) const;

  // The axis along which the driver keeps a halo from one tile to the next.
  int kept_axis() const { return kept_axis_; }
  // How many tiles' worth of work that halo is; 0 if there is none to keep.
  double halo_in_tiles() const;

 private:
  using Box = std::array<double, kMaxSpatialAxes>;

  TileSize whole(const Box& box, const Sizes& factors, int64_t channels) const;
  double bytes_of(const TileSize& box) const;
  void count_link(const Tally& tile, const TileSize& all, const TileSize& fresh,
                  double bytes) const;
  Estimate estimate_folded(const Schedule& passes) const;
  Estimate estimate_plain(const Schedule& passes) const;

  const Work& work_;
  const ResizedConvolution& geometry_;
  const ChainPlan& plan_;
  const Machine& machine_;
  TileSize size_;
  int kept_axis_ = kDepth;
  Box pieces_{};
  Box resized_{};        // What the convolution reads of the resized array.
  Box inputs_{};         // What the resize reads for that.
  Box fresh_resized_{};  // The same without the halo that is kept.
  Box fresh_inputs_{};
};

}  // namespace tilefold::cpu::folding
