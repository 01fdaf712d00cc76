#include "cpu/kernels/decision/score_box.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decision/score_box.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using portable::AnyTensor;

constexpr int kClassAxis = 1;
constexpr int kColumnAxis = 4;

// A square of lanes in memory.
template <class Real>
struct Square {
  HWY_ALIGN Real rows[kLanes<Real>][kLanes<Real>];
};

template <class Real>
HWY_NOINLINE void copy_transposed(const Real* from, int64_t from_pitch, Real* to, int64_t to_pitch,
                                  int64_t rows_to_store) {
  const Tag<Real> tag;
  Vector<Real> rows[kLanes<Real>];
  for (int64_t row = 0; row < kLanes<Real>; ++row)
    rows[row] = hn::Load(tag, from + row * from_pitch);
  transpose(rows);
#pragma GCC unroll 16
  for (int64_t row = 0; row < kLanes<Real>; ++row) {
    if (row < rows_to_store) hn::Store(rows[row], tag, to + row * to_pitch);
  }
}

// Adjacent elements along one axis of a tensor, a vector at a time.
template <class Element>
class Line {
 public:
  using Real = SumType<Element>;

  Line(const AnyTensor& tensor, int axis)
      : stride_(tensor.stride(axis)), dense_(stride_ == sizeof(Element) && tensor.aligned()) {}

  bool dense() const { return dense_; }

  // Up to a vector of elements. The other lanes are 0.
  HWY_INLINE Vector<Real> read(const std::byte* first, int64_t count) const {
    if (!dense_) return read_each(first, lesser(count, kLanes<Real>));
    const auto* elements = reinterpret_cast<const Element*>(first);
    return count >= kLanes<Real> ? load(elements) : load_first(elements, count);
  }

  HWY_INLINE void write(Vector<Real> values, int64_t count, std::byte* first) const {
    auto* elements = reinterpret_cast<Element*>(first);
    if (dense_ && count >= kLanes<Real>) return store(values, elements);
    if (dense_) return store_first(values, count, elements);
    HWY_ALIGN Element lanes[kLanes<Real>];
    store(values, lanes);
    for (int64_t lane = 0; lane < lesser(count, kLanes<Real>); ++lane) {
      std::memcpy(first + lane * stride_, lanes + lane, sizeof(Element));
    }
  }

 private:
  HWY_NOINLINE Vector<Real> read_each(const std::byte* first, int64_t count) const {
    HWY_ALIGN Element lanes[kLanes<Real>] = {};
    for (int64_t lane = 0; lane < count; ++lane) {
      std::memcpy(lanes + lane, first + lane * stride_, sizeof(Element));
    }
    return load(lanes);
  }

  int64_t stride_;
  bool dense_;
};

template <class Element>
void copy_in(const AnyTensor& tensor, const Tile& box, Range block, int64_t pitch,
             std::byte* bytes) {
  const int64_t classes = block.size();
  using Real = SumType<Element>;
  constexpr int64_t kWide = kLanes<Real>;
  const Tag<Real> tag;
  const AnyTensor scores = tensor;  // No store can alias a copy.
  const Line<Element> columns(scores, kColumnAxis);
  const Line<Element> across(scores, kClassAxis);
  const int64_t width = box[kWidth].size();
  const int64_t height = box[kHeight].size();
  const int64_t class_stride = scores.stride(kClassAxis);
  const int64_t column_stride = scores.stride(kColumnAxis);
  auto* to = reinterpret_cast<Real*>(bytes);
  for (int64_t z = box[kDepth].begin; z < box[kDepth].end; ++z, to += height * classes * pitch) {
    const std::byte* corner =
        scores.at(box[kPlanes].begin, block.begin, {z, box[kHeight].begin, box[kWidth].begin});
    if (across.dense() && !columns.dense() && classes >= kWide / 4) {
      Square<Real> square{};
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; x += kWide) {
          const std::byte* from = corner + y * scores.stride(3) + x * column_stride;
          for (int64_t first = 0; first < classes; first += kWide) {
            for (int64_t lane = 0; lane < kWide; ++lane) {
              const std::byte* place = from + lane * column_stride + first * class_stride;
              __builtin_prefetch(place + scores.stride(3));
              hn::Store(x + lane < width ? across.read(place, classes - first) : hn::Zero(tag), tag,
                        square.rows[lane]);
            }
            copy_transposed(square.rows[0], kWide, to + (y * classes + first) * pitch + x, pitch,
                            classes - first);
          }
        }
      }
      continue;
    }
    // The rows are too short for the hardware to prefetch them.
    constexpr int64_t kClassesAhead = 2;
    for (int64_t index = 0; index < classes; ++index) {
      for (int64_t y = 0; y < height; ++y) {
        const std::byte* from = corner + index * class_stride + y * scores.stride(3);
        Real* const row = to + (y * classes + index) * pitch;
        for (int64_t x = 0; x < width; x += kWide, from += kWide * column_stride) {
          __builtin_prefetch(from + kClassesAhead * class_stride);
          hn::Store(columns.read(from, width - x), tag, row + x);
        }
      }
    }
  }
}

template <class Element>
void copy_out(const std::byte* bytes, const Tile& box, const Tile& part, Range block,
              const AnyTensor& tensor) {
  const int64_t classes = block.size();
  using Real = SumType<Element>;
  constexpr int64_t kWide = kLanes<Real>;
  const Tag<Real> tag;
  const AnyTensor gradients = tensor;
  const Line<Element> columns(gradients, kColumnAxis);
  const Line<Element> across(gradients, kClassAxis);
  const int64_t pitch = round_up(classes, kWide);
  const int64_t width = part[kWidth].size();
  Square<Real> square{};
  for (int64_t z = part[kDepth].begin; z < part[kDepth].end; ++z) {
    for (int64_t y = part[kHeight].begin; y < part[kHeight].end; ++y) {
      const int64_t row = (z - box[kDepth].begin) * box[kHeight].size() + y - box[kHeight].begin;
      const Real* from =
          reinterpret_cast<const Real*>(bytes) +
          (row * box[kWidth].size() + part[kWidth].begin - box[kWidth].begin) * pitch;
      const auto place_of = [&](int64_t index, int64_t x) {
        return gradients.at(part[kPlanes].begin, block.begin + index,
                            {z, y, part[kWidth].begin + x});
      };
      if (!columns.dense() || width < kWide) {
        for (int64_t x = 0; x < width; ++x) {
          for (int64_t first = 0; first < classes; first += kWide) {
            across.write(hn::Load(tag, from + x * pitch + first), classes - first,
                         place_of(first, x));
          }
        }
        continue;
      }
      for (int64_t first = 0; first < classes; first += kWide) {
        for (int64_t next = 0; next < width; next += kWide) {
          const int64_t x =
              lesser(next, width - kWide);  // The last square overlaps the one before.
          copy_transposed(from + x * pitch + first, pitch, square.rows[0], kWide, kWide);
          for (int64_t lane = 0; lane < lesser(kWide, classes - first); ++lane) {
            columns.write(hn::Load(tag, square.rows[lane]), kWide, place_of(first + lane, x));
          }
        }
      }
    }
  }
}

}  // namespace

decltype(&copy_in<float>) score_reader(DType dtype) {
  if (dtype == DType::float16) return copy_in<Float16>;
  if (dtype == DType::bfloat16) return copy_in<BFloat16>;
  return dtype == DType::float32 ? copy_in<float> : copy_in<double>;
}

decltype(&copy_out<float>) gradient_writer(DType dtype) {
  if (dtype == DType::float16) return copy_out<Float16>;
  if (dtype == DType::bfloat16) return copy_out<BFloat16>;
  return dtype == DType::float32 ? copy_out<float> : copy_out<double>;
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::decision {

void copy_scores(Target target, const portable::AnyTensor& scores, const Tile& box, Range classes,
                 int64_t pitch, std::byte* to) {
  TILEFOLD_FOR_TARGET(target, score_reader)(scores.dtype())(scores, box, classes, pitch, to);
}

void write_gradients(Target target, const std::byte* from, const Tile& box, const Tile& part,
                     Range classes, const portable::AnyTensor& gradients) {
  TILEFOLD_FOR_TARGET(target, gradient_writer)(gradients.dtype())(from, box, part, classes,
                                                                  gradients);
}

}  // namespace tilefold::cpu::decision
#endif
