"""Benchmarks of the functions that resize and then decide: PyTorch's ways, and the judging."""

from collections.abc import Callable
from typing import Any

LOSS = "interpolate_cross_entropy"
#: Of labels that a benchmark draws. PyTorch's way needs a mask for each.
LABELS = 16

# Scores that tie to within rounding may go either way, and PyTorch rounds 16-bit ones first.
_MOST_DIFFERING = {"float16": 0.02, "bfloat16": 0.1}
_MOST_DIFFERING_OTHERWISE = 1e-4


def _argmax(x: Any, dtype: str = "int64", **resize: Any) -> Any:
    import torch

    return torch.nn.functional.interpolate(x, **resize).argmax(1).to(getattr(torch, dtype))


def _threshold(x: Any, threshold: float = 0.0, packed: bool = False, **resize: Any) -> Any:
    from torch.nn import functional

    from tilefold.torch._export.standard import packed_bits

    flags = functional.interpolate(x, **resize) > threshold
    return packed_bits(flags) if packed else flags


def _labels(labels: Any, **resize: Any) -> Any:
    from torch.nn import functional

    masks = functional.one_hot(labels.flatten(0, 1).long(), LABELS).movedim(-1, 1).float()
    return _argmax(masks, **resize).unflatten(0, labels.shape[:2]).to(labels.dtype)


def _cross_entropy(
    x: Any, target: Any, size: Any, mode: str, align_corners: bool | None = None, **loss: Any
) -> Any:
    from torch.nn import functional

    loss.pop("target_dtype", None)
    resized = functional.interpolate(x, size, mode=mode, align_corners=align_corners or None)
    return functional.cross_entropy(resized, target.long(), **loss)


#: PyTorch's way to each, for tensors with a batch axis.
PYTORCHS_WAYS: dict[str, Callable[..., Any]] = {
    "interpolate_argmax": _argmax,
    "interpolate_threshold": _threshold,
    "interpolate_labels": _labels,
    LOSS: _cross_entropy,
}
#: These give integers or bool, and have no backward pass.
DECISIONS = tuple(name for name in PYTORCHS_WAYS if name != LOSS)


def disagreement(result: Any, expected: Any, dtype: str) -> str | None:
    """How two arrays of decisions differ by more than near ties explain."""
    if result.shape != expected.shape:
        return f"the shape is {result.shape}, not {expected.shape}"
    differing = int((result != expected).sum())
    # Labels tie exactly and often, and then PyTorch's rounding decides.
    share = 0.02 if "int" in dtype else _MOST_DIFFERING.get(dtype, _MOST_DIFFERING_OTHERWISE)
    allowed = 1 + int(share * int((expected == expected).sum()))
    return None if differing <= allowed else f"{differing} differ, where {allowed} may"
