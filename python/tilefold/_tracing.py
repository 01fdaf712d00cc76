"""The one question whether PyTorch must see a call, asked before any of it reaches C++.

A tracer cannot see C++ read a tensor's memory, and would record the result as a constant. Reading
a symbolic size would fix it for good. `torch.compile` follows this code, so it is plain Python.
"""

import sys
from typing import Literal

from numpy import ndarray

from tilefold import _torch_private as private

Watcher = Literal[
    "dynamo",  # Follows Python code, for `torch.compile` and `fuse`.
    "tracer",  # Records operators, for `make_fx`, export, and the stage after Dynamo.
    "mode",  # Any dispatch mode: a tracer, fake tensors, a counter of operations.
    "export",
    "fx",  # `torch.fx.symbolic_trace`.
    "jit",
    "transform",  # Of `torch.func`, and forward-mode derivatives.
    "subclass",
    "autocast",
]

#: These must see every call.
RECORDERS: tuple[Watcher, ...] = ("dynamo", "mode")
#: These also have a say in the type of a result that the call allocates.
OF_NEW_RESULT: tuple[Watcher, ...] = (*RECORDERS, "subclass")
OF_NEW_PRODUCT: tuple[Watcher, ...] = (*OF_NEW_RESULT, "autocast")


def is_watched(*operands: object, by: tuple[Watcher, ...] = RECORDERS) -> bool:
    """Whether some operand is a tensor that one of these watches. Without operands, any tensor."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    has_tensor = len(operands) == 0  # Dynamo 2.9 cannot follow `not` of a tuple of tensors.
    for operand in operands:
        if operand is None or type(operand) is ndarray:
            continue
        # Another thread may be halfway through importing PyTorch.
        if not isinstance(operand, getattr(torch, "Tensor", ())):
            continue
        if torch.compiler.is_dynamo_compiling():
            return "dynamo" in by
        has_tensor = True
        if "subclass" in by and type(operand) not in (torch.Tensor, torch.nn.Parameter):
            return True
        if "transform" in by and private.is_legacy_batched(operand):
            return True
    if not has_tensor:
        return False
    if len(operands) == 0 and torch.compiler.is_dynamo_compiling():
        return "dynamo" in by
    # Tracers above autograd have a stack of their own, which is slower to ask about.
    if private.count_dispatch_modes() or (
        private.function_mode_enabled() and private.includes_key(torch.DispatchKey.PreDispatch)
    ):
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if "mode" in by or ("tracer" in by and get_proxy_mode() is not None):
            return True
        if "export" in by and torch.compiler.is_exporting():
            return True
    if "transform" in by and (private.current_transform() or private.in_forward_mode()):
        return True
    if "autocast" in by and private.any_autocast_enabled():
        return True
    if "fx" in by and private.is_fx_tracing():
        return True
    # Later releases of PyTorch drop `torch.jit`.
    return "jit" in by and bool(getattr(getattr(torch, "jit", None), "is_tracing", bool)())
