// What keeping tables asks of a CUDA stream, so that tests can stand in for one without a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilefold::cuda {

// No method waits for the device. Memory and events may be handed to any stream of their context.
class Stream {
 public:
  using Event = void*;

  virtual ~Stream() = default;

  // Unlike handles and device indices, neither id ever names another context or stream later.
  virtual std::uint64_t context_id() const = 0;
  virtual std::uint64_t id() const = 0;

  // Both take effect in this stream's order. Null means that there is no memory to be had.
  virtual std::byte* allocate(int64_t bytes) const = 0;
  virtual void free(std::byte* memory) const noexcept = 0;

  virtual Event new_event() const = 0;
  virtual void destroy(Event event) const noexcept = 0;
  // Moves the event behind all that this stream has queued.
  virtual void record(Event event) const = 0;
  // What this stream queues from now on starts after the event.
  virtual void queue_behind(Event event) const = 0;
  virtual bool has_passed(Event event) const noexcept = 0;
};

}  // namespace tilefold::cuda
