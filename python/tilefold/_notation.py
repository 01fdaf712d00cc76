"""The one line that names a call, on the command line, in case files and in reports:

    avg_pool 8x64x56x56 kernel_size=3x3 stride=2x2 --dtype bfloat16 --layout channels_last

This module reads and prints the words. Whether they make a valid call is the library's business.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tilefold
from tilefold import _core, _warp_dispatch

Shape = tuple[int, ...]

# A call names its weight by these: the shape, or the two parts that the input does not give.
_WEIGHT_KINDS = {"out_channels": "integer", "kernel_size": "extents", "weight_shape": "shape"}
_KINDS = {
    operator: kinds | (_WEIGHT_KINDS if operator in _core.WEIGHT_ORDERS else {})
    for operator, kinds in _core.OPTIONS.items()
    if operator in tilefold.__all__
}
# The names that each operator takes.
OPERATORS = {operator: tuple(kinds) for operator, kinds in _KINDS.items()}
WEIGHTED_OPERATORS = tuple(_core.WEIGHT_ORDERS)
IMAGE_OPERATORS = tuple(name for name, kinds in _KINDS.items() if "like" in kinds)
WARP_OPERATORS = _warp_dispatch.OPERATORS
MAXIMUM_OPERATORS = tuple(name for name, kinds in _KINDS.items() if "return_indices" in kinds)


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        raise ValueError("a whole number of at most 18 digits")
    return int(text)


def _real(text: str) -> float:
    number = re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text)
    if not number or not math.isfinite(float(text)):
        hint = " with a decimal point, not a comma; x parts several, as in 0.5x0.4"
        raise ValueError("a number" + (hint if "," in text else ", such as 0.5"))
    return float(text)


def _boolean(text: str) -> bool:
    if text not in ("0", "1", "false", "true"):
        raise ValueError("0, 1, false or true")
    return text in ("1", "true")


def _word(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_,-]*", text):
        raise ValueError("a word")
    return text


def _per_axis(parse: Callable[[str], object]) -> Callable[[str], object]:
    def parse_list(text: str) -> object:
        items = re.split("[x\N{MULTIPLICATION SIGN}]", text)
        if len(items) == 1:
            return parse(text)
        try:
            return tuple(map(parse, items[:1] if items[1:] == [""] else items))
        except ValueError as error:
            raise ValueError(f"{error}, on each side of an x") from None

    return parse_list


def _integer_or_none(text: str) -> int | None:
    return None if text == "none" else _integer(text)


def _sides(text: str) -> int | tuple[int, int]:
    before, colon, after = text.partition(":")
    return (_integer(before), _integer(after)) if colon else _integer(text)


def _padding(text: str) -> object:
    if text == "same":
        return text
    padding = _per_axis(_sides)(text)
    if ":" not in text:
        return padding
    assert isinstance(padding, tuple)
    axes = padding if re.search("[x\N{MULTIPLICATION SIGN}]", text) else (padding,)
    return tuple(sides if isinstance(sides, tuple) else (sides, sides) for sides in axes)


def _weight_shape(text: str) -> Shape:
    shape = _per_axis(_integer)(text)
    if not isinstance(shape, tuple) or len(shape) < 3:
        raise ValueError("a shape of at least three axes")
    return shape


_LISTS: dict[str, Callable[[str], object]] = {
    "extents": _per_axis(_integer),
    "output_size": _per_axis(_integer_or_none),
    "factors": _per_axis(_real),
    "padding": _padding,
}
_PARSERS = _LISTS | {
    "reals": _per_axis(_real),
    "integer": _integer,
    "flag": _boolean,
    "choice": _word,
    "shape": _weight_shape,
    "real": _real,
    "dtype": _word,
}


def parse_operator(text: str) -> str:
    if text.lower() not in OPERATORS:
        raise ValueError(f"{text!r} is not an operator; they are {', '.join(OPERATORS)}")
    return text.lower()


def parse_shape(text: str) -> Shape:
    try:
        return tuple(map(_integer, re.split(r"\s*[x\N{MULTIPLICATION SIGN}]\s*", text.lower())))
    except ValueError:
        raise ValueError(f"{text!r} is not a shape such as 8x64x56x56") from None


def parse_arguments(operator: str, words: Iterable[str]) -> dict[str, Any]:
    """Reads `name=value` words, which semicolons or spaces separate."""
    arguments: dict[str, Any] = {}
    text = "=".join(part.strip() for part in " ".join(words).lower().split("="))
    for word in text.replace(";", " ").split():
        name, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f"{operator}: {word!r} is not of the form name=value")
        if name not in OPERATORS[operator]:
            raise ValueError(
                f"{operator}: there is no argument {name!r}; "
                f"they are {', '.join(OPERATORS[operator])}"
            )
        if name in arguments:
            raise ValueError(f"{operator}: {name} is given twice")
        try:
            arguments[name] = _PARSERS[_KINDS[operator][name]](value)
        except ValueError as error:
            raise ValueError(f"{operator}: {name} is {value!r}, but must be {error}") from None
    return arguments


def format_value(value: object, separator: str = "x") -> str:
    if isinstance(value, tuple):
        items = [format_value(item, ":") for item in value]
        return items[0] + "x" if len(items) == 1 else separator.join(items)
    if isinstance(value, bool):
        return str(int(value))
    return str(value).lower().removesuffix(".0")


def format_shape(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Call:
    operator: str
    shape: Shape  # The forward pass's input, as (batch, channels, spatial...) in any layout.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    layout: str = "channels_first"
    direction: str = "forward"
    model: str = field(default="", compare=False)  # A case file's name for the call.

    def __post_init__(self) -> None:
        if self.operator == "resize_image" and self.dtype == Call.dtype:
            object.__setattr__(self, "dtype", "uint8")  # Its only type.

    @classmethod
    def parse(cls, line: str) -> "Call":
        """Reads an operator, a shape and arguments; `argparse` reads the options that follow."""
        words = line.split()
        if len(words) < 2:
            raise ValueError(f"{line!r} is not a call such as: avg_pool 8x64x56x56 kernel_size=3x3")
        operator = parse_operator(words[0])
        return cls(operator, parse_shape(words[1]), parse_arguments(operator, words[2:]))

    @property
    def backward(self) -> bool:
        return self.direction == "backward"

    @property
    def spatial_axes(self) -> int:
        """As a list or the mode says; else the shape has batch and channel axes."""
        if self.operator in IMAGE_OPERATORS:
            return 2
        if "weight_shape" in self.arguments:
            return len(self.arguments["weight_shape"]) - 2
        lengths = [len(value) for value in self.arguments.values() if isinstance(value, tuple)]
        if lengths:
            return lengths[0]
        # `grid_sample` calls its modes "bilinear" and "bicubic" for volumes too.
        mode = "" if self.operator == "grid_sample" else self.arguments.get("mode", "")
        if "," in mode:
            return len(mode.removesuffix(",").split(","))
        return 2 if mode.startswith("bi") else 3 if mode.startswith("tri") else len(self.shape) - 2

    def keywords(self) -> dict[str, Any]:
        """The arguments for `tilefold.plan`, with a value for each axis wherever one is taken."""
        keywords = dict(self.arguments)
        if 1 <= self.spatial_axes <= 3:
            for name, value in self.arguments.items():
                if _KINDS[self.operator].get(name) in _LISTS and not isinstance(value, tuple | str):
                    keywords[name] = (value,) * self.spatial_axes
        if self.operator in _core.WEIGHT_ORDERS:
            sizes = keywords.pop("out_channels", None), keywords.pop("kernel_size", None)
            if "weight_shape" not in keywords:
                keywords["weight_shape"] = self._weight_shape(*sizes)
            elif sizes != (None, None):
                raise ValueError(f"{self.operator}: the weight gives out_channels and kernel_size")
        return keywords

    def _weight_shape(self, channels: int | None, kernel: Shape | int | None) -> Shape:
        if channels is None or kernel is None:
            raise ValueError(f"{self.operator}: give out_channels and kernel_size, or weight_shape")
        if isinstance(kernel, int) or len(kernel) >= len(self.shape):
            raise ValueError(
                f"{self.operator}: input {format_shape(self.shape)} must have a channel axis, "
                "and 1 to 3 spatial axes as kernel_size has"
            )
        groups = self.arguments.get("groups", 1)
        if groups < 1 or channels % groups:
            raise ValueError(
                f"{self.operator}: groups is {groups}, but must be positive and divide "
                f"out_channels, {channels}"
            )
        inputs = self.shape[-len(kernel) - 1]
        if _core.WEIGHT_ORDERS[self.operator] == "outputs_first":
            return (channels, inputs // groups, *kernel)
        return (inputs, channels // groups, *kernel)

    def plan(
        self, platform: "tilefold.Platform | str" = "cpu", template: str | None = None
    ) -> "tilefold.Plan":
        options: dict[str, Any] = {"layout": self.layout, **self.keywords()}
        if "dtype" in options:
            options["output_dtype"] = options["dtype"]
        options["dtype"] = self.dtype
        return tilefold.plan(
            self.operator,
            self.shape,
            backward=self.backward,
            platform=platform,
            template=template,
            **options,
        )

    def argument_words(self) -> list[str]:
        return [f"{name}={format_value(value)}" for name, value in self.arguments.items()]

    def __str__(self) -> str:
        words = [self.operator, format_shape(self.shape), *self.argument_words()]
        if self.dtype != replace(self, dtype=Call.dtype).dtype:
            words += ["--dtype", self.dtype]
        if self.layout != Call.layout:
            words += ["--layout", self.layout]
        if self.backward:
            words.append("--backward")
        return " ".join(words)
