"""The way of `interpolate_cross_entropy` to C++, or to PyTorch if that must see the call."""

import sys
from typing import Any

import numpy as np

from tilefold import _core
from tilefold._dispatch import refuse
from tilefold._tracing import OF_NEW_PRODUCT, RECORDERS, is_watched

NAME = "interpolate_cross_entropy"


def as_gradient(grad: Any, x: Any) -> Any:
    """A plain number becomes an array like `x`, without axes."""
    if grad is None:
        raise TypeError(f"{NAME}: grad must be a number or an array, got None")
    if not isinstance(grad, int | float | np.generic):
        return grad
    if hasattr(x, "new_full"):
        return x.new_full((), float(grad))
    cupy = sys.modules.get("cupy")
    library = cupy if cupy and isinstance(x, cupy.ndarray) else np
    if hasattr(x, "__array_namespace__"):  # The result is an array of the gradient's library.
        library = x.__array_namespace__()
    return library.asarray(grad, dtype=getattr(x, "dtype", None))


def apply(
    options: tuple[Any, ...],
    grad: Any,
    x: Any,
    target: Any,
    weight: Any,
    channel_axis: int | None,
    out: Any,
    plan: _core.Plan | None = None,
) -> Any:
    """Runs the backward pass if there is a `grad`. `options` are in the order of C++'s table."""
    if target is None:
        raise TypeError(f"{NAME}: target must be an array of classes, got None")
    named = {"grad": grad, "x": x, "target": target, "weight": weight, "out": out}
    torch = sys.modules.get("torch")
    given = [(name, value) for name, value in named.items() if value is not None]
    operands = [value for _, value in given]
    may_divert = out is None and torch and all(isinstance(one, torch.Tensor) for one in operands)
    if not is_watched(
        *operands, by=(OF_NEW_PRODUCT if plan is None else RECORDERS) if may_divert else ("tracer",)
    ):
        source, saved = (x, None) if grad is None else (grad, x)
        others = {"out": out, "weight": weight, "target": target, "saved_input": saved}
        if plan is None:
            shape = None if grad is None else getattr(x, "shape", ())
            operator = _core.operator(NAME, *options)
            result = _core.run(operator, source, channel_axis, input_shape=shape, **others)
        else:
            result = plan.run(source, **others)
        if result is not NotImplemented:
            return result

    if not may_divert or is_watched(x, by=("jit",)):
        refuse(NAME, given)
    if is_watched(x, by=("dynamo",)):
        from tilefold.torch._operators.dynamo import cross_entropy as run
    else:
        from tilefold.torch._operators.cross_entropy import run
    return run(options, grad, x, target, weight, channel_axis)
