#include "ascend/execution.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cpu/policy.h"

namespace tilefold::ascend {
namespace {

Request on_this_machine(const Request& request) {
  static const Platform kCpu;
  return {request.problem, request.work, kCpu};
}

Decision decide_on_cpu(const Request& request, std::string_view preferred) {
  try {
    return cpu::kBackend.decide(on_this_machine(request), preferred);
  } catch (const std::invalid_argument&) {  // It declines.
    return cpu::kBackend.decide(on_this_machine(request), {});
  }
}

Admitted with_kernel(Decision cpu, const char* tiling, std::vector<Fact> facts) {
  facts.push_back({"tiling", tiling});
  facts.push_back({"cpu_template", std::move(cpu.template_name)});
  return {.facts = std::move(facts), .kernel = std::move(cpu.admitted.kernel)};
}

// A kernel that cuts a long window into blocks chooses tiles of its own.
bool keeps_tile(const Admitted& cpu, const Work& work, const TileSize& size) {
  const TileSize extent = result_extent(work);
  std::vector<int64_t> kept(kTileAxes);
  std::ranges::transform(size, extent, kept.begin(), lesser);
  return std::ranges::find(cpu.facts, Fact{"tile", kept}) != cpu.facts.end();
}

}  // namespace

Admitted run_in_tiles(const Request& request, std::string_view cpu_template, const PlaneTile& tile,
                      std::vector<Fact> facts) {
  const TileSize size{whole(tile.planes), 1, whole(tile.rows), whole(tile.columns), 1};
  for (const std::string_view name : {cpu_template, std::string_view("rows")}) {
    Admission admission = cpu::admit_with_tile(name, on_this_machine(request), size);
    auto* admitted = std::get_if<Admitted>(&admission);
    if (admitted != nullptr && keeps_tile(*admitted, request.work, size)) {
      return with_kernel({std::string(name), {}, std::move(*admitted)}, "runs as planned",
                         std::move(facts));
    }
  }
  return with_kernel(decide_on_cpu(request, {}),
                     "planned, but no CPU kernel takes the tile; runs with the CPU's tiling",
                     std::move(facts));
}

Admitted run_routed(const Request& request, std::string_view cpu_template,
                    std::vector<Fact> facts) {
  return with_kernel(decide_on_cpu(request, cpu_template),
                     "routing only; runs with the CPU's tiling", std::move(facts));
}

}  // namespace tilefold::ascend
