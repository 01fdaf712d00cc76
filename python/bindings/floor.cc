#include "floor.h"

#include <nanobind/ndarray.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "cpu/engine/threads.h"

namespace tilefold::python {
namespace {

namespace nb = nanobind;

using Buffer = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr int64_t kLineBytes = 64;
// One sequential stream leaves a core waiting on its prefetcher; four reach its bandwidth.
constexpr int64_t kStreams = 4;
constexpr int64_t kTaskBytes = 64 << 10;

std::uint32_t read_lines(const std::uint8_t* data, int64_t lines) {
  // One byte brings in its whole line, which is all that the floor asks.
  const auto byte_of = [data](int64_t line) { return data[line * kLineBytes]; };
  const int64_t length = lines / kStreams;
  std::uint32_t sum = 0;
  for (int64_t line = 0; line < length; ++line) {
#pragma GCC unroll 4
    for (int64_t stream = 0; stream < kStreams; ++stream) sum += byte_of(stream * length + line);
  }
  for (int64_t line = kStreams * length; line < lines; ++line) sum += byte_of(line);
  return sum;
}

#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void write_lines(std::uint8_t* data, int64_t lines, std::uint32_t word) {
  using Line [[gnu::vector_size(kLineBytes)]] = std::uint32_t;
  const Line value = Line{} + word;
  const int64_t length = lines / kStreams;
  for (int64_t line = 0; line < length; ++line) {
#pragma GCC unroll 4
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      std::memcpy(data + (stream * length + line) * kLineBytes, &value, kLineBytes);
    }
  }
  for (int64_t line = kStreams * length; line < lines; ++line) {
    std::memcpy(data + line * kLineBytes, &value, kLineBytes);
  }
}

// Each task moves an equal share of every buffer, on the threads that the kernels use.
class MemoryTraffic {
 public:
  MemoryTraffic(const nb::list& reads, const nb::list& writes, int threads)
      : reads_(buffers_of(reads)), writes_(buffers_of(writes)), threads_(threads) {
    int64_t bytes = 0;
    for (const Buffer& buffer : reads_) bytes += static_cast<int64_t>(buffer.size());
    for (const Buffer& buffer : writes_) bytes += static_cast<int64_t>(buffer.size());
    tasks_ = ceil_divide(bytes, kTaskBytes * greater(threads, 1)) * threads;
  }

  void run() const {
    cpu::parallel_for(tasks_, threads_, {.threads = threads_}, [this](Range tasks) {
      std::uint32_t sum = 0;
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        for (const Buffer& buffer : reads_) {
          const Range lines = share(buffer, task);
          sum += read_lines(buffer.data() + lines.begin * kLineBytes, lines.size());
        }
        for (const Buffer& buffer : writes_) {
          const Range lines = share(buffer, task);
          write_lines(buffer.data() + lines.begin * kLineBytes, lines.size(), sum);
        }
      }
      [[maybe_unused]] const volatile std::uint32_t used = sum;
    });
  }

 private:
  static std::vector<Buffer> buffers_of(const nb::list& arrays) {
    std::vector<Buffer> buffers;
    for (const nb::handle array : arrays) buffers.push_back(nb::cast<Buffer>(array, false));
    return buffers;
  }

  // In whole lines; a last partial one is left alone.
  Range share(const Buffer& buffer, int64_t task) const {
    const int64_t lines = static_cast<int64_t>(buffer.size()) / kLineBytes;
    return {lines * task / tasks_, lines * (task + 1) / tasks_};
  }

  std::vector<Buffer> reads_;
  std::vector<Buffer> writes_;
  int threads_;
  int64_t tasks_ = 0;
};

}  // namespace

void define_memory_traffic(nb::module_& module) {
  nb::class_<MemoryTraffic>(module, "MemoryTraffic")
      .def(nb::init<const nb::list&, const nb::list&, int>())
      .def("run", &MemoryTraffic::run);
}

}  // namespace tilefold::python
