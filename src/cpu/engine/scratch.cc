#include "cpu/engine/scratch.h"

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <new>

namespace tilefold::cpu {
namespace {

// The buffer follows this header.
struct alignas(64) Header {
  int64_t bytes;
};

// A buffer for each thread, freed when the thread ends.
// Not a `thread_local`: glibc aborts if it has no memory to register one's destructor.
class ThreadBuffer {
 public:
  ThreadBuffer() {
    if (pthread_key_create(&key_, std::free) != 0) throw std::bad_alloc();
  }

  Header* get() const { return static_cast<Header*>(pthread_getspecific(key_)); }
  bool holds(int64_t bytes) const { return get() != nullptr && get()->bytes >= bytes; }

  Header* release() const {
    Header* const header = get();
    pthread_setspecific(key_, nullptr);
    return header;
  }

  // Null stands for an allocation that failed.
  void adopt(Header* header, int64_t bytes) const {
    if (header == nullptr || pthread_setspecific(key_, header) != 0) {
      std::free(header);
      throw std::bad_alloc();
    }
    header->bytes = bytes;
  }

 private:
  pthread_key_t key_{};
};

struct ThreadBuffers {
  ThreadBuffer scratch;
  // Stands in when the scratch cannot grow. Until then it is only addresses, with no pages.
  ThreadBuffer spare;
};

const ThreadBuffers& thread_buffers() {
  static const ThreadBuffers kBuffers;
  return kBuffers;
}

Header* allocate(int64_t bytes) {
  return static_cast<Header*>(std::aligned_alloc(alignof(Header), sizeof(Header) + bytes));
}

}  // namespace

std::byte* thread_scratch(int64_t bytes) {
  const auto& [scratch, spare] = thread_buffers();
  Header* header = scratch.get();
  if (header == nullptr || header->bytes < bytes) {
    std::free(scratch.release());  // Before the new one exists.
    int64_t rounded = round_up(greater(bytes, 1), sizeof(Header));
    header = allocate(rounded);
    if (header == nullptr && spare.holds(rounded)) {
      header = spare.release();
      rounded = header->bytes;
    }
    scratch.adopt(header, rounded);
    std::memset(header + 1, 0, rounded);
  }
  return reinterpret_cast<std::byte*>(header + 1);
}

void parallel_for_with_scratch(int64_t tasks, int64_t max_threads, const RunOptions& options,
                               const std::function<void(Range)>& body) {
  const auto& [scratch, spare] = thread_buffers();
  if (spare.get() == nullptr && !scratch.holds(kMaxThreadBytes)) {
    spare.adopt(allocate(kMaxThreadBytes), kMaxThreadBytes);
  }
  try {
    parallel_for(tasks, max_threads, options, body);
  } catch (const std::bad_alloc&) {
    parallel_for(tasks, 1, options, body);
  }
}

}  // namespace tilefold::cpu
