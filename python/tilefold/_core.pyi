"""The compiled module. It is private: see python/bindings for its source."""

from collections.abc import Sequence
from typing import Any, final

from tilefold._types import Figure, Layout, Shape

__version__: str

#: For each operator, the kind of each argument, in its function's order. "flag", "integer", "real",
#: "dtype" and "choice" take one value.
#: "extents" (integers), "factors" (reals), "output_size" (integers or
#: None) and "padding" (integers or pairs; also "same") take one for all axes, or one for each.
#: "reals" takes one to four numbers.
OPTIONS: dict[str, dict[str, str]]
#: For the operators that take a weight: "inputs_first" or "outputs_first".
WEIGHT_ORDERS: dict[str, str]

@final
class Operator:
    """An operator with its options. Immutable and picklable."""

    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> dict[str, Any]:
        """The public function's, by name: integers, tuples, strings and None."""

    @property
    def extensions(self) -> dict[str, Any]: ...
    def extended(self, **extensions: Any) -> Operator:
        """A copy with the extensions of src/ops/options.h. `onnx` takes a dict of its own."""

def operator(name: str, /, *positional: Any, **named: Any) -> Operator:
    """Takes the arguments that follow the arrays in the public function. None means the default."""

def run(
    operator: Operator,
    source: object,
    channel_axis: int | None = None,
    out: object = None,
    input_shape: Shape | None = None,
    indices: object = None,
    weight: object = None,
    bias: object = None,
    layout: Layout | None = None,
    below_autograd: bool = False,
    needs: Sequence[bool] | None = None,
    **operands: object,
) -> Any:
    """Plans and runs: backward if there is an `input_shape`. `layout` is that of a fresh result.

    Returns the result, a pair with `return_indices`, or NotImplemented if an array cannot be read
    directly, in which case nothing was done. A PyTorch kernel passes `below_autograd` to read
    tensors that need a gradient.
    """

def gradients(
    operator: Operator,
    grad: object,
    x: object,
    weight: object,
    needs: Sequence[bool],
    channel_axis: int | None = None,
    out: object = None,
    layout: Layout | None = None,
    below_autograd: bool = False,
) -> Any:
    """Of a transposed convolution's input, weight and bias; or NotImplemented, as for `run`."""

def run_together(calls: list[tuple[Plan, Any, Any]]) -> Any:
    """Runs each (plan, image, out). NotImplemented if some array cannot be read directly."""

def advise_huge_pages(fresh: object) -> None: ...
def set_huge_pages(enabled: bool) -> None: ...
def set_cache_limit(limit: int) -> int: ...
def clear_cache() -> None: ...
def require_cuda_device(operator_name: str, index: int, /) -> None:
    """Raises RuntimeError, with the cause, unless this build can use this device."""

@final
class MemoryTraffic:
    """The benchmarks' floor: reads and writes each cache line of flat uint8 arrays once."""

    def __init__(self, reads: list[Any], writes: list[Any], threads: int, /) -> None: ...
    def run(self) -> None: ...

@final
class Platform:
    def __init__(self, name: str, figures: dict[str, Figure]) -> None: ...
    @property
    def figures(self) -> dict[str, Any]: ...

@final
class PackedWeight: ...

@final
class Plan:
    def __init__(
        self,
        operator: Operator,
        input_shape: Shape,
        dtype: str,
        layout: Layout | None = None,
        backward: bool = False,
        platform: Platform | None = None,
        template: str | None = None,
        weight_shape: Shape | None = None,
        channel_axis: int | None = None,
        output_region: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        """With `output_region`, a (begin, end) on each spatial axis, plans only that part.

        `run` then takes the part `input_region` of the input.
        """

    def run(
        self,
        source: object,
        out: object = None,
        indices: object = None,
        weight: object = None,
        bias: object = None,
        layout: Layout | None = None,
        below_autograd: bool = False,
        needs: Sequence[bool] | None = None,
        **operands: object,
    ) -> Any:
        """Returns what the function `run` does."""

    def pack_weight(self, weight: object) -> Any: ...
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
    def refusals(self) -> dict[str, str]: ...
    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def output_dtype(self) -> str: ...
    @property
    def input_region(self) -> tuple[tuple[int, int], ...]: ...
