// What the plainest bodies share: tensors whose element type is known only at run time, and a
// numbering of their places.
//
// All the threads of a launch take the same branch, so it costs little, and one body serves every
// type.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/work.h"
#include "plan/kernel.h"
#include "portable/access.h"

namespace tilefold::portable {

class AnyTensor {
 public:
  AnyTensor(const Strided& tensor, DType dtype)
      : data_(tensor.data),
        dtype_(dtype),
        bytes_(size_of(dtype)),
        aligned_(reinterpret_cast<std::uintptr_t>(data_) % bytes_ == 0) {
    for (int axis = 0; axis < 5; ++axis) strides_[axis] = tensor.strides[axis] * bytes_;
  }

  TILEFOLD_HOST_DEVICE bool given() const { return data_ != nullptr; }
  TILEFOLD_HOST_DEVICE DType dtype() const { return dtype_; }
  TILEFOLD_HOST_DEVICE bool aligned() const { return aligned_; }
  // In bytes, on the five axes of `Work`.
  TILEFOLD_HOST_DEVICE int64_t stride(int axis) const { return strides_[axis]; }

  TILEFOLD_HOST_DEVICE std::byte* at(int64_t sample, int64_t channel, const Sizes& place) const {
    return data_ + sample * strides_[0] + channel * strides_[1] + place[0] * strides_[2] +
           place[1] * strides_[3] + place[2] * strides_[4];
  }
  // For a tensor with one axis before the spatial ones: the batch of targets, or a weight's
  // classes.
  TILEFOLD_HOST_DEVICE std::byte* at(int64_t index, const Sizes& place = {}) const {
    return at(0, index, place);
  }

  template <class Real>
  TILEFOLD_HOST_DEVICE Real real(const std::byte* address) const {
    return dtype_ == DType::float32 && aligned_ ? read<float>(address, true)
                                                : any_real<Real>(address);
  }

  // Not inlined: bodies read in many places, and would take minutes to compile.
  template <class Real>
  __attribute__((noinline)) TILEFOLD_HOST_DEVICE Real any_real(const std::byte* address) const {
    if (dtype_ == DType::float32) return read<float>(address, aligned_);
    if (dtype_ == DType::float16) return widen(read<Float16>(address, aligned_));
    if (dtype_ == DType::bfloat16) return widen(read<BFloat16>(address, aligned_));
    return static_cast<Real>(read<double>(address, aligned_));
  }

  template <class Real>
  __attribute__((noinline)) TILEFOLD_HOST_DEVICE void set_real(std::byte* address,
                                                               Real value) const {
    const auto single = static_cast<float>(value);
    if (dtype_ == DType::float32) return write(address, aligned_, single);
    if (dtype_ == DType::float16) return write(address, aligned_, narrow<Float16>(single));
    if (dtype_ == DType::bfloat16) return write(address, aligned_, narrow<BFloat16>(single));
    write(address, aligned_, static_cast<double>(value));
  }

  TILEFOLD_HOST_DEVICE double load(int64_t outer, int64_t channel, const Sizes& place) const {
    return real<double>(at(outer, channel, place));
  }

  // What `real` would find after `set_real`.
  template <class Real>
  TILEFOLD_HOST_DEVICE Real rounded(Real value) const {
    const auto single = static_cast<float>(value);
    if (dtype_ == DType::float16) return widen(narrow<Float16>(single));
    if (dtype_ == DType::bfloat16) return widen(narrow<BFloat16>(single));
    return dtype_ == DType::float32 ? single : value;
  }

  // A uint64 keeps its bits.
  __attribute__((noinline)) TILEFOLD_HOST_DEVICE int64_t integer(const std::byte* address) const {
    if (bytes_ == 8) return read<int64_t>(address, aligned_);
    if (dtype_ == DType::int32) return read<int32_t>(address, aligned_);
    if (dtype_ == DType::int16) return read<std::int16_t>(address, aligned_);
    if (dtype_ == DType::int8) return read<std::int8_t>(address, aligned_);
    if (bytes_ == 4) return read<std::uint32_t>(address, aligned_);
    if (bytes_ == 2) return read<std::uint16_t>(address, aligned_);
    return read<std::uint8_t>(address, aligned_);
  }

  TILEFOLD_HOST_DEVICE void set_integer(std::byte* address, int64_t value) const {
    if (bytes_ == 8) return write(address, aligned_, value);
    if (bytes_ == 4) return write(address, aligned_, static_cast<std::uint32_t>(value));
    if (bytes_ == 2) return write(address, aligned_, static_cast<std::uint16_t>(value));
    write(address, aligned_, static_cast<std::uint8_t>(value));
  }

 private:
  std::byte* data_;
  std::array<int64_t, 5> strides_{};
  DType dtype_;
  int bytes_;
  bool aligned_;
};

// Tasks are numbered by plane, depth, height and width, so that neighbours touch adjacent memory.
struct Places {
  int64_t planes;
  Sizes size;
  int64_t each = 1;  // Places that one task takes.

  TILEFOLD_HOST_DEVICE int64_t count() const { return planes * size[0] * size[1] * size[2]; }
  TILEFOLD_HOST_DEVICE int64_t tasks() const { return ceil_divide(count(), each); }
  // Returns the plane.
  TILEFOLD_HOST_DEVICE int64_t locate(int64_t index, Sizes& place) const {
    for (int axis = kMaxSpatialAxes - 1; axis >= 0; --axis) {
      place[axis] = index % size[axis];
      index /= size[axis];
    }
    return index;
  }
  TILEFOLD_HOST_DEVICE int64_t index_of(int64_t plane, const Sizes& place) const {
    return ((plane * size[0] + place[0]) * size[1] + place[1]) * size[2] + place[2];
  }
};

// Calls `visit(index)` for each index of a box, in row-major order.
template <class Visit>
TILEFOLD_HOST_DEVICE void for_each_index(const std::array<Range, kMaxSpatialAxes>& box,
                                         const Visit& visit) {
  for (int64_t z = box[0].begin; z < box[0].end; ++z) {
    for (int64_t y = box[1].begin; y < box[1].end; ++y) {
      for (int64_t x = box[2].begin; x < box[2].end; ++x) visit(Sizes{z, y, x});
    }
  }
}

}  // namespace tilefold::portable
