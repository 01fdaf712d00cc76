"""`interpolate_argmax`, `interpolate_threshold` and `interpolate_labels` as PyTorch operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilefold.torch import _formats, _sizes
from tilefold.torch._operators import autograd, schemas

ARGMAX = "interpolate_argmax"


class _Decision(autograd.Sum):
    """Its result is integer or bool, so it has no derivative."""

    @classmethod
    def fake(cls, x: Tensor, *written: Any) -> Tensor:
        options = schemas.read(cls.operator, written)
        size = _sizes.output_size(options, x.shape[2:])
        if cls.operator == ARGMAX:
            return x.new_empty([x.shape[0], *size], dtype=getattr(torch, options["dtype"]))
        dtype = torch.bool if "threshold" in options else None
        if options.get("packed"):
            size[-1], dtype = (size[-1] + 7) // 8, torch.uint8
        return _formats.empty_result(x, [*x.shape[:2], *size], dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.mark_non_differentiable(output)

    @classmethod
    def jvp(cls, ctx: Any, tangent: Tensor, *_constants: Any) -> None:
        return None


for _name in (ARGMAX, "interpolate_threshold", "interpolate_labels"):
    autograd.define(_name, _Decision)
