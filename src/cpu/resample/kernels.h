// The kernels that run pipelines on a call's buffers.
#pragma once

#include <memory>

#include "cpu/resample/piece_tables.h"
#include "cpu/target.h"
#include "plan/kernel.h"

namespace tilefold::cpu {

// A recipe, and how many cores share its tiles.
struct Round {
  Recipe recipe;
  int64_t cores = 1;
};

std::shared_ptr<const Kernel> make_kernel(const Work& work, Target target, const Round& round);

// For windows that are too large for a tile: `blocks` reduces fixed blocks of each window, on any
// threads, and `totals` then reduces each window's blocks in order.
std::shared_ptr<const Kernel> make_blocked_kernel(const Work& work, Target target,
                                                  const Round& blocks, const Round& totals);

}  // namespace tilefold::cpu
