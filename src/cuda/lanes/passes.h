// The `tiles` template: a block reduces its tile one axis at a time, through shared memory.
//
// The first pass reads the source, and the last writes the result. A 13x13 window so costs 26 taps,
// not 169. Threads take a pass's items in the order of memory, so narrow rows waste none of them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/lanes/reducers.h"
#include "cuda/lanes/tile.h"

namespace tilefold::portable::lanes {

template <class Reducer, bool kPacked>
struct Passes {
  using Element = typename Reducer::Element;
  using Value = typename Reducer::Value;

  TileGrid grid;
  LaneOperands<Element, kPacked> operands;
  Pass first, middle, last;  // With one pass, it is the first.
  LaunchTables memory;

  // `in_step` is as in team.h.
  template <class InStep>
  TILEFOLD_HOST_DEVICE void operator()(int32_t block, std::byte* shared,
                                       const InStep& in_step) const {
    in_step([&](int thread) {
      grid.find_origins(memory.reader(), block, thread, *reinterpret_cast<Origins*>(shared));
    });
    if (last.taps == 0) return in_step([&](int thread) { run<true, true>(first, shared, thread); });
    in_step([&](int thread) { run<true, false>(first, shared, thread); });
    if (middle.taps > 0) in_step([&](int thread) { run<false, false>(middle, shared, thread); });
    in_step([&](int thread) { run<false, true>(last, shared, thread); });
  }

 private:
  template <bool kFirst, bool kLast>
  TILEFOLD_HOST_DEVICE void run(const Pass& pass, std::byte* shared, int thread) const {
    if (pass.taps == 1) return run_items<kFirst, kLast, 1>(pass, shared, thread);
    if (pass.taps == 2) return run_items<kFirst, kLast, 2>(pass, shared, thread);
    if (pass.taps == 3) return run_items<kFirst, kLast, 3>(pass, shared, thread);
    run_items<kFirst, kLast, kChunkTaps>(pass, shared, thread);
  }

  template <bool kFirst, bool kLast, int kTaps>
  TILEFOLD_HOST_DEVICE void run_items(const Pass& pass, std::byte* shared, int thread) const {
    const Origins& origins = *reinterpret_cast<const Origins*>(shared);
    const TableReader reader = memory.reader();
    const Point<int32_t> corner = Origins::point(origins.source);
    const int32_t result_origin = origins.result[pass.axis];
    const int32_t source_origin = origins.source[pass.axis];
    const int32_t source_base = kFirst ? operands.source.offset(corner) : 0;
    const int32_t place_base = operands.first_place + corner.z * operands.place_steps[0] +
                               corner.y * operands.place_steps[1] + corner.x;
    const int32_t result_base = operands.result.offset(Origins::point(origins.result));
    const int32_t index_base = operands.indices.offset(Origins::point(origins.result));

    TILEFOLD_KEEP_LOOP
    for (int32_t item = thread; item < pass.box.items; item += grid.threads) {
      const Quotients quotients = pass.box.divide(item);
      const int32_t position = pass.position(quotients, result_origin);
      const int32_t line = pass.source(quotients, source_base);
      const Taps<int32_t> taps = reader.run(pass.table, position);
      const PaddedRun run(taps.first - source_origin, taps.count, pass.span);

      const auto chunk = [&](int32_t from) {
        const auto weights = weights_for<Reducer, kTaps>(reader, pass.table, position, from);
        if constexpr (kFirst) {
          std::array<Lanes<Element>, kTaps> loaded;
          TILEFOLD_UNROLL
          for (int tap = 0; tap < kTaps; ++tap) {
            loaded[tap] = operands.source.load(line + run.source(from + tap) * pass.step);
          }
          return reduce<Reducer, kTaps>(weights, [&](int tap) {
            return Reducer::enter(loaded[tap], pass.place(quotients, place_base) +
                                                   run.source(from + tap) * pass.place_step);
          });
        } else {
          return reduce<Reducer, kTaps>(weights, [&](int tap) {
            return pass.from.load<Value>(shared, line + run.source(from + tap) * pass.step);
          });
        }
      };
      Value value = chunk(0);
      if constexpr (kTaps == kChunkTaps) {
        // Each chunk is a block of the sum.
        TILEFOLD_KEEP_LOOP
        for (int32_t from = kTaps; from < taps.count; from += kTaps) {
          Reducer::add(value, chunk(from), 1);
        }
      }
      if constexpr (kLast) {
        Reducer::store(operands, pass.result(quotients, result_base),
                       pass.indices(quotients, index_base), value);
      } else {
        pass.to.store(shared, item, value);
      }
    }
  }
};

}  // namespace tilefold::portable::lanes
