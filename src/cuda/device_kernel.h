// What the kernels of all CUDA templates do on the host before they launch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "cuda/kept_tables.h"
#include "cuda/runtime.h"
#include "plan/policy.h"

namespace tilefold::cuda {

// These stand apart from their programs, whose headers nvcc reads: nvcc cannot compile fmt.
Admission admit_cells(const Request& request);
Admission admit_plain_decision(const Request& request);
Admission admit_image(const Request& request);

inline int64_t device_threads(const Request& request) {
  return saturating_product(integer_figure(request.platform, "cores"),
                            integer_figure(request.platform, "threads_per_core"));
}

// Larger tables would hold on to much of a device's memory, so each run fills them in its
// workspace.
inline std::unique_ptr<KeptTables> keep_if_small(int64_t table_bytes) {
  return table_bytes <= int64_t{4} << 20 ? std::make_unique<KeptTables>(table_bytes) : nullptr;
}

// So that a workspace may lie at any address.
inline std::size_t with_room_to_align(int64_t bytes) { return bytes + portable::kPackBytes; }

// Checks the device, and the size of the caller's workspace if there is one.
inline Workspace workspace_for(std::string_view name, const Buffers& buffers,
                               const RunOptions& options, int64_t used_bytes) {
  require_device(name, buffers.device.index);
  const std::size_t needed = with_room_to_align(used_bytes);
  void* start = options.workspace;
  std::size_t bytes = options.workspace_bytes;
  if (start == nullptr) return {name, needed, nullptr};
  if (bytes < needed) throw MissingWorkspace(name, needed, bytes);
  return {name, needed,
          static_cast<std::byte*>(std::align(portable::kPackBytes, used_bytes, start, bytes))};
}

}  // namespace tilefold::cuda
