"""Transposed convolution on batches of short rows, with the n2h template and without."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import tilefold
from tilefold._cases import VARIANTS
from tilefold.bench import Call, limited_threads, read_cases, time_templates
from tilefold.cli._output import format_seconds, format_table

CALLS = (
    "conv_transpose 4096x8x6 out_channels=8 kernel_size=3 stride=2",
    "conv_transpose 2000x32x10 out_channels=32 kernel_size=4 stride=2",
    "conv_transpose 1024x128x4 out_channels=64 kernel_size=6 stride=3",
    "conv_transpose 3000x64x1 out_channels=32 kernel_size=4 stride=4",
    "conv_transpose 1024x24x48 out_channels=96 kernel_size=7 stride=1",
    "conv_transpose 256x16x20 out_channels=4 kernel_size=8 stride=4",
)


def measure(call: Call, platform: tilefold.Platform, budget: float) -> dict[str, str]:
    facts = call.plan(platform).to_dict()
    # Off is the best of the rest; simt is never that, and takes long to time.
    names = [name for name in (facts["template"], *facts["refusals"]) if name != "simt"]
    seconds = time_templates(call, names, platform, budget)
    on = seconds.pop("n2h", None)
    off = min(seconds.values(), default=None)
    return {
        "chosen": facts["template"],
        "n2h on": format_seconds(on) if on else "",
        "off": format_seconds(off) if off else "",
        "gain": f"{off / on:.2f}x" if on and off else "",
        "call": str(call),
        "refused": "" if on else facts["refusals"]["n2h"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", type=Path, nargs="?", help="a case file, in place of our own calls"
    )
    parser.add_argument("--model", default="", help="only its rows whose model contains this")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--budget", type=float, default=1, help="seconds for each row")
    options = parser.parse_args()
    calls = list(map(Call.parse, CALLS))
    if options.cases:
        calls = [
            case.call for case in read_cases(options.cases) if options.model in case.call.model
        ]
    platform = tilefold.Platform(cores=options.threads)
    with limited_threads(options.threads, with_torch=False):
        rows = [
            measure(replace(call, layout=layout), platform, options.budget)
            for layout in VARIANTS["layout"]
            for call in calls
            if call.operator == "conv_transpose"
        ]
    print(format_table(rows))


if __name__ == "__main__":
    main()
