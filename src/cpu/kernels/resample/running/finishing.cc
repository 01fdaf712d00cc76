#include "cpu/kernels/resample/running/finishing.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/engine/stager.h"
#include "portable/task_schedule.h"

namespace tilefold::cpu {
namespace {

// The passes leave 0 in a sum without taps and the lowest value in a maximum, but any index.
bool fills(const Work& work) {
  if (const auto* sum = std::get_if<WeightedSum>(&work.kind)) {
    return sum->fill != 0 || std::signbit(sum->fill);
  }
  const auto skips_the_input = [](const AxisMap& map) { return map.step() > map.rule.input_size; };
  return work.reducer() == Reducer::indexed_maximum &&
         std::ranges::any_of(*work.maps(), skips_the_input);
}

bool renumbers(const Work& work) {
  const auto* maximum = std::get_if<Maximum>(&work.kind);
  return maximum != nullptr && maximum->with_indices && maximum->index_format != IndexFormat::plane;
}

// Calls `visit(address, sample, channel)` for a box on the five axes of the work.
template <class Visit>
void for_each_element(const Work& work, const Strided& tensor, int64_t bytes, const Tile& box,
                      Visit visit) {
  const auto [samples, channels, slices, rows, columns] = box;
  const auto [per_sample, per_channel, per_slice, per_row, per_column] = tensor.strides;
  const int64_t together = work.layout == Layout::channels_last ? channels.size() : 1;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    for (int64_t first = channels.begin; first < channels.end; first += together) {
      for (int64_t z = slices.begin; z < slices.end; ++z) {
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          const int64_t row = sample * per_sample + z * per_slice + y * per_row;
          for (int64_t x = columns.begin; x < columns.end; ++x) {
            for (int64_t channel = first; channel < first + together; ++channel) {
              visit(tensor.data + (row + x * per_column + channel * per_channel) * bytes, sample,
                    channel);
            }
          }
        }
      }
    }
  }
}

void renumber(const Work& work, const Strided& indices, const Tile& all) {
  const auto& maximum = std::get<Maximum>(work.kind);
  const std::array strides = maximum.index_strides;
  const auto height = static_cast<int32_t>(maximum.windows[1].rule.input_size);
  const auto width = static_cast<int32_t>(maximum.windows[2].rule.input_size);
  const bool by_columns = maximum.index_format == IndexFormat::tensor_column_major;
  for_each_element(work, indices, sizeof(int64_t), all,
                   [=](std::byte* address, int64_t sample, int64_t channel) {
                     int64_t index = 0;
                     std::memcpy(&index, address, sizeof(index));
                     if (by_columns) {
                       const int32_t row = static_cast<int32_t>(index) / width;
                       index = row / height * strides[2] + row % height * strides[3] +
                               (index - int64_t{row} * width) * strides[4];
                     }
                     index += sample * strides[0] + channel * strides[1];
                     std::memcpy(address, &index, sizeof(index));
                   });
}

void fill_empty(const Work& work, const Strided& tensor, int64_t bytes, std::uint64_t bits,
                const Tile& all) {
  constexpr int kFirstSpatial = 2;
  for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
    const AxisMap& map = (*work.maps())[slot];
    for (int64_t begin = 0, end = 0; begin < map.result_size; begin = ++end) {
      while (end < map.result_size && map.run(end).count == 0) ++end;
      if (end == begin) continue;
      Tile box = all;
      box[kFirstSpatial + slot] = {begin, end};
      for_each_element(work, tensor, bytes, box, [&](std::byte* address, int64_t, int64_t) {
        std::memcpy(address, &bits, bytes);
      });
    }
  }
}

}  // namespace

bool needs_finishing(const Work& work) { return fills(work) || renumbers(work); }

void finish_results(const Work& work, const Buffers& buffers) {
  const TileSize shape = result_shape_of(work);
  const Tile all{{{0, shape[0]}, {0, shape[1]}, {0, shape[2]}, {0, shape[3]}, {0, shape[4]}}};
  if (renumbers(work)) renumber(work, buffers.indices(), all);
  if (!fills(work)) return;
  if (const auto* sum = std::get_if<WeightedSum>(&work.kind)) {
    fill_empty(work, buffers.result, size_of(work.dtype), portable::bits_of(sum->fill, work.dtype),
               all);
  } else {
    fill_empty(work, buffers.indices(), sizeof(int64_t), ~std::uint64_t{0}, all);
  }
}

}  // namespace tilefold::cpu
