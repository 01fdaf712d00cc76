"""`tilefold bench`: time calls against other libraries and against the floor."""

import argparse
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import tilefold
from tilefold._notation import Call
from tilefold.bench._measure import Bench, installed_peers, limited_threads
from tilefold.bench._peers import PEERS, hold_peers_to_avx2
from tilefold.bench._workload import numpy_dtype
from tilefold.cli import _options, _report
from tilefold.cli._output import check_chart, write_csv
from tilefold.cli._writing import check_destination

_LEGEND = """\
Under a peer's name: its time as a multiple of ours. Of floor: our time as a multiple of the floor.
Into out: the same without allocating the result. Means are geometric."""


def add_options(parser: argparse.ArgumentParser) -> None:
    _options.add_call_options(parser)
    group = parser.add_argument_group("measuring")
    group.add_argument(
        "--peers", help=f"none, or some of {','.join(PEERS)}; by default all that are installed"
    )
    group.add_argument("--threads", type=int, help="for every side; by default one a core")
    group.add_argument(
        "--budget",
        type=float,
        default=0.5,
        metavar="SECONDS",
        help="for timing each row, all sides together (default: %(default)s)",
    )
    group.add_argument(
        "--min-megabytes",
        type=int,
        default=0,
        metavar="MB",
        help="raise each call's batch until its input and result are this large together",
    )
    group = parser.add_argument_group("results")
    group.add_argument("--csv", type=Path, metavar="FILE", help="write every row's times")
    group.add_argument("--chart", type=Path, metavar="FILE", help="draw them (.png, .svg or .pdf)")


def _peers(text: str | None) -> list[str]:
    if text is None:
        return installed_peers()
    names = [name.strip() for name in text.lower().split(",") if name.strip() != "none"]
    for name in names:
        if name not in PEERS:
            raise ValueError(f"{name!r} is not a peer; they are {', '.join(PEERS)}")
    return names


def _make_bench(options: argparse.Namespace) -> Bench:
    cores = len(os.sched_getaffinity(0))
    threads = cores if options.threads is None else options.threads
    if not 1 <= threads <= 1024:
        raise ValueError(f"--threads is {threads}, but must be from 1 to 1024")
    if not 0 <= options.budget < math.inf:
        raise ValueError(f"--budget is {options.budget}, but must be 0 seconds or more")
    figures = _options.platform_figures(options)
    if options.platform == "cpu":
        figures.setdefault("cores", threads)
    platform = tilefold.Platform(options.platform, **figures)
    if options.platform == "cuda":
        from tilefold.bench._measure_cuda import CudaBench

        if options.peers not in (None, "pytorch"):
            raise ValueError("--platform cuda is timed against PyTorch alone")
        return CudaBench(platform, threads, options.budget, ["pytorch"], options.template)
    bench = Bench(
        platform,
        threads,
        options.budget,
        _peers(options.peers),
        options.template,
        held_to_avx2=figures.get("target", os.environ.get("TILEFOLD_TARGET")) == "avx2",
    )
    if bench.held_to_avx2:
        hold_peers_to_avx2(with_torch=bench.with_torch)
    return bench


def _enlarged(call: Call, megabytes: int) -> Call:
    # The forward pass in this type has the same shapes, and is never refused for its type.
    dtype = "int64" if call.operator.endswith("_labels") else Call.dtype
    plan = Call(call.operator, call.shape, call.arguments, dtype).plan()
    elements = math.prod(plan.input_shape) + math.prod(plan.output_shape)
    if elements == 0 or len(call.shape) != call.spatial_axes + 2:
        return call
    factor = math.ceil(megabytes * 10**6 / (elements * numpy_dtype(call.dtype).itemsize))
    return replace(call, shape=(call.shape[0] * max(factor, 1), *call.shape[1:]))


def _describe(bench: Bench) -> str:
    target = bench.platform.figures.get("target", bench.platform.name)
    peers = [f"{PEERS[name].title} {PEERS[name].version()}" for name in bench.peers]
    held = [PEERS[name].title for name in bench.peers if name in ("pytorch", "onednn", "openvino")]
    if bench.held_to_avx2 and held:
        peers.append(f"{' and '.join(held)} held to AVX2")
    versions = ", ".join([f"tilefold {tilefold.__version__} ({target})", *peers])
    return f"{bench.hardware()}; {versions}"


def run(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    calls = _options.select_calls(options, every_variant=True)
    calls = [_enlarged(call, options.min_megabytes) for call in calls]
    if options.csv:
        check_destination(options.csv)
    if options.chart:
        check_chart(options.chart)
    bench = _make_bench(options)
    if len(calls) == 1:
        calls[0].plan(bench.platform, bench.template)  # With one call, a refusal is an error.
    title = _describe(bench)

    rows = []
    tqdm.monitor_interval = 0  # Its thread would wake during the timing.
    with limited_threads(bench.threads, with_torch=bench.with_torch):
        try:
            for call in tqdm(calls, unit="row", leave=False, disable=None):
                rows.append(bench.measure(call))
        except KeyboardInterrupt:
            if not rows:
                raise
            print(f"Stopped after {len(rows)} of {len(calls)} rows.", file=sys.stderr)
        if any(row.multiply_adds for row in rows):
            title += f"; sgemm {2e-9 * bench.sgemm_rate:.0f} GFLOP/s"

    summary = _report.format_summary(rows) if len(rows) > 1 else ""
    print(*filter(None, (title, _report.format_rows(rows), summary, _LEGEND)), sep="\n\n")
    if options.csv:
        records = [_report.record(row) for row in rows]
        records[0]["setup"] = title
        write_csv(options.csv, records)
    if options.chart and any(row.seconds for row in rows):
        _report.draw_chart(rows, title, options.chart)
    if wrong := [row for row in rows if row.wrong]:
        print("Wrong results:", *(row.call for row in wrong), sep="\n  ", file=sys.stderr)
    return 1 if wrong or len(rows) < len(calls) or not any(row.seconds for row in rows) else 0
