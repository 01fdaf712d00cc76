"""A benchmark's rows as a table, a summary, CSV records and a chart."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from tilefold._notation import Call, format_shape
from tilefold.bench._measure import FLOOR, OURS, OURS_INTO_OUT, OURS_SMALL_PAGES, Row
from tilefold.bench._peers import PEERS
from tilefold.cli._output import format_seconds, format_table, new_figure, printable, save_figure

_FAMILIES = (
    "average, nearest",
    "other resize, max",
    "convolution",
    "resize, convolution",
    "resize, decision",
)


def family(call: Call) -> str:
    if call.operator == "conv_transpose":
        return _FAMILIES[2]
    if call.operator == "interpolate_conv":
        return _FAMILIES[3]
    if call.operator.startswith("interpolate_"):
        return _FAMILIES[4]
    mode = call.arguments.get("mode", "nearest")
    return _FAMILIES[0] if "max" not in call.operator and "nearest" in mode else _FAMILIES[1]


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _label(call: Call) -> str:
    return f"{call.model} {format_shape(call.shape)}{' backward' * call.backward}".strip()


def over_best_peer(row: Row, side: str = OURS) -> float | None:
    return min((ratio for name in PEERS if (ratio := row.ratio(name, side))), default=None)


def over_best_in_layout(row: Row) -> float | None:
    """Leaves out oneDNN where it has a blocked layout, whose conversions are not timed."""
    is_blocked = row.call.layout == "channels_first" and row.call.shape[1] > 1
    names = [name for name in PEERS if name != "onednn" or not is_blocked]
    return min(filter(None, map(row.ratio, names)), default=None)


def format_rows(rows: Sequence[Row]) -> str:
    several_types = len({row.call.dtype for row in rows}) > 1
    return format_table(
        [
            {
                "model": row.call.model,
                "operator": " ".join([row.call.operator, row.call.arguments.get("mode", "")]),
                "input": format_shape(row.call.shape),
                "dtype": row.call.dtype if several_types else "",
                "layout": row.call.layout.removeprefix("channels_"),
                "pass": row.call.direction,
                "template": row.template,
                "time": format_seconds(row.seconds[OURS]) if row.seconds else "",
                **{peer.title: _times(row.ratio(name)) for name, peer in PEERS.items()},
                "of floor": _times(row.ratio(OURS, FLOOR)),
                "into out": _times(row.ratio(OURS_INTO_OUT, FLOOR)),
                "note": "; ".join(row.notes),
            }
            for row in rows
        ]
    )


def _groups(rows: Sequence[Row]) -> dict[tuple[str, str, str], list[Row]]:
    """The timed rows, by family, layout and type."""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: _FAMILIES.index(family(row.call))):
        if row.seconds:
            groups.setdefault((family(row.call), row.call.layout, row.call.dtype), []).append(row)
    return groups


# A title, a row's ratio, and which end of the ratios is the worst.
_FIGURES: tuple[tuple[str, Callable[[Row], float | None], Callable[..., Row]], ...] = (
    ("lead over PyTorch", lambda row: row.ratio("pytorch"), min),
    ("  without huge pages", lambda row: row.ratio("pytorch", OURS_SMALL_PAGES), min),
    ("lead over the best peer", over_best_peer, min),
    ("  in the same layout", over_best_in_layout, min),
    ("time, of the floor", lambda row: row.ratio(OURS, FLOOR), max),
    ("  into out=", lambda row: row.ratio(OURS_INTO_OUT, FLOOR), max),
    ("PyTorch's, of the floor", lambda row: row.ratio("pytorch", FLOOR), max),
)


def format_summary(rows: Sequence[Row]) -> str:
    tables = []
    for group, members in _groups(rows).items():
        lines = []
        for title, ratio_of, worst_of in _FIGURES:
            if ratios := [ratio for row in members if (ratio := ratio_of(row))]:
                worst = worst_of(filter(ratio_of, members), key=ratio_of)
                lines.append(
                    {
                        "; ".join(group).ljust(42): title,
                        "rows": str(len(ratios)),
                        "mean": _times(statistics.geometric_mean(ratios)),
                        "worst": _times(ratio_of(worst)),
                        "in": _label(worst.call),
                    }
                )
        tables.append(format_table(lines))
    return "\n\n".join(tables)


def record(row: Row) -> dict[str, object]:
    """The first columns are a case file's, so the CSV can be given to `bench` again."""
    call = row.call
    sides = (OURS, OURS_INTO_OUT, OURS_SMALL_PAGES, FLOOR, *PEERS)

    def rounded(value: float | None, scale: float = 1) -> float | None:
        return None if value is None else float(f"{value * scale:.5g}")

    return {
        "op": call.operator,
        "model": call.model,
        "input": format_shape(call.shape),
        "args": ";".join(call.argument_words()),
        "dtype": call.dtype,
        "layout": call.layout,
        "direction": call.direction,
        "family": family(call),
        "template": row.template,
        **{f"{side}_us": rounded(row.seconds.get(side), 1e6) for side in sides},
        "lead_over_pytorch": rounded(row.ratio("pytorch")),
        "of_floor": rounded(row.ratio(OURS, FLOOR)),
        "floor_bytes": row.floor_bytes,
        "multiply_adds": row.multiply_adds,
        "note": "; ".join(row.notes),
        "onednn_kernel": row.onednn_kernel,
    }


def draw_chart(rows: Sequence[Row], title: str, path: Path) -> None:
    """A dot for each row and side, at its time as a multiple of the floor."""
    groups = _groups(rows)
    sides = {OURS: ("tilefold", "#1f6fb2"), "pytorch": ("PyTorch", "#d9622b")}
    figure = new_figure(9, 1.7 + 0.75 * len(groups))
    axes = figure.subplots()
    for place, members in enumerate(groups.values()):
        for offset, (side, (name, colour)) in zip((-0.17, 0.17), sides.items(), strict=True):
            if ratios := [ratio for row in members if (ratio := row.ratio(side, FLOOR))]:
                mean, height = statistics.geometric_mean(ratios), place + offset
                label = None if name in axes.get_legend_handles_labels()[1] else name
                axes.plot(ratios, [height] * len(ratios), ".", color=colour, alpha=0.4)
                axes.plot(mean, height, "D", color=colour, markeredgecolor="white", label=label)
                axes.annotate(
                    f"{mean:.1f}x",
                    (mean, height),
                    xytext=(0, 6 if offset < 0 else -14),
                    textcoords="offset points",
                    horizontalalignment="center",
                    color=colour,
                )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(range(len(groups)), [f"{a}\n{b}, {c}" for a, b, c in groups])
    axes.set_ylim(len(groups) - 0.4, -0.6)
    axes.set_xlabel("Time as a multiple of the floor; less is better. Diamonds: geometric means.")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="best")
    figure.suptitle(printable(title), fontsize=9, wrap=True)
    save_figure(figure, path)
