#include "cpu/scratch.h"

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <new>

namespace tilefold::cpu {
namespace {

// The buffer follows it.
struct alignas(64) Header {
  int64_t bytes;
};

// Not a `thread_local`: glibc aborts if it has no memory to register one's destructor.
pthread_key_t make_key() {
  pthread_key_t key{};
  if (pthread_key_create(&key, std::free) != 0) throw std::bad_alloc();
  return key;
}

}  // namespace

std::byte* thread_scratch(int64_t bytes) {
  static const pthread_key_t kKey = make_key();
  auto* header = static_cast<Header*>(pthread_getspecific(kKey));
  if (header == nullptr || header->bytes < bytes) {
    std::free(header);  // Before the new one exists.
    pthread_setspecific(kKey, nullptr);
    const int64_t rounded = round_up(greater(bytes, 1), sizeof(Header));
    header = static_cast<Header*>(std::aligned_alloc(alignof(Header), sizeof(Header) + rounded));
    if (header == nullptr || pthread_setspecific(kKey, header) != 0) {
      std::free(header);
      throw std::bad_alloc();
    }
    header->bytes = rounded;
    std::memset(header + 1, 0, rounded);
  }
  return reinterpret_cast<std::byte*>(header + 1);
}

}  // namespace tilefold::cpu
