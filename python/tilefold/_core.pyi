# Written by `make format`, from python/bindings/module.cc.
from typing import Any

OPTIONS: dict[str, Any]

WEIGHT_ORDERS: dict[str, Any]

class Operator:
    """An operator with its options. Immutable and picklable."""

    @property
    def name(self) -> str: ...

    @property
    def arguments(self) -> dict[str, Any]: ...

    @property
    def extensions(self) -> dict[str, Any]: ...

    def extended(self, **kwargs: Any) -> Operator:
        """
        A copy with the extensions of src/ops/options.h. `onnx` takes a dict of its own.
        """

    def __getstate__(self) -> tuple[Any, ...]: ...

    def __setstate__(self, arg: tuple[Any, ...], /) -> None: ...

def operator(arg0: Any, /, *positional: Any, **named: Any) -> Operator:
    """
    Takes the arguments that follow the arrays in the public function. None means the default.
    """

def run(operator: Operator, source: Any, channel_axis: Any = None, out: Any = None, input_shape: Any = None, indices: Any = None, weight: Any = None, bias: Any = None, layout: Any = None, below_autograd: bool = False, needs: Any = None, **operands: Any) -> Any:
    """
    Plans and runs: backward if there is an `input_shape`. `layout` is that of a fresh result.

    `operands` are any others that the plan lists, and `needs` has a flag for each of its results.
    Returns the result, a tuple of several, or NotImplemented if an array cannot be read directly,
    in which case nothing was done. A PyTorch kernel passes `below_autograd` to read tensors that
    need a gradient.
    """

def gradients(operator: Operator, grad: Any, x: Any, weight: Any, needs: Any, channel_axis: Any = None, out: Any = None, layout: Any = None, below_autograd: bool = False) -> Any: ...

class Platform:
    def __init__(self, name: Any, figures: dict[str, Any]) -> None: ...

    @property
    def figures(self) -> dict[str, Any]: ...

class PackedWeight:
    """A copy of a convolution's weight, in the order that one plan reads."""

class Plan:
    def __init__(self, operator: Operator, input_shape: Any, dtype: Any, layout: Any = None, backward: Any = False, platform: Platform | None = None, template: Any = None, weight_shape: Any = None, channel_axis: Any = None, output_region: Any = None) -> None:
        """
        With `output_region`, a (begin, end) on each spatial axis, plans only that part. `run` then
        takes the part `input_region` of the input.
        """

    def run(self, source: Any, out: Any = None, indices: Any = None, weight: Any = None, bias: Any = None, layout: Any = None, below_autograd: bool = False, needs: Any = None, **operands: Any) -> Any: ...

    def pack_weight(self, weight: Any) -> Any: ...

    def explain(self) -> str: ...

    @property
    def operator(self) -> Operator: ...

    @property
    def problem(self) -> dict[str, Any]: ...

    @property
    def template(self) -> str: ...

    @property
    def tuned(self) -> bool: ...

    @property
    def facts(self) -> dict[str, Any]: ...

    @property
    def refusals(self) -> dict[str, Any]: ...

    @property
    def input_shape(self) -> tuple[Any, ...]: ...

    @property
    def output_shape(self) -> tuple[Any, ...]: ...

    @property
    def output_dtype(self) -> str: ...

    @property
    def input_region(self) -> tuple[Any, ...]: ...

def advise_huge_pages(arg: Any, /) -> None: ...

def run_together(arg: list[Any], /) -> Any:
    """
    Runs each (plan, image, out), where an image may be a JPEG's path or bytes. Returns the indices
    of the files that gave no pixels, or NotImplemented if some array cannot be read directly.
    """

def jpeg_size(file: str | bytes) -> tuple[int, int] | None:
    """
    The height and width, or None unless it is a plain JPEG with a sound header.
    """

class MemoryTraffic:
    def __init__(self, arg0: list[Any], arg1: list[Any], arg2: int, /) -> None: ...

    def run(self) -> None: ...

def set_huge_pages(enabled: bool) -> None: ...

def clear_cache() -> None: ...

def set_cache_limit(limit: Any) -> int: ...

def require_cuda_device(arg0: str, arg1: int, /) -> None: ...

__version__: str
