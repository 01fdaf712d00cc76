"""The options that `explain` and `bench` share: which calls, and on what platform."""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tilefold
from tilefold._cases import VARIANTS, Case, parse_variant, read_cases
from tilefold._notation import (
    IMAGE_OPERATORS,
    OPERATORS,
    Call,
    parse_operator,
)
from tilefold.bench._decisions import DECISIONS


def add_call_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "call",
        nargs="+",
        help="a call such as: avg_pool 8x64x56x56 kernel_size=3x3 stride=2x2; or a case file",
    )
    group = parser.add_argument_group("which calls", "Commas join several values of an option.")
    group.add_argument("--dtype", help="float32, float16, bfloat16, float64, uint8, ...")
    group.add_argument("--layout", help="channels_first, channels_last")
    group.add_argument("--direction", help="forward, backward")
    group.add_argument(
        "--backward",
        action="store_const",
        const="backward",
        dest="direction",
        help="short for --direction backward",
    )
    group.add_argument("--operator", help="only a case file's rows of this operator")
    group.add_argument("--model", help="only a case file's rows whose model contains this text")

    group = parser.add_argument_group("platform")
    group.add_argument("--platform", default="cpu", help="cpu (the default), cuda or ascend950")
    group.add_argument(
        "--set",
        action="append",
        default=[],
        dest="figures",
        metavar="FIGURE=VALUE",
        help="override one of the platform's figures; may be repeated",
    )
    group.add_argument("--template", help="force this template")


def names_case_file(options: argparse.Namespace) -> bool:
    first, *others = options.call
    if others or first.lower().partition(" ")[0] in OPERATORS:
        return False
    return "." in first or Path(first).exists()


def _variants(case: Case, chosen: dict[str, list[str]], every: bool) -> Iterator[Call]:
    values = []
    for name, known in VARIANTS.items():
        if name in case.fixed:
            values.append([case.fixed[name]] if case.fixed[name] in chosen.get(name, known) else [])
        else:
            values.append(chosen.get(name, list(known if every and name != "dtype" else known[:1])))
    for dtype, layout, direction in itertools.product(*values):
        yield replace(case.call, dtype=dtype, layout=layout, direction=direction)


def select_calls(options: argparse.Namespace, *, every_variant: bool = False) -> list[Call]:
    """With `every_variant`, a case file's rows default to both layouts and both directions."""
    chosen = {
        name: [parse_variant(name, value) for value in getattr(options, name).split(",")]
        for name in VARIANTS
        if getattr(options, name)
    }
    if not names_case_file(options):
        return list(_variants(Case(Call.parse(" ".join(options.call)), {}), chosen, every=False))

    operators = [
        parse_operator(name.strip())
        for name in (options.operator or ",".join(OPERATORS)).split(",")
    ]
    models = [name.strip().casefold() for name in (options.model or "").split(",")]
    calls = [
        call
        for case in read_cases(Path(options.call[0]))
        if case.call.operator in operators
        and any(model in case.call.model.casefold() for model in models)
        for call in _variants(case, chosen, every_variant)
        if not (
            call.backward and call.operator in ("interpolate_conv", *DECISIONS, *IMAGE_OPERATORS)
        )
    ]
    if not calls:
        raise ValueError(f"{options.call[0]}: no row passes the filters")
    return calls


def platform_figures(options: argparse.Namespace) -> dict[str, Any]:
    usual = tilefold.Platform(options.platform).figures
    figures: dict[str, Any] = {}
    for word in options.figures:
        name, equals, value = (part.strip() for part in word.partition("="))
        if not equals:
            raise ValueError(f"--set {word}: write a figure and a value, such as l1_bytes=32768")
        is_number = value.removeprefix("-").isdecimal() and not isinstance(usual.get(name), str)
        figures[name] = int(value) if is_number else value
    return figures


def make_platform(options: argparse.Namespace, **more_figures: Any) -> tilefold.Platform:
    return tilefold.Platform(options.platform, **platform_figures(options) | more_figures)
