"""tilefold.torch gives PyTorch's results, formats and errors, in each of PyTorch's modes."""

from functools import partial
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import tilefold.torch
from programs import run_python
from tilefold import _core
from tilefold.torch import _rules
from tilefold.torch._overrides import kernels
from tilefold.torch._overrides.aten import RESAMPLING
from torch_support import Net, assert_same, channels_last, sample, taken, training_step
from torch_support import every_signal_taken as every_signal_taken
from torch_support import fresh_report as fresh_report

pytestmark = pytest.mark.usefixtures("every_signal_taken")


def results_and_gradients(function, *tensors):
    leaves = [x.detach().requires_grad_(x.requires_grad) for x in tensors]
    results = function(*leaves)
    results = list(results) if isinstance(results, tuple) else [results]
    y = results[0]
    if y.requires_grad:
        for arrange in (torch.Tensor.contiguous, channels_last):
            upstream = arrange(sample(*y.shape, dtype=y.dtype))
            results += torch.autograd.grad(y, leaves, upstream, retain_graph=True)
    return results


def outcome(function, *tensors):
    """The results and gradients of a call, or the error of either pass."""
    try:
        return results_and_gradients(function, *tensors)
    except (RuntimeError, ValueError, IndexError) as error:
        return type(error), str(error)


def assert_as_pytorch(function, *tensors):
    expected = outcome(function, *tensors)
    with tilefold.torch.enabled():
        actual = outcome(function, *tensors)
    if isinstance(expected, tuple):
        assert actual == expected
    else:
        assert_same(actual, expected)


@st.composite
def tensors(draw, shape, dtype):
    arrange = draw(
        st.sampled_from(
            [
                torch.Tensor.contiguous,
                channels_last,
                lambda x: channels_last(x.repeat_interleave(2, -1))[..., ::2],
                lambda x: x.mT.contiguous().mT,
            ]
        )
    )
    return arrange(sample(*shape, dtype=dtype)).requires_grad_(draw(st.booleans()))


@st.composite
def calls(draw, family):
    """Mostly valid calls, with some that PyTorch refuses and tilefold alone would not."""
    axes = draw(st.integers(1, 3))

    def per_axis(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(axes))

    def flag():
        return draw(st.booleans())

    batch = draw(st.sampled_from([(1,), (2,)] + [()] * (family != "interpolate")))
    channels = draw(st.sampled_from([1, 3, 18]))
    size = (*per_axis(1, 6)[1:], draw(st.integers(1, 40)))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    operands = [draw(tensors((*batch, channels, *size), dtype))]
    if family == "interpolate":
        modes = ["nearest", "area", ("linear", "bilinear", "trilinear")[axes - 1]]
        options = {"mode": draw(st.sampled_from(modes + ["bicubic"] * (axes == 2)))}
        if options["mode"] not in ("nearest", "area"):
            options.update(align_corners=flag(), antialias=axes == 2 and flag())
        # Sizes that meet none of the faults that docs/pytorch.md lists.
        if flag():
            options["size"] = tuple(2**power for power in per_axis(1, 4))
        else:
            options["scale_factor"] = tuple(draw(st.sampled_from([2.0, 2.37, 4.0])) for _ in size)
        return partial(functional.interpolate, **options), operands

    options = {}
    if family.startswith("adaptive"):
        options["output_size"] = per_axis(1, 7)
    else:
        options.update(
            stride=per_axis(1, 3), padding=draw(st.sampled_from([0, 0, 1, per_axis(0, 2)]))
        )
    if family in ("avg_pool", "max_pool"):
        options.update(kernel_size=per_axis(1, 4), ceil_mode=flag())
    if family == "avg_pool":
        options["count_include_pad"] = flag()
        if axes > 1:
            options["divisor_override"] = draw(st.sampled_from([None, None, -3, 0]))
    if family.endswith("max_pool"):
        options["return_indices"] = flag()
    if family == "conv_transpose":
        groups = draw(st.sampled_from([1, channels]))
        options.update(groups=groups, dilation=per_axis(1, 2), output_padding=per_axis(0, 1))
        operands += [
            draw(tensors((channels, 2, *per_axis(1, 3)), dtype)),
            sample(2 * groups, dtype=dtype),
        ]
        for operand in operands:
            operand.requires_grad_(False)
    return partial(getattr(functional, f"{family}{axes}d"), **options), operands


@pytest.mark.parametrize(
    "family",
    [
        "avg_pool",
        "max_pool",
        "adaptive_avg_pool",
        "adaptive_max_pool",
        "interpolate",
        "conv_transpose",
    ],
)
def test_random_calls_match_pytorch(family):
    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(calls(family))
    def check(call):
        assert_as_pytorch(call[0], *call[1])

    check()
    assert sum(taken().values()) > 30


def test_only_an_enabled_block_is_routed():
    pool = partial(functional.avg_pool2d, sample(1, 2, 8, 8), 2)
    pool()
    assert not taken()
    with tilefold.torch.enabled():
        with pytest.raises(KeyError), tilefold.torch.enabled(cuda=True):
            raise KeyError
        pool()
    pool()
    assert taken() == {"avg_pool2d": 1}


def test_enabling_twice_needs_one_disable():
    pool = partial(functional.avg_pool2d, sample(1, 2, 8, 8), 2)
    tilefold.torch.enable()
    tilefold.torch.enable()
    pool()
    tilefold.torch.disable()
    tilefold.torch.disable()
    pool()
    assert taken() == {"avg_pool2d": 1}


def test_cuda_kernels_are_replaced_only_on_request():
    def replaced():
        table = torch._C._dispatch_dump("aten::avg_pool2d_backward")
        return {key for key in ("CPU", "CUDA") if f"{key} (inactive)" in table}

    with tilefold.torch.enabled():
        assert replaced() == {"CPU"}
        with tilefold.torch.enabled(cuda=True):
            assert replaced() == {"CPU", "CUDA"}
            assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_convolution", "CUDA")
    assert not replaced()


@pytest.mark.parametrize(
    ("hip", "error", "reason"),
    [
        ("6.4", None, "ROCm"),
        (None, RuntimeError("this tilefold was built without CUDA"), "without CUDA"),
        (None, RuntimeError("the driver is too old"), "driver"),
    ],
)
def test_pytorch_keeps_a_gpu_that_tilefold_cannot_use(hip, error, reason, monkeypatch):
    with FakeTensorMode():
        x = torch.empty(1, 2, 8, 8, device="cuda:1")
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(_core, "require_cuda_device", require := Mock(side_effect=error))
    tilefold.clear_cache()
    original = Mock()
    tilefold.torch.enable()
    kernel = kernels._kernel(RESAMPLING["avg_pool2d"], original)
    assert [kernel(None, x, [2, 2]) for _ in range(2)] == [original.return_value] * 2
    (entry,) = tilefold.torch.report().declined
    assert reason in entry.reason
    assert [call.args for call in require.mock_calls] == ([] if hip else [("avg_pool", 1)])


def test_a_missing_gpu_cannot_be_used():
    with pytest.raises(RuntimeError, match="cuda:999"):
        _core.require_cuda_device("avg_pool", 999)


def test_an_old_pytorch_gets_a_clear_message(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel")
    with pytest.raises(RuntimeError, match=r"PyTorch 2\.9"):
        tilefold.torch.enable()


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "reason"),
    [
        ((1, 1, 3, 3), torch.float32, {"scale_factor": 1.2}, "keeps or doubles"),
        ((1, 1, 3, 3), torch.float32, {"scale_factor": 2.3}, "keeps or doubles"),
        ((1, 5, 9, 9), torch.uint8, {"size": 5, "mode": "bicubic"}, "uint8"),
        ((1, 1, 70_000), torch.float32, {"size": 80_001, "mode": "linear"}, "exact coordinates"),
        ((1, 1, 2**23 + 1), torch.uint8, {"size": 7}, "exact coordinates"),
        ((0, 1, 3, 3), torch.float32, {"size": 5}, "empty"),
    ],
)
def test_pytorch_runs_what_tilefold_would_change(shape, dtype, options, reason):
    x = (sample(*shape).abs() * 50).to(dtype)
    expected = functional.interpolate(x, **options)
    with tilefold.torch.enabled():
        assert torch.equal(functional.interpolate(x, **options), expected)
    report = tilefold.torch.report()
    (entry,) = report.declined
    assert reason in entry.reason
    assert entry.reason in str(report)
    assert not report.taken


def test_pytorch_runs_what_it_is_faster_at(monkeypatch):
    monkeypatch.setattr(_rules, "has_matrix_instructions", lambda _dtype: True)
    x, weight = sample(1, 7, 11, dtype=torch.bfloat16), sample(7, 5, 3, dtype=torch.bfloat16)
    assert_as_pytorch(functional.conv_transpose1d, x, weight)
    (entry,) = tilefold.torch.report().declined
    assert "matrix instructions" in entry.reason


def test_a_dilated_window_wider_than_its_plane_is_taken():
    pool = partial(functional.max_pool2d, kernel_size=2, stride=1, padding=1, dilation=4)
    assert_as_pytorch(pool, sample(16, 256, 3, 3))
    assert not tilefold.torch.report().declined


def test_pytorch_runs_a_large_call_that_has_no_vector_kernel(monkeypatch):
    monkeypatch.setenv("TILEFOLD_TARGET", "scalar")
    program = """
    import torch, tilefold.torch
    tilefold.torch.enable()
    print(torch.nn.functional.avg_pool2d(torch.ones(16, 256, 3, 3), 2).mean().item())
    print(*(entry.reason for entry in tilefold.torch.report().declined))
    """
    assert run_python(program) == "1.0\nno vector kernel serves it\n"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64])
def test_other_types_give_pytorchs_results_and_errors(dtype):
    image = (sample(1, 9, 12, 3).abs() * 40).to(dtype)[0].permute(2, 0, 1)[None]
    for x in (image, image.contiguous(), channels_last(image.repeat(2, 1, 1, 1))):
        for function in [
            partial(functional.avg_pool2d, kernel_size=2),
            partial(functional.avg_pool3d, kernel_size=2),
            partial(functional.max_pool2d, kernel_size=3),
            partial(functional.interpolate, size=(4, 8)),
            partial(functional.interpolate, size=(4, 8), mode="bilinear", antialias=True),
        ]:
            assert_as_pytorch(function, x)


def test_mismatched_operands_give_pytorchs_errors():
    x, weight, aten = sample(1, 2, 4, 4), sample(2, 3, 2, 2), torch.ops.aten
    pooled, indices = functional.adaptive_max_pool2d(x, 2, return_indices=True)
    for function, *operands in [
        (functional.conv_transpose2d, x, weight.double()),
        (functional.conv_transpose2d, x, weight, sample(2)),
        (functional.conv_transpose2d, x, weight[:1]),
        (aten.adaptive_max_pool2d_backward, pooled.double(), x, indices),
        (aten.adaptive_max_pool2d_backward, pooled, x, indices.int()),
        (lambda grad: aten.upsample_nearest2d_backward(grad, [3, 3], [1, 2, 8, 8]), x),
    ]:
        assert isinstance(outcome(function, *operands), tuple)
        assert_as_pytorch(function, *operands)


def test_a_fault_of_pytorchs_is_mended():
    column = torch.tensor([0.0, 8, 16, 24]).view(1, 1, 4, 1)
    with tilefold.torch.enabled():
        y = functional.interpolate(column, (2, 1), mode="bilinear", antialias=True)
    torch.testing.assert_close(y.flatten(), torch.tensor([40 / 7, 128 / 7]))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_max_pooling_without_gradients_computes_no_indices(mode):
    x = sample(2, 3, 8, 8, 8)
    with tilefold.torch.enabled(), mode():
        functional.max_pool1d(x[0, 0], 2)
        functional.max_pool2d(x[0], 2)
        functional.max_pool3d(x, 2)
    assert taken() == {"max_pool1d": 1, "max_pool2d": 1, "max_pool3d": 1}


def test_lazily_negated_and_zero_tensors_are_read_rightly():
    negated = torch.complex(sample(1, 2, 6, 6), sample(1, 2, 6, 6)).conj().imag
    for x in (negated, torch._efficientzerotensor((1, 2, 6, 6))):
        for pool in (functional.max_pool2d, functional.avg_pool2d):
            assert_as_pytorch(partial(pool, kernel_size=2), x)


def in_inference_mode(net, x):
    with torch.inference_mode():
        return [net(x)]


def double_backward(net, x):
    x = x.clone().requires_grad_()
    (grad,) = torch.autograd.grad(net(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), [x, net.enlarge.weight])


def dual_numbers(net, x):
    forward_ad = torch.autograd.forward_ad
    with torch.no_grad(), forward_ad.dual_level():
        y = functional.max_pool2d(forward_ad.make_dual(x, x.cos()), 2)
        return [*forward_ad.unpack_dual(y), *forward_ad.unpack_dual(net(y))]


def per_sample_gradients(net, x):
    return [torch.func.vmap(torch.func.grad(lambda one: net(one[None]).square().sum()))(x)]


@pytest.mark.parametrize("arrange", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize(
    "use",
    [
        training_step,
        in_inference_mode,
        double_backward,
        dual_numbers,
        per_sample_gradients,
        lambda net, x: torch.func.jvp(net, (x,), (x.cos(),)),
    ],
)
def test_a_model_gives_the_same_results(use, arrange):
    net, x = Net().double(), arrange(sample(2, 3, 16, 16, dtype=torch.float64))
    expected = use(net, x)
    with tilefold.torch.enabled():
        assert_same(use(net, x), expected)
    assert {"avg_pool2d", "upsample_bilinear2d", "_convolution"} <= set(taken())
    assert not tilefold.torch.report().declined


def test_autocast_chooses_the_same_types():
    net, x = Net(), sample(2, 3, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        expected = net(x)
        with tilefold.torch.enabled():
            y = net(x)
            y.sum().backward()
    torch.testing.assert_close(y, expected, rtol=0.02, atol=0.02)
    assert {entry.dtype for entry in tilefold.torch.report().taken} == {"bfloat16"}
    assert "avg_pool2d_backward" in taken()


@pytest.mark.parametrize("way", ["enable", "fuse"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_result_does_not_depend_on_earlier_calls(way, dtype):
    """PyTorch's own sum stops growing in these types, so its average of ones is not 1."""

    def pool(x):
        return functional.adaptive_avg_pool3d(x, 2)

    if way == "enable":
        tilefold.torch.enable()
    else:
        pool = tilefold.torch.fuse(pool)
    ones = torch.ones(1, 1, 32, 32, 32, dtype=dtype)
    assert pool(ones).unique().tolist() == [1]
    for length in range(3, 43):
        pool(torch.ones(1, 1, 4, 4, length, dtype=dtype))
    assert pool(ones).unique().tolist() == [1]
    assert not tilefold.torch.report().declined
