"""Plans, which decide once how to run a call and can say why, and the platforms they are for."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilefold import _core, _images, _loss, _warp_dispatch
from tilefold._arguments import DivertedCall, dtype_name, signature_of
from tilefold._dispatch import divert, refuse, run_watched
from tilefold._tracing import OF_NEW_RESULT, RECORDERS, is_watched
from tilefold._types import AnyArray, Figure, Layout, Shape


class Platform:
    """The hardware figures that the planner reads.

    "cpu" is read from this machine, "cuda" from its GPU (or is an H100 if it has none), and
    "ascend950" is a profile. Keywords override any of `figures`; None means unknown.
    """

    __slots__ = ("_name", "_native", "_overrides")

    def __init__(self, name: str = "cpu", **figures: Figure) -> None:
        self._native = _core.Platform(name, figures)
        self._name = name
        self._overrides = figures

    @property
    def name(self) -> str:
        return self._name

    @property
    def figures(self) -> dict[str, Any]:
        return self._native.figures

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Platform):
            return NotImplemented
        return (self.name, self.figures) == (other.name, other.figures)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        overrides = "".join(f", {name}={value!r}" for name, value in self._overrides.items())
        return f"Platform({self.name!r}{overrides})"

    def __reduce__(self) -> tuple[Callable[[], "Platform"], tuple[()]]:
        # Only the overrides travel: another machine reads its own figures.
        return partial(Platform, self.name, **self._overrides), ()


class Plan:
    """How one call will run, from `plan`. Immutable, picklable, and safe to share among threads."""

    __slots__ = ("_backward", "_call", "_forced_template", "_native", "_platform")

    def __init__(
        self, native: _core.Plan, platform: Platform, backward: bool, forced_template: str | None
    ) -> None:
        self._native = native
        self._platform = platform
        self._backward = backward
        self._forced_template = forced_template
        # In plain values, since `torch.compile` cannot look into the native plan.
        operator = native.operator
        self._call = (
            (operator.name, *operator.arguments.values()),
            native.problem.get("channel_axis"),
            native.output_shape if backward else None,
            signature_of(native),
        )

    @property
    def template(self) -> str:
        """The name of the kernel template."""
        return self._native.template

    @property
    def platform(self) -> Platform:
        return self._platform

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape that a call takes: backward, that of the gradient."""
        return self._native.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape that a call returns."""
        return self._native.output_shape

    def __call__(
        self,
        x: AnyArray,
        weight: AnyArray | _core.PackedWeight | None = None,
        bias: AnyArray | None = None,
        *,
        indices: AnyArray | None = None,
        saved_input: AnyArray | None = None,
        out: AnyArray | tuple[AnyArray, ...] | None = None,
    ) -> Any:
        """Runs on arrays of the planned shape and type, with any strides.

        Call it as `p(x)`, `p(x, weight, bias)`, `p(grad)` or `p(grad, indices)`. It returns what
        the operator's function does. For a convolution, `p(grad, weight)` is the input's gradient,
        and with the forward pass's `saved_input` it returns those of the weight and the bias too.
        """
        if saved_input is not None:
            return self._all_gradients(x, weight, saved_input, out)
        second: Any = weight
        description, channel_axis, input_shape, signature = self._call
        if self._backward and indices is None and description[0] != "conv_transpose":
            indices, weight = second, None
        is_image = description[0] in _images.OPERATORS
        if is_image:
            _images.refuse_tracers(description[0], x)
        elif is_watched(
            x, indices, weight, bias, out, by=OF_NEW_RESULT if out is None else RECORDERS
        ):
            operands = (x, channel_axis, out, input_shape, indices, weight, bias)
            if (result := run_watched(description, *operands, planned=signature)) is not None:
                return result
        native = self._native
        result = native.run(x, out, indices, weight, bias)
        if result is not NotImplemented:
            return result
        if is_image:
            refuse(description[0], [("x", x)])
        return divert(
            DivertedCall(
                native.operator, x, channel_axis, out, input_shape, indices, weight, bias, native
            )
        )

    def _all_gradients(self, grad: Any, weight: Any, x: Any, out: Any) -> Any:
        result = NotImplemented
        if not is_watched(grad, weight, x, by=RECORDERS):
            result = self._native.run(grad, out, weight=weight, needs=(True,) * 3, saved_input=x)
        if result is NotImplemented:
            named = [("grad", grad), ("weight", weight), ("saved_input", x)]
            refuse(self._native.operator.name, named)
        return result

    def pack_weight(self, weight: AnyArray) -> _core.PackedWeight:
        """Copies a convolution's weight into the order that this plan reads.

        Pass the copy in place of the weight. Later changes to `weight` do not reach it.
        """
        packed: _core.PackedWeight = self._native.pack_weight(weight)
        if packed is NotImplemented:
            refuse(self._native.operator.name, [("weight", weight)])
        return packed

    def explain(self) -> str:
        """The template, why each other was refused, and the tiling, as text."""
        return self._native.explain()

    def to_dict(self) -> dict[str, Any]:
        """What `explain` says, as values that JSON can hold.

        "problem" has the arguments of `plan`, "platform" its name and figures, and "refusals" a
        reason for each template's name. The other keys depend on "template".
        """
        return {
            "problem": self._native.problem,
            "platform": {"name": self._platform.name, **self._platform.figures},
            "template": self.template,
            "refusals": self._native.refusals,
            **self._native.facts,
        }

    def __repr__(self) -> str:
        problem = self._native.problem
        direction = " backward" if self._backward else ""
        return (
            f"<Plan {problem['operator']}{direction} {self.input_shape} -> {self.output_shape}, "
            f"{problem['dtype']}, {self.template} on {self._platform.name}>"
        )

    def __reduce__(self) -> tuple[Callable[[], "Plan"], tuple[()]]:
        choices: dict[str, Any] = {"platform": self._platform, "template": self._forced_template}
        return partial(plan, **self._native.problem, **choices), ()


class _LossPlan(Plan):
    """Call it as `p(x, target, weight)` or `p(grad, x, target, weight)`; `weight` is optional."""

    __slots__ = ()

    def __call__(self, *operands: Any, weight: Any = None, out: Any = None) -> Any:  # type: ignore[override]
        needed = 3 if self._backward else 2
        if not needed <= len(operands) <= needed + (weight is None):
            raise TypeError(
                f"{_loss.NAME}: the plan takes {'grad, ' * self._backward}x, target and perhaps "
                f"weight, got {len(operands)} arguments"
            )
        x, target = operands[needed - 2 : needed]
        grad = _loss.as_gradient(operands[0], x) if self._backward else None
        weight = operands[-1] if len(operands) > needed else weight
        (_, *options), channel_axis, _, _ = self._call
        return _loss.apply(tuple(options), grad, x, target, weight, channel_axis, out, self._native)


class _WarpPlan(Plan):
    """Call it as `p(x, matrix)`, `p(x, grid)`, `p(grad, matrix)` or `p(grad, x, grid)`."""

    __slots__ = ()

    def __call__(  # type: ignore[override]
        self, *arrays: Any, displacement: Any = None, needs: Any = (True, True), out: Any = None
    ) -> Any:
        (name, *options), channel_axis, input_shape, signature = self._call
        has_grid = name == "grid_sample"
        names = ["grad"] * self._backward + ["x"] * (has_grid or not self._backward)
        names.append("grid" if has_grid else "matrix")
        if len(arrays) != len(names):
            raise TypeError(f"{name}: the plan takes {', '.join(names)}, got {len(arrays)} arrays")
        operands = dict(zip(names, arrays, strict=True))
        if not has_grid or displacement is not None:
            operands["displacement"] = displacement
        needs = needs if has_grid and self._backward else None
        return _warp_dispatch.apply(
            name,
            tuple(options),
            operands,
            channel_axis,
            out,
            needs,
            self._native,
            (signature, input_shape),
        )


def plan(
    operator: str,
    input_shape: Shape,
    dtype: Any = None,
    layout: Layout | None = None,
    backward: bool = False,
    platform: str | Platform = "cpu",
    template: str | None = None,
    *,
    weight_shape: Shape | None = None,
    channel_axis: int | None = None,
    **arguments: Any,
) -> Plan:
    """Plans a call of the function named `operator`, with its `arguments`, from shapes alone.

    `input_shape` is the forward pass's `x.shape` in both directions; an operator with a weight also
    needs `weight_shape`. `dtype` is a name, or a type of NumPy or PyTorch. `layout` is the order in
    memory to tune for: "channels_first", or by default with `channel_axis=-1` "channels_last".
    `template` forces a kernel template, and raises its reason if it refuses.

    The `dtype` of "interpolate_argmax" is `output_dtype` here. "interpolate_cross_entropy" needs
    its target's `size`, and `target_dtype` unless that is int64. `dtype` is float32 by default, or
    uint8 for "resize_image"; for "preprocess" it is the result's.

    "grid_sample" needs its grid's `size`. A warp's matrix is (n, n + 1) and it has no displacement,
    unless `square_matrix`, `batched_matrix`, `displacement_size`, `batched_displacement` or
    `displacement_dtype` say otherwise.
    """
    if not isinstance(platform, Platform):
        platform = Platform(platform)
    if "output_dtype" in arguments:
        arguments["dtype"] = dtype_name(arguments.pop("output_dtype"))
    for name in arguments.keys() & {"target_dtype", "displacement_dtype"}:
        arguments[name] = dtype_name(arguments[name])
    if dtype is None:
        dtype = "uint8" if operator == "resize_image" else "float32"
    # These functions take the channels last by default, and an image has at most four.
    is_image = operator in _images.OPERATORS and len(input_shape) > 2
    if is_image and channel_axis is None and input_shape[-3] > 4 >= input_shape[-1]:
        channel_axis = -1
    native = _core.Plan(
        _core.operator(operator, **arguments),
        input_shape,
        dtype_name(dtype),
        layout,
        backward,
        platform._native,
        template,
        weight_shape,
        channel_axis,
    )
    is_warp = operator in _warp_dispatch.OPERATORS
    kind = _WarpPlan if is_warp else _LossPlan if operator == _loss.NAME else Plan
    return kind(native, platform, backward, template)
