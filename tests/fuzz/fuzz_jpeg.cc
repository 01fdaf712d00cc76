// Fuzzes python/bindings/jpeg.cc for FUZZ_SECONDS, from FUZZ_SEED. `make fuzz-jpeg` runs it under
// the sanitizers.
//
// Each round writes a file with any sampling factors, and then damages it again and again. Whenever
// the whole file decodes, every part of it must have the same pixels, from memory and from disk.
// The file of a failure stays behind as fuzz_jpeg.last.
#include <gtest/gtest.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <vector>

// clang-format off
#include <jpeglib.h>  // Needs <cstdio> first.
// clang-format on

#include "jpeg.h"

namespace tilefold::python {
namespace {

constexpr const char* kPath = "fuzz_jpeg.last";
constexpr std::int64_t kMostPixels = 1 << 20;

class Fuzzer {
 public:
  explicit Fuzzer(std::uint64_t seed) : engine_(seed) {}

  std::string sound_file() {
    jpeg_compress_struct jpeg{};
    jpeg_error_mgr errors{};
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    unsigned char* bytes = nullptr;
    unsigned long size = 0;  // NOLINT(google-runtime-int): libjpeg's type.
    jpeg_mem_dest(&jpeg, &bytes, &size);
    const int most = between(0, 30) == 0 ? 400 : 70;  // Some files are read in several pieces.
    jpeg.image_height = between(1, most);
    jpeg.image_width = between(1, most);
    jpeg.input_components = between(0, 5) == 0 ? 1 : 3;
    jpeg.in_color_space = jpeg.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, between(5, 100), TRUE);
    draw_sampling(jpeg);
    jpeg.restart_interval = between(0, 1) * between(1, 9);
    if (between(0, 2) == 0) jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    const std::vector<JOCTET> comment(between(0, 1) * between(0, 9000) + 1, 0xFF);
    jpeg_write_marker(&jpeg, JPEG_COM, comment.data(), comment.size());
    std::vector<JSAMPLE> row(std::size_t{3} * jpeg.image_width);
    while (jpeg.next_scanline < jpeg.image_height) {
      for (JSAMPLE& sample : row) sample = static_cast<JSAMPLE>(engine_());
      JSAMPROW start = row.data();
      jpeg_write_scanlines(&jpeg, &start, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    std::string file(reinterpret_cast<const char*>(bytes), size);
    std::free(bytes);  // NOLINT(cppcoreguidelines-no-malloc): libjpeg's.
    return file;
  }

  void damage(std::string& file) {
    // Some of the damage lies just after a marker, where the sizes and tables are.
    std::size_t at = between(0, static_cast<int>(file.size()));
    const std::string marker{'\xFF', static_cast<char>(between(0xC0, 0xDD))};
    if (const auto found = file.rfind(marker); found != std::string::npos) {
      at = std::min(found + between(1, 20), file.size());
    }
    std::string bytes(between(0, 3), '\xFF');
    for (char& byte : bytes) byte = static_cast<char>(between(0, 3) == 0 ? byte : between(0, 255));
    const int kind = between(0, 9);
    file.replace(at, kind == 0 ? file.size() : kind == 1 ? between(0, 50) : bytes.size(), bytes);
  }

  // Returns whether the whole file has pixels.
  bool check(const std::string& file) {
    std::ofstream(kPath, std::ios::binary) << file;
    // A copy of the exact size, so that the sanitizer sees a read past its end.
    const std::vector<char> exact(file.begin(), file.end());
    const std::array<JpegFile, 2> sources{std::string_view(exact.data(), exact.size()),
                                          JpegPath{kPath}};
    const auto size = read_jpeg_size(sources[0]);
    EXPECT_EQ(read_jpeg_size(sources[1]), size);
    if (!size || (*size)[0] * (*size)[1] > kMostPixels) return false;
    const auto whole = decode_jpeg(sources[1], *size, {0, (*size)[0]}, {0, (*size)[1]});
    for (int trial = 0; trial < 6; ++trial) {
      const Range rows = part_of((*size)[0]);
      const Range columns = part_of((*size)[1]);
      const auto part = decode_jpeg(sources[trial % 2], *size, rows, columns);
      if (!whole) continue;
      EXPECT_TRUE(part && is_part(part->view, whole->view, rows.begin, columns.begin))
          << "rows " << rows.begin << ":" << rows.end << ", columns " << columns.begin << ":"
          << columns.end;
    }
    return whole.has_value();
  }

 private:
  int between(int least, int most) { return std::uniform_int_distribution(least, most)(engine_); }

  Range part_of(std::int64_t length) {
    const int last = static_cast<int>(length) - 1;
    const int first = between(0, last);
    return {first, 1 + between(first, between(0, 1) == 0 ? last : std::min(first + 2, last))};
  }

  // Any factors that divide the first component's, and fit one unit of 10 blocks.
  void draw_sampling(jpeg_compress_struct& jpeg) {
    for (int blocks = C_MAX_BLOCKS_IN_MCU + 1; blocks > C_MAX_BLOCKS_IN_MCU;) {
      blocks = 0;
      const std::array most{between(1, 4), between(1, 4)};
      for (int index = 0; index < jpeg.num_components; ++index) {
        const auto factor = [&](int axis) {
          const int drawn = index == 0 ? most[axis] : between(1, most[axis]);
          return most[axis] % drawn == 0 ? drawn : 1;
        };
        jpeg_component_info& component = jpeg.comp_info[index];
        blocks += (component.h_samp_factor = factor(0)) * (component.v_samp_factor = factor(1));
      }
    }
  }

  static bool is_part(const ConstTensorView& part, const ConstTensorView& whole, std::int64_t top,
                      std::int64_t left) {
    const auto row_of = [&](const ConstTensorView& view, std::int64_t y, std::int64_t x) {
      return std::string_view(static_cast<const char*>(view.data) + y * view.strides[1] + 3 * x,
                              3 * part.shape[2]);
    };
    for (std::int64_t y = 0; y < part.shape[1]; ++y) {
      if (row_of(part, y, 0) != row_of(whole, top + y, left)) return false;
    }
    return true;
  }

  std::mt19937_64 engine_;
};

std::int64_t setting(const char* name, std::int64_t otherwise) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread.
  return text != nullptr ? std::stoll(text) : otherwise;
}

TEST(Fuzz, PartsOfJpegFiles) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::seconds(setting("FUZZ_SECONDS", 10));
  const std::int64_t first_seed = setting("FUZZ_SEED", 0);
  std::int64_t seed = first_seed;
  for (; Clock::now() < end && !HasFailure(); ++seed) {
    SCOPED_TRACE("FUZZ_SEED=" + std::to_string(seed));
    Fuzzer fuzzer(seed);
    std::string file = fuzzer.sound_file();
    ASSERT_TRUE(fuzzer.check(file));
    for (int round = 0; round < 12 && !HasFailure(); ++round) {
      std::string damaged = file;
      fuzzer.damage(damaged);
      if (fuzzer.check(damaged)) file = damaged;
    }
  }
  std::cout << seed - first_seed << " files\n";
}

}  // namespace
}  // namespace tilefold::python
