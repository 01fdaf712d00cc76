// The caller's device memory for one run. Most runs never touch it, so a caller may leave it out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tilefold::cuda {

// A fact of every CUDA plan. If it is false, only unusual runs need a workspace.
inline constexpr std::string_view kAlwaysNeedsWorkspace = "always_needs_workspace";

// Thrown before the run has queued anything, so the caller can run again with a workspace.
struct MissingWorkspace : std::invalid_argument {
  MissingWorkspace(std::string_view operator_name, std::size_t needed_bytes, std::size_t bytes)
      : std::invalid_argument(std::string(operator_name) + ": this plan needs a workspace of " +
                              std::to_string(needed_bytes) + " bytes on the device, got " +
                              std::to_string(bytes)) {}
};

struct Workspace {
  std::string_view operator_name;
  std::size_t needed_bytes;
  std::byte* start;  // Aligned to 16 bytes. Null if the caller gave no workspace.

  std::byte* at(std::int64_t offset) const {
    if (start == nullptr) throw MissingWorkspace(operator_name, needed_bytes, 0);
    return start + offset;
  }
};

}  // namespace tilefold::cuda
