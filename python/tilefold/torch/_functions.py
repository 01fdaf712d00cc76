"""tilefold's own functions on tensors that need gradients, or that PyTorch is transforming.

Views bring each call to one form, (batch, channels, spatial...), so that the derivatives in
_autograd.py know no other.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tilefold import _core
from tilefold._dispatch import Call
from tilefold._plan import dtype_name
from tilefold.torch import _autograd


def apply(call: Call) -> Any:
    """Serves a call whose arrays are all dense tensors."""
    name, options, x = call.operator.name, call.operator.arguments, call.source
    backward = call.input_shape is not None
    if call.plan is not None:
        _check_against(call.plan, call)
    if backward and options.get("output_size", ()) is None and x.ndim > 3:
        channels_listed_last = call.channel_axis in (-1, x.ndim - 1)
        options["output_size"] = tuple(
            map(int, x.shape[1:-1] if channels_listed_last else x.shape[2:])
        )
    forward = _autograd.plan_forward(
        _core.operator(name, **options),
        x.shape if call.input_shape is None else call.input_shape,
        x,
        call.weight,
        call.channel_axis,
    )
    if backward and x.shape != forward.output_shape:
        raise ValueError(f"{name}: grad must be {forward.output_shape}, got {tuple(x.shape)}")
    missing = len(forward.input_region) + 2 - x.ndim
    moved = "channel_axis" in forward.problem

    def standard(tensor: Tensor) -> Tensor:
        tensor = tensor[(None,) * missing] if missing else tensor
        return tensor.movedim(-1, 1) if moved else tensor

    def callers(tensor: Tensor) -> Tensor:
        tensor = tensor.movedim(1, -1) if moved else tensor
        return tensor.squeeze(tuple(range(missing))) if missing else tensor

    is_maximum = name.endswith("max_pool")
    operator = repr((name, {**options, "return_indices": True} if is_maximum else options))
    if backward:
        input_shape = [1] * missing + list(forward.input_shape)
        if moved:
            input_shape.insert(1, input_shape.pop())
        indices = None if call.indices is None else standard(call.indices)
        return callers(_autograd.Backward.call(standard(x), indices, operator, input_shape))
    if call.weight is not None:
        return callers(_autograd.Convolution.call(standard(x), call.weight, call.bias, operator))
    if is_maximum:
        values, indices = map(callers, _autograd.Maximum.call(standard(x), operator))
        return (values, indices) if options["return_indices"] else values
    return callers(_autograd.Sum.call(standard(x), operator))


def _check_against(plan: _core.Plan, call: Call) -> None:
    """The call is planned anew, but must still be the one that its plan was made for."""
    problem, x = plan.problem, call.source
    weight_shape = None if call.weight is None else tuple(call.weight.shape)
    planned = (problem["dtype"], plan.input_shape, problem.get("weight_shape"))
    given = (dtype_name(x.dtype), tuple(x.shape), weight_shape)
    if given != planned:
        error = TypeError if given[0] != planned[0] else ValueError
        raise error(
            f"{call.operator.name}: the plan's type, shape and weight shape are {planned}, "
            f"got {given}"
        )
