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

from tilefold.torch._operators import CONVOLUTION, RESAMPLING, Operator
from tilefold.torch._routes import run

Kernel = Callable[..., Any]

_lock = threading.Lock()
_libraries: dict[str, torch.library.Library] = {}


def served() -> tuple[str, ...]:
    """The dispatch keys of the devices whose kernels are replaced."""
    return tuple(_libraries)


def serve(devices: tuple[str, ...]) -> None:
    """Replaces the kernels of exactly these devices."""
    with _lock:
        for device in set(_libraries) - set(devices):
            _libraries.pop(device)._destroy()  # type: ignore[no-untyped-call]
        for device in devices:
            if device not in _libraries:
                _libraries[device] = _replace_kernels(device)


def _replace_kernels(device: str) -> torch.library.Library:
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(
            "tilefold.torch needs torch.library.get_kernel, which came with PyTorch 2.9; "
            f"this is PyTorch {torch.__version__}"
        )
    wrappers = [(CONVOLUTION, device, _convolution_kernel)]
    for operator in RESAMPLING.values():
        if operator.composite:
            wrappers += [(operator, key + device, _composite_kernel) for key in ("", "Autograd")]
        elif torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator.name}", device):
            wrappers.append((operator, device, _kernel))
    # All originals come first: giving a composite operator a kernel changes its other entries.
    kernels = [
        (
            operator.name,
            wrap(operator, torch.library.get_kernel(operator.overload, key).call_boxed),
            key,
        )
        for operator, key, wrap in wrappers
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


def _convolution_kernel(operator: Operator, original: Kernel) -> Kernel:
    def kernel(keys: Any, *arguments: Any) -> Any:
        transposed = arguments[6]
        result = run(operator, arguments) if transposed else None
        return original(keys, *arguments) if result is None else result

    return kernel


def _composite_kernel(operator: Operator, original: Kernel) -> Kernel:
    """Max pooling, before PyTorch adds the indices that only a derivative would need.

    This stands above autograd, so it serves only calls that no lower layer wants to see: no
    subclass, mode, transform or lazy negation. The others come back with indices.
    """
    key_set, key = torch._C.DispatchKeySet, torch._C.DispatchKey
    plain = 0
    for harmless in (key.CPU, key.CUDA, key.AutogradCPU, key.AutogradCUDA, key.ADInplaceOrView):
        plain |= key_set(harmless).raw_repr()

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        watched = (
            keys.raw_repr() & ~plain
            or (x.requires_grad and torch.is_grad_enabled())
            or forward_ad._current_level >= 0
        )
        result = None if watched else run(operator, (x, *arguments))
        return original(keys, x, *arguments) if result is None else result

    return kernel
