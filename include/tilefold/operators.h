// The operators: plain structs of options, which mean what they mean in PyTorch.
//
// The number of spatial axes is the length of any per-axis list, or comes from the weight or a
// `bi` or `tri` mode. With none of these, a tensor of 4 or 5 axes is taken to be batched.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <stdexcept>
#include <variant>

#include "tilefold/tensor.h"

namespace tilefold {

inline constexpr int kMaxSpatialAxes = 3;

/// An option that is absent, one value for all spatial axes (`3`), or a value for each (`{3, 5}`).
template <class Value>
class PerAxis {
 public:
  PerAxis() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): lets `.stride = 2` read as it does in Python.
  PerAxis(Value for_all_axes) : values_{for_all_axes, for_all_axes, for_all_axes}, given_(true) {}
  PerAxis(std::initializer_list<Value> values) {
    for (const Value& value : values) push_back(value);
  }

  void push_back(Value value) {
    if (axes_ == kMaxSpatialAxes) throw std::invalid_argument("there are at most 3 spatial axes");
    values_[axes_++] = value;
    given_ = true;
  }
  bool given() const { return given_; }
  /// The length of the list; 0 if the option is absent or one value serves all axes.
  int axes() const { return axes_; }
  Value operator[](int axis) const { return values_[axis]; }
  Value value_or(int axis, Value fallback) const { return given_ ? values_[axis] : fallback; }

  bool operator==(const PerAxis&) const = default;

 private:
  std::array<Value, kMaxSpatialAxes> values_{};
  int axes_ = 0;
  bool given_ = false;
};

using Extents = PerAxis<std::int64_t>;

/// Padding that makes the output ceil(input / stride) long, or input * stride for `ConvTranspose`.
enum class AutoPadding : std::uint8_t {
  none,
  same,        ///< An odd unit goes to the end.
  same_lower,  ///< An odd unit goes to the start.
};

struct AvgPool {
  Extents kernel_size{};
  Extents stride{};         ///< `kernel_size` if absent.
  Extents padding{};        ///< At the start of each axis; less than the dilated window.
  Extents padding_after{};  ///< At the end; `padding` if absent.
  AutoPadding auto_padding = AutoPadding::none;
  Extents dilation{};
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::int64_t divisor_override = 0;  ///< 0 means none. A negative divisor is valid.

  bool operator==(const AvgPool&) const = default;
};

/// In `output_size`, leaves that axis as it is.
inline constexpr std::int64_t kKeepSize = std::numeric_limits<std::int64_t>::min();

struct AdaptiveAvgPool {
  Extents output_size{};

  bool operator==(const AdaptiveAvgPool&) const = default;
};

/// How max pooling numbers the winning element.
enum class IndexFormat : std::uint8_t {
  plane,                ///< (z * H + y) * W + x, as in PyTorch.
  tensor,               ///< The same, after all earlier planes, as in ONNX. Forward only.
  tensor_column_major,  ///< ONNX with `storage_order` 1. Forward only.
};

struct MaxPool {
  Extents kernel_size{};
  Extents stride{};
  Extents padding{};
  Extents padding_after{};
  AutoPadding auto_padding = AutoPadding::none;
  Extents dilation{};
  bool ceil_mode = false;
  bool return_indices = false;
  IndexFormat index_format = IndexFormat::plane;

  bool operator==(const MaxPool&) const = default;
};

struct AdaptiveMaxPool {
  Extents output_size{};
  bool return_indices = false;

  bool operator==(const AdaptiveMaxPool&) const = default;
};

enum class Mode : std::uint8_t {
  nearest,
  nearest_exact,
  linear,  ///< On any number of axes, as are `cubic`, `area`, `lanczos` and `spline`.
  bilinear,
  trilinear,
  cubic,
  bicubic,
  tricubic,
  area,
  lanczos,
  spline,  ///< The cubic B-spline through the inputs, as in SciPy.
};

/// The rules of ONNX's Resize, under its own names, for the modes nearest, linear and cubic.
struct OnnxResize {
  enum class Transformation : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,  ///< Forward only.
  };
  enum class Rounding : std::uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };
  enum class AspectRatio : std::uint8_t { stretch, not_larger, not_smaller };

  Transformation coordinate_transformation_mode = Transformation::half_pixel;
  Rounding nearest_mode = Rounding::round_prefer_floor;
  AspectRatio keep_aspect_ratio_policy = AspectRatio::stretch;  ///< Over all spatial axes.
  double cubic_coeff_a = -0.75;
  bool exclude_outside = false;
  PerAxis<double> roi_start{};  ///< 0 if absent.
  PerAxis<double> roi_end{};    ///< 1 if absent.
  double extrapolation_value = 0;
  /// Aligns corners and crops on `input * scale` before it is rounded down, as ONNX's definition
  /// did up to release 1.23. ONNX Runtime and later releases use the output's length.
  bool fractional_length = false;

  bool operator==(const OnnxResize&) const = default;
};

struct Interpolate {
  Extents size{};  ///< Give either this or `scale_factor`.
  PerAxis<double> scale_factor{};
  Mode mode = Mode::nearest;
  bool align_corners = false;
  bool recompute_scale_factor = false;
  bool antialias = false;
  bool half_pixel_centers = false;
  std::optional<OnnxResize> onnx{};  ///< Replaces PyTorch's coordinates and borders.
  /// In place of `mode`, one for each axis. An option applies to the axes whose mode takes it.
  PerAxis<Mode> modes{};

  bool operator==(const Interpolate&) const = default;
};

/// The weight's axes are (input channels, output channels / groups, kernel...). See gradients.h.
struct ConvTranspose {
  Extents stride{};
  Extents padding{};
  Extents padding_after{};
  AutoPadding auto_padding = AutoPadding::none;
  Extents output_padding{};
  std::int64_t groups = 1;
  Extents dilation{};
  Extents output_size{};  ///< ONNX's `output_shape`: the padding is derived from it.

  bool operator==(const ConvTranspose&) const = default;
};

/// A resize, then an ordinary convolution with stride 1 and zero padding, without the resized
/// array. The weight's axes are (output channels, input channels / groups, kernel...). Forward
/// only, and on the CPU.
struct InterpolateConv {
  Extents size{};  ///< Of the resize. Give either this or `scale_factor`.
  PerAxis<double> scale_factor{};
  Mode mode = Mode::nearest;
  bool align_corners = false;
  Extents padding{};
  Extents padding_after{};
  AutoPadding auto_padding = AutoPadding::none;
  Extents dilation{};
  std::int64_t groups = 1;

  bool operator==(const InterpolateConv&) const = default;
};

/// What is left of `InterpolateConv` once each tap's product has been taken at the low resolution:
/// resizing the taps' images, shifting them and adding them up. Along each axis, the input holds
/// tap t of position i at `i * kernel_size + t`. It has a backward pass, and runs on CUDA too.
struct InterpolateTaps {
  Extents size{};
  PerAxis<double> scale_factor{};
  Mode mode = Mode::nearest;
  bool align_corners = false;
  Extents kernel_size{};
  Extents padding{};
  Extents padding_after{};
  AutoPadding auto_padding = AutoPadding::none;
  Extents dilation{};

  bool operator==(const InterpolateTaps&) const = default;
};

/// The channel whose resized score is the largest: the first of equal ones, or the first NaN. The
/// output has no channel axis. Forward only, as are the next two.
struct InterpolateArgmax {
  Extents size{};
  PerAxis<double> scale_factor{};
  Mode mode = Mode::linear;
  bool align_corners = false;
  bool antialias = false;
  DType dtype = DType::int64;  ///< Of the output: an integer type that holds every channel's index.
  PerAxis<Mode> modes{};  ///< In place of `mode`, as in `Interpolate`. So too in the next three.

  bool operator==(const InterpolateArgmax&) const = default;
};

/// Whether each resized value is above `threshold`, as `DType::boolean`.
struct InterpolateThreshold {
  Extents size{};
  PerAxis<double> scale_factor{};
  Mode mode = Mode::linear;
  bool align_corners = false;
  bool antialias = false;
  double threshold = 0;
  PerAxis<Mode> modes{};
  /// Eight results along the width share a `DType::uint8`, the first in its highest bit. Bits past
  /// the end of a row are 0. An `output_region` then counts the width in bytes.
  bool packed = false;

  bool operator==(const InterpolateThreshold&) const = default;
};

/// Resizes integer labels as if each label's 0/1 mask were resized and the largest taken. A tie
/// goes to the label that `Mode::nearest_exact` picks, if that is among the tied, or else the
/// smallest.
struct InterpolateLabels {
  Extents size{};
  PerAxis<double> scale_factor{};
  Mode mode = Mode::linear;
  bool align_corners = false;
  bool antialias = false;
  PerAxis<Mode> modes{};

  bool operator==(const InterpolateLabels&) const = default;
};

enum class Reduction : std::uint8_t { none, mean, sum };

/// The cross-entropy of scores that are resized to the size of `Operands::target`, which has a
/// class for each position and no channel axis. `Operands::weight` may weigh the classes. The
/// output has no axes, or with `Reduction::none` the target's.
struct InterpolateCrossEntropy {
  Extents size{};  ///< The target's. `run` finds this and `target_dtype` itself; a plan needs them.
  Mode mode = Mode::linear;
  bool align_corners = false;
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
  DType target_dtype = DType::int64;
  PerAxis<Mode> modes{};

  bool operator==(const InterpolateCrossEntropy&) const = default;
};

/// Up to four numbers, such as the sides of a box, one value for all channels or a value for each.
class Reals {
 public:
  Reals() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): lets `.mean = 0.5` read as it does in Python.
  Reals(double value) { push_back(value); }
  Reals(std::initializer_list<double> values) {
    for (const double value : values) push_back(value);
  }

  void push_back(double value) {
    if (size_ == 4) throw std::invalid_argument("there are at most 4 channels, or sides of a box");
    values_[size_++] = value;
  }
  int size() const { return size_; }
  double operator[](int index) const { return values_[index]; }
  const double* begin() const { return values_.data(); }
  const double* end() const { return values_.data() + size_; }

  bool operator==(const Reals&) const = default;

 private:
  std::array<double, 4> values_{};
  int size_ = 0;
};

enum class ImageFilter : std::uint8_t { nearest, box, bilinear, hamming, bicubic, lanczos };

/// Whose pixels to give.
enum class ImageLibrary : std::uint8_t {
  pillow,     ///< Pillow 13's `Image.resize`.
  pillow_12,  ///< That of Pillow 11.3 to 12.1, which always takes the width first.
  torch,      ///< PyTorch's `interpolate` on uint8.
};

/// Resizes uint8 images of 1 to 4 channels, with exactly the pixels of another library. Forward
/// only.
struct ResizeImage {
  Extents size{};  ///< Height and width. Give either this, or `shorter_side` or `longer_side`.
  ImageFilter mode = ImageFilter::bicubic;
  std::optional<std::int64_t> shorter_side{};
  Reals box{};  ///< The part to resize: left, top, right, bottom.
  ImageLibrary like = ImageLibrary::pillow;
  bool antialias = true;
  bool alpha = false;           ///< Premultiplies by the last of 2 or 4 channels.
  bool unused_channel = false;  ///< The last of 4 is padding, which may come out as 0.
  /// PyTorch's options, for `ImageLibrary::torch`. `size` must be what the factors give.
  PerAxis<double> scale_factor{};
  bool align_corners = false;
  /// Top, left, height and width, in whole pixels. The image is cut to this before all else.
  Reals region{};
  /// Alone, the longer side's new length. Beside `shorter_side`, the most that it may be.
  std::optional<std::int64_t> longer_side{};

  bool operator==(const ResizeImage&) const = default;
};

/// Whose way to round a side that follows from the other, and the place of a centred crop.
enum class ImageRounding : std::uint8_t { torchvision, transformers };

/// Resizes uint8 images as `ResizeImage` does, crops or pads them, flips them, and writes
/// (pixel / 255 - mean) / std. `Problem::dtype` is the output's: a float type, or uint8 for the
/// pixels themselves.
struct Preprocess {
  Extents size{};  ///< Without this, `shorter_side` or `longer_side`, an image keeps its size.
  ImageFilter mode = ImageFilter::bicubic;
  std::optional<std::int64_t> shorter_side{};
  Reals box{};
  Extents crop{};  ///< Takes the centre. What the image lacks is black, or `pad`.
  /// Keeps the proportions inside `size`, and centres the image on this grey level.
  std::optional<std::int64_t> pad{};
  bool flip = false;  ///< Left to right.
  ImageLibrary like = ImageLibrary::pillow;
  bool antialias = true;
  Reals mean = 0.0;
  Reals std = 1.0;
  Reals region{};
  std::optional<std::int64_t> longer_side{};
  ImageRounding rounding = ImageRounding::torchvision;
  /// The fewest and the most pixels. An image outside them is scaled to fit, in proportion.
  Reals area{};
  /// The output's height and width, with zeros below and to the right of the normalized image.
  Extents pad_to{};
  /// A patch's side, how many patches along a side form a block, and how many frames repeat it.
  /// The image's sides are rounded to whole blocks. In place of (channels, height, width), the
  /// output has a row for each patch, block by block, of (channels, frames, side, side) flattened.
  Reals patches{};

  bool operator==(const Preprocess&) const = default;
};

/// What a warp finds outside an axis a b c.
enum class Border : std::uint8_t {
  constant,  ///< `fill`, blended in at the edge.
  edge,      ///< a a | a b c | c c
  reflect,   ///< b a | a b c | c b
  mirror,    ///< c b | a b c | b a
};

/// The forms of a warp's operands "matrix" and "displacement". `run` finds them in its tensors; a
/// plan needs them.
struct WarpOperands {
  bool square_matrix = false;   ///< It has n + 1 rows, and may be a perspective.
  bool batched_matrix = false;  ///< It has a leading axis, with a matrix for each sample.
  Extents displacement_size{};  ///< Its spatial sizes, if there is one.
  bool batched_displacement = false;
  DType displacement_dtype = DType::float32;  ///< Or float64, which the matrix always is.

  bool operator==(const WarpOperands&) const = default;
};

/// For warping an array in chunks: the input and the output are boxes of larger ones, and the
/// matrix is that of the whole. The input must hold all that this part of the output reads.
struct WarpChunk {
  Extents whole_input_size{};
  Extents input_origin{};
  Extents output_origin{};

  bool operator==(const WarpChunk&) const = default;
};

/// A number that equals itself even if it is NaN, so that the cache finds its plan.
struct Fill {
  // NOLINTNEXTLINE(google-explicit-constructor): lets `.fill = 0.5` read as it does in Python.
  Fill(double its_value = 0) : value(its_value) {}
  double value;

  bool operator==(const Fill& other) const {
    return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(other.value);
  }
};

/// The output at index p is the input at `matrix @ (p + displacement[p], 1)`, on 2 or 3 axes. The
/// operand "matrix" is (n, n + 1) or (n + 1, n + 1). The optional "displacement" is (n,
/// spatial...), and is enlarged linearly to the output's size. On the CPU only, as are the next
/// two.
struct Warp {
  Extents size{};            ///< The input's where it is absent or `kKeepSize`.
  Mode mode = Mode::linear;  ///< Or nearest, cubic or spline.
  Border border = Border::constant;
  Fill fill{};
  WarpOperands operands{};
  WarpChunk chunk{};

  bool operator==(const Warp&) const = default;
};

/// Warps integer labels as if each label's 0/1 mask were warped linearly and the largest taken. A
/// tie goes to the label that `Mode::nearest` picks, if that is among the tied, or else the
/// smallest. Forward only.
struct WarpLabels {
  Extents size{};
  Border border = Border::constant;
  Fill fill{};
  WarpOperands operands{};
  WarpChunk chunk{};

  bool operator==(const WarpLabels&) const = default;
};

/// On 2 or 3 axes, whatever the name.
enum class GridMode : std::uint8_t { bilinear, nearest, bicubic };
enum class GridPadding : std::uint8_t { zeros, border, reflection };

/// The operand "grid" is (batch, spatial..., n), of the input's type, with (x, y, z) from -1 to 1.
/// The backward pass writes "output", or "grid_gradient" from "saved_input", or both.
struct GridSample {
  GridMode mode = GridMode::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;
  Extents size{};  ///< The grid's. `run` finds it itself; a plan needs it.

  bool operator==(const GridSample&) const = default;
};

/// Later releases may add alternatives, at the end.
using Operator = std::variant<AvgPool, AdaptiveAvgPool, MaxPool, AdaptiveMaxPool, Interpolate,
                              ConvTranspose, InterpolateConv, InterpolateTaps, InterpolateArgmax,
                              InterpolateThreshold, InterpolateLabels, InterpolateCrossEntropy,
                              ResizeImage, Preprocess, Warp, WarpLabels, GridSample>;

}  // namespace tilefold
