"""`tilefold bench`: what it counts and checks. No test here asserts a time."""

import csv
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import tilefold
from command_line import error_of, output_of, run_command
from tilefold import _core
from tilefold._notation import Call
from tilefold.bench._floor import multiply_adds, needed_input_bytes
from tilefold.bench._measure import FLOOR, OURS, Bench, Row
from tilefold.bench._measure_cuda import CudaBench
from tilefold.bench._peers import PEERS, torch_runner
from tilefold.bench._timing import Side, time_sides
from tilefold.bench._workload import Workload
from tilefold.cli._report import format_summary

POOL = "avg_pool 2x8x12x12 kernel_size=2"
INFERENCE = "pytorch onednn onnxruntime openvino"


@pytest.mark.parametrize(
    ("line", "layout", "expected"),
    [
        ("avg_pool 2x4x32x32 kernel_size=2", "channels_first", 2 * 4 * 32 * 32 * 4),
        # Every other row, and all of each of its lines.
        ("interpolate 2x4x32x32 size=16x16", "channels_first", 2 * 4 * 16 * 32 * 4),
        # A position fills a line, so only a quarter of them are read.
        ("interpolate 2x16x32x32 size=16x16", "channels_last", 2 * 16 * 16 * 64),
        ("interpolate 1x1x32x32 size=8x8 mode=bilinear", "channels_first", 16 * 32 * 4),
        ("max_pool 1x3x1024 kernel_size=2 stride=64", "channels_first", 3 * 16 * 64),
        # Four planes share each line.
        ("avg_pool 1x64x2x2 kernel_size=1 stride=2", "channels_first", 16 * 64),
    ],
)
def test_the_floor_counts_only_needed_lines(line, layout, expected):
    assert needed_input_bytes(replace(Call.parse(line), layout=layout)) == expected


def test_the_floor_counts_only_products_that_land():
    # Padding cuts 2 of the 5 * 4 products along each axis.
    line = "conv_transpose 2x6x5x5 out_channels=8 kernel_size=4 stride=2 padding=1 groups=2"
    assert multiply_adds(Call.parse(line)) == 2 * 6 * 4 * 18 * 18


@pytest.mark.parametrize("threads", [1, 3])
def test_the_floor_touches_every_line_and_no_more(threads):
    memory = np.zeros((5003, 64), np.uint8)
    _core.MemoryTraffic([np.ones(64 * 77, np.uint8)], [memory[1:-1].ravel()], threads).run()
    assert memory[1:-1].any(axis=1).all()
    assert not memory[[0, -1]].any()


def test_sides_take_turns_and_a_disturbance_does_not_count(monkeypatch):
    now, calls = [0.0], []

    def side(name, seconds):
        def call():
            calls.append(name)
            now[0] += seconds * (5 if len(calls) < 4 else 1)

        return Side(call)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr("tilefold.bench._timing.wait_for_idle_threads", lambda: None)
    seconds = time_sides({"a": side("a", 2**-10), "b": side("b", 2**-9)}, 0.1)
    assert seconds == {"a": 2**-10, "b": 2**-9}
    assert "".join(calls).count("ab") == 3


@pytest.mark.parametrize(
    ("line", "changes", "peers"),
    [
        (f"{POOL} stride=1 padding=1 count_include_pad=0", {}, INFERENCE),
        (POOL, {"layout": "channels_last"}, "pytorch onednn openvino"),
        ("adaptive_avg_pool 2x8x12x12 output_size=1", {}, INFERENCE),
        ("adaptive_max_pool 2x8x12x12 output_size=5", {}, "pytorch openvino"),
        ("adaptive_avg_pool 2x8x12 output_size=5", {"direction": "backward"}, "pytorch"),
        ("max_pool 2x8x12x12 kernel_size=3 return_indices=1", {}, "pytorch"),
        ("max_pool 2x16x12x12 kernel_size=3", {"direction": "backward"}, "pytorch onednn"),
        (
            "max_pool 2x8x12 kernel_size=3",
            {"direction": "backward", "dtype": "bfloat16"},
            "pytorch",
        ),
        (
            "interpolate 2x3x12x12 size=7x30 mode=bicubic",
            {},
            "pytorch onnxruntime openvino opencv",
        ),
        ("interpolate 2x3x9x9 size=18", {"layout": "channels_last"}, f"{INFERENCE} opencv"),
        ("interpolate 2x8x9x9 size=14 mode=bilinear", {"direction": "backward"}, "pytorch onednn"),
        ("interpolate 1x3x30x30 size=7 mode=bilinear antialias=1", {"dtype": "uint8"}, "pytorch"),
        ("interpolate_conv 2x8x5 out_channels=2 kernel_size=3 size=14 mode=linear", {}, "pytorch"),
        ("interpolate 1x2x5x5x5 size=7 mode=tricubic", {"direction": "backward"}, ""),
        ("conv_transpose 1x4x9 out_channels=2 kernel_size=4 stride=2", {}, INFERENCE),
        ("conv_transpose 2x4x9 out_channels=6 kernel_size=4", {"direction": "backward"}, "pytorch"),
        ("interpolate_cross_entropy 2x5x4x4 size=9x9", {"direction": "backward"}, "pytorch"),
        (
            "conv_transpose 1x32x5x5 out_channels=32 kernel_size=3 stride=2 padding=1 "
            "output_padding=1 groups=2",
            {"layout": "channels_last"},
            "pytorch onednn openvino",
        ),
    ],
)
def test_peers_make_the_same_call(line, changes, peers, monkeypatch):
    monkeypatch.setattr(Bench, "sgemm_rate", 1e11)
    row = Bench(tilefold.Platform(), 1, 0, list(PEERS)).measure(
        replace(Call.parse(line), **changes)
    )
    assert [name for name in PEERS if name in row.seconds] == peers.split()
    assert {OURS, FLOOR} <= row.seconds.keys()
    assert row.notes == ([] if peers else ["checked against the simt template"])


def test_onednn_pools_with_a_vector_kernel():
    row = Bench(tilefold.Platform(), 1, 0, ["onednn"]).measure(
        Call.parse("avg_pool 2x32x12x12 kernel_size=2")
    )
    assert row.onednn_kernel.startswith("jit:")


def test_a_broadcast_gradient_of_pytorchs_is_written_out():
    call = replace(Call.parse("adaptive_avg_pool 2x8x6x6 output_size=1"), direction="backward")
    assert torch_runner(Workload.draw(call))().stride() == (288, 36, 6, 1)


def test_the_gpu_method_with_the_cpu_as_its_device(monkeypatch):
    monkeypatch.setattr(CudaBench, "device", "cpu")
    monkeypatch.setattr(CudaBench, "sgemm_side", 64)
    call = Call.parse("conv_transpose 1x4x9 out_channels=2 kernel_size=4 stride=2")
    # Importing PyTorch's OpInfo, as another test file does, freezes its flags.
    with torch.backends.__allow_nonbracketed_mutation():
        row = CudaBench(tilefold.Platform(), 1, 0, ["pytorch"]).measure(call)
    assert {OURS, FLOOR, "pytorch"} <= row.seconds.keys()
    assert row.floor_bytes == 4 * (4 * 9 + 4 * 2 * 4 + 2 * 20)


def test_the_batch_is_raised_to_a_size():
    # A batch of 2 has 11,520 bytes.
    assert " 174x8x12x12 " in output_of(f"bench {POOL} --min-megabytes 1 --peers none --budget 0")


def test_a_wrong_result_is_not_timed(monkeypatch):
    right = tilefold.Plan.__call__

    def wrong(*arguments, **keywords):
        result = right(*arguments, **keywords)
        result[-1, -1, -1, -1] += 0.01
        return result

    monkeypatch.setattr(tilefold.Plan, "__call__", wrong)
    status, output, errors = run_command(f"bench {POOL} --peers pytorch")
    assert status == 1
    assert "WRONG against PyTorch: off by 0.01" in output
    assert " us" not in output
    assert POOL in errors


def test_the_summary_has_geometric_means_and_the_worst_row():
    rows = [
        Row(replace(Call.parse(POOL), model=model), seconds={OURS: 1, "pytorch": theirs})
        for model, theirs in (("good", 32), ("bad", 0.5))
    ]
    lead = format_summary(rows).splitlines()[1]
    assert lead.split()[3:] == ["2", "4.00x", "0.50x", "bad", "2x8x12x12"]


def test_a_case_file_gives_a_table_a_csv_and_a_chart(tmp_path):
    cases, results, chart = (tmp_path / name for name in ("cases.csv", "results.csv", "chart.png"))
    cases.write_text("op,model,input,args\navg_pool,=1+$x^$,2x8x12x12,kernel_size=2x2;stride=1x1\n")
    options = "--budget 0 --threads 1 --peers pytorch --template simt"
    output = output_of(f"bench {cases} {options} --csv {results} --chart {chart}")
    assert "1 thread;" in output
    assert output.count("lead over PyTorch") == 2
    records = list(csv.DictReader(results.read_text().splitlines()))
    assert [(record["layout"], record["direction"]) for record in records] == [
        (layout, direction)
        for layout in ("channels_first", "channels_last")
        for direction in ("forward", "backward")
    ]
    assert {(record["model"], record["template"]) for record in records} == {("'=1+$x^$", "simt")}
    assert Image.open(chart).format == "PNG"
    # The results are a case file, whose rows keep their layout and direction.
    assert "2 calls" in output_of(f"explain {results} --backward")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--peers tensorflow", "'tensorflow' is not a peer"),
        ("--threads 0", "--threads is 0"),
        ("--budget nan", "--budget is nan"),
        ("--csv nowhere/results.csv", "no directory nowhere"),
        ("--chart chart.doc", "chart.doc"),
        ("--template nonesuch", "no template 'nonesuch'"),
    ],
)
def test_bad_options_are_refused_before_timing(options, message):
    assert message in error_of(f"bench {POOL} {options}")
