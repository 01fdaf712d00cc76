// Teams: several threads of a block for one long window, in place of one thread.
//
// A team's body has a `grid`, a `team` and three methods. Each member makes a `partial` result of
// its share of the window. The members `merge` theirs pairwise, in a fixed order, and the first one
// calls `finish` with the outcome.
#pragma once

#include <cstdint>

#include "simt/tables.h"

namespace tilefold::simt {

inline constexpr int kBlockThreads = 256;

struct Team {
  int members = 1;  // A power of two, up to `kBlockThreads`.
  // Adjacent threads take adjacent channels of one tap, and not adjacent groups of a row.
  bool across_channels = false;
};

// Each row of a window that is not empty has `groups` groups of taps, which are dealt round the
// team. Calls `visit(layer, row, group)` for those of one member, in order.
template <class Index, class Visit>
TILEFOLD_HOST_DEVICE void for_each_share(Team team, int member, const Window<Index>& window,
                                         Index groups, const Visit& visit) {
  const Index rows_a_turn = team.members / groups;
  const Index groups_a_turn = team.members % groups;
  TILEFOLD_KEEP_LOOP
  for (Index layer = 0; layer < window.depth.count; ++layer) {
    Index group = member % groups;
    TILEFOLD_KEEP_LOOP
    for (Index row = member / groups; row < window.height.count; row += rows_a_turn) {
      visit(layer, row, group);
      group += groups_a_turn;
      if (group >= groups) {
        group -= groups;
        ++row;
      }
    }
  }
}

template <class Body>
int64_t team_blocks(const Body& body) {
  return ceil_divide(body.grid.tasks(), kBlockThreads / body.team.members);
}

// One block's share of the tasks. `in_step(step)` calls `step(thread)` for each thread of the
// block, and returns when all have finished. `partials` has a slot for each thread.
template <class Body, class InStep>
TILEFOLD_HOST_DEVICE void run_block(const Body& body, int64_t block,
                                    typename Body::Partial* partials, const InStep& in_step) {
  const int members = body.team.members;
  const int tasks = kBlockThreads / members;
  const bool across = body.team.across_channels;
  const int member_pitch = across ? tasks : 1;
  const auto member_of = [&](int thread) { return across ? thread / tasks : thread % members; };
  const auto task_of = [&](int thread) {
    return block * tasks + (across ? thread % tasks : thread / members);
  };

  in_step([&](int thread) {
    const bool busy = task_of(thread) < body.grid.tasks();
    partials[thread] =
        busy ? body.partial(task_of(thread), member_of(thread)) : typename Body::Partial{};
  });
  TILEFOLD_KEEP_LOOP
  for (int half = members / 2; half > 0; half /= 2) {
    in_step([&](int thread) {
      if (member_of(thread) >= half) return;
      body.merge(partials[thread], partials[thread + half * member_pitch]);
    });
  }
  in_step([&](int thread) {
    if (member_of(thread) != 0 || task_of(thread) >= body.grid.tasks()) return;
    body.finish(task_of(thread), partials[thread]);
  });
}

}  // namespace tilefold::simt
