#include "tilefold/tensor.h"

#include <fmt/format.h>

#include <array>

#include "ops/integers.h"
#include "ops/messages.h"

namespace tilefold {
namespace {

struct TypeRow {
  std::string_view name;
  int bytes;
};

constexpr std::array<TypeRow, 14> kTypes{{{"float32", 4},
                                          {"float16", 2},
                                          {"bfloat16", 2},
                                          {"float64", 8},
                                          {"int8", 1},
                                          {"uint8", 1},
                                          {"int16", 2},
                                          {"uint16", 2},
                                          {"int32", 4},
                                          {"uint32", 4},
                                          {"int64", 8},
                                          {"uint64", 8},
                                          {"bool", 1},
                                          {"complex64", 8}}};

}  // namespace

std::string_view name_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)).name; }

int size_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)).bytes; }

Shape dense_strides(const Shape& shape, Layout layout, int channel_axis) {
  const bool channels_inside =
      layout == Layout::channels_last && channel_axis >= 0 && channel_axis < shape.size();
  Shape strides = shape;
  int64_t stride = 1;
  const auto place = [&](int axis) {
    strides[axis] = stride;
    stride = saturating_product(stride, greater(shape[axis], 1));
  };
  if (channels_inside) place(channel_axis);
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (!channels_inside || axis != channel_axis) place(axis);
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  return shape.empty() ? "()" : fmt::format("{}", fmt::join(shape, "x"));
}

}  // namespace tilefold
