"""Puts tilefold in the place of aten's kernels, below autograd, autocast and `torch.func`.

Those layers therefore work as they always do. A call that tilefold declines goes to the kernel
that was there before.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilefold.torch._operators import CONVOLUTION, CONVOLUTION_BACKWARD, RESAMPLING, Operator
from tilefold.torch._routes import run

Kernel = Callable[..., Any]

_lock = threading.Lock()
_devices: tuple[str, ...] = ()
_library: torch.library.Library | None = None


def served() -> tuple[str, ...]:
    """The dispatch keys of the devices whose kernels are replaced."""
    return _devices


def serve(devices: tuple[str, ...]) -> None:
    """Replaces the kernels of exactly these devices."""
    global _devices, _library
    with _lock:
        if devices == _devices:
            return
        if _library is not None:
            _library._destroy()  # type: ignore[no-untyped-call]
        _devices, _library = (), None
        if devices:
            _devices, _library = devices, _replace_kernels(devices)


def _replace_kernels(devices: tuple[str, ...]) -> torch.library.Library:
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(
            "tilefold.torch needs torch.library.get_kernel, which came with PyTorch 2.9; "
            f"this is PyTorch {torch.__version__}"
        )

    def original(operator: Operator, device: str) -> Kernel:
        return torch.library.get_kernel(operator.overload, device).call_boxed

    # cuDNN's convolutions are the faster ones, so they never pass through Python.
    kernels = [
        (operator.name, _convolution_kernel(operator, flag, original(operator, "CPU")), "CPU")
        for operator, flag in ((CONVOLUTION, 6), (CONVOLUTION_BACKWARD, 7))
    ]
    for name, operator in RESAMPLING.items():
        if operator.composite:
            # With a kernel for a device it would be composite no more, and export would keep it.
            kernel = _composite_kernel(operator, original(operator, "CPU"), devices)
            kernels.append((name, kernel, "CompositeImplicitAutograd"))
            continue
        kernels += [
            (name, _kernel(operator, original(operator, device)), device)
            for device in devices
            if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", device)
        ]
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel, key in kernels:
            library.impl(name, kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]
    return library


def _kernel(operator: Operator, original: Kernel) -> Kernel:
    def kernel(keys: Any, *arguments: Any) -> Any:
        result = run(operator, arguments)
        return original(keys, *arguments) if result is None else result

    return kernel


def _convolution_kernel(operator: Operator, transposed_at: int, original: Kernel) -> Kernel:
    def kernel(keys: Any, *arguments: Any) -> Any:
        result = run(operator, arguments) if arguments[transposed_at] else None
        return original(keys, *arguments) if result is None else result

    return kernel


def _composite_kernel(operator: Operator, original: Kernel, devices: tuple[str, ...]) -> Kernel:
    """Max pooling, before PyTorch adds the indices that only a derivative would need.

    This stands above autograd, so it serves only calls that no lower layer wants to see: no
    subclass, mode, transform or lazy negation. The others come back with indices.
    """
    key_set, key = torch._C.DispatchKeySet, torch._C.DispatchKey
    plain = key_set(key.ADInplaceOrView).raw_repr()
    for device in devices:
        for harmless in (device, f"Autograd{device}"):
            plain |= key_set(getattr(key, harmless)).raw_repr()

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        watched = (
            keys.raw_repr() & ~plain
            or (x.requires_grad and torch.is_grad_enabled())
            or forward_ad._current_level >= 0
        )
        result = None if watched else run(operator, (x, *arguments))
        return original(keys, x, *arguments) if result is None else result

    return kernel
