// The instruction sets that kernels are compiled for.
//
// A plan carries its target, from the platform's "target" figure, so one process can use several.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tilefold/platform.h"

namespace tilefold::cpu {

// On `scalar` the vector templates decline and `simt` serves.
enum class Target : std::uint8_t { scalar, neon, avx2, avx512 };

std::string_view name_of(Target target);
int vector_bytes(Target target);
// Those that this build has and this machine can run, best first; `scalar` is always the last.
std::vector<Target> available_targets();
Target target_of(const Platform& platform);

}  // namespace tilefold::cpu
