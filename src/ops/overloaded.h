// A visitor made of one lambda for each alternative of a variant.
#pragma once

#include <concepts>

namespace tilefold {

// Lets one lambda take several alternatives, while a new one still fails to compile.
template <class Type, class... Listed>
concept OneOf = (std::same_as<Type, Listed> || ...);

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace tilefold
