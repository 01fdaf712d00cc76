"""Puts tilefold in the place of aten's kernels, below autograd, autocast and `torch.func`.

Those layers therefore work as they always do. A call that tilefold declines goes to the kernel
that was there before.
"""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tilefold import _torch_private as private
from tilefold._tracing import is_watched
from tilefold.torch._overrides import grid_sample
from tilefold.torch._overrides.aten import CONVOLUTION, CONVOLUTION_BACKWARD, RESAMPLING, Operator
from tilefold.torch._overrides.routes import run

Kernel = Callable[..., Any]

_MOST_CALLS_AWAITING_BACKWARD = 4096


class _Thread(threading.local):
    def __init__(self) -> None:
        #: Inside `on_this_thread`, its argument.
        self.on_resize: Callable[[Tensor], None] | None = None
        #: The numbers of the autograd nodes that were made inside it, oldest first.
        self.nodes: deque[range] = deque(maxlen=_MOST_CALLS_AWAITING_BACKWARD)


_thread = _Thread()
_lock = threading.Lock()
_served: tuple[str, ...] = ()
_replaced: tuple[str, ...] = ()
_library: torch.library.Library | None = None


def served() -> tuple[str, ...]:
    """The dispatch keys of the devices whose calls are taken on every thread."""
    return _served


def serve(devices: tuple[str, ...]) -> None:
    """Takes the calls of exactly these devices."""
    global _served
    _replace(devices)
    _served = devices


def prepare() -> None:
    """Replaces the CPU's kernels by ones that hand calls back, outside `on_this_thread`.

    They stay until `serve` is called, since replacing kernels takes milliseconds.
    """
    if not _replaced:
        _replace(("CPU",))


@contextlib.contextmanager
def on_this_thread(on_resize: Callable[[Tensor], None]) -> Iterator[None]:
    """Takes the block's calls on the CPU, and later those of their backward pass."""
    prepare()
    outer, first = _thread.on_resize, private.next_node_number()
    _thread.on_resize = on_resize
    try:
        yield
    finally:
        _thread.on_resize = outer
        if outer is None and (nodes := range(first, private.next_node_number())):
            _thread.nodes.append(nodes)


def _is_wanted() -> bool:
    if _served or _thread.on_resize:
        return True
    if (node := private.running_node()) is None:
        return False
    number = private.number_of_node(node)
    return number in next((run for run in reversed(_thread.nodes) if run.start <= number), ())


def _replace(devices: tuple[str, ...]) -> None:
    global _replaced, _library
    with _lock:
        if devices == _replaced:
            return
        if _library is not None:
            private.destroy_library(_library)
        _replaced, _library = (), None
        if devices:
            _replaced, _library = devices, _replace_kernels(devices)


def _replace_kernels(devices: tuple[str, ...]) -> torch.library.Library:
    if not hasattr(torch.library, "get_kernel"):
        raise private.lacking("torch.library.get_kernel")

    def original(operator: Operator, device: str) -> Kernel:
        return torch.library.get_kernel(operator.overload, device).call_boxed

    # cuDNN's convolutions are the faster ones, so they never pass through Python.
    kernels = [
        (operator.name, _convolution_kernel(operator, flag, original(operator, "CPU")), "CPU")
        for operator, flag in ((CONVOLUTION, 6), (CONVOLUTION_BACKWARD, 7))
    ]
    kernels += [(name, _grid_sample_kernel(name), "CPU") for name in grid_sample.NAMES]
    for name, operator in RESAMPLING.items():
        if operator.composite:
            # With a kernel for a device it would be composite no more, and export would keep it.
            kernel = _composite_kernel(operator, original(operator, "CPU"), devices)
            kernels.append((name, kernel, "CompositeImplicitAutograd"))
            continue
        kernels += [
            (name, _kernel(operator, original(operator, device)), device)
            for device in devices
            if private.has_kernel(f"aten::{name}", device)
        ]
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel, key in kernels:
            # Dynamo would try to capture the kernel whenever code that it skips makes the call.
            skip = private.FrameAction.SKIP
            private.set_code_strategy(kernel.__code__, private.FrameExecStrategy(skip, skip))
            library.impl(name, kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]
    return library


def _kernel(operator: Operator, original: Kernel) -> Kernel:
    resizes = "upsample" in operator.name and not operator.name.endswith("_backward")

    def kernel(keys: Any, *arguments: Any) -> Any:
        if resizes and _thread.on_resize:
            _thread.on_resize(arguments[0])
        result = run(operator, arguments) if _is_wanted() else None
        return original(keys, *arguments) if result is None else result

    return kernel


def _convolution_kernel(operator: Operator, transposed_at: int, original: Kernel) -> Kernel:
    def kernel(keys: Any, *arguments: Any) -> Any:
        result = run(operator, arguments) if arguments[transposed_at] and _is_wanted() else None
        return original(keys, *arguments) if result is None else result

    return kernel


def _grid_sample_kernel(name: str) -> Kernel:
    original = torch.library.get_kernel(getattr(torch.ops.aten, name).default, "CPU").call_boxed

    def kernel(keys: Any, *arguments: Any) -> Any:
        result = grid_sample.run(name, arguments) if _is_wanted() else None
        return original(keys, *arguments) if result is None else result

    return kernel


def _composite_kernel(operator: Operator, original: Kernel, devices: tuple[str, ...]) -> Kernel:
    """Max pooling, before PyTorch adds the indices that only a derivative would need.

    This stands above autograd, so it serves only calls that no lower layer wants to see: no
    subclass, mode, transform or lazy negation. The others come back with indices.
    """
    key_set, key = torch.DispatchKeySet, torch.DispatchKey
    plain = key_set(key.ADInplaceOrView).raw_repr()
    for device in devices:
        for harmless in (device, f"Autograd{device}"):
            plain |= key_set(getattr(key, harmless)).raw_repr()

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        watched = (
            keys.raw_repr() & ~plain
            or (x.requires_grad and torch.is_grad_enabled())
            or is_watched(by=("transform",))
        )
        result = None if watched or not _is_wanted() else run(operator, (x, *arguments))
        return original(keys, x, *arguments) if result is None else result

    return kernel
