// What tilefold throws. A call that is refused throws before it writes anything.
//
//   std::invalid_argument  a bad value or shape
//   tilefold::TypeError    an element type that the call cannot take
//   std::runtime_error     a device that is missing or has failed
//   std::bad_alloc         no memory for tables or scratch
#pragma once

#include <stdexcept>

namespace tilefold {

class TypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

}  // namespace tilefold
