#include "cpu/engine/target.h"

#include <hwy/targets.h>

#include <array>
#include <string>

namespace tilefold::cpu {
namespace {

struct TargetRow {
  std::string_view name;
  int vector_bytes;
};

constexpr std::array<TargetRow, 4> kTargets{
    {{"scalar", 0}, {"neon", 16}, {"avx2", 32}, {"avx512", 64}}};

}  // namespace

std::string_view name_of(Target target) { return kTargets[static_cast<size_t>(target)].name; }

int vector_bytes(Target target) { return kTargets[static_cast<size_t>(target)].vector_bytes; }

std::vector<Target> available_targets() {
  std::vector<Target> targets;
#if HWY_ARCH_ARM_A64
  targets.push_back(Target::neon);
#else
  static const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  if ((usable & HWY_AVX3) != 0) targets.push_back(Target::avx512);
  if ((usable & HWY_AVX2) != 0) targets.push_back(Target::avx2);
#endif
  targets.push_back(Target::scalar);
  return targets;
}

Target target_of(const Platform& platform) {
  const auto* name = std::get_if<std::string>(&platform.figure("target"));
  for (size_t index = 0; name != nullptr && index < kTargets.size(); ++index) {
    if (kTargets[index].name == *name) return static_cast<Target>(index);
  }
  return Target::scalar;
}

}  // namespace tilefold::cpu
