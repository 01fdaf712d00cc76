"""`fuse`, and the modules and functions that it returns.

Pickles name `fuse` by this module's path, so the path must stay.
"""

from __future__ import annotations

import copy
import functools
import pkgutil
import types
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import fx, nn

from tilefold._tracing import Watcher, is_watched

Model = TypeVar("Model", bound=Callable[..., Any])

# These see the plain model.
_TRACERS: tuple[Watcher, ...] = ("dynamo", "tracer", "export", "jit", "fx")


def fuse(model: Model, *, cuda: bool = False) -> Model:
    """A faster form of a module or function, with its resizes folded into its convolutions.

    Its other pooling, resize and transposed convolution run as under `enable()`. A fused module is
    a second handle on the same parameters, buffers, hooks and `training` flag. The first call in
    each mode takes some seconds to capture a graph, which then serves other sizes and batches.
    `report()` lists each rewrite that was made or refused, and each resize that was not captured.

    On a GPU, 1x1 convolutions and linear layers move before their resize, in PyTorch's operators.
    With `cuda=True`, tilefold's kernels also serve CUDA resizes, and make the other rewrites.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"fuse: the model must be a module or a function, got {model!r}")
    if isinstance(model, getattr(getattr(torch, "jit", None), "ScriptModule", ())):
        return model
    if isinstance(model, nn.Module):
        return cast(Model, _second_handle(model, bool(cuda)))
    return cast(Model, _Fused(model, bool(cuda)))


class _Fused:
    """A fused function or method. A copy of a fused method is bound to the copy of its object."""

    __slots__ = ("__dict__", "__weakref__", "_captured", "_cuda", "_original")

    def __init__(self, original: Callable[..., Any], cuda: bool) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._cuda = original, cuda
        self.capture_anew()

    def capture_anew(self) -> None:
        # Imported here, so that only a program that fuses pays for Dynamo.
        from tilefold.torch._fusion.frames import Captured

        self._captured = Captured(self._original, self._cuda)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if is_watched(by=_TRACERS):
            return self._original(*arguments, **keywords)
        return self._captured.call(arguments, keywords)

    def __get__(self, instance: object, _owner: type | None = None) -> Any:
        """Lets `fuse` decorate a method."""
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        try:
            name = vars(self)["__qualname__"]
            is_decorated = pkgutil.resolve_name(f"{self.__module__}:{name}") is self
        except (KeyError, AttributeError, ImportError, ValueError):
            is_decorated = False
        return name if is_decorated else (partial(fuse, cuda=self._cuda), (self._original,))


class _Unregistered(nn.Module):
    """Stands before the model's class, whose hook might register a handle's class in its place."""

    def __init_subclass__(cls) -> None:
        pass


def _second_handle(model: nn.Module, cuda: bool) -> nn.Module:
    """Of a subclass, so that the model's own methods and the keys of its `state_dict` stay."""
    kind: Any = type(model)
    fuse_alike = partial(fuse, cuda=cuda)

    def method(name: str, own: Callable[..., Any]) -> Callable[..., Any]:
        inherited: Any = getattr(kind, name, None)

        # `DataParallel` makes other objects of the handle's class.
        @functools.wraps(inherited)
        def call(self: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
            if self is handle and not (isinstance(own, _Fused) and is_watched(by=_TRACERS)):
                return own(*arguments, **keywords)
            return inherited(self, *arguments, **keywords)

        return call

    def forward(*arguments: Any, **keywords: Any) -> Any:
        # A wrapper that was stored as the model's `forward` is what has called this one.
        if "forward" in model.__dict__:
            return type(model).forward(model, *arguments, **keywords)
        return model.forward(*arguments, **keywords)  # A GraphModule replaces its own.

    @functools.wraps(kind.__init__)
    def make_plain(self: nn.Module, /, *arguments: Any, **keywords: Any) -> None:
        """A module may build another of its own class, as a slice of a `Sequential` does."""
        object.__setattr__(self, "__class__", kind)
        kind.__init__(self, *arguments, **keywords)

    calls = {"__call__": _Fused(model, cuda), "forward": _Fused(forward, cuda)}

    def recompile() -> Any:
        for call in calls.values():
            call.capture_anew()  # PyTorch 2.9 does not notice that the code has changed.
        return cast(fx.GraphModule, model).recompile()

    members = {
        "__init__": make_plain,
        "__copy__": method("__copy__", lambda: fuse_alike(copy.copy(model))),
        **{name: method(name, call) for name, call in calls.items()},
        "__reduce_ex__": method("__reduce_ex__", lambda _protocol: (fuse_alike, (model,))),
        "__module__": kind.__module__,
    }
    # A GraphModule or a parametrized module copies itself, and would know nothing of the handle.
    if hasattr(kind, "__deepcopy__"):
        members["__deepcopy__"] = method(
            "__deepcopy__", lambda memo: fuse_alike(copy.deepcopy(model, memo))
        )
    if isinstance(model, fx.GraphModule):  # It stores the new code in its class.
        members["recompile"] = method("recompile", recompile)
    bases = (kind,) if isinstance(model, _Unregistered) else (_Unregistered, kind)
    handle: nn.Module = object.__new__(type(kind.__name__, bases, members))
    object.__setattr__(handle, "__dict__", model.__dict__)
    return handle
