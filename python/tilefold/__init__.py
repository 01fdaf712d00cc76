"""Pooling, resize and transposed convolution for NumPy, PyTorch and CuPy arrays.

Arguments mean what they mean in PyTorch, and one function serves 1, 2 and 3 spatial axes. Their
number comes from any tuple argument, the weight, or a "bi" or "tri" mode; with none of these, an
array of 4 or 5 axes is taken to be batched.

Arrays are (batch, channels, spatial...), where the batch, or both batch and channels, may be left
out. With `channel_axis=-1` they are (batch, spatial..., channels). A result has the input's array
type, device and memory layout, or is written to `out`.
"""

from tilefold._cache import clear_cache, set_cache_limit
from tilefold._convolution import conv_transpose, conv_transpose_backward, interpolate_conv
from tilefold._core import PackedWeight, __version__
from tilefold._decisions import (
    interpolate_argmax,
    interpolate_cross_entropy,
    interpolate_cross_entropy_backward,
    interpolate_labels,
    interpolate_threshold,
)
from tilefold._files import image_size
from tilefold._images import preprocess, resize_image
from tilefold._plan import Plan, Platform, plan
from tilefold._pooling import (
    adaptive_avg_pool,
    adaptive_avg_pool_backward,
    adaptive_max_pool,
    adaptive_max_pool_backward,
    avg_pool,
    avg_pool_backward,
    max_pool,
    max_pool_backward,
)
from tilefold._resize import interpolate, interpolate_backward
from tilefold._warp import grid_sample, grid_sample_backward, warp, warp_labels

__all__ = [
    "PackedWeight",
    "Plan",
    "Platform",
    "__version__",
    "adaptive_avg_pool",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "adaptive_max_pool_backward",
    "avg_pool",
    "avg_pool_backward",
    "clear_cache",
    "conv_transpose",
    "conv_transpose_backward",
    "grid_sample",
    "grid_sample_backward",
    "image_size",
    "interpolate",
    "interpolate_argmax",
    "interpolate_backward",
    "interpolate_conv",
    "interpolate_cross_entropy",
    "interpolate_cross_entropy_backward",
    "interpolate_labels",
    "interpolate_threshold",
    "max_pool",
    "max_pool_backward",
    "plan",
    "preprocess",
    "resize_image",
    "set_cache_limit",
    "warp",
    "warp_labels",
]
