"""Resizing photographs with exactly the pixels of Pillow or PyTorch, and batching them."""

import importlib
import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal, TypeVar

import numpy as np

from tilefold import _core, _files, _pillow, _pillow_memory
from tilefold._arguments import dtype_name
from tilefold._dispatch import refuse
from tilefold._tracing import is_watched
from tilefold._types import Extents, Layout, Shape

OPERATORS = ("resize_image", "preprocess")

Image = TypeVar("Image")
Box = Sequence[float]
Region = Sequence[int]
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
    region: Region | None = None,
    longer_side: int | None = None,
    channel_axis: int = -1,
    out: Image | None = None,
) -> Image:
    """Resizes a PIL image, or a uint8 array or tensor, to exactly the pixels that `like` gives.

    An array is (height, width) or (height, width, 1 to 4 channels); `channel_axis=0` takes
    (channels, height, width), and 1 a batch of those. The result is of the same kind.

    Give `size` as (height, width), or `shorter_side` or `longer_side`; beside `shorter_side`, that
    is the most for the longer side. `mode` is "nearest", "box", "bilinear", "hamming", "bicubic" or
    "lanczos". The image is first cut to `region`, which is (top, left, height, width). `box` is
    Pillow's (left, top, right, bottom) to resize, whose filter reads around it. `alpha`
    premultiplies by the last channel; by default, only PIL images of the modes RGBA and LA are.
    """
    result: Image
    source: Any = image
    steps = ("resize_image", size, mode, shorter_side, box, like, antialias)
    if not _pillow.is_image(source):
        resize = _core.operator(*steps, alpha, region, longer_side)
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
    resize = _core.operator(*steps, alpha, region, longer_side)
    if source.mode in ("1", "P"):  # Pillow does not blend these.
        resize = _core.operator("resize_image", **resize.arguments | {"mode": "nearest"})
    elif source.mode in ("RGB", "YCbCr", "HSV", "LAB"):
        resize = resize.extended(unused_channel=True)
    plan = _core.Plan(resize, _pillow_memory.stored_shape(source), "uint8")
    pixels = _pillow_memory.shared_pixels(source)
    is_whole = region is None
    if pixels is None and is_whole and like != "torch" and resize.arguments["mode"] == "nearest":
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
    mean: Any = 0.0,
    std: Any = 1.0,
    region: Region | Sequence[Region | None] | None = None,
    longer_side: int | None = None,
    rounding: Literal["torchvision", "transformers"] = "torchvision",
    area: tuple[int, int] | None = None,
    pad_to: Extents | Literal["largest"] | None = None,
    patches: tuple[int, int, int] | None = None,
    dtype: Any = "float32",
    layout: Layout = "channels_first",
    channel_axis: int = -1,
    return_sizes: bool = False,
    out: Any = None,
) -> Any:
    """Turns an image, or a list of any sizes, into one batch of (images, channels, height, width).

    An image is an array, a tensor, a PIL image, a path, or bytes that hold a file. Files and PIL
    images become RGB, and their 16-bit samples are scaled to 8 bits. A JPEG is decoded only where
    it is needed. A file that cannot be read raises `OSError`.

    Each is resized as by `resize_image`, and then scaled into `area`, which is (the fewest pixels,
    the most). `pad` keeps its proportions inside `size`, and centres it on that grey level. `crop`
    takes its centre, and `flip` mirrors it left to right. Last, a pixel becomes
    `(pixel / 255 - mean) / std`, unless `dtype` is uint8. `region`, `box` and `flip` may have a
    value for each image. `rounding` says whose way to round sizes and the crop's place.

    `pad_to` adds zeros below and to the right, up to a size or to the batch's "largest". `patches`
    is (side, merge, frames): it rounds the sides to multiples of side * merge, and gives the matrix
    of all patches that Qwen2-VL takes. `return_sizes` also returns each image's (height, width)
    before those two steps, as int64.

    The batch is a tensor for tensors, on their device, and else a NumPy array. `layout` is its
    order in memory.
    """
    sources = _sources(images, channel_axis)
    if not (count := len(sources)):
        raise ValueError("preprocess: needs at least one image")
    regions = _for_each("region", region, _is_nested(region), count)
    boxes = _for_each("box", box, _is_nested(box), count)
    flips = _for_each("flip", flip, _is_list(flip), count)
    dtype = dtype_name(dtype)
    platform = _core.Platform("cuda", {}) if _are_on_gpu(sources) else None
    # Once, since each reading of a tensor on a GPU waits for it.
    mean, std = (x.flatten().tolist() if _is_tensor(x) else x for x in (mean, std))

    def plan_for(index: int, frame: Any) -> _core.Plan:
        source = sources[index]
        shape = (3, source.height, source.width) if _pillow.is_image(source) else source.shape
        steps = (size, mode, shorter_side, boxes[index], crop, pad, flips[index], like, antialias)
        others = (mean, std, regions[index], longer_side, rounding, area, frame, patches)
        try:
            operator = _core.operator("preprocess", *steps, *others)
            return _core.Plan(operator, shape, dtype, layout, False, platform)
        except ValueError as error:
            raise ValueError(f"{error}{f' (at image {index})' * (index > 0)}") from None

    frame: Any = pad_to
    if isinstance(pad_to, str):
        if pad_to != "largest":
            raise ValueError(f"preprocess: pad_to must be a size or 'largest', got {pad_to!r}")
        frame = np.max([plan_for(n, None).facts["picture"] for n in range(count)], axis=0).tolist()
    plans = [plan_for(index, frame) for index in range(count)]

    shape, places = _batch_of(plans)
    last_axis = 1 if layout == "channels_last" and patches is None else None
    if out is None:
        out = empty_result(sources, shape, dtype, last_axis)
    elif tuple(getattr(out, "shape", shape if hasattr(out, "__dlpack__") else ())) != shape:
        raise ValueError(f"preprocess: out must be an array of shape {shape}, got {_shape_of(out)}")
    if isinstance(out, np.ndarray) or _is_tensor(out):
        _run(plans, sources, out, places)
    else:
        batch = empty_result([None], shape, dtype, last_axis)
        _run(plans, sources, batch, places)
        _copy_to_foreign_array(batch, out)
    if not return_sizes:
        return out
    sizes = np.array([plan.facts["picture"] for plan in plans], np.int64)
    return out, sys.modules["torch"].from_numpy(sizes) if _is_tensor(out) else sizes


def _run(plans: list[_core.Plan], sources: list[Any], batch: Any, places: Sequence[Any]) -> None:
    together, indices = [], []
    in_parts: list[tuple[_core.Plan, Any, Any]] = []
    for index, (plan, source) in enumerate(zip(plans, sources, strict=True)):
        if isinstance(source, _files.Jpeg):
            pixels: Any = source.file
        else:
            pixels = _pillow.rgb_pixels(source) if _pillow.is_image(source) else source
        if pixels is None:
            in_parts.append((plan, source, batch[places[index]]))
        else:
            together.append((plan, pixels, batch[places[index]]))
            indices.append(index)
    left_out: Any = _core.run_together(together)
    if left_out is NotImplemented:
        arrays = [call[1] for call in together if not isinstance(call[1], str | bytes)]
        refuse("preprocess", [("out", batch), *(("an image", array) for array in arrays)])
    for call in in_parts:
        _pillow.preprocess_in_parts(*call)
    for index in (indices[call] for call in left_out):
        image = _files.decoded_whole(sources[index], index)
        _run([plans[index]], [image], batch, [places[index]])


def _copy_to_foreign_array(batch: Any, out: Any) -> None:
    """NumPy's own view of `out` would be read-only in older releases, and lack bfloat16."""
    copy = _core.operator("interpolate", batch.shape[-2:], mode="nearest")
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


def _is_nested(value: Any) -> bool:
    return _is_list(value) and any(one is None or _is_list(one) for one in value)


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
    if _pillow.is_image(images) or isinstance(images, _files.FILE_TYPES):
        images = [images]
    elif not isinstance(images, list | tuple):
        array = images if _is_tensor(images) else _as_numpy("an image", images)
        images = array if array.ndim == 4 else [array]
        if array.ndim == 4 and channel_axis in (1, 3):  # Counted with the batch's axis.
            channel_axis -= 1
    return [
        _files.source_of(image, index)
        if isinstance(image, _files.FILE_TYPES)
        else _channels_first(image, channel_axis)
        for index, image in enumerate(images)
    ]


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


def _batch_of(plans: list[_core.Plan]) -> tuple[tuple[int, ...], Sequence[Any]]:
    """The batch's shape, and each image's index in it. Matrices of patches follow each other."""
    shapes = [plan.output_shape for plan in plans]
    has_patches = len(shapes[0]) == 2
    for index, shape in enumerate(shapes):
        if shape[has_patches:] != shapes[0][has_patches:]:
            same_channels = shape[has_patches] == shapes[0][has_patches]
            raise ValueError(
                f"preprocess: image 0 becomes {shapes[0]}, but image {index} {shape}; "
                + ("give size or crop, or pad_to" if same_channels else "all need as many channels")
            )
    if not has_patches:
        return (len(plans), *shapes[0]), range(len(plans))
    ends = list(accumulate(rows for rows, _ in shapes))
    return (ends[-1], shapes[0][1]), list(map(slice, [0, *ends], ends))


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
