#include "jpeg.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>

// libjpeg's headers need <cstdio> first, and then this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace tilefold::python {
namespace {

// A file is read in pieces, so that little is read past what is needed.
constexpr std::size_t kHeaderPieceBytes = std::size_t{4} << 10U;
constexpr std::size_t kScanPieceBytes = std::size_t{64} << 10U;

// A colour is interpolated from its neighbours, and libjpeg takes a crop's edge for the image's.
constexpr std::int64_t kMarginColumns = 2;
// In a crop of very few columns, it repeats colours instead.
constexpr std::int64_t kFewestColumns = 16;

// libjpeg reports a fault by a call that must not return, and an exception cannot pass through C.
// So it jumps back to `attempt`, over frames that have nothing to destroy.
// NOLINTBEGIN(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
class Decoder {
 public:
  Decoder(const JpegFile& file, std::size_t piece_bytes) : piece_bytes_(piece_bytes) {
    jpeg_.client_data = this;
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = [](j_common_ptr jpeg) { of(jpeg).give_up(); };
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      // Many cameras leave stray bytes after a scan, and they change no pixel.
      const bool is_harmless =
          jpeg->err->msg_code == JWRN_EXTRANEOUS_DATA && of(jpeg).jpeg_.input_scan_number > 0;
      if (level < 0 && !is_harmless) of(jpeg).give_up();
    };
    source_.init_source = source_.term_source = [](j_decompress_ptr /*jpeg*/) {};
    source_.fill_input_buffer = [](j_decompress_ptr jpeg) { return of(jpeg).read_piece(); };
    // NOLINTNEXTLINE(google-runtime-int): libjpeg's type.
    source_.skip_input_data = [](j_decompress_ptr jpeg, long bytes) { of(jpeg).skip(bytes); };
    source_.resync_to_restart = jpeg_resync_to_restart;

    if (const auto* contents = std::get_if<std::string_view>(&file)) {
      source_.next_input_byte = reinterpret_cast<const JOCTET*>(contents->data());
      source_.bytes_in_buffer = contents->size();
      return;
    }
    // A file is opened twice, which a pipe would not survive.
    const std::string& path = std::get<JpegPath>(file).name;
    struct stat status{};
    if (path.find('\0') == std::string::npos && stat(path.c_str(), &status) == 0 &&
        S_ISREG(status.st_mode)) {
      piece_ = std::make_unique_for_overwrite<JOCTET[]>(piece_bytes);
      descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    }
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() {
    jpeg_destroy_decompress(&jpeg_);
    if (descriptor_ >= 0) close(descriptor_);
  }

  std::optional<JpegSize> read_header() {
    const bool is_sound = attempt([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.src = &source_;
      jpeg_read_header(&jpeg_, TRUE);
    });
    const bool is_plain =
        jpeg_.jpeg_color_space == JCS_YCbCr || jpeg_.jpeg_color_space == JCS_GRAYSCALE;
    if (!is_sound || !is_plain || jpeg_.data_precision != 8 || jpeg_.arith_code != 0) return {};
    return JpegSize{jpeg_.image_height, jpeg_.image_width};
  }

  std::optional<JpegPixels> read_pixels(Range rows, Range columns) {
    const std::int64_t width = jpeg_.image_width;
    const std::int64_t end =
        std::min(std::max(columns.end + kMarginColumns, kFewestColumns), width);
    auto first = static_cast<JDIMENSION>(
        std::max<std::int64_t>(std::min(columns.begin - kMarginColumns, end - kFewestColumns), 0));
    auto count = static_cast<JDIMENSION>(end - first);
    jpeg_.out_color_space = JCS_RGB;
    const auto start = [&] {
      jpeg_start_decompress(&jpeg_);
      jpeg_crop_scanline(&jpeg_, &first, &count);  // Moves `first` back to a block's edge.
    };
    if (!attempt(start) || lacks_scans()) return {};

    const std::int64_t pitch = std::int64_t{3} * count;
    JpegPixels pixels{std::make_unique_for_overwrite<std::uint8_t[]>(rows.size() * pitch), {}};
    std::uint8_t* const top = pixels.memory.get();
    const auto read = [&] {
      jpeg_skip_scanlines(&jpeg_, static_cast<JDIMENSION>(rows.begin));
      for (std::int64_t y = 0; y < rows.size(); ++y) {
        JSAMPROW row = top + y * pitch;
        if (jpeg_read_scanlines(&jpeg_, &row, 1) != 1) give_up();
      }
      if (rows.end == jpeg_.image_height) jpeg_finish_decompress(&jpeg_);
    };
    if (!attempt(read)) return {};
    pixels.view = {top + 3 * (columns.begin - first), DType::uint8,
                   Shape{3, rows.size(), columns.size()}, Shape{1, pitch, 3}};
    return pixels;
  }

 private:
  static Decoder& of(auto jpeg) { return *static_cast<Decoder*>(jpeg->client_data); }

  bool attempt(const auto& step) {
    if (setjmp(escape_) != 0) return false;
    step();
    return true;
  }
  [[noreturn]] void give_up() { std::longjmp(escape_, 1); }

  boolean read_piece() {
    const ssize_t bytes =
        descriptor_ >= 0 ? pread(descriptor_, piece_.get(), piece_bytes_, position_) : 0;
    if (bytes <= 0) give_up();
    position_ += bytes;
    source_.next_input_byte = piece_.get();
    source_.bytes_in_buffer = bytes;
    return TRUE;
  }

  void skip(std::int64_t bytes) {
    const auto at_hand =
        std::clamp<std::int64_t>(bytes, 0, static_cast<std::int64_t>(source_.bytes_in_buffer));
    source_.next_input_byte += at_hand;
    source_.bytes_in_buffer -= at_hand;
    position_ += std::max<std::int64_t>(bytes - at_hand, 0);
  }

  // Where a progressive file leaves its lowest frequencies unfinished, libjpeg guesses them from
  // the blocks around. That differs at a crop's edge, and from one release to the next.
  bool lacks_scans() const {
    constexpr int kGuessed = 10;
    for (int component = 0; jpeg_.coef_bits != nullptr && component < jpeg_.num_components;
         ++component) {
      const int* const missing_bits = jpeg_.coef_bits[component];
      if (std::count(missing_bits, missing_bits + kGuessed, 0) < kGuessed) return true;
    }
    return false;
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  std::jmp_buf escape_{};
  int descriptor_ = -1;
  std::int64_t position_ = 0;  // Of the next piece.
  std::size_t piece_bytes_;
  std::unique_ptr<JOCTET[]> piece_;
};
// NOLINTEND(cert-err52-cpp,modernize-avoid-setjmp-longjmp)

}  // namespace

std::optional<JpegSize> read_jpeg_size(const JpegFile& file) {
  return Decoder(file, kHeaderPieceBytes).read_header();
}

std::optional<JpegPixels> decode_jpeg(const JpegFile& file, JpegSize size, Range rows,
                                      Range columns) {
  Decoder decoder(file, kScanPieceBytes);
  if (decoder.read_header() != size) return {};
  return decoder.read_pixels(rows, columns);
}

}  // namespace tilefold::python
