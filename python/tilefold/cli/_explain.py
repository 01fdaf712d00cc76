"""`tilefold explain`: the plan of one call, a row for each of many, or a sweep."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilefold._notation import Call, format_shape
from tilefold.cli import _options, _sweep
from tilefold.cli._output import format_table

# A share below which a plan is flagged.
_POOR_USE = {"core_use": 0.5, "scratch_use": 0.25}


def add_options(parser: argparse.ArgumentParser) -> None:
    _options.add_call_options(parser)
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="SIZE=FIRST:LAST[:STEP]",
        help="vary an axis of the input (batch, channels, depth, height, width), an argument or "
        "one axis of it (output_size.width), or a figure of the platform; give one or two",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the sweep's map")
    parser.add_argument("--json", action="store_true", help="print each plan's to_dict()")


def _row(call: Call, facts: Mapping[str, Any]) -> dict[str, str]:
    poor = [name for name, least in _POOR_USE.items() if facts.get(name, least) < least]
    if poor and facts["platform"]["name"] == "cpu":
        # A CPU's scratch shares the cache with the data, so the less of it the better.
        poor = [name for name in poor if name != "scratch_use"]
    return {
        "model": call.model,
        "template": facts.get("template", ""),
        "tile": format_shape(facts.get("tile", ())),
        **{
            name.replace("_", " "): f"{facts[name]:.0%}" if name in facts else ""
            for name in _POOR_USE
        },
        "flags": ", ".join(f"poor {name.replace('_', ' ')}" for name in poor),
        "call": str(call),
        "refused": facts.get("error", ""),
    }


def _explain_all(calls: Sequence[Call], options: argparse.Namespace) -> int:
    platform = _options.make_platform(options)
    plans: list[dict[str, Any]] = []
    for call in calls:
        try:
            plans.append(call.plan(platform, options.template).to_dict())
        except (ValueError, TypeError) as refusal:
            plans.append({"error": str(refusal)})
    if options.json:
        named = [{"call": str(call), **facts} for call, facts in zip(calls, plans, strict=True)]
        print(json.dumps(named, indent=2))
    else:
        rows = list(map(_row, calls, plans))
        flagged, refused = (sum(bool(row[name]) for row in rows) for name in ("flags", "refused"))
        print(format_table(rows))
        print(f"\n{len(rows)} calls on {options.platform}: {flagged} flagged, {refused} refused.")
    return 1 if all("error" in facts for facts in plans) else 0


def run(options: argparse.Namespace) -> int:
    calls = _options.select_calls(options)
    if options.sweep:
        if len(calls) > 1 or options.json:
            raise ValueError("--sweep takes one call, and no --json")
        _sweep.run(calls[0], options)
    elif options.chart:
        raise ValueError("--chart draws a sweep; add --sweep")
    elif len(calls) > 1 or _options.names_case_file(options):
        return _explain_all(calls, options)
    else:
        plan = calls[0].plan(_options.make_platform(options), options.template)
        print(json.dumps(plan.to_dict(), indent=2) if options.json else plan.explain())
    return 0
