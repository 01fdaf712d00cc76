#include "cpu/engine/prefetcher.h"

namespace tilefold::cpu {

void Prefetcher::clear() { size_ = owed_ = pace_ = 0; }

void Prefetcher::add(const View& box, int64_t element_bytes) {
  if (box.data == nullptr) return;
  int axis = kTileAxes - 1;
  // Takes the next axes for as long as they go on with one stride.
  const auto merged = [&](int64_t stride) {
    int64_t count = 1;
    for (; axis >= 0 && (box.extent[axis] == 1 || box.strides[axis] == count * stride); --axis) {
      count *= box.extent[axis];
    }
    return count;
  };
  const auto next_stride = [&] { return axis >= 0 ? box.strides[axis] : 0; };
  const int64_t bytes = merged(1) * element_bytes;
  const int64_t stride = next_stride();
  const int64_t count = merged(stride);
  const int64_t outer_stride = next_stride();
  const int64_t outer_count = merged(outer_stride);
  if (bytes < kBurstBytes || axis >= 0 || size_ + outer_count > std::ssize(queue_)) return;
  for (int64_t outer = 0; outer < outer_count; ++outer) {
    const auto first =
        reinterpret_cast<std::uintptr_t>(box.data + outer * outer_stride * element_bytes);
    queue_[size_++] = {first, bytes, count, stride * element_bytes};
  }
}

void Prefetcher::start(int64_t work) {
  if (size_ == 0) return;
  int64_t bytes = 0;
  for (int64_t index = 0; index < size_; ++index) {
    bytes += round_up(queue_[index].bytes, kBurstBytes) * queue_[index].count;
  }
  pace_ = bytes * kPrecision / greater(work, 1) + 1;
  next_stretch();
}

}  // namespace tilefold::cpu
