"""The backend "tilefold" of torch.compile. Generating code is slow, so one test does it."""

from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import tomllib
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.nn import functional

import tilefold.torch
from fusion_support import assert_agree, rewrites
from tilefold import _torch_private
from torch_support import HAS_LANCZOS, Net, assert_same, channels_last, sample, taken, training_step
from torch_support import fresh_report as fresh_report


@pytest.fixture(autouse=True)
def registered_backend():
    """Stands in for the installed package's entry point in a source tree."""
    if "tilefold" not in torch.compiler.list_backends():
        project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
        target = project["project"]["entry-points"]["torch_dynamo_backends"]["tilefold"]
        torch._dynamo.register_backend(EntryPoint("tilefold", target, "").load(), "tilefold")
    torch.compiler.reset()


@pytest.fixture
def without_code_generation(monkeypatch):
    """The graphs that Inductor would get are run as they are."""
    run = torch._dynamo.lookup_backend("aot_eager")
    monkeypatch.setattr(_torch_private, "compile_with_inductor", lambda *given, **_: run(*given))


def test_training_keeps_our_kernels_at_any_size():
    net = Net()
    compiled = torch.compile(net, backend="tilefold", fullgraph=True, dynamic=True)
    for side in (16, 21):
        x = sample(2, 3, side, side + 2)
        with torch.compiler.set_stance("default" if side == 16 else "fail_on_recompile"):
            assert_same(training_step(compiled, x), training_step(net, x))
    forward = [
        "max_pool2d_with_indices",
        "upsample_bilinear2d",
        "avg_pool2d",
        "upsample_nearest2d",
        "_adaptive_avg_pool2d",
    ]
    backward = [f"{name}_backward" for name in forward]
    assert taken() == dict.fromkeys(["convolution", "convolution_backward", *forward, *backward], 2)


def test_the_graph_holds_our_operators_and_aten_is_left_alone(monkeypatch):
    graphs, resize = [], torch.ops.aten.upsample_bilinear2d.vec
    run = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or make_boxed_func(graph))
    before = resize.py_kernels

    def compile_unpatched(*given, **_):
        assert resize.py_kernels is before
        return run(*given)

    monkeypatch.setattr(_torch_private, "compile_with_inductor", compile_unpatched)
    net, x = Net(), sample(2, 3, 16, 16)
    assert_same(training_step(torch.compile(net, backend="tilefold"), x), training_step(net, x))
    ours = {node.target for graph in graphs for node in graph.graph.nodes}
    names = {str(target).split(".")[1] for target in ours if str(target).startswith("tilefold.")}
    forward = {"conv_transpose", "max_pool", "interpolate", "avg_pool", "adaptive_avg_pool"}
    assert names == forward | {f"{name}_backward" for name in forward}


def resize(mode, **options):
    return partial(functional.interpolate, size=7, mode=mode, **options)


@pytest.mark.usefixtures("without_code_generation")
@pytest.mark.parametrize(
    ("axes", "function"),
    [
        *((axes, resize(mode)) for axes in (1, 3) for mode in ("nearest", "nearest-exact", "area")),
        (1, resize("linear")),
        (1, partial(functional.max_pool1d, kernel_size=2)),
        (1, partial(functional.avg_pool1d, kernel_size=2)),
        (2, resize("nearest-exact")),
        (2, resize("bicubic", align_corners=True)),
        *((2, resize(mode, antialias=True)) for mode in ("bilinear", "bicubic")),
        pytest.param(
            2,
            resize("lanczos", antialias=True),
            marks=pytest.mark.skipif(not HAS_LANCZOS, reason="this PyTorch has no Lanczos"),
        ),
        (2, partial(functional.adaptive_max_pool2d, output_size=4)),
        (3, resize("trilinear")),
        (3, partial(functional.max_pool3d, kernel_size=2)),
        (3, partial(functional.avg_pool3d, kernel_size=2)),
        (3, partial(functional.adaptive_max_pool3d, output_size=4)),
    ],
)
def test_the_other_operators_are_kept_with_symbolic_sizes(axes, function):
    x = channels_last(sample(2, 3, *(9, 10, 11)[:axes])).requires_grad_()
    compiled = torch.compile(
        lambda x: function(x), backend="tilefold", fullgraph=True, dynamic=True
    )
    results = [(y, *torch.autograd.grad(y.square().sum(), x)) for y in (compiled(x), function(x))]
    torch.testing.assert_close(*results)
    assert sorted(name.endswith("_backward") for name in taken()) == [False, True]


@pytest.mark.usefixtures("without_code_generation")
@pytest.mark.parametrize("enabled", [False, True])
def test_inference_drops_indices_and_hands_back_declined_calls(enabled):
    def model(x):
        declined = functional.interpolate(functional.max_pool2d(x, 2).relu(), scale_factor=1.1)
        return functional.interpolate(declined, (9, 9), mode="bicubic")

    x = channels_last(sample(2, 5, 12, 12))
    expected = model(x)
    if enabled:
        tilefold.torch.enable()
    with torch.no_grad():
        y = torch.compile(model, backend="tilefold", fullgraph=True)(x)
    assert_same([y], [expected])
    assert taken() == {"max_pool2d": 1, "upsample_bicubic2d": 1}
    (declined,) = tilefold.torch.report().declined
    assert (declined.operator, declined.calls) == ("upsample_nearest2d", 1)


@pytest.mark.usefixtures("without_code_generation")
def test_resizes_are_folded_at_any_size():
    def model(x, skip, weight):
        resized = functional.interpolate(x, skip.shape[2:], mode="bilinear")
        y = functional.conv2d(torch.cat([resized, skip], 1), weight, padding=1)
        strided = functional.conv2d(functional.interpolate(x, 9), weight[:, :64], stride=2)
        return y * resized.shape[2], strided

    compiled = torch.compile(model, backend="tilefold", fullgraph=True, dynamic=True)
    for side in (6, 9):
        shapes = (2, 64, side, side + 1), (2, 8, 4 * side, 4 * side + 3), (16, 72, 3, 3)
        inputs = [sample(*shape).requires_grad_() for shape in shapes]
        with torch.compiler.set_stance("default" if side == 6 else "fail_on_recompile"):
            assert_agree(compiled, model, *inputs)
    assert taken().keys() == {"upsample_nearest2d", "upsample_nearest2d_backward"}
    places, reasons = rewrites()
    assert (len(places), reasons) == (1, ["the convolution has a stride"])
