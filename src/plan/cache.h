// The plans made most recently, within a fixed number and a budget for their tables.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "plan/plan_data.h"

namespace tilefold {

inline constexpr int64_t kMaxCachedPlans = 1024;
inline constexpr int64_t kMaxCachedTableBytes = int64_t{64} << 20;

// Null if there is none. Allocates nothing.
std::shared_ptr<const detail::PlanData> find_cached_plan(const Problem& problem,
                                                         const Platform& platform,
                                                         std::string_view forced_template);
void cache_plan(std::shared_ptr<const detail::PlanData> plan);

}  // namespace tilefold
