// A plan's tables on each device where it has run, so that only its first run there fills them.
//
// A plan can end on any thread, while its kernels still run, in a forked child or after CUDA has
// shut down. So its end makes no CUDA call: it *retires* its tables. The next plan that needs
// memory in that context frees those that no kernel can still read, before it takes its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/stream.h"

namespace tilefold::cuda {

class KeptTables {
 public:
  using Kernels = std::function<void(std::byte* tables)>;

  explicit KeptTables(int64_t bytes) : bytes_(bytes) {}

  int64_t bytes() const { return bytes_; }

  // Calls `fill` unless the stream's context has the tables, and then `run`; both queue kernels on
  // that stream. False, with neither called, if the device had no memory for them.
  bool use(const Stream& stream, const Kernels& fill, const Kernels& run);

  struct Replica;  // In one context.
  struct Retire {
    void operator()(Replica* replica) const noexcept;
  };

 private:
  Replica& replica_for(const Stream& stream, const Kernels& fill);

  int64_t bytes_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Replica, Retire>> replicas_;
};

}  // namespace tilefold::cuda
