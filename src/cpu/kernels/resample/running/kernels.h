// The kernels that run pipelines on a call's buffers.
#pragma once

#include <functional>
#include <memory>

#include "cpu/engine/stage.h"
#include "cpu/engine/target.h"
#include "cpu/kernels/resample/running/piece_tables.h"
#include "plan/kernel.h"

namespace tilefold::cpu {

// A plan knows no strides, and its tiles suit tensors whose rows are contiguous. This makes the
// same pipeline with tiles of at least a given size, for a transposed tensor. No bit of the result
// depends on the tiles.
using Retiler = std::function<Pipeline(const Pipeline&, const TileSize& least)>;

// Without `retile`, the pipeline's tiles serve all strides. An `epilogue` is each tile's last
// stage.
std::shared_ptr<const Kernel> make_kernel(const Work& work, Target target, const Pipeline& pipeline,
                                          Retiler retile, EpilogueMaker epilogue);

// For windows that are too large for a tile: `blocks` reduces fixed blocks of each window, on any
// threads, and `totals` then reduces each window's blocks in order.
std::shared_ptr<const Kernel> make_blocked_kernel(const Work& work, Target target,
                                                  const Pipeline& blocks, Pipeline totals,
                                                  Retiler retile);

}  // namespace tilefold::cpu
