// Errors name the operator, the value seen and the rule.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tilefold/errors.h"
#include "tilefold/tensor.h"

namespace tilefold {

template <class Error = std::invalid_argument, class... Values>
[[noreturn]] void fail(std::string_view subject, fmt::format_string<Values...> message,
                       Values&&... values) {
  throw Error(std::string(subject) + ": " + fmt::format(message, std::forward<Values>(values)...));
}

// "8x64x56x56"
std::string to_string(const Shape& shape);

}  // namespace tilefold
