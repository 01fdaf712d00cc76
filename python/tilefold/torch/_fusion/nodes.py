"""What a single node of Dynamo's graph does.

The graph holds calls as the model wrote them, such as `F.interpolate` and `x.permute`, in the order
in which they run, writes in place included. Each node has a fake tensor with the shape, strides and
type of its result. Its sizes may be symbolic, and nothing here ties the graph to one of them.
"""

from __future__ import annotations

import builtins
import inspect
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.nn import functional

from tilefold import _core
from tilefold import _torch_private as private
from tilefold.torch._sizes import Options, fixed, for_each_axis

#: Each function that resizes, and the keywords of `F.interpolate` that it implies.
RESIZES: dict[Any, dict[str, Any]] = {
    functional.interpolate: {},
    functional.upsample: {},
    functional.upsample_nearest: {"mode": "nearest"},
    functional.upsample_bilinear: {"mode": "bilinear", "align_corners": True},
}
CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu"}
CONCATENATIONS = {"cat", "concat", "concatenate"}
RESHAPES = {"view", "reshape", "flatten"}
ACTIVATIONS = "relu|relu6|leaky_relu|elu|silu|gelu|mish|hardswish|hardtanh|sigmoid|tanh"
_WINDOWED = re.compile(r"((?:adaptive_)?(?:avg|max)_pool|conv_transpose)(\d)d(?:_with_indices)?")
_MODE_SWITCH = re.compile("grad_enabled|autocast|inference_mode|nesting|dual_level|tensors_hooks")


def value_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def constant(argument: Any) -> Any:
    """An option such as an axis, which may be symbolic. The graph then holds only for its value."""
    return fixed(map_arg(argument, value_of))


def is_number(argument: Any) -> bool:
    return isinstance(
        value_of(argument), int | float | torch.SymInt | torch.SymFloat | torch.SymBool
    )


def name_of(node: Node) -> str:
    """The method's name, or that of a function of PyTorch or Python; else the empty string."""
    if node.op == "call_method":
        return str(node.target)
    name = getattr(node.target, "__name__", "")
    spaces = (torch, functional, private.native_functions, operator, builtins)
    return name if any(vars(space).get(name) is node.target for space in spaces) else ""


def place_of(node: Node) -> str:
    """The module that made the call, as in "decoder.blocks.0.conv", or else the line."""
    if modules := node.meta.get("nn_module_stack"):
        path = list(modules.values())[-1][0]
        steps = re.findall(
            r"\w+",
            re.sub(
                r"^.*cell_contents|^\w+(\[.*?\])+|\._modules|\._original\b|\.__self__|getattr",
                "",
                path,
            ),
        )
        if steps:
            return ".".join(steps)
    lines = re.findall(r'File "(.+?)", line (\d+)', node.meta.get("stack_trace") or "")
    return f"{Path(lines[-1][0]).name}:{lines[-1][1]}" if lines else node.name


def arguments_of(node: Node, *names: str, **defaults: Any) -> dict[str, Any]:
    """The arguments of a call whose parameters are `names` and then `defaults`."""
    return {**defaults, **dict(zip([*names, *defaults], node.args, strict=False)), **node.kwargs}


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def between(first: Node, last: Node) -> Iterator[Node]:
    while (first := first.next) is not last:
        yield first


def operand_of(node: Node) -> Any:
    return node.args[0] if node.args else node.kwargs.get("input")


def resize_options(node: Node) -> dict[str, Any] | None:
    """The keywords of `F.interpolate`, if the node resizes."""
    if node.op != "call_function" or node.target not in RESIZES:
        return None
    assert callable(node.target)
    options = inspect.signature(node.target).bind(*node.args, **node.kwargs).arguments
    del options["input"]
    if any(
        isinstance(value_of(one), Tensor) for value in options.values() for one in listed(value)
    ):
        return None
    return {**options, **RESIZES[node.target]}


def padding_of(node: Node) -> dict[str, Any]:
    given = arguments_of(node, "input", "pad", mode="constant", value=None)
    return {name: given[name] for name in ("pad", "mode", "value")}


def windowed_call(node: Node) -> tuple[str, int, Options] | None:
    """Of a pooling or a transposed convolution: our operator, its spatial axes, and the arguments.

    tilefold's functions have PyTorch's parameters.
    """
    if not (match := _WINDOWED.fullmatch(name_of(node))):
        return None
    operands = ["input", "weight", "bias"] if match[1] == "conv_transpose" else ["input"]
    return match[1], int(match[2]), arguments_of(node, *operands, *_core.OPTIONS[match[1]])


def window_options(name: str, axes: int, given: Options) -> Options:
    """Those arguments as our operator takes them, with a value for each axis."""
    return {
        option: value if kind in ("flag", "integer") else for_each_axis(value, axes)
        for option, kind in _core.OPTIONS[name].items()
        if (value := given.get(option)) is not None and listed(value)
    }


def has_subclass(node: Node) -> bool:
    """Whether an operand is a tensor subclass with operators of its own."""
    return any(hasattr(value_of(operand), "__tensor_flatten__") for operand in node.all_input_nodes)


def same_sizes(some: Any, others: Any) -> bool:
    return len(some) == len(others) and all(
        statically_known_true(one == other) for one, other in zip(some, others, strict=True)
    )


def keeps_values(node: Node) -> bool:
    """Whether the result equals the operand, but perhaps for its strides."""
    if name_of(node) not in (*CASTS, "contiguous", "clone"):
        return False
    before, after = value_of(operand_of(node)), value_of(node)
    return isinstance(after, Tensor) and (before.dtype, before.device) == (
        after.dtype,
        after.device,
    )


def asks_for_size(node: Node) -> bool:
    if name_of(node) == "getattr":
        return node.args[1] in ("shape", "ndim", "dtype", "device")
    return name_of(node) in ("size", "dim", "numel")


def switches_mode(node: Node) -> bool:
    """Whether it enters or leaves a block such as `torch.no_grad()` or `torch.autocast()`."""
    return bool(_MODE_SWITCH.search(getattr(node.target, "__name__", "")))


def is_in_place(node: Node) -> bool:
    """Whether the call says so. Other calls may write too."""
    name = name_of(node)
    flagged = node.kwargs.get("inplace")
    if inspect.isfunction(node.target) and name:
        parameters = inspect.signature(node.target).parameters
        flagged = arguments_of(node, *parameters).get("inplace")
    return (
        bool(re.fullmatch(r".*[^_]_|i(add|sub|mul|truediv)|setitem", name))
        or node.kwargs.get("out") is not None
        or bool(flagged)
    )


def call_instead(node: Node, function: Any, *arguments: Any) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", function, arguments, {}
