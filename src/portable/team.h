// Teams: several threads of a block for one long window, in place of one thread.
//
// A team's body has a `grid`, a `team` and three methods. Each member makes a `partial` result of
// its share of the window. The members `merge` theirs pairwise, in a fixed order, and the first one
// calls `finish` with the outcome.
#pragma once

#include <bit>
#include <cstdint>

#include "portable/tables.h"

namespace tilefold::portable {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;

struct Team {
  int members = 1;  // A power of two, up to `kBlockThreads`.
  // Adjacent threads take adjacent channels of one tap, and not adjacent taps of a row.
  bool across_channels = false;
};

// The taps of a window that is not empty are dealt round the team. Calls `visit(layer, row,
// column)` for the taps of one member, in order.
template <class Index, class Visit>
TILEFOLD_HOST_DEVICE void for_each_share(Team team, int member, const Window<Index>& window,
                                         const Visit& visit) {
  const Index columns = window.width.count;
  const Index rows_a_turn = team.members / columns;
  const Index columns_a_turn = team.members % columns;
  TILEFOLD_KEEP_LOOP
  for (Index layer = 0; layer < window.depth.count; ++layer) {
    Index column = member % columns;
    TILEFOLD_KEEP_LOOP
    for (Index row = member / columns; row < window.height.count; row += rows_a_turn) {
      visit(layer, row, column);
      column += columns_a_turn;
      if (column >= columns) {
        column -= columns;
        ++row;
      }
    }
  }
}

// Of a power of two.
TILEFOLD_HOST_DEVICE inline int exponent_of(int power) {
#ifdef __CUDA_ARCH__
  return __popc(power - 1);
#else
  return std::countr_zero(static_cast<unsigned>(power));
#endif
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
  // All counts are powers of two, and a device is slow to divide.
  const int member_bits = exponent_of(body.team.members);
  const int task_bits = exponent_of(kBlockThreads) - member_bits;
  const bool across = body.team.across_channels;
  struct Seat {
    int task, member;
  };
  // Of the `turn`th thread, when each team has 2^bits members at work.
  const auto seat_of = [&](int turn, int bits) {
    return across ? Seat{turn & ((1 << task_bits) - 1), turn >> task_bits}
                  : Seat{turn >> bits, turn & ((1 << bits) - 1)};
  };
  const auto partial_of = [&](int task, int member) -> auto& {
    return partials[across ? (member << task_bits) + task : (task << member_bits) + member];
  };
  const int64_t first_task = block << task_bits;

  in_step([&](int thread) {
    const Seat seat = seat_of(thread, member_bits);
    partials[thread] = first_task + seat.task < body.grid.tasks()
                           ? body.partial(first_task + seat.task, seat.member)
                           : typename Body::Partial{};
  });
  // The block's first threads do all the merging, so that whole warps have nothing to do.
  TILEFOLD_KEEP_LOOP
  for (int bits = member_bits - 1; bits >= 0; --bits) {
    in_step([&](int thread) {
      if (thread >= 1 << (task_bits + bits)) return;
      const Seat seat = seat_of(thread, bits);
      body.merge(partial_of(seat.task, seat.member),
                 partial_of(seat.task, seat.member + (1 << bits)));
    });
  }
  in_step([&](int thread) {
    if (thread >= 1 << task_bits || first_task + thread >= body.grid.tasks()) return;
    body.finish(first_task + thread, partial_of(thread, 0));
  });
}

}  // namespace tilefold::portable
