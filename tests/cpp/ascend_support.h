// What the tests of the Ascend 950 profile share.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ops/work.h"
#include "support/plans.h"

namespace tilefold::test {

using Numbers = std::vector<int64_t>;

inline Platform profile(int64_t cores = 64, int64_t ub_bytes = 245760) {
  return Platform("ascend950", {{"vector_cores", cores}, {"ub_bytes", ub_bytes}});
}

inline Platform random_profile(Random& random) {
  return Platform("ascend950",
                  {{"vector_cores", random.pick<int64_t>({40, 64, random.between(1, 100)})},
                   {"ub_bytes", random.pick<int64_t>({245760, random.between(9000, 300000)})},
                   {"vector_register_bytes", random.pick<int64_t>({256, 256, 32, 128, 512})},
                   {"block_bytes", random.pick<int64_t>({32, 32, 16, 64})}});
}

inline DType random_profile_type(Random& random) { return kFloats[random.between(0, 2)]; }

inline int64_t number(const Plan& plan, std::string_view name) {
  return std::get<int64_t>(fact(plan, name));
}
inline Numbers numbers(const Plan& plan, std::string_view name) {
  return std::get<Numbers>(fact(plan, name));
}
inline std::string text(const Plan& plan, std::string_view name) {
  return std::get<std::string>(fact(plan, name));
}
inline int64_t figure(const Plan& plan, std::string_view name) {
  return std::get<int64_t>(plan.platform().figure(name));
}

// The bytes of a row in UB, which holds whole blocks.
inline int64_t row_bytes(const Plan& plan, int64_t elements) {
  return round_up(elements * size_of(plan.problem().dtype), figure(plan, "block_bytes"));
}

// The "rule 7a" that starts a template's refusal, or "admitted".
inline std::string verdict(const Plan& plan, std::string_view name) {
  if (plan.template_name() == name) return "admitted";
  const auto refusal = std::ranges::find(plan.refusals(), name, &Refusal::template_name);
  if (refusal == plan.refusals().end()) return "not asked";
  return refusal->reason.substr(0, refusal->reason.find(':'));
}

// The most sources that any piece of `size` results reads, by visiting every result.
inline int64_t widest_read(const AxisMap& map, int64_t size) {
  int64_t widest = 0;
  for (int64_t begin = 0; begin < map.result_size; begin += size) {
    for (int64_t result = begin; result < lesser(begin + size, map.result_size); ++result) {
      const Run run = map.run(result);
      widest = greater(widest, run.first + run.count - map.run(begin).first);
    }
  }
  return widest;
}

// Pieces of `size`, with a last one of `tail`, cover `length` exactly once.
inline bool covers(int64_t length, int64_t pieces, int64_t size, int64_t tail) {
  return pieces >= 1 && tail >= 1 && tail <= size && (pieces - 1) * size + tail == length;
}

inline bool has_vector_kernels() { return cpu_targets().size() > 1; }

}  // namespace tilefold::test
