#include "cpu/kernels/resample/running/passes.h"

#include <cstring>
#include <span>

namespace tilefold::cpu {
namespace {

// The axes that a pass leaves alone, innermost first, merged where both ends allow it.
class FreeLoops {
 public:
  FreeLoops(const View& source, const View& result) : source_(source), result_(result) {}

  void add(int axis) {
    const Loop loop{result_.extent[axis], source_.strides[axis], result_.strides[axis]};
    if (loop.count == 1) return;
    Loop& last = loops_[greater(size_ - 1, 0)];
    if (size_ > 0 && loop.source_stride == last.count * last.source_stride &&
        loop.result_stride == last.count * last.result_stride) {
      last.count *= loop.count;
    } else {
      loops_[size_++] = loop;
    }
  }

  // Removes the innermost loop if it has stride 1 at both ends, and returns its count.
  int64_t take_contiguous() {
    const bool contiguous = loops_[0].source_stride == 1 && loops_[0].result_stride == 1;
    return contiguous ? take_innermost().count : 1;
  }

  Loop take_innermost() {
    const Loop innermost = loops_[0];
    loops_ = {loops_[1], loops_[2], loops_[3], Loop{}};
    size_ = static_cast<int>(greater(size_ - 1, 0));
    return innermost;
  }

  // Calls `visit(source offset, result offset)`; at most three loops may be left.
  template <class Visit>
  void for_each(Visit visit) const {
    const auto& [inner, middle, outer, unused] = loops_;
    for (int64_t i = 0; i < outer.count; ++i) {
      for (int64_t j = 0; j < middle.count; ++j) {
        for (int64_t k = 0; k < inner.count; ++k) {
          visit(i * outer.source_stride + j * middle.source_stride + k * inner.source_stride,
                i * outer.result_stride + j * middle.result_stride + k * inner.result_stride);
        }
      }
    }
  }

 private:
  const View& source_;
  const View& result_;
  std::array<Loop, kTileAxes - 1> loops_{};
  int size_ = 0;
};

class PassRunner {
 public:
  PassRunner(const Pass& pass, const Frame& frame, const Primitives& primitives,
             const Pieces& pieces, const TileData& source, const TileData& result,
             std::byte* workspace, Prefetcher* ahead)
      : pass_(pass),
        frame_(frame),
        primitives_(primitives),
        pieces_(pieces),
        source_(source),
        result_(result),
        workspace_(workspace),
        ahead_(ahead) {}

  // The gradient of global pooling is the same at each position, so it is computed once.
  void combine_or_repeat() const {
    const int line = pass_.inner;
    const Axis& axis = frame_.axis(line);
    const View& all = result_.view;
    const int64_t length = all.extent[kChannels];
    if (line != kWidth || pass_.outer != line || axis.source_size() > 1 ||
        all.extent[line] < kWorthRepeating || all.strides[line] != length ||
        !axis.map().transposed || !axis.map().is_global()) {
      return combine();
    }
    TileData first = result_;
    first.view.extent[line] = 1;
    const int64_t bytes = length * result_.element_bytes;
    const int64_t total = all.extent[line] * bytes;
    PassRunner(pass_, frame_, primitives_, pieces_, source_, first, workspace_, ahead_).combine();
    FreeLoops rows(source_.view, all);
    for (int outer = kHeight; outer >= kPlanes; --outer) rows.add(outer);
    rows.for_each([&](int64_t /*source*/, int64_t result) {
      std::byte* const row = all.data + result * result_.element_bytes;
      constexpr int64_t kCachedBytes = 8192;
      for (int64_t done = bytes, step = bytes; done < total; done += step) {
        if (done <= kCachedBytes) step = done;
        std::memcpy(row + done, row, lesser(step, total - done));
      }
    });
  }

  void combine() const {
    FreeLoops loops = around_the_line();
    const int line = pass_.inner;
    CombineCall call{.ends = {},
                     .length = loops.take_contiguous(),
                     .line = line_loop(),
                     .repeats = loops.take_innermost(),
                     .taps = &pieces_[line].table->stages[pass_.stage],
                     .outer_taps = nullptr,
                     .outer_count = 0};
    loops.for_each([&](int64_t source, int64_t result) {
      const OuterTap whole{.offset = 0, .index = index_origin(line), .weight32 = 1, .weight64 = 1};
      combine_from(pass_.outer, call, {&whole, 1}, source, result);
    });
  }

  void slide() const {
    FreeLoops loops = around_the_line();
    SlideCall call{.ends = {},
                   .length = loops.take_contiguous(),
                   .line = line_loop(),
                   .repeats = loops.take_innermost(),
                   .list = &pieces_[pass_.inner].table->slides,
                   .workspace = workspace_};
    loops.for_each([&](int64_t source, int64_t result) {
      call.ends = ends_at(source, result);
      primitives_.slide(call);
    });
  }

  void along_rows(void (*primitive)(const RowCall&)) const {
    FreeLoops loops(source_.view, result_.view);
    for (int axis = pass_.outer - 1; axis >= kPlanes; --axis) loops.add(axis);
    int64_t length = 1;
    int64_t sources = 1;
    for (int axis = pass_.outer; axis <= kChannels; ++axis) {
      length *= result_.view.extent[axis];
      sources *= source_.view.extent[axis];
    }
    const PassTable* table = pieces_[kWidth].table;
    const Loop rows = loops.take_innermost();
    const bool rows_touch = rows.source_stride == sources && rows.result_stride == length;
    const int64_t group = rows_touch ? table->program.rows_per_group : 1;
    const Loop groups{group > 1 ? rows.count / group : rows.count, rows.source_stride * group,
                      rows.result_stride * group};
    const int64_t rows_left = rows.count - groups.count * group;
    loops.for_each([&](int64_t source, int64_t result) {
      primitive({ends_at(source, result), length * group, groups, table, workspace_});
      if (rows_left == 0) return;
      primitive({ends_at(source + groups.count * groups.source_stride,
                         result + groups.count * groups.result_stride),
                 length * rows_left, Loop{}, table, workspace_});
    });
  }

  void stencil() const {
    FreeLoops loops(source_.view, result_.view);
    for (const int axis : {kDepth, kPlanes}) loops.add(axis);
    const TileSize& sources = source_.view.extent;
    StencilCall call{.ends = {},
                     .shape = pass_.stencil,
                     .length = result_.view.extent[kWidth] * frame_.channels,
                     .rows = {result_.view.extent[kHeight], source_.view.strides[kHeight],
                              result_.view.strides[kHeight]},
                     .planes = loops.take_innermost(),
                     .source_length = sources[kWidth] * frame_.channels,
                     .source_rows = greater(sources[kHeight], 1),
                     .channels = frame_.channels,
                     .index_pitch = index_stride(kHeight),
                     .height = &pieces_[kHeight].table->stencil,
                     .width = &pieces_[kWidth].table->stencil};
    // A tile between windows has no sources, and nothing may be read.
    if (sources[kHeight] == 0) call.source_length = 0;
    loops.for_each([&](int64_t source, int64_t result) {
      call.ends = ends_at(source, result);
      call.ends.index_origin += index_origin(kHeight);
      primitives_.stencil(call);
    });
  }

  // In scratch, each element of a plane has become a run of whole vectors.
  void transpose(void (*primitive)(const TransposeCall&), bool inward) const {
    const View& planar = inward ? source_.view : result_.view;
    View interleaved = inward ? result_.view : source_.view;
    const int64_t pitch = interleaved.extent[kChannels] / planar.extent[kChannels];
    interleaved.extent = planar.extent;
    interleaved.strides =
        dense_strides({1, planar.extent[1], planar.extent[2], planar.extent[3], planar.extent[4]});
    FreeLoops loops(planar, interleaved);
    for (int axis = kChannels; axis >= kDepth; --axis) loops.add(axis);
    const int64_t length = loops.take_contiguous();
    const Loop rows = loops.take_innermost();
    loops.for_each([&](int64_t in_plane, int64_t in_scratch) {
      for (int64_t row = 0; row < rows.count; ++row) {
        const int64_t planar_at = in_plane + row * rows.source_stride;
        const int64_t scratch_at = (in_scratch + row * rows.result_stride) * pitch;
        primitive({inward ? ends_at(planar_at, scratch_at) : ends_at(scratch_at, planar_at), length,
                   planar.extent[kPlanes], planar.strides[kPlanes]});
      }
    });
  }

 private:
  FreeLoops around_the_line() const {
    FreeLoops loops(source_.view, result_.view);
    for (int axis = kChannels; axis >= kPlanes; --axis) {
      if (axis < pass_.outer || axis > pass_.inner) loops.add(axis);
    }
    return loops;
  }

  Loop line_loop() const {
    const int line = pass_.inner;
    return {result_.view.extent[line], source_.view.strides[line], result_.view.strides[line]};
  }

  // Later stages of an axis only choose among indices that already have its part.
  int64_t index_stride(int axis) const {
    return pass_.stage == 0 ? frame_.index_strides[axis - kDepth] : 0;
  }

  int64_t index_origin(int axis) const {
    return (frame_.axis(axis).source_origin() + pieces_[axis].sources.begin) * index_stride(axis);
  }

  Ends ends_at(int64_t source, int64_t result) const {
    return {.source = source_.view.data + source * source_.element_bytes,
            .result = result_.view.data + result * result_.element_bytes,
            .source_indices = source_.indices + source * source_.index_bytes,
            .result_indices = result_.indices + result * result_.index_bytes,
            .final_indices = result_.index_bytes == sizeof(int64_t),
            .index_origin = index_origin(pass_.inner),
            .index_stride = index_stride(pass_.inner),
            .sign_bit = frame_.sign_bit,
            .ahead = ahead_};
  }

  // Walks the results of the axes before the line, multiplying out their taps.
  // NOLINTNEXTLINE(misc-no-recursion): one level for each axis.
  void combine_from(int axis, CombineCall& call, std::span<const OuterTap> outer, int64_t source,
                    int64_t result) const {
    if (axis == pass_.inner) {
      call.ends = ends_at(source, result);
      call.outer_taps = pass_.outer < axis ? outer.data() : nullptr;
      call.outer_count = std::ssize(outer);
      primitives_.combine(call);
      return;
    }
    const TapList& list = pieces_[axis].table->stages[0];
    const int64_t origin = index_origin(axis);
    std::array<OuterTap, kMaxFusedTaps> product;
    for (int64_t output = 0; output < list.results(); ++output) {
      size_t count = 0;
      for (const OuterTap& before : outer) {
        for (int32_t at = list.starts[output]; at < list.starts[output + 1]; ++at) {
          const Tap& tap = list.taps[at];
          const double weight = before.weight64 * tap.weight64;
          product.at(count++) = {before.offset + tap.position * source_.view.strides[axis],
                                 before.index + origin + tap.position * index_stride(axis),
                                 static_cast<float>(weight), weight};
        }
      }
      combine_from(axis + 1, call, {product.data(), count}, source,
                   result + output * result_.view.strides[axis]);
    }
  }

  const Pass& pass_;
  const Frame& frame_;
  const Primitives& primitives_;
  const Pieces& pieces_;
  const TileData& source_;
  const TileData& result_;
  std::byte* workspace_;
  Prefetcher* ahead_;
};

}  // namespace

void run_pass(const Pass& pass, const Frame& frame, const Primitives& primitives,
              const Pieces& pieces, const TileData& source, const TileData& result,
              std::byte* workspace, Prefetcher* ahead) {
  if (product(result.view.extent) == 0) return;  // A tile between windows has no sources.
  const PassRunner runner(pass, frame, primitives, pieces, source, result, workspace, ahead);
  switch (pass.kind) {
    case Pass::Kind::combine:
      return runner.combine_or_repeat();
    case Pass::Kind::permute:
      return runner.along_rows(primitives.permute);
    case Pass::Kind::dot:
      return runner.along_rows(primitives.dot);
    case Pass::Kind::fill:
      return runner.along_rows(primitives.fill);
    case Pass::Kind::slide:
      return runner.slide();
    case Pass::Kind::ladder:
      return runner.along_rows(primitives.ladder);
    case Pass::Kind::gather:
      return runner.along_rows(primitives.gather);
    case Pass::Kind::stencil:
      return runner.stencil();
    case Pass::Kind::transpose_in:
      return runner.transpose(primitives.transpose_in, true);
    case Pass::Kind::transpose_out:
      return runner.transpose(primitives.transpose_out, false);
  }
}

}  // namespace tilefold::cpu
