// Division by a constant, as a multiplication and a shift (Granlund and Montgomery's method).
//
// A task finds its place by dividing its number by the extents, and a GPU has no divide
// instruction.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/integers.h"

namespace tilefold::portable {

// Exact for any positive divisor and any dividend that is not negative.
template <class Index>
class Divider {
 public:
  Divider() = default;
  explicit Divider(Index divisor) : divisor_(divisor) {
    const auto wide = static_cast<Product>(divisor);
    while (Product{1} << shift_ < wide) ++shift_;
    // The multiplier's leading 1 does not fit a word; `quotient` adds the dividend in its place.
    multiplier_ = static_cast<Word>((((Product{1} << shift_) - wide) << kBits) / wide + 1);
  }

  TILEFOLD_HOST_DEVICE Index divisor() const { return divisor_; }

  TILEFOLD_HOST_DEVICE Index quotient(Index dividend) const {
    const auto word = static_cast<Word>(dividend);
    const auto high = static_cast<Word>(static_cast<Product>(word) * multiplier_ >> kBits);
    return static_cast<Index>((high + word) >> shift_);
  }

  // Returns the remainder, and leaves the quotient in `number`.
  TILEFOLD_HOST_DEVICE Index peel(Index& number) const {
    const Index dividend = number;
    number = quotient(dividend);
    return dividend - number * divisor_;
  }

 private:
  using Word = std::make_unsigned_t<Index>;
  using Product = std::conditional_t<sizeof(Index) == 4, std::uint64_t, __uint128_t>;
  static constexpr unsigned kBits = 8 * sizeof(Index);

  Index divisor_ = 1;
  Word multiplier_ = 1;
  unsigned shift_ = 0;
};

}  // namespace tilefold::portable
