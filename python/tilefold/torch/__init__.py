"""Runs an unchanged PyTorch model's pooling, resize and transposed convolution on tilefold.

Importing this module changes nothing; `enable()` does. `fuse(model)` also folds resizes into the
convolutions that read them, and so does `torch.compile(model, backend="tilefold")`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilefold.torch._fusion.capture import fuse
from tilefold.torch._overrides import kernels as _kernels
from tilefold.torch._report import Report, report

__all__ = ["Report", "disable", "enable", "enabled", "fuse", "report"]


def enable(*, cuda: bool = False) -> None:
    """Routes this process's calls through tilefold, on every thread, until `disable()`.

    CUDA tensors are taken only with `cuda=True`. Call it while no other thread runs a model.
    """
    _kernels.serve(("CPU", "CUDA") if cuda else ("CPU",))


def disable() -> None:
    """Gives all calls back to PyTorch."""
    _kernels.serve(())


@contextlib.contextmanager
def enabled(*, cuda: bool = False) -> Iterator[None]:
    """`enable()` for the length of a block, after which the earlier state returns."""
    before = _kernels.served()
    enable(cuda=cuda)
    try:
        yield
    finally:
        _kernels.serve(before)
