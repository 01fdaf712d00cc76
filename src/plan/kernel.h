// What a plan runs: a kernel that was bound to one piece of work and one tiling.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "ops/integers.h"
#include "ops/operand_list.h"
#include "tilefold/plan.h"

namespace tilefold {

// A tensor on the five axes of `Work`, which also has its extents. Strides are in elements and can
// be negative or, in what is only read, 0. `data` need not be aligned to an element.
struct Strided {
  std::byte* data = nullptr;
  std::array<int64_t, 5> strides{};
};

// A kernel's own arrangement of a weight.
struct detail::Packing {
  virtual ~Packing() = default;
};

// Checked operands: shapes, types and devices match the work, and no result overlaps anything.
// Absent ones have no data. A tensor's leading axes end at axis 1: so a weight has its two axes of
// channels first, a bias runs along axis 1, and so does the batch of a tensor without channels.
struct Buffers {
  Strided source;                                  // `kInput`
  Strided result;                                  // `kOutput`
  const detail::Packing* packed_weight = nullptr;  // From this kernel's `pack`; replaces `kWeight`.
  Device device{};
  std::array<std::pair<std::string_view, Strided>, kMaxOperands - 2> others{};

  // Any other operand of operand_list.h.
  const Strided& operator[](std::string_view name) const {
    static constexpr Strided kAbsent;
    for (const auto& other : others) {
      if (other.first == name) return other.second;
    }
    return kAbsent;
  }
  // Of max pooling, in either direction.
  const Strided& indices() const {
    return (*this)[(*this)[kIndices].data != nullptr ? kIndices : kSavedIndices];
  }

  void set(std::string_view name, const Strided& tensor) {
    if (name == kInput || name == kOutput) {
      (name == kInput ? source : result) = tensor;
      return;
    }
    size_t index = 0;
    while (!others.at(index).first.empty() && others[index].first != name) ++index;
    others[index] = {name, tensor};
  }
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // Called from many threads at once.
  virtual void run(const Buffers& buffers, const RunOptions& options) const = 0;
  // Null means that the kernel has no better order, and the plan keeps a plain copy for it.
  virtual std::shared_ptr<const detail::Packing> pack(const Strided& /*weight*/) const {
    return nullptr;
  }
  virtual std::size_t workspace_bytes() const { return 0; }
  // The tables that the kernel keeps. The plan cache asks for an estimate, and again after a run.
  virtual int64_t table_bytes() const { return 0; }
};

}  // namespace tilefold
