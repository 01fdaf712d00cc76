"""The operators that enlarge with a weight: transposed convolution, and resize then convolution."""

import sys
from collections.abc import Sequence
from typing import Any

from tilefold import _core
from tilefold._dispatch import apply, refuse, run_watched
from tilefold._tracing import OF_NEW_RESULT, RECORDERS, is_watched
from tilefold._types import AnyArray, Array, Extents, Factors, Padding


def conv_transpose(
    x: Array,
    weight: AnyArray,
    bias: AnyArray | None = None,
    stride: Extents = 1,
    padding: Padding = 0,
    output_padding: Extents = 0,
    groups: int = 1,
    dilation: Extents = 1,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """Spreads each element of `x`, shaped (batch, channels, spatial...), over a window.

    `weight` is (input channels, output channels / groups, kernel...) whatever `channel_axis` is,
    and `bias` is (output channels,). `padding` is cut from the result; "same" leaves it `stride`
    times as long as `x`. To repeat a call, see `Plan.pack_weight`.
    """
    convolution = ("conv_transpose", stride, padding, output_padding, groups, dilation)
    return apply(convolution, x, channel_axis, out, None, None, weight, bias)


def conv_transpose_backward(
    grad: Array,
    x: AnyArray,
    weight: AnyArray,
    stride: Extents = 1,
    padding: Padding = 0,
    output_padding: Extents = 0,
    groups: int = 1,
    dilation: Extents = 1,
    needs: Sequence[bool] = (True, True, True),
    *,
    channel_axis: int | None = None,
    out: Sequence[Array | None] | None = None,
) -> tuple[Array | None, Array | None, Array | None]:
    """The gradients of `x`, `weight` and the bias, from `grad`, that of `conv_transpose`'s result.

    Those that `needs` does not ask for are None. `out` is a triple too, and may have None for any
    result that is to be allocated. The first two results have the memory layout of their arrays.
    """
    operator = _core.operator("conv_transpose", stride, padding, output_padding, groups, dilation)
    torch = sys.modules.get("torch")
    tensors: Any = (grad, x, weight)
    may_divert = out is None and torch and all(isinstance(one, torch.Tensor) for one in tensors)
    result: Any = NotImplemented
    watched = is_watched(*tensors, by=OF_NEW_RESULT if may_divert else RECORDERS)
    if not watched and not (may_divert and tensors[0].is_cuda):
        result = _core.gradients(operator, grad, x, weight, needs, channel_axis, out)
    if result is NotImplemented and may_divert:
        from tilefold.torch._operators.conv_transpose import with_any_axes

        result = with_any_axes(operator, tensors[0], tensors[1], tensors[2], needs, channel_axis)
    if result is NotImplemented:
        outs = [("out", one) for one in out or () if one is not None]
        refuse(operator.name, [("grad", grad), ("x", x), ("weight", weight), *outs])
    return result[0], result[1], result[2]


def interpolate_conv(
    x: Array,
    weight: AnyArray,
    bias: AnyArray | None = None,
    size: Extents | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    padding: Padding = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """Resizes `x` as `interpolate` does, and convolves the result with a stride of 1.

    `weight` is (output channels, input channels / groups, kernel...) whatever `channel_axis` is,
    and `bias` is (output channels,). `padding` adds zeros around the resized array; "same" gives
    the result its size. The products are taken before the resize wherever that is faster, and the
    resized array is never built whole.
    """
    job = ("interpolate_conv", size, scale_factor, mode, align_corners, padding, dilation, groups)
    operands = (x, channel_axis, out, None, None, weight, bias)
    # On a GPU the products are PyTorch's, so the call must go through its operators.
    result: Array | None = run_watched(job, *operands) if getattr(x, "is_cuda", False) else None
    return apply(job, *operands) if result is None else result
