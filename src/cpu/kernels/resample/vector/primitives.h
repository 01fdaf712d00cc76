// The vector loops behind the passes, for one reducer, element type and target.
//
// Everything around them is ordinary code that is compiled once. Strides are in elements. Stores
// are exact. Loads may run up to two vectors past the last source, except in `dot`, `fill`,
// `ladder` and `stencil`.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/engine/prefetcher.h"
#include "cpu/engine/target.h"
#include "cpu/kernels/resample/tables/tables.h"

namespace tilefold::cpu {

struct Loop {
  int64_t count = 1;
  int64_t source_stride = 0;
  int64_t result_stride = 0;
};

// What a call reads and writes. Indices have the strides of their values, and are as wide as a
// lane except at the very end.
struct Ends {
  const std::byte* source = nullptr;
  std::byte* result = nullptr;
  const std::byte* source_indices = nullptr;  // Null in the first pass.
  std::byte* result_indices = nullptr;
  bool final_indices = false;  // They are int64.
  // A tap at `position` adds `index_origin + position * index_stride` to its source's index.
  int64_t index_origin = 0;
  int64_t index_stride = 0;
  std::uint64_t sign_bit = 0;  // The frame's.
  Prefetcher* ahead = nullptr;

  [[gnu::always_inline]] void report(int64_t elements_written) const {
    if (ahead != nullptr) ahead->advance(elements_written);
  }
};

// A tap of the outer axes of a pass over several.
struct OuterTap {
  int64_t offset;
  int64_t index;
  float weight32;
  double weight64;
};

struct CombineCall {
  Ends ends;
  int64_t length;  // Of the contiguous run that lanes go along.
  Loop line;       // Over the results of `taps`; the source stride is that of a tap's position.
  Loop repeats;
  const TapList* taps;
  const OuterTap* outer_taps;  // Null in a pass over one axis.
  int64_t outer_count;
};

struct SlideCall {
  Ends ends;
  int64_t length;  // These three are as in a `CombineCall`.
  Loop line;
  Loop repeats;
  const SlideList* list;
  std::byte* workspace;
};

// A pass along rows of `length` results.
struct RowCall {
  Ends ends;
  int64_t length;
  Loop rows;
  const PassTable* table;
  std::byte* workspace;
};

struct StencilCall {
  Ends ends;  // Its `index_origin` is that of the first source row and column.
  StencilShape shape;
  int64_t length;  // Of a row of results.
  Loop rows;       // Over the results; the source stride is that of a source row.
  Loop planes;
  int64_t source_length;
  int64_t source_rows;
  int64_t channels;     // Both lengths count them.
  int64_t index_pitch;  // What a source row adds to an index.
  const Stencil* height;
  const Stencil* width;
};

// Between `planes` runs of `length` elements and `length` runs of whole vectors in scratch.
struct TransposeCall {
  Ends ends;
  int64_t length;
  int64_t planes;
  int64_t plane_stride;
};

struct Primitives {
  void (*combine)(const CombineCall&) = nullptr;
  void (*permute)(const RowCall&) = nullptr;
  void (*dot)(const RowCall&) = nullptr;
  void (*fill)(const RowCall&) = nullptr;
  void (*slide)(const SlideCall&) = nullptr;
  void (*ladder)(const RowCall&) = nullptr;
  void (*gather)(const RowCall&) = nullptr;
  void (*stencil)(const StencilCall&) = nullptr;
  void (*transpose_in)(const TransposeCall&) = nullptr;
  void (*transpose_out)(const TransposeCall&) = nullptr;
};

// Indexed by whether the source, and then the result, is in the type of the lanes.
using PrimitiveTable = std::array<std::array<Primitives, 2>, 2>;

// Each reducer has a source file of its own, so that they compile side by side.
PrimitiveTable sum_primitives(Target target, DType dtype);
PrimitiveTable maximum_primitives(Target target, DType dtype);
PrimitiveTable indexed_maximum_primitives(Target target, DType dtype);
PrimitiveTable copy_primitives(Target target, DType dtype);
// The loops for long windows and long rows, which are small enough to share one file.
void add_long_primitives(Target target, Reducer reducer, DType dtype, PrimitiveTable& table);
void add_stencil_primitives(Target target, Reducer reducer, DType dtype, PrimitiveTable& table);

}  // namespace tilefold::cpu
