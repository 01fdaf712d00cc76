// A block's coordinates, in float64: from a matrix, perhaps after a displacement, or from a grid.
#if defined(TILEFOLD_WARP_COORDINATES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_COORDINATES_INL_H_
#undef TILEFOLD_WARP_COORDINATES_INL_H_
#else
#define TILEFOLD_WARP_COORDINATES_INL_H_
#endif

#include "cpu/kernels/warp/fetch-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

using Doubles = Vector<double>;
using warp::FieldRows;
using warp::WarpCoordinates;
using warp::WarpMatrix;

// One row of a matrix, for the results of one row of a block.
struct Line {
  HWY_INLINE Line() = default;
  HWY_INLINE Line(const std::array<double, 4>& row, double z, double y)
      : start(splat(row[3] + row[0] * z + row[1] * y)), slope(splat(row[2])) {}

  HWY_INLINE Doubles at(Doubles x) const { return hn::MulAdd(x, slope, start); }

  Doubles start;
  Doubles slope;
};

template <int kFirstAxis, bool kPerspective, bool kDisplaced>
void apply_matrix(const WarpCoordinates& coordinates, const WarpMatrix& shared,
                  const FieldRows* field, Block& block) {
  constexpr int kRows = kPerspective ? 4 : 3;
  const WarpMatrix matrix = shared;  // A copy cannot alias the lists.
  const auto [depth, height, width] = block.box;
  const Sizes origin = coordinates.warping().output_origin;
  const Doubles first_x = hn::Add(hn::Iota(Tag<double>(), 0), splat(real(width.begin + origin[2])));
  int64_t first = 0;
  for (int64_t z = depth.begin + origin[0]; z < depth.end + origin[0]; ++z) {
    for (int64_t y = height.begin + origin[1]; y < height.end + origin[1]; ++y) {
      Line lines[kRows];
#pragma GCC unroll 4
      for (int row = kFirstAxis; row < kRows; ++row)
        lines[row] = Line(matrix.rows[row], real(z), real(y));
      Doubles x = first_x;
      for (int64_t at = first; at < first + width.size(); at += kLanes<double>) {
        Doubles results[kRows];
#pragma GCC unroll 4
        for (int row = kFirstAxis; row < kRows; ++row) {
          results[row] = lines[row].at(x);
          if constexpr (kDisplaced) {
#pragma GCC unroll 3
            for (int axis = kFirstAxis; axis < 3; ++axis) {
              results[row] = hn::MulAdd(load(&field->displacements[axis][at]),
                                        splat(matrix.rows[row][axis]), results[row]);
            }
          }
        }
        Doubles factor = splat(1.0);
        if constexpr (kPerspective) {
          factor = hn::IfThenElse(hn::Gt(results[3], splat(0.0)), hn::Div(factor, results[3]),
                                  splat(double{NAN}));
        }
#pragma GCC unroll 3
        for (int axis = kFirstAxis; axis < 3; ++axis) {
          store(kPerspective ? hn::Mul(results[axis], factor) : results[axis],
                &block.coordinates[axis][at]);
        }
        x = hn::Add(x, splat(real(kLanes<double>)));
      }
      first += width.size();
    }
  }
}

template <int kFirstAxis>
HWY_INLINE auto matrix_loop(bool is_affine, bool is_displaced) {
  if (is_displaced)
    return is_affine ? apply_matrix<kFirstAxis, false, true> : apply_matrix<kFirstAxis, true, true>;
  return is_affine ? apply_matrix<kFirstAxis, false, false> : apply_matrix<kFirstAxis, true, false>;
}

inline void apply_any_matrix(const WarpCoordinates& coordinates, const WarpMatrix& matrix,
                             const FieldRows* field, Block& block) {
  const auto loop = coordinates.first_axis() == 0
                        ? matrix_loop<0>(matrix.is_affine(), field != nullptr)
                        : matrix_loop<1>(matrix.is_affine(), field != nullptr);
  loop(coordinates, matrix, field, block);
}

// Enlarges one row of a displacement's entries along the width.
template <class Entry>
void enlarge_row(const WarpCoordinates& coordinates, const std::byte* row, const FieldRows& field,
                 double* HWY_RESTRICT values) {
  const int64_t step = coordinates.field().strides[4] * int64_t{sizeof(Entry)};
  const int64_t count = field.columns.size();
  const Warping& warping = coordinates.warping();
  if (warping.displacement_size[2] == warping.output_size[2] && step == sizeof(Entry)) {
    row += field.columns.begin * step;
    for (int64_t x = 0; x < count; ++x) values[x] = value_at<Entry>(row + x * sizeof(Entry));
    return;
  }
  for (int64_t x = 0; x < count; ++x) {
    const auto [first, fraction] = field.taps[x];
    values[x] = value_at<Entry>(row + first * step);
    if (fraction != 0)
      values[x] = (1 - fraction) * values[x] + fraction * value_at<Entry>(row + (first + 1) * step);
  }
}

// The slot that holds this row of entries, enlarged.
inline int slot_with(const WarpCoordinates& coordinates, int64_t sample, int64_t z, int64_t y,
                     FieldRows& field) {
  const auto slot = static_cast<int>(z % 2 * 2 + y % 2);
  if (field.held[slot] == std::array{z, y}) return slot;
  field.held[slot] = {z, y};
  const bool is_single = coordinates.warping().displacement_dtype == DType::float32;
  for (int axis = coordinates.first_axis(); axis < 3; ++axis) {
    (is_single ? enlarge_row<float>
               : enlarge_row<double>)(coordinates, coordinates.field_entry(sample, axis, {z, y, 0}),
                                      field, field.rows[slot][axis].data());
  }
  return slot;
}

inline void enlarge_field(const WarpCoordinates& coordinates, int64_t sample, const Block& block,
                          FieldRows& field) {
  const auto [depth, height, width] = block.box;
  if (field.columns != width) {
    field.columns = width;
    field.held.fill({-1, -1});
    for (int64_t x = 0; x < width.size(); ++x)
      field.taps[x] = coordinates.field_taps(2, width.begin + x);
  }
  int64_t first = 0;
  for (int64_t z = depth.begin; z < depth.end; ++z) {
    const portable::FieldTaps layers = coordinates.field_taps(0, z);
    for (int64_t y = height.begin; y < height.end; ++y, first += width.size()) {
      const portable::FieldTaps rows = coordinates.field_taps(1, y);
      int count = 0;
      std::array<int, 4> slots{};
      std::array<double, 4> weights{};
      for (int corner = 0; corner < 4; ++corner) {
        const double weight = (corner / 2 == 1 ? layers.fraction : 1 - layers.fraction) *
                              (corner % 2 == 1 ? rows.fraction : 1 - rows.fraction);
        if (weight == 0) continue;
        slots[count] = slot_with(coordinates, sample, layers.first + corner / 2,
                                 rows.first + corner % 2, field);
        weights[count++] = weight;
      }
      for (int axis = coordinates.first_axis(); axis < 3; ++axis) {
        const auto row = [&](int index) { return field.rows[slots[index]][axis].data(); };
        const std::array<const double*, 4> from{row(0), row(1), row(2), row(3)};
        for (int64_t x = 0; x < width.size(); x += kLanes<double>) {
          Doubles sum = hn::Mul(load(from[0] + x), splat(weights[0]));
#pragma GCC unroll 3
          for (int index = 1; index < 4; ++index) {
            if (index < count) sum = hn::MulAdd(load(from[index] + x), splat(weights[index]), sum);
          }
          store(sum, &field.displacements[axis][first + x]);
        }
      }
    }
  }
}

template <int kAxes>
bool unnormalize(const WarpCoordinates& coordinates, const float* grid, Block& block) {
  const Tag<float> floats;
  const hn::Half<Tag<float>> half;
  const Floats shift = splat(static_cast<float>(coordinates.grid_shift()));
  const bool fuses = coordinates.fuses_grid();
  const int64_t count = block.count;
  Floats scales[kAxes];
  for (int component = 0; component < kAxes; ++component)
    scales[component] = splat(static_cast<float>(coordinates.grid_scale(2 - component)));
  const int64_t whole = count - count % kStep;
  HWY_ALIGN float last[kAxes * kStep]{};
  if (whole < count)
    std::memcpy(last, grid + whole * kAxes, (count - whole) * kAxes * sizeof(float));

  Floats zero_if_finite = splat(0.F);
  for (int64_t at = 0; at < count; at += kStep) {
    const float* from = at < whole ? grid + at * kAxes : last;
    Floats entries[kAxes];
    if constexpr (kAxes == 2) {
      hn::LoadInterleaved2(floats, from, entries[0], entries[1]);
    } else {
      hn::LoadInterleaved3(floats, from, entries[0], entries[1], entries[2]);
    }
#pragma GCC unroll 3
    for (int component = 0; component < kAxes; ++component) {
      const Floats entry = entries[component] + splat(1.F);
      const Floats value =
          fuses ? hn::MulAdd(entry, scales[component], shift) : entry * scales[component] + shift;
      zero_if_finite = hn::Or(zero_if_finite, value * splat(0.F));
      double* to = &block.coordinates[2 - component][at];
      store(hn::PromoteTo(Tag<double>(), hn::LowerHalf(half, value)), to);
      store(hn::PromoteTo(Tag<double>(), hn::UpperHalf(half, value)), to + kLanes<double>);
    }
  }
  return hn::AllTrue(floats, is_number(zero_if_finite, zero_if_finite));
}

inline bool unnormalize_any(const WarpCoordinates& coordinates, const float* grid, Block& block) {
  return (coordinates.first_axis() == 0 ? unnormalize<3> : unnormalize<2>)(coordinates, grid,
                                                                           block);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
