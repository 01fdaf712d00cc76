#include "cpu/kernels/max_backward/scatter/windows.h"

namespace tilefold::cpu {

WindowLine line_along(const AxisMap& map, Range windows) {
  WindowLine line;
  line.firsts.resize(windows.size() + kPlacesSlack);
  line.counts.resize(line.firsts.size());
  for (int64_t window = 0; window < windows.size(); ++window) {
    const Run run = map.run(windows.begin + window);
    line.firsts[window] = static_cast<int32_t>(run.first);
    line.counts[window] = static_cast<int32_t>(run.count);
  }
  return line;
}

WindowLine line_across(const AxisMaps& maps, const Tile& box, bool has_rows) {
  const auto& [depth, height, width] = maps;
  const WindowLine columns = line_along(width, box[kWidth]);
  const Range rows = has_rows ? box[kHeight] : Range{0, 1};
  const int64_t channels = box[kChannels].size();
  const int64_t size = box[kPlanes].size() * rows.size() * box[kWidth].size() * channels;
  const std::vector<int32_t> zeros(size + kPlacesSlack);
  WindowLine line{zeros, zeros, zeros, zeros};
  int64_t at = 0;
  for (int64_t plane = 0; plane < box[kPlanes].size(); ++plane) {
    const int64_t origin = plane * height.source_size * width.source_size * channels;
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const Run row = has_rows ? height.run(y) : Run{0, 1};
      const int64_t down = (row.count - 1) * height.step() * width.source_size;
      for (int64_t x = 0; x < box[kWidth].size(); ++x) {
        for (int64_t channel = 0; channel < channels; ++channel, ++at) {
          line.firsts[at] = static_cast<int32_t>(row.first * width.source_size + columns.firsts[x]);
          line.counts[at] = static_cast<int32_t>(
              row.count == 0 ? 0 : lesser(columns.counts[x], width.step() > 1 ? 1 : INT32_MAX));
          line.lengths[at] = static_cast<int32_t>(down + (columns.counts[x] - 1) * width.step());
          line.origins[at] = static_cast<int32_t>(origin + channel);
        }
      }
    }
  }
  return line;
}

}  // namespace tilefold::cpu
