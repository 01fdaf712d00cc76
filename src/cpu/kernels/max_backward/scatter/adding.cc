#include "cpu/kernels/max_backward/scatter/adding.h"

#include <bit>
#include <type_traits>

#include "cpu/engine/fetch_ahead.h"

namespace tilefold::cpu {
namespace {

// Integers stand for bits that are moved.
template <class Gradient, class Sum>
void add_up(const AddingCall& given) {
  const AddingCall call = given;
  const auto* const from = reinterpret_cast<const Gradient*>(call.gradients);
  const int32_t* const places = call.places;
  auto* const to = reinterpret_cast<Sum*>(call.sums);
  const auto add = [&](int64_t window) {
    if constexpr (std::is_integral_v<Sum>) {
      to[places[window]] = from[window];
    } else {
      to[places[window]] += from[window];
    }
  };
  constexpr int64_t kUnrolled = 8;  // The indices in a cache line.
  const auto prefetch = [&](int64_t window) {
    prefetch_near(call.next_indices, window);
    prefetch_near(call.next_gradients, window * int64_t{sizeof(Gradient)});
  };

  int32_t signs = 0;
  for (int64_t window = 0; window < call.count; ++window) signs |= places[window];
  if (signs < 0) {
    for (int64_t window = 0; window < call.count; ++window) {
      if (places[window] >= 0) add(window);
    }
    return;
  }

  int64_t first = 0;
  const int64_t length = std::is_integral_v<Sum> ? 0 : call.stream_length;
  const int64_t apart = length - call.lag;
  const int64_t together = (length - (kScatterStreams - 1) * call.lag) & -2;
  for (; length > 0 && first + kScatterStreams * length <= call.count;
       first += kScatterStreams * length) {
    const int64_t start = first + (kScatterStreams - 1) * call.lag;
    for (int64_t stream = 0; stream < kScatterStreams; ++stream) {
      for (int64_t at = first + stream * length; at < start + stream * apart; ++at) add(at);
    }
    for (int64_t turn = 0; turn < together; turn += 2) {
      prefetch(first + turn * kScatterStreams);
#pragma GCC unroll 8
      for (int64_t at = 0; at < kUnrolled; ++at) {
        add(start + turn + at / kScatterStreams + at % kScatterStreams * apart);
      }
    }
    for (int64_t stream = 0; stream < kScatterStreams; ++stream) {
      const int64_t end = first + (stream + 1) * length;
      for (int64_t at = start + stream * apart + together; at < end; ++at) add(at);
    }
  }
  for (; first + kUnrolled <= call.count; first += kUnrolled) {
    prefetch(first);
#pragma GCC unroll 8
    for (int64_t at = 0; at < kUnrolled; ++at) add(first + at);
  }
  for (; first < call.count; ++first) add(first);
}

}  // namespace

Adder adder_for(int64_t gradient_bytes, int64_t sum_bytes) {
  if (gradient_bytes == sizeof(double)) return add_up<double, double>;
  return sum_bytes == sizeof(double) ? add_up<float, double> : add_up<float, float>;
}

// A sum of floats rounds to 0 only if it is 0.
void add_sparsely(const AddingCall& call) {
  const auto* const from = reinterpret_cast<const float*>(call.gradients);
  auto* const to = reinterpret_cast<float*>(call.sums);
  for (int64_t window = 0; window < call.count; ++window) {
    const int32_t place = call.places[window];
    if (place < 0) continue;
    const std::uint64_t keep = to[place] != 0 ? ~std::uint64_t{0} : 0;
    const double sum =
        std::bit_cast<double>(std::bit_cast<std::uint64_t>(call.wide_sums[place]) & keep) +
        from[window];
    call.wide_sums[place] = sum;
    to[place] = static_cast<float>(sum);
  }
}

Adder mover_for(int64_t gradient_bytes) {
  if (gradient_bytes == 2) return add_up<std::uint16_t, std::uint16_t>;
  if (gradient_bytes == 4) return add_up<std::uint32_t, std::uint32_t>;
  return add_up<std::uint64_t, std::uint64_t>;
}

}  // namespace tilefold::cpu
