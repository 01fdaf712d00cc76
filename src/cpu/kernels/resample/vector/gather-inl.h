// The gather pass: runs a `GatherList` along rows.
#if defined(TILEFOLD_CPU_RESAMPLE_GATHER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_GATHER_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_GATHER_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_GATHER_INL_H_
#endif

#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// The taps of a vector of results are permuted out of two vectors of sources where they lie that
// close together, and are fetched one by one where they do not.
template <class Streams>
void gather_rows(const RowCall& call) {
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Source = typename Streams::Source;
  constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  const Tag<Index> index_tag;
  const Tag<WeightOf<Lane>> weight_tag;
  const Streams streams(call.ends);
  const Loop rows = call.rows;
  const int64_t length = call.length;
  const GatherList& list = call.table->gathers;
  const int64_t taps = list.taps;
  const int64_t step = list.step;
  const int64_t pitch = list.pitch;
  const auto* const firsts = reinterpret_cast<const Index*>(list.firsts.data());
  const auto* const weights = reinterpret_cast<const WeightOf<Lane>*>(list.weights.data());

  for (int64_t row = 0; row < rows.count; ++row) {
    const Source* const source = streams.source + row * rows.source_stride;
    for (int64_t x = 0; x < length; x += kVectorLanes) {
      const auto first = hn::Load(index_tag, firsts + x);
      // Positions rise or fall along the row, but their channels start again.
      const int64_t lowest =
          greater(lesser(firsts[x], firsts[x + kVectorLanes - 1]) - (step - 1), 0);
      const auto lanes = hn::Sub(first, Streams::all_lanes(lowest));
      const bool is_close =
          hn::AllTrue(index_tag, hn::Lt(lanes, Streams::all_lanes(2 * kVectorLanes)));
      auto sums = Streams::Sums::start();
      for (int64_t tap = 0; tap < taps; ++tap) {
        const Source* const from = source + tap * step;
        Vector<Lane> values;
        if (is_close) {
          values = permute(load(from + lowest), load(from + lowest + kVectorLanes), lanes);
        } else {
          Source fetched[kVectorLanes];
          for (int64_t lane = 0; lane < kVectorLanes; ++lane)
            fetched[lane] = from[firsts[x + lane]];
          values = load(fetched);
        }
        const auto weight = hn::Load(weight_tag, weights + tap * pitch + x);
        sums.add_where(hn::RebindMask(Tag<Lane>(), hn::Ne(weight, hn::Zero(weight_tag))),
                       streams.ordered(values), weight,
                       hn::Add(first, Streams::all_lanes(streams.ends.index_origin + tap)));
      }
      streams.write(sums, row * rows.result_stride + x, length - x);
    }
    streams.ends.report(length);
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
