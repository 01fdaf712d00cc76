// Reading and writing a value of up to 16 bytes at any address.
//
// A device faults on a misaligned access, and turns a `memcpy` into single bytes, so there an
// aligned value moves as one word of its size. The host relies on the same promise of alignment, so
// that its sanitizer finds what would fault on a device. `Value` must be allowed to alias any type.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>

#include "ops/elements.h"

namespace tilefold::portable {

#ifdef __CUDACC__
template <class Value>
using WordOf = std::tuple_element_t<
    std::countr_zero(sizeof(Value)),
    std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, uint4>>;
#endif

template <class Value>
TILEFOLD_HOST_DEVICE Value read(const std::byte* address, bool aligned) {
#ifdef __CUDA_ARCH__
  if (aligned) return same_bits<Value>(*reinterpret_cast<const WordOf<Value>*>(address));
  // Volatile, or the compiler merges the two branches.
  const auto* from = reinterpret_cast<const volatile std::uint8_t*>(address);
  std::array<std::uint8_t, sizeof(Value)> bytes;
  for (std::size_t byte = 0; byte < sizeof(Value); ++byte) bytes[byte] = from[byte];
  return same_bits<Value>(bytes);
#else
  if (aligned) return *reinterpret_cast<const Value*>(address);
  Value value;
  std::memcpy(&value, address, sizeof(Value));
  return value;
#endif
}

// For aligned device memory that this launch does not write. Such a load may pass earlier stores.
template <class Value>
TILEFOLD_HOST_DEVICE Value read_only(const std::byte* address) {
#ifdef __CUDA_ARCH__
  return same_bits<Value>(__ldg(reinterpret_cast<const WordOf<Value>*>(address)));
#else
  return read<Value>(address, true);
#endif
}

template <class Value>
TILEFOLD_HOST_DEVICE void write(std::byte* address, bool aligned, const Value& value) {
#ifdef __CUDA_ARCH__
  if (aligned) {
    *reinterpret_cast<WordOf<Value>*>(address) = same_bits<WordOf<Value>>(value);
    return;
  }
  auto* to = reinterpret_cast<volatile std::uint8_t*>(address);
  const auto bytes = same_bits<std::array<std::uint8_t, sizeof(Value)>>(value);
  for (std::size_t byte = 0; byte < sizeof(Value); ++byte) to[byte] = bytes[byte];
#else
  if (aligned) {
    *reinterpret_cast<Value*>(address) = value;
    return;
  }
  std::memcpy(address, &value, sizeof(Value));
#endif
}

}  // namespace tilefold::portable
