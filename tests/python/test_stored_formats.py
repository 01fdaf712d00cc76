"""Files that an earlier release wrote still open, and mean the same.

The samples in `stored/` are named for that release. Add new ones; never write these again.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import tilefold
import tilefold.torch
from command_line import output_of
from tilefold import Platform

STORED = Path(__file__).parent / "stored"
SHAPE = (2, 3, 8, 10)
SERVER = Platform("cpu", cores=64, l2_bytes=2 << 20)

# The operator and the arguments of each stored plan.
PLANS = {
    "avg_pool": (
        "avg_pool",
        {"kernel_size": 3, "stride": 2, "padding": ((1, 2), (0, 1))}
        | {"ceil_mode": True, "count_include_pad": False},
    ),
    "avg_pool_backward": (
        "avg_pool",
        {"dtype": "float64", "backward": True}
        | {"kernel_size": 2, "padding": "same", "divisor_override": 3},
    ),
    "adaptive_avg_pool": (
        "adaptive_avg_pool",
        {"layout": "channels_last", "output_size": (None, 4), "platform": SERVER},
    ),
    "max_pool": (
        "max_pool",
        {"kernel_size": 2, "dilation": 2, "return_indices": True, "template": "simt"},
    ),
    "adaptive_max_pool": ("adaptive_max_pool", {"dtype": "float16", "output_size": 3}),
    "interpolate": (
        "interpolate",
        {"dtype": "uint8", "size": (5, 4), "mode": "bicubic", "antialias": True}
        | {"channel_axis": -1},
    ),
    "nearest": ("interpolate", {"scale_factor": 1.5, "platform": "ascend950"}),
    "conv_transpose": (
        "conv_transpose",
        {"weight_shape": (3, 2, 3, 3), "stride": 2, "padding": 1, "output_padding": 1, "groups": 3},
    ),
}

# Plans of the whole jobs, most of which force a template, and so hold its name.
JOBS = {
    "folded": (
        "interpolate_conv",
        {"weight_shape": (4, 3, 3, 3), "scale_factor": 2, "mode": "bilinear", "padding": "same"}
        | {"template": "folded"},
    ),
    "argmax": (
        "interpolate_argmax",
        {"size": (16, 30), "output_dtype": "uint8", "template": "strips"},
    ),
    "threshold": (
        "interpolate_threshold",
        {"scale_factor": 3, "threshold": 50, "template": "compare"},
    ),
    "labels": ("interpolate_labels", {"dtype": "int16", "size": (5, 4), "template": "simt"}),
    "loss": (
        "interpolate_cross_entropy",
        {"size": (16, 20), "target_dtype": "uint8", "ignore_index": 255, "backward": True},
    ),
    "resize_image": (
        "resize_image",
        {"shorter_side": 5, "box": (1, 0.5, 9, 8), "like": "pillow-12", "template": "fixed_point"},
    ),
    "preprocess": (
        "preprocess",
        {"size": (12, 12), "pad": 114, "flip": True, "mean": (0.4, 0.5, 0.6), "std": 0.25},
    ),
    "warp": ("warp", {"size": (6, 7), "border": "mirror", "template": "blocks"}),
    "grid_sample": ("grid_sample", {"size": (6, 7), "mode": "bicubic", "backward": True}),
    "cuda": ("adaptive_avg_pool", {"output_size": 1, "platform": "cuda", "template": "big_window"}),
    **{
        name: ("avg_pool", {"kernel_size": 2, "layout": layout, "template": name})
        for name, layout in [
            ("rows", "channels_first"),
            ("small_window", "channels_first"),
            ("big_window", "channels_first"),
            ("channels_last", "channels_last"),
        ]
    },
    **{
        name: ("max_pool", {"kernel_size": 2, "backward": True, "template": name})
        for name in ("match", "scatter")
    },
    **{
        name: ("conv_transpose", {"weight_shape": (3, 2, 2, 2), "stride": 2, "template": name})
        for name in ("phases", "n2h", "positions")
    },
}
NEWER_JOBS = {
    "packed": ("interpolate_threshold", {"scale_factor": 3, "packed": True}),
    "region": ("preprocess", {"region": (1, 2, 6, 7), "longer_side": 12, "pad_to": (12, 12)}),
}


def unpickled(name):
    return pickle.loads((STORED / name).read_bytes())


def test_pickled_platforms():
    assert unpickled("platforms-0.1.0.pickle") == {
        "default": Platform(),
        "server": SERVER,
        "scalar": Platform("cpu", target="scalar"),
        "cuda": Platform("cuda"),
        "ascend": Platform("ascend950", vector_cores=32),
    }


@pytest.mark.parametrize("name", PLANS)
def test_pickled_plans(name):
    operator, arguments = PLANS[name]
    stored, fresh = (
        unpickled("plans-0.1.0.pickle")[name],
        tilefold.plan(operator, SHAPE, **arguments),
    )
    assert stored.to_dict() == fresh.to_dict()
    shapes = filter(None, (fresh.input_shape, arguments.get("weight_shape")))
    generator, dtype = np.random.default_rng(0), arguments.get("dtype", "float32")
    operands = [generator.integers(0, 100, shape).astype(dtype) for shape in shapes]
    np.testing.assert_array_equal(stored(*operands), fresh(*operands), strict=True)


@pytest.mark.parametrize("name", JOBS | NEWER_JOBS)
def test_pickled_plans_of_jobs_and_forced_templates(name):
    operator, arguments = (JOBS | NEWER_JOBS)[name]
    stored = pickle.loads((unpickled("jobs-0.1.0.pickle") | unpickled("jobs-0.2.0.pickle"))[name])
    assert stored.to_dict() == tilefold.plan(operator, SHAPE, **arguments).to_dict()


def test_a_pickled_fused_module():
    """It enlarges 4 times, and convolves with 2x32x3x3 ones and a bias of 0.5."""
    fast = unpickled("fused-0.1.0.pickle")
    tilefold.torch.report(reset=True)
    assert torch.equal(fast(torch.ones(1, 32, 12, 12)), torch.full((1, 2, 46, 46), 288.5))
    assert not fast.training
    report = tilefold.torch.report()
    assert [one.place for one in (*report.rewritten, *report.refused)] == ["1"]


def test_a_case_file_that_bench_wrote():
    plans = json.loads(output_of(f"explain '{STORED}/cases-0.1.0.csv' --json"))
    assert [plan["call"] for plan in plans] == [
        "avg_pool 1x2x8x8 kernel_size=3x3 stride=2x2 padding=1:2x0:1 ceil_mode=1",
        "max_pool 1x2x16 kernel_size=3x padding=same"
        " --dtype float16 --layout channels_last --backward",
        "adaptive_avg_pool 1x2x8x8 output_size=nonex4 --dtype float64 --backward",
        "interpolate 1x3x8x8 scale_factor=1.5 mode=bicubic antialias=1"
        " --dtype uint8 --layout channels_last",
        "conv_transpose 1x4x10 out_channels=2 kernel_size=4 stride=2 --dtype bfloat16",
    ]
