"""The way from a public function to C++, and the detour for arrays that C++ cannot read."""

import os
import sys
from typing import Any, NoReturn

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._arguments import DivertedCall, signature_of
from tilefold._tracing import OF_NEW_PRODUCT, OF_NEW_RESULT, RECORDERS, is_watched
from tilefold._types import Array, Shape

_core.set_huge_pages(os.environ.get("TILEFOLD_HUGE_PAGES") != "0")


def apply(
    description: tuple[Any, ...],
    source: Array,
    channel_axis: int | None,
    out: object,
    input_shape: Shape | None = None,
    indices: object = None,
    weight: object = None,
    bias: object = None,
) -> Array:
    """Runs the operator that `description` gives by its name and then its options.

    With `return_indices`, the result is really a pair.
    """
    result: Array
    by = RECORDERS if out is not None else OF_NEW_RESULT if weight is None else OF_NEW_PRODUCT
    if "torch" in sys.modules and is_watched(source, indices, weight, bias, out, by=by):
        operands = (source, channel_axis, out, input_shape, indices, weight, bias)
        if (result := run_watched(description, *operands)) is not None:
            return result
    operator = _core.operator(*description)
    result = _core.run(operator, source, channel_axis, out, input_shape, indices, weight, bias)
    if result is NotImplemented:
        result = divert(
            DivertedCall(operator, source, channel_axis, out, input_shape, indices, weight, bias)
        )
    return result


def apply_backward(
    description: tuple[Any, ...],
    grad: Array,
    channel_axis: int | None,
    out: object,
    input_shape: Shape | None,
    indices: object = None,
) -> Array:
    if input_shape is None:
        raise TypeError(f"{description[0]}: input_shape must be the forward pass's, got None")
    return apply(description, grad, channel_axis, out, input_shape, indices)


def run_watched(*call: Any, planned: tuple[Any, ...] | None = None) -> Any:
    """Takes the arguments of `apply`. None if PyTorch's operators cannot serve them."""
    from tilefold.torch._operators import watched

    return watched.run(planned, *call)


def divert(call: DivertedCall) -> Any:
    """Serves or refuses a call in which some array is not plain memory.

    Here arrive tensors that need a gradient, in either mode; the wrappers of `torch.func`; fake,
    traced, sparse and other special tensors; Dask arrays; and whatever is not an array at all.
    """
    # Imported here, so that only a program that has PyTorch or Dask pays for them.
    dask_array = sys.modules.get("dask.array")
    if dask_array and isinstance(call.source, dask_array.Array):
        from tilefold import _dask

        return _dask.apply(call)
    torch = sys.modules.get("torch")
    if torch and call.out is None and isinstance(call.source, torch.Tensor):
        description = (call.operator.name, *call.operator.arguments.values())
        operands = (call.input_shape, call.indices, call.weight, call.bias)
        planned = None if call.plan is None else signature_of(call.plan)
        result = run_watched(
            description, call.source, call.channel_axis, None, *operands, planned=planned
        )
        if result is not None:
            return result

    source_name = "x" if call.input_shape is None else "grad"
    outs = call.out if isinstance(call.out, tuple) and len(call.out) == 2 else (call.out,)
    others = [("indices", call.indices), ("weight", call.weight), ("bias", call.bias)]
    others += [("out", out) for out in outs]
    given = [(name, value) for name, value in others if value is not None]
    return refuse(call.operator.name, [(source_name, call.source), *given])


def refuse(subject: str, operands: list[tuple[str, Any]]) -> NoReturn:
    """Raises an error that says which of the named operands C++ could not read, and why."""
    for name, value in operands:
        if reason := _why_unreadable(value):
            raise TypeError(f"{subject}: {name} {reason}")
    raise TypeError(
        f"{subject}: out must be one array unless indices are returned, a packed weight needs its "
        "plan, and a tensor must have memory of its own"
    )


def _why_unreadable(value: Any) -> str | None:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _why_tensor_is_unreadable(torch, value)
    if isinstance(value, _core.PackedWeight) or hasattr(type(value), "__dlpack__"):
        return None
    rule = f"must be a NumPy array, or any other with __dlpack__, got {type(value).__name__}"
    if type(value).__module__.startswith("PIL."):
        return f"{rule}; tilefold.resize_image takes PIL images, and np.asarray converts one"
    return f"{rule}; convert it with np.asarray"


def _why_tensor_is_unreadable(torch: Any, tensor: Any) -> str | None:
    if private.is_transformed(tensor):
        return "is inside a torch.func transform, which this call cannot follow"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return "must be a dense tensor that is not quantized"
    if tensor.requires_grad and torch.is_grad_enabled():
        return "needs a gradient, which this call would cut; detach it, or use torch.no_grad()"
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        return "has a forward-mode tangent, which this call would drop"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"must be on the CPU or a CUDA device, but is on {tensor.device}"
    if is_watched(tensor, by=("jit",)):
        return "is being traced by torch.jit, which would record the result as a constant"
    if is_watched(tensor, by=("tracer",)):
        return "is being traced, and this call's result would be recorded as a constant"
    return None
