#include "cpu/kernels/decision/targets.h"

#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "cpu/engine/threads.h"
#include "ops/messages.h"
#include "portable/decision/loss.h"

namespace tilefold::cpu::decision {

void read_targets(const AnyTensor& target, const std::byte* first, int64_t count, int64_t* to) {
  const int64_t stride = target.stride(4);
  with_integer(target.dtype(), [=](auto value) {
    for (int64_t index = 0; index < count; ++index) {
      std::memcpy(&value, first + index * stride, sizeof(value));
      to[index] = static_cast<int64_t>(+value);
    }
  });
}

namespace {

struct Checked {
  double weight = 0;
  std::optional<int64_t> stray;
};

Checked check_range(const portable::decision::LossCall<double>& call,
                    const portable::Places& targets, Range range) {
  std::array<int64_t, 256> values{};
  double weight = 0;
  int64_t counted = 0;
  for (int64_t index = range.begin; index < range.end;) {
    Sizes place;
    const int64_t sample = targets.locate(index, place);
    const int64_t count =
        lesser(lesser(range.end - index, targets.size[2] - place[2]), std::ssize(values));
    read_targets(call.target, call.target.at(sample, place), count, values.data());
    for (const int64_t value : std::span(values).first(count)) {
      const bool counts = value != call.ignore_index;
      if ((value < 0 || value >= call.classes) && counts) return {0, value};
      counted += counts ? 1 : 0;
      if (call.weight.given() && counts) weight += call.weight_of(value);
    }
    index += count;
  }
  return {call.weight.given() ? weight : static_cast<double>(counted), std::nullopt};
}

}  // namespace

double check_targets(const Work& work, const Buffers& buffers, int64_t cores,
                     const RunOptions& options) {
  constexpr int64_t kBlock = 8192;
  const portable::decision::LossCall<double> call(work, buffers);
  const portable::Places targets = portable::decision::targets_of(work);
  std::vector<Checked> blocks(ceil_divide(targets.count(), kBlock));
  parallel_for(std::ssize(blocks), cores, options, [&](Range range) {
    for (int64_t block = range.begin; block < range.end; ++block) {
      blocks[block] = check_range(call, targets,
                                  {block * kBlock, lesser((block + 1) * kBlock, targets.count())});
    }
  });
  double weight = 0;
  for (const Checked& block : blocks) {
    if (block.stray) {
      fail(work.operator_name,
           "the target holds {}, which is neither a class from 0 to {} nor ignore_index ({})",
           *block.stray, call.classes - 1, call.ignore_index);
    }
    weight += block.weight;
  }
  return weight;
}

}  // namespace tilefold::cpu::decision
