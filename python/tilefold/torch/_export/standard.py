"""tilefold's operators in terms of PyTorch's own.

The functions mirror those of _operators/autograd.py.
What PyTorch's pooling cannot pad is padded first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from tilefold.torch import _sizes
from tilefold.torch._export import resize
from tilefold.torch._export.resize import in_float32, unexportable
from tilefold.torch._sizes import Length, Options, Window


def resample(name: str, options: Options, x: Tensor) -> Any:
    lengths = x.shape[2:]
    blends = name.endswith("avg_pool") or (
        name == "interpolate" and not options["mode"].startswith("nearest")
    )
    if blends and not x.is_floating_point():
        limits = torch.iinfo(x.dtype)
        sums = resample(name, options, x.double() if x.dtype == torch.int32 else x.float())
        return sums.round().clamp(limits.min, limits.max).to(x.dtype)
    if name.endswith("max_pool") and x.dtype == torch.bool:
        result = resample(name, options, x.to(torch.uint8))
        return (result[0].bool(), result[1]) if options["return_indices"] else result.bool()
    if name == "avg_pool":
        return _average(options, x, _sizes.pooling_windows(options, lengths))
    if name == "max_pool":
        return _maximum(options, x, _sizes.pooling_windows(options, lengths))
    if name in ("interpolate_argmax", "interpolate_threshold", "interpolate_labels"):
        return _decide(name, options, x)
    if name == "interpolate" and options["mode"] != "area":
        return resize.resize(options, x)
    sizes = _sizes.output_size(options, lengths)
    if name == "adaptive_max_pool":
        return _adaptive_maximum(x, sizes, options["return_indices"])
    return _adaptive_average(name, x, sizes)


def _decide(name: str, options: Options, x: Tensor) -> Any:
    if name == "interpolate_labels" and not options["mode"].startswith("nearest"):
        raise unexportable(name, "a vote among labels")
    resized = resample("interpolate", _sizes.resize_within(options), x)
    if name == "interpolate_argmax":
        return resized.argmax(1).to(getattr(torch, options["dtype"]))
    if name == "interpolate_labels":
        return resized
    flags = resized > options["threshold"]
    return packed_bits(flags) if options["packed"] else flags


def packed_bits(flags: Tensor) -> Tensor:
    """As `np.packbits` along the last axis."""
    width = flags.shape[-1]
    bits = functional.pad(flags.to(torch.uint8), (0, (width + 7) // 8 * 8 - width))
    packed = bits[..., ::8] * 128
    for place in range(1, 8):
        packed = packed + bits[..., place::8] * (128 >> place)
    return packed


def convolve(name: str, options: Options, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if name == "interpolate_conv":
        resized = resample("interpolate", _sizes.resize_within(options), x)
        return convolve_resized(options, resized, weight, bias)
    windows = _sizes.convolution_windows(options, x.shape[2:], weight.shape[2:])
    _, stride, dilation, _, before, after, _ = zip(*windows, strict=True)
    extra = _sizes.per_axis(options["output_padding"], len(windows), 0)
    function = _for_axes(name, x)
    if before == after:
        even: Tensor = function(x, weight, bias, stride, before, extra, options["groups"], dilation)
        return even
    extra = [own + max(-cut, 0) for own, cut in zip(extra, after, strict=True)]
    whole: Tensor = function(x, weight, bias, stride, 0, extra, options["groups"], dilation)
    for axis, window in enumerate(windows, 2):
        whole = whole.narrow(axis, window.before, window.output)
    return whole


def convolve_resized(options: Options, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """The second half of `interpolate_conv`."""
    windows = _sizes.sliding_windows(options, x.shape[2:], weight.shape[2:])
    _, _, dilation, _, padding, after, _ = zip(*windows, strict=True)
    if padding != after:
        x, padding = functional.pad(x, _sizes.amounts_of(windows)), (0,) * len(windows)
    convolution = getattr(functional, f"conv{len(windows)}d")
    return convolution(x, weight, bias, 1, padding, dilation, options["groups"])


def backward(
    name: str, options: Options, grad: Tensor, indices: Tensor | None, shape: Sequence[Length]
) -> Any:
    if indices is not None:
        places, area = indices.flatten(2), math.prod(shape[2:])
        inside = places.clamp(0, area - 1)
        planes = grad.new_zeros(*shape[:2], area)
        added = grad.flatten(2).masked_fill(inside != places, 0)
        return planes.scatter_add(2, inside, added).reshape(shape)
    if torch.onnx.is_in_onnx_export():
        raise unexportable(f"{name}_backward", "a backward pass")
    if name == "interpolate" and options["mode"] != "area":
        return resize.resize_backward(options, grad, shape)
    # aten pools a signal as an image of one row.
    row = [1] * (len(shape) == 3)
    grad = grad.unsqueeze(2) if row else grad
    like_input, axes = grad.new_empty(*shape[:2], *row, *shape[2:]), grad.ndim - 2
    if name == "avg_pool":
        windows = _sizes.pooling_windows(options, shape[2:])
        if not _pytorch_pads(windows):
            raise unexportable("avg_pool_backward", f"padding={options['padding']!r}")
        kernel, stride, _, _, padding, _, _ = zip(*windows, strict=True)
        result = getattr(torch.ops.aten, f"avg_pool{axes}d_backward")(
            grad,
            like_input,
            [*row, *kernel],
            [*row, *stride],
            [*[0] * len(row), *padding],
            options["ceil_mode"],
            options["count_include_pad"],
            options["divisor_override"] or None,
        )
    else:
        result = getattr(torch.ops.aten, f"_adaptive_avg_pool{axes}d_backward")(grad, like_input)
    return result.squeeze(2) if row else result


def _for_axes(function: str, x: Tensor) -> Any:
    return getattr(functional, f"{function}{x.ndim - 2}d")


def _pytorch_pads(windows: Sequence[Window]) -> bool:
    return all(
        statically_known_true(window.before == window.after)
        and statically_known_true(2 * window.before <= window.kernel)
        for window in windows
    )


def _are_whole(windows: Sequence[Window], x: Tensor) -> bool:
    """Whether each window is as large as the input, however large that is."""
    return all(
        statically_known_true(window.kernel == length)
        and statically_known_true(window.before + window.after == 0)
        and _sizes.is_symbolic(window.kernel)
        for window, length in zip(windows, x.shape[2:], strict=True)
    )


def _padding(options: Options, windows: Sequence[Window]) -> list[Length]:
    """For `pad`: what leaves room for exactly the call's windows, in a pooling without ceil_mode.

    Each axis grows by a fixed amount, so that a tracer can follow the sizes.
    """
    amounts: list[Length] = []
    for window in windows:
        after = window.after
        if options["padding"] == "same":
            after = window.span - 1 - window.before
        elif options["ceil_mode"]:
            after = torch.sym_min(after + window.stride, window.span) - 1
        amounts = [window.before, after, *amounts]
    return amounts


def _average(options: Options, x: Tensor, windows: Sequence[Window]) -> Any:
    kernel, stride, _, _, before, _, _ = zip(*windows, strict=True)
    divisor, ceil_mode = options["divisor_override"], options["ceil_mode"]
    counts_padding, pool = options["count_include_pad"], _for_axes("avg_pool", x)
    is_volume = len(windows) == 3
    if _are_whole(windows, x) and not divisor:
        return _adaptive_average("avg_pool", x, [1] * len(windows))
    # avg_pool1d and ONNX have no divisor, and avg_pool3d wants its kernel within the input.
    lacks_divisor = len(windows) == 1 or torch.onnx.is_in_onnx_export()
    overhangs = is_volume and any(
        _sizes.example_of(size) > _sizes.example_of(length)
        for size, length in zip(kernel, x.shape[2:], strict=True)
    )

    def directly(x: Tensor) -> Any:
        override = [divisor] if divisor else []
        return pool(x, kernel, stride, before, ceil_mode, counts_padding, *override)

    def after_padding(x: Tensor) -> Any:
        amounts = _padding(options, windows)
        means = pool(functional.pad(x, amounts), kernel, stride)
        if divisor:
            return means * (math.prod(kernel) / divisor)
        if counts_padding and (options["padding"] == "same" or not ceil_mode):
            return means
        counted = x.new_ones(1, 1, *x.shape[2:])
        if counts_padding:
            own = _padding({**options, "ceil_mode": False}, windows)
            counted = functional.pad(counted, own, value=1)
            amounts = [amount - part for amount, part in zip(amounts, own, strict=True)]
        return means / pool(functional.pad(counted, amounts), kernel, stride)

    if _pytorch_pads(windows) and not overhangs and not (divisor and lacks_divisor):
        return in_float32(directly, x, is_volume)
    return in_float32(after_padding, x)


def _maximum(options: Options, x: Tensor, windows: Sequence[Window]) -> Any:
    kernel, stride, dilation, _, before, _, _ = zip(*windows, strict=True)
    pool, with_indices = _for_axes("max_pool", x), options["return_indices"]
    if _are_whole(windows, x):
        return _adaptive_maximum(x, [1] * len(windows), with_indices)
    if _pytorch_pads(windows):
        return pool(x, kernel, stride, before, dilation, options["ceil_mode"], with_indices)
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    padded = functional.pad(x, _padding(options, windows), value=lowest)
    result = pool(padded, kernel, stride, 0, dilation, False, with_indices)
    if not with_indices:
        return result
    values, rest = result
    indices, is_empty = torch.zeros_like(rest), torch.zeros_like(values, dtype=torch.bool)
    for axis, window in enumerate(windows, 2):
        step = math.prod(padded.shape[axis + 1 :])
        place = rest // step
        place, rest = place - window.before, rest - place * step
        # Padding wins only a tie of lowest values, which belongs to the first real element.
        place = torch.where(place < 0, place % window.dilation, place)
        is_empty = is_empty | (place >= x.shape[axis])
        indices = indices * x.shape[axis] + place
    return values, indices.masked_fill(is_empty, -1)


def _fixed_windows(name: str, x: Tensor, sizes: Sequence[Length]) -> list[Length]:
    """ONNX has no adaptive pooling, so the windows must all be alike."""
    pairs = list(zip(x.shape[2:], sizes, strict=True))
    if _sizes.is_symbolic(pairs) or any(length % size for length, size in pairs):
        option = "mode='area' with a size" if name == "interpolate" else "an output_size"
        raise unexportable(name, f"{option} that does not divide a fixed input size")
    return [length // size for length, size in pairs]


def _is_global(sizes: Sequence[Length]) -> bool:
    return all(statically_known_true(size == 1) for size in sizes)


def _adaptive_average(name: str, x: Tensor, sizes: Sequence[Length]) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return _for_axes("adaptive_avg_pool", x)(x, sizes)
    if _is_global(sizes):
        return x.mean(tuple(range(2, x.ndim)), keepdim=True)
    if x.ndim < 5 and not _sizes.is_symbolic([x.shape[2:], sizes]):
        return _for_axes("adaptive_avg_pool", x)(x, sizes)  # PyTorch's exporter unrolls these.
    return _for_axes("avg_pool", x)(x, _fixed_windows(name, x, sizes))


def _adaptive_maximum(x: Tensor, sizes: Sequence[Length], with_indices: bool) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return _for_axes("adaptive_max_pool", x)(x, sizes, with_indices)
    if _is_global(sizes):
        values, indices = (part.reshape(*x.shape[:2], *sizes) for part in x.flatten(2).max(2))
        return (values, indices) if with_indices else values
    kernel = _fixed_windows("adaptive_max_pool", x, sizes)
    return _for_axes("max_pool", x)(x, kernel, return_indices=with_indices)
