"""`tilefold explain --sweep`: how a plan changes as one or two sizes do."""

import argparse
import itertools
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilefold._notation import OPERATORS, Call, format_shape
from tilefold.cli import _options
from tilefold.cli._output import check_chart, format_table, new_figure, save_figure

_MOST_VALUES = 256
_DEFAULT_VALUES = 64
_SPATIAL_AXES = ("depth", "height", "width")
_USES = ("core_use", "scratch_use")

Facts = dict[str, Any]  # A plan's `to_dict()`, or "error" alone.


@dataclass(frozen=True)
class Sweep:
    name: str
    values: Sequence[int]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        """Without a step, takes at most 64 values. A step of `x2` doubles."""
        number = "([0-9]{1,18})"
        match = re.fullmatch(f"([a-z0-9_.]+)={number}:{number}(?::(x?){number})?", text.lower())
        if not match:
            raise ValueError(
                f"--sweep {text}: write it as width=8:512, width=8:512:8 or width=8:512:x2"
            )
        name, first, last, multiplies = match[1], int(match[2]), int(match[3]), bool(match[4])
        step = int(match[5]) if match[5] else max(1, -((first - last) // (_DEFAULT_VALUES - 1)))
        if first > last or step < 1 + multiplies or (multiplies and first == 0):
            raise ValueError(f"--sweep {text}: the step must lead from the first value to the last")
        values: Sequence[int] = range(first, last + 1, step)
        if multiplies:
            powers = (first * step**power for power in itertools.count())
            values = list(itertools.takewhile(lambda value: value <= last, powers))
        if len(values) > _MOST_VALUES:
            raise ValueError(
                f"--sweep {text}: {len(values)} values, but the most is {_MOST_VALUES}"
            )
        return cls(name, values)


def _axis_names(call: Call) -> tuple[str, ...]:
    """The names of the last axes of the call's shape."""
    spatial = _SPATIAL_AXES[3 - call.spatial_axes :] if 1 <= call.spatial_axes <= 3 else ()
    return ("batch", "channels", *spatial)[-len(call.shape) :]


def _with_size(call: Call, name: str, value: int) -> Call | None:
    """The call with an axis or argument changed; None if it has none of that name."""
    axes = _axis_names(call)
    if name in axes:
        shape = list(call.shape)
        shape[axes.index(name) - len(axes)] = value
        return replace(call, shape=tuple(shape))
    argument, _, axis = name.partition(".")
    if argument not in OPERATORS[call.operator]:
        return None
    # A list stays a list, since it may be all that gives the number of spatial axes.
    old = call.arguments.get(argument)
    new: object = (value,) * len(old) if isinstance(old, tuple) else value
    if axis:
        if axis not in set(axes) & set(_SPATIAL_AXES) or old is None:
            raise ValueError(f"--sweep {name}: the call must give {argument}, and have that axis")
        sizes = list(old if isinstance(old, tuple) else (old,) * call.spatial_axes)
        sizes[_SPATIAL_AXES.index(axis) - 3] = value
        new = tuple(sizes)
    return replace(call, arguments={**call.arguments, argument: new})


def _plan_at(call: Call, point: dict[str, int], options: argparse.Namespace) -> Facts:
    figures = {}
    for name, value in point.items():
        if changed := _with_size(call, name, value):
            call = changed
        else:
            figures[name] = value
    try:
        return call.plan(_options.make_platform(options, **figures), options.template).to_dict()
    except (ValueError, TypeError) as refusal:
        return {"error": str(refusal)}


def _kind(facts: Facts) -> str:
    if "error" in facts:
        return "refused"
    return f"{facts['template']}: {facts['path']}" if "path" in facts else str(facts["template"])


def _format_line(sweep: Sweep, plans: Sequence[Facts]) -> str:
    return format_table(
        [
            {
                sweep.name: str(value),
                "template": _kind(facts),
                "tile": format_shape(facts.get("tile", ())),
                **{use.replace("_", " "): f"{facts[use]:.0%}" for use in _USES if use in facts},
                "reason": facts.get("error", ""),
            }
            for value, facts in zip(sweep.values, plans, strict=True)
        ]
    )


def _format_map(across: Sweep, down: Sweep, grid: Sequence[Sequence[Facts]]) -> str:
    kinds = sorted({_kind(facts) for line in grid for facts in line} - {"refused"})
    letters = dict(zip(kinds, string.ascii_uppercase, strict=False))
    width = max(len(down.name), len(str(down.values[-1])))
    lines = [f"{down.name:>{width}}  {across.name} from {across.values[0]} to {across.values[-1]}"]
    for value, line in zip(down.values, grid, strict=True):
        lines.append(f"{value:>{width}}  " + "".join(letters.get(_kind(f), ".") for f in line))
    legend = [f"{letter}  {kind}" for kind, letter in letters.items()]
    errors = [facts["error"] for line in grid for facts in line if "error" in facts]
    return "\n".join([*lines, "", *legend, *(f".  refused, as in: {text}" for text in errors[:1])])


def _draw(title: str, sweeps: Sequence[Sweep], grid: Sequence[Sequence[Facts]], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    figure = new_figure(11, 4.6 if len(sweeps) == 2 else 2.6)
    panels = figure.subplots(1, 1 + len(_USES), sharex=True, sharey=True)
    kinds = sorted({_kind(facts) for line in grid for facts in line} - {"refused"})
    palette = colormaps["tab10" if len(kinds) <= 10 else "tab20"]
    colours = {kind: palette(index) for index, kind in enumerate(kinds)}
    cells = [[colours.get(_kind(facts), (0, 0, 0, 0)) for facts in line] for line in grid]
    panels[0].imshow(cells, origin="lower", aspect="auto", interpolation="nearest")
    panels[0].set_title("template")
    for panel, use in zip(panels[1:], _USES, strict=True):
        shares = np.array([[facts.get(use, np.nan) for facts in line] for line in grid])
        image = panel.imshow(shares, origin="lower", aspect="auto", vmin=0, vmax=1)
        panel.set_title(use.replace("_", " "))
    figure.colorbar(image, ax=panels[1:], label="blank where a plan has no such figure")
    patches = [Patch(color=colour, label=kind) for kind, colour in colours.items()]
    figure.legend(handles=patches, loc="outside lower left", ncols=4, frameon=False)

    panels[0].set_yticks([])
    for axis, sweep in zip((panels[0].xaxis, panels[0].yaxis), sweeps, strict=False):
        places = range(0, len(sweep.values), -(-len(sweep.values) // 6))
        axis.set_ticks(places, [str(sweep.values[place]) for place in places])
        axis.set_label_text(sweep.name)
    figure.suptitle(title, fontsize=10, wrap=True)
    save_figure(figure, path)


def run(call: Call, options: argparse.Namespace) -> None:
    from tqdm import tqdm

    sweeps = [Sweep.parse(text) for text in options.sweep]
    names = [sweep.name for sweep in sweeps]
    if len(names) > 2 or len(set(names)) < len(names):
        raise ValueError(f"--sweep varies one size or two different ones, not {', '.join(names)}")
    figures = _options.make_platform(options).figures
    for name in names:
        if name not in figures and _with_size(call, name, 1) is None:
            known = (*_axis_names(call), *OPERATORS[call.operator], *figures)
            raise ValueError(f"--sweep {name}: the sizes here are {', '.join(known)}")
    if options.chart:
        check_chart(options.chart)

    # The first sweep runs across, so it is the last to vary.
    points = list(itertools.product(*(sweep.values for sweep in reversed(sweeps))))
    plans = [
        _plan_at(call, dict(zip(reversed(names), point, strict=True)), options)
        for point in tqdm(points, unit="plan", leave=False, disable=None, delay=1)
    ]
    if all("error" in facts for facts in plans):
        raise ValueError(plans[0]["error"])
    width = len(sweeps[0].values)
    grid = [plans[start : start + width] for start in range(0, len(plans), width)]

    title = f"{call} --platform {options.platform}"
    print(title, end="\n\n")
    print(
        _format_line(sweeps[0], plans)
        if len(sweeps) == 1
        else _format_map(sweeps[0], sweeps[1], grid)
    )
    if options.chart:
        _draw(title, sweeps, grid, options.chart)
