// Running an Ascend plan here, through the CPU's kernel of the same kind.
//
// Both functions add the facts "cpu_template" and "tiling", which say what will run. Where the
// CPU's kernel of that kind declines, as all vector kernels do on a scalar target, another serves.
#pragma once

#include <string_view>
#include <vector>

#include "ascend/profile.h"

namespace tilefold::ascend {

// A box of the result of a channels-first operator.
struct PlaneTile {
  Count planes;
  Count rows;
  Count columns;

  bool operator==(const PlaneTile&) const = default;
  std::vector<int64_t> sizes() const { return {whole(planes), whole(rows), whole(columns)}; }
};

// With `planes_per_core`, each core cuts tiles from its own share of the planes.
Admitted run_in_tiles(const Request& request, std::string_view cpu_template, const PlaneTile& tile,
                      std::vector<Fact> facts, Count planes_per_core = 0);

// For templates whose tiles the profile does not describe. An empty name leaves the choice of
// kernel to the CPU.
Admitted run_routed(const Request& request, std::string_view cpu_template, std::vector<Fact> facts);

}  // namespace tilefold::ascend
