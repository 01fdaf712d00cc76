#include "cpu/engine/tile_search.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/engine/threads.h"

namespace tilefold::cpu {
namespace {

struct Candidate {
  TileSize size{};
  Estimate estimate;

  double ns;
  bool fits;
};

class Search {
 public:
  Search(const TileRules& rules, const std::function<Estimate(const TileSize&)>& estimate)
      : rules_(rules), estimate_(estimate) {}

  std::optional<Candidate> best_for_one_core() const {
    std::optional<Candidate> best;
    for (std::optional next = candidate_of(rules_.largest); next; next = cheapest_cut(next->size)) {
      if (!next->fits) continue;
      if (!best || next->ns < best->ns) best = next;
      if (next->ns > rules_.patience * best->ns) break;
    }
    return best;
  }

  Candidate best_for_cores(Candidate best, double cores) const {
    // Cores never run at quite the same speed, which small tiles even out.
    const auto time = [&](const Candidate& candidate) {
      const double count = tasks(candidate.size);
      return candidate.ns * (std::ceil(count / cores) + 0.15) / count;
    };
    for (std::optional next = best; next && tasks(next->size) < 16 * cores;) {
      next = cheapest_cut(next->size);
      if (next && next->fits && time(*next) < time(best)) best = *next;
    }
    return best;
  }

  // The best tile, those that differ from it by a factor of 2 or 4 along one axis, and one that is
  // cut much further.
  std::vector<Candidate> alternatives(const Candidate& best) const {
    std::vector<Candidate> found{best};
    const auto add = [&](const TileSize& size) {
      const Candidate candidate = candidate_of(size);
      if (candidate.fits && std::ranges::count(found, size, &Candidate::size) == 0) {
        found.push_back(candidate);
      }
    };
    TileSize small = best.size;
    for (int axis = 0; axis < kTileAxes; ++axis) {
      TileSize larger = best.size;
      larger[axis] = lesser(saturating_product(larger[axis], 2), rules_.largest[axis]);
      if (!rules_.outermost_first) add(larger);
      if (!rules_.outermost_first && best.size[axis] > rules_.smallest[axis])
        add(halved(halved(best.size, axis), axis));
      if (const std::optional<Candidate> next = cheapest_cut(small)) small = next->size;
      if (rules_.outermost_first) add(small);
    }
    add(small);
    return found;
  }

 private:
  Candidate candidate_of(const TileSize& size) const {
    const Estimate estimate = estimate_(size);
    const double idle = rules_.idle_tiles > 0 ? rules_.idle_tiles / tasks(size) : 0;
    return {size, estimate, estimate.cost.total_ns() * (1 + idle),
            estimate.bytes <= rules_.most_bytes};
  }

  TileSize halved(TileSize size, int axis) const {
    size[axis] = greater(round_up((size[axis] + 1) / 2, rules_.unit[axis]), rules_.smallest[axis]);
    return size;
  }

  double tasks(const TileSize& size) const {
    return real(rules_.groups) * real(Tiling{rules_.extent, size}.count());
  }

  std::optional<Candidate> cheapest_cut(const TileSize& size) const {
    std::optional<Candidate> cheapest;
    for (int axis = 0; axis < kTileAxes; ++axis) {
      if (size[axis] <= rules_.smallest[axis]) continue;
      const Candidate candidate = candidate_of(halved(size, axis));
      if (!cheapest || candidate.ns < cheapest->ns) cheapest = candidate;
      if (rules_.outermost_first) break;
    }
    return cheapest;
  }

  const TileRules& rules_;
  const std::function<Estimate(const TileSize&)>& estimate_;
};

}  // namespace

std::optional<TileChoice> find_tile(const TileRules& rules, int64_t cores,
                                    std::optional<int> alternative,
                                    const std::function<Estimate(const TileSize&)>& estimate) {
  const Search search(rules, estimate);
  std::optional<Candidate> best = search.best_for_one_core();
  if (!best) return std::nullopt;
  if (alternative) {
    const std::vector<Candidate> alternatives = search.alternatives(*best);
    best = alternatives[*alternative % alternatives.size()];
  }
  const Cost cost = best->estimate.cost;
  const int64_t threads = useful_cores(cost.total_ns(), cores);
  if (threads > 1 && rules.idle_tiles == 0) best = search.best_for_cores(*best, real(threads));
  return TileChoice{{rules.extent, best->size}, threads, cost, best->estimate.bytes};
}

}  // namespace tilefold::cpu
