"""Resizing photographs with exactly the pixels of Pillow or PyTorch, and batching them."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from tilefold import _core, _pillow, _pillow_memory
from tilefold._arguments import dtype_name
from tilefold._dispatch import refuse
from tilefold._tracing import is_watched
from tilefold._types import Extents, Layout, Shape

OPERATORS = ("resize_image", "preprocess")

Image = TypeVar("Image")
Box = Sequence[float]
Like = Literal["pillow", "pillow-12", "torch"]


def resize_image(
    image: Image,
    size: Extents | None = None,
    mode: str = "bicubic",
    *,
    shorter_side: int | None = None,
    box: Box | None = None,
    like: Like = "pillow",
    antialias: bool = True,
    alpha: bool | None = None,
    channel_axis: int = -1,
    out: Image | None = None,
) -> Image:
    """Resizes a PIL image, or a uint8 array or tensor, to exactly the pixels that `like` gives.

    An array is (height, width) or (height, width, 1 to 4 channels); `channel_axis=0` takes
    (channels, height, width), and 1 a batch of those. The result is of the same kind.

    Give `size` as (height, width), or `shorter_side`. `mode` is "nearest", "box", "bilinear",
    "hamming", "bicubic" or "lanczos". `box` is the (left, top, right, bottom) to resize. `alpha`
    premultiplies by the last channel; by default, only PIL images of the modes RGBA and LA are.
    """
    result: Image
    source: Any = image
    if not _pillow.is_image(source):
        resize = _core.operator(
            "resize_image", size, mode, shorter_side, box, like, antialias, alpha
        )
        refuse_tracers("resize_image", source)
        axis = None if getattr(source, "ndim", 0) <= 2 else channel_axis
        if (result := _core.run(resize, source, axis, out)) is NotImplemented:
            refuse("resize_image", [("image", source), *[("out", out)] * (out is not None)])
        return result

    if out is not None:
        raise TypeError("resize_image: out is for arrays; a PIL image gives a new one")
    _pillow.load("resize_image", source)
    if alpha and source.mode not in ("RGBA", "LA"):
        raise ValueError(f"resize_image: alpha needs the mode RGBA or LA, got {source.mode}")
    alpha = source.mode in ("RGBA", "LA") if alpha is None else alpha
    resize = _core.operator("resize_image", size, mode, shorter_side, box, like, antialias, alpha)
    if source.mode in ("1", "P"):  # Pillow does not blend these.
        resize = _core.operator("resize_image", **resize.arguments | {"mode": "nearest"})
    elif source.mode in ("RGB", "YCbCr", "HSV", "LAB"):
        resize = resize.extended(unused_channel=True)
    plan = _core.Plan(resize, _pillow_memory.stored_shape(source), "uint8")
    pixels = _pillow_memory.shared_pixels(source)
    if pixels is None and like != "torch" and resize.arguments["mode"] == "nearest":
        # Pillow picks its few pixels sooner than the rest could be copied.
        result = source.resize(plan.output_shape[:0:-1], 0, resize.arguments["box"])
    else:
        result = _pillow.resize(plan, source, pixels)
    return result


def preprocess(
    images: Any,
    size: Extents | None = None,
    mode: str = "bicubic",
    *,
    shorter_side: int | None = None,
    box: Box | Sequence[Box | None] | None = None,
    crop: Extents | None = None,
    pad: int | None = None,
    flip: bool | Sequence[bool] = False,
    like: Like = "pillow",
    antialias: bool = True,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    dtype: Any = "float32",
    layout: Layout = "channels_first",
    channel_axis: int = -1,
    out: Any = None,
) -> Any:
    """Turns an image, or a list of any sizes, into one batch of (images, channels, height, width).

    Each is resized as by `resize_image`. Then `crop` takes its centre; or `pad` keeps its
    proportions inside `size`, and centres it on that grey level. `flip` mirrors it left to right,
    and last a pixel becomes `(pixel / 255 - mean) / std`. `box` and `flip` may have a value for
    each image. PIL images become RGB, and their 16-bit samples are scaled to 8 bits.

    The batch is a tensor for tensors, on their device, and else a NumPy array. `layout` is its
    order in memory.
    """
    sources = _sources(images, channel_axis)
    if not sources:
        raise ValueError("preprocess: needs at least one image")
    has_boxes = _is_list(box) and any(one is None or _is_list(one) for one in box)  # type: ignore[union-attr]
    boxes = _for_each("box", box, has_boxes, len(sources))
    flips = _for_each("flip", flip, _is_list(flip), len(sources))
    dtype, plans = dtype_name(dtype), []
    platform = _core.Platform("cuda", {}) if _are_on_gpu(sources) else None
    for source, part, mirror in zip(sources, boxes, flips, strict=True):
        steps = (size, mode, shorter_side, part, crop, pad, mirror, like, antialias, mean, std)
        shape = (3, source.height, source.width) if _pillow.is_image(source) else source.shape
        operator = _core.operator("preprocess", *steps)
        plans.append(_core.Plan(operator, shape, dtype, layout, False, platform))

    shape = _batch_shape(plans)
    if out is None:
        out = empty_result(sources, shape, dtype, 1 if layout == "channels_last" else None)
    elif tuple(getattr(out, "shape", shape if hasattr(out, "__dlpack__") else ())) != shape:
        raise ValueError(f"preprocess: out must be an array of shape {shape}, got {_shape_of(out)}")
    if isinstance(out, np.ndarray) or _is_tensor(out):
        _run(plans, sources, out)
    else:
        batch = empty_result([None], shape, dtype, 1 if layout == "channels_last" else None)
        _run(plans, sources, batch)
        _copy_to_foreign_array(batch, out)
    return out


def _run(plans: list[_core.Plan], sources: list[Any], batch: Any) -> None:
    together, in_parts = [], []
    for index, (plan, source) in enumerate(zip(plans, sources, strict=True)):
        pixels = _pillow.rgb_pixels(source) if _pillow.is_image(source) else source
        if pixels is None:
            in_parts.append((plan, source, batch[index]))
        else:
            together.append((plan, pixels, batch[index]))
    if _core.run_together(together) is NotImplemented:
        refuse("preprocess", [("out", batch), *(("an image", call[1]) for call in together)])
    for call in in_parts:
        _pillow.preprocess_in_parts(*call)


def _copy_to_foreign_array(batch: Any, out: Any) -> None:
    """NumPy's own view of `out` would be read-only in older releases, and lack bfloat16."""
    copy = _core.operator("interpolate", batch.shape[2:], mode="nearest")
    try:
        if _core.run(copy, batch, None, out) is not NotImplemented:
            return
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace(copy.name, "preprocess", 1)) from None
    refuse("preprocess", [("out", out)])


def _shape_of(value: Any) -> object:
    return tuple(value.shape) if hasattr(value, "shape") else type(value).__name__


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _are_on_gpu(sources: list[Any]) -> bool:
    on_gpu = [getattr(source, "is_cuda", False) for source in sources]
    if any(on_gpu) and not all(on_gpu):
        raise ValueError(
            f"preprocess: image {on_gpu.index(True)} is on a GPU, but image {on_gpu.index(False)} "
            "is not; put all on one device"
        )
    return on_gpu[0]


def _as_numpy(name: str, array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    if not hasattr(array, "__dlpack__"):
        refuse("preprocess", [(name, array)])
    return np.from_dlpack(array)


def _for_each(name: str, value: Any, is_list: bool, count: int) -> Any:
    if not is_list:
        return [value] * count
    if len(value) != count:
        raise ValueError(f"preprocess: {name} has {len(value)} values for {count} images")
    return value.tolist() if hasattr(value, "tolist") else value


def _sources(images: Any, channel_axis: int) -> list[Any]:
    if _pillow.is_image(images):
        images = [images]
    elif not isinstance(images, list | tuple):
        array = images if _is_tensor(images) else _as_numpy("an image", images)
        images = array if array.ndim == 4 else [array]
        if array.ndim == 4 and channel_axis in (1, 3):  # Counted with the batch's axis.
            channel_axis -= 1
    return [_channels_first(image, channel_axis) for image in images]


def _channels_first(image: Any, channel_axis: int) -> Any:
    """A view of (channels, height, width), or a loaded PIL image."""
    if _pillow.is_image(image):
        _pillow.load("preprocess", image, takes_16_bits=True)
        return image
    refuse_tracers("preprocess", image)
    array = image if _is_tensor(image) else _as_numpy("an image", image)
    if array.ndim not in (2, 3):
        raise ValueError(f"preprocess: an image has 2 or 3 axes, got the shape {_shape_of(array)}")
    if channel_axis not in (0, -3, 2, -1):
        raise ValueError(
            f"preprocess: channel_axis must be 0 or -1, or a batch's 1; got {channel_axis}"
        )
    if array.ndim == 2:
        return array[None]
    if channel_axis in (0, -3):
        return array
    return array.permute(2, 0, 1) if _is_tensor(array) else array.transpose(2, 0, 1)


def _batch_shape(plans: list[_core.Plan]) -> tuple[int, ...]:
    shape = plans[0].output_shape
    for index, plan in enumerate(plans):
        if plan.output_shape != shape:
            same_channels = plan.output_shape[0] == shape[0]
            raise ValueError(
                f"preprocess: image 0 becomes {shape}, but image {index} {plan.output_shape}; "
                + ("give size or crop" if same_channels else "all need as many channels")
            )
    return len(plans), *shape


def empty_result(sources: list[Any], shape: Shape, dtype: str, last_axis: int | None) -> Any:
    """A tensor if all the sources are. `last_axis`, if any, comes last in memory."""
    axes = sorted(range(len(shape)), key=lambda axis: axis == last_axis)
    if all(map(_is_tensor, sources)):
        torch = sys.modules["torch"]
        device = sources[0].device if sources and sources[0].is_cuda else "cpu"
        tensor = torch.empty_permuted(shape, axes, dtype=getattr(torch, dtype), device=device)
        _core.advise_huge_pages(tensor)
        return tensor
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")  # Importing it teaches NumPy the name.
    stored = np.empty([shape[axis] for axis in axes], dtype)
    return stored if last_axis is None else np.moveaxis(stored, -1, last_axis)


def refuse_tracers(subject: str, image: Any) -> None:
    """`torch.compile` runs these calls outside its graph, but other tracers would not see them."""
    if is_watched(image, by=("tracer",)):
        raise TypeError(f"{subject}: cannot be traced; call it before the model")
