// The lane kernels. Each element type has a source file, so that they compile side by side.
#pragma once

#include "cuda/lanes/dispatch.h"
#include "cuda/launcher.cuh"

namespace tilefold::cuda {

// Eight lanes with their sums or indices, for each of several taps, need more than 64 registers.
template <class Reducer>
constexpr bool kIsLarge = sizeof(typename Reducer::Value) >= 32;

template <class Reducer, bool kPacked, int kTaps>
constexpr int kResidentBlocks<portable::lanes::Columns<Reducer, kPacked, kTaps>> =
    sizeof(typename Reducer::Value) * kTaps >= 96   ? 2
    : sizeof(typename Reducer::Value) * kTaps >= 48 ? 3
                                                    : 4;
template <class Element, bool kPacked, int kTaps>
constexpr int kResidentBlocks<portable::lanes::ColumnWinners<Element, kPacked, kTaps>> =
    kTaps == 1             ? 4
    : sizeof(Element) == 4 ? 3
                           : 2;
template <class Reducer, bool kPacked>
constexpr int kResidentBlocks<portable::lanes::Passes<Reducer, kPacked>> =
    kIsLarge<Reducer> ? 3 : 4;
template <class Reducer, bool kPacked>
constexpr int kResidentBlocks<portable::lanes::Teams<Reducer, kPacked>> =
    !kIsLarge<Reducer>             ? 4
    : kPacked || Reducer::kIndexed ? 3
                                   : 2;

template <class Element>
void launch_lanes(const portable::lanes::Launch& launch, std::byte* scratch,
                  const DeviceLauncher& launcher) {
  portable::lanes::run_lanes<Element>(launch, scratch, launcher);
}

}  // namespace tilefold::cuda
