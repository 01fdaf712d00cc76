// Tensors of any type and strides that make stray accesses show.
//
// The memory lies between two pages that fault, and touches one of them. Whatever is mapped but is
// no element holds a filler: read, it is NaN; written, `only_elements_written` notices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tilefold/tensor.h"

namespace tilefold::test {

std::int64_t element_count(const Shape& shape);

enum class Strides : std::uint8_t {
  dense,         // In the problem's layout.
  other_layout,  // Dense, in the layout that the plan is not for.
  cropped,       // Unit stride innermost, with gaps after every axis.
  sliced,        // Every second element on all axes.
  flipped,       // Negative on all axes.
  transposed,    // The first axis is innermost.
  expanded,      // 0 on every second axis; only for what is read.
};

struct Arrangement {
  Strides strides = Strides::dense;
  bool misaligned = false;   // By one byte.
  bool guard_first = false;  // Touches the faulting page before it, not the one after.
};

class Tensor {
 public:
  // `channel_axis` is 1 with a batch axis, 0 without, and negative without channels.
  Tensor(DType dtype, const Shape& shape, const Arrangement& arrangement = {},
         Layout layout = Layout::channels_first, int channel_axis = 1);

  const TensorView& view() const { return view_; }
  std::int64_t size() const { return static_cast<std::int64_t>(offsets_.size()); }

  // Elements are listed in the row-major order of the shape, whatever the strides.
  std::vector<std::uint64_t> bits() const;
  std::vector<double> values() const;
  void set_bits(const std::vector<std::uint64_t>& bits);
  void set_values(const std::vector<double>& values);

  // Overwrites everything with a byte that makes a large, finite float.
  void erase();
  bool is_erased() const;
  bool only_elements_written() const;

 private:
  struct Pages;

  std::shared_ptr<Pages> pages_;
  TensorView view_;
  std::vector<std::int64_t> offsets_;  // In bytes, from `view_.data`.
  std::byte filler_{0xFF};
};

}  // namespace tilefold::test
