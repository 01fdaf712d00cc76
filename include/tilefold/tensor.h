// Tensors, as views that own nothing.
//
// A shape always lists its axes as (batch, channels, spatial...), where the batch, or both batch
// and channels, may be left out. The order in memory is the strides' business: an NHWC buffer has
// the shape (N, C, H, W) and the strides of `Layout::channels_last`.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string_view>
#include <type_traits>

namespace tilefold {

enum class DType : std::uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  boolean,
  complex64,
};

/// NumPy's name for the type.
std::string_view name_of(DType dtype);
/// Bytes an element.
int size_of(DType dtype);

enum class Layout : std::uint8_t { channels_first, channels_last };

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

/// The extents, or the strides, of up to five axes.
class Shape {
 public:
  static constexpr int kMaxRank = 5;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw std::invalid_argument("a tensor has at most 5 axes");
    values_[size_++] = value;
  }
  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  bool operator==(const Shape&) const = default;

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// The strides of a tensor without gaps. `channel_axis` is 1 with a batch axis and 0 without.
Shape dense_strides(const Shape& shape, Layout layout, int channel_axis = 1);

template <class Data>
struct BasicTensorView {
  Data* data = nullptr;  ///< The element at index 0 of every axis. It need not be aligned.
  DType dtype = DType::float32;
  Shape shape{};
  Shape strides{};  ///< In elements, of any sign. None means dense and channels-first.
  Device device{};

  // NOLINTNEXTLINE(google-explicit-constructor): adding const is as safe as for a pointer.
  operator BasicTensorView<const void>() const
    requires(!std::is_const_v<Data>)
  {
    return {data, dtype, shape, strides, device};
  }
};

using TensorView = BasicTensorView<void>;
using ConstTensorView = BasicTensorView<const void>;

}  // namespace tilefold
