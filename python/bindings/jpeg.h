// Decodes only some rows and columns of a JPEG file, to the very pixels of a full decode.
//
// This takes the plain, sound files, which are nearly all. For any other it gives nothing, and
// Python asks Pillow: so a damaged file has Pillow's pixels or Pillow's error. Nothing here touches
// Python or prints, and any thread may call it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "tilefold/plan.h"

namespace tilefold::python {

struct JpegPath {
  std::string name;
};
// Or the file's contents, which the caller keeps alive.
using JpegFile = std::variant<JpegPath, std::string_view>;

using JpegSize = std::array<std::int64_t, 2>;  // Height and width.

// Reads only the header.
std::optional<JpegSize> read_jpeg_size(const JpegFile& file);

struct JpegPixels {
  std::unique_ptr<std::uint8_t[]> memory;
  ConstTensorView view;  // RGB, as (3, rows, columns).
};

// The rows and columns lie within `size`. A file that no longer has that size gives nothing, so the
// caller's limit on the size also limits the memory.
std::optional<JpegPixels> decode_jpeg(const JpegFile& file, JpegSize size, Range rows,
                                      Range columns);

}  // namespace tilefold::python
