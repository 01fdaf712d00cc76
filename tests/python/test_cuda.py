"""CUDA plans, and PyTorch's and CuPy's device arrays. tests/cuda holds the kernels' accuracy."""

import ctypes
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import tilefold
from tilefold import _core

needs_gpu = pytest.mark.skipif(
    not torch.cuda.is_available() and "TILEFOLD_REQUIRE_GPU" not in os.environ,
    reason="PyTorch sees no GPU",
)

SUMS = [
    ("avg_pool", {"kernel_size": (3, 3), "stride": 2, "padding": 1}),
    ("adaptive_avg_pool", {"output_size": (1, 1)}),
    ("adaptive_avg_pool", {"output_size": (50, 3)}),
    ("interpolate", {"scale_factor": (2, 2)}),
    ("interpolate", {"size": (21, 48), "mode": "bicubic"}),
    ("interpolate", {"size": (5, 8), "mode": "bilinear", "antialias": True}),
]


def draw(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_planning_needs_no_gpu():
    options = {"backward": True, "platform": "cuda", "dtype": "float64", "output_size": (7, 2)}
    plan = tilefold.plan("adaptive_avg_pool", (8, 16, 3, 32), **options)
    facts = plan.to_dict()
    assert (facts["template"], facts["path"], facts["index_bits"]) == ("simt", "segments", 32)
    assert facts["platform"]["cores"] > 0
    assert facts["refusals"]["teams"] in plan.explain()


def test_a_stored_plan_that_forces_the_removed_big_window_still_loads():
    options = {"platform": "cuda", "template": "big_window", "output_size": (1, 1)}
    plan = pickle.loads(pickle.dumps(tilefold.plan("adaptive_avg_pool", (2, 8, 56, 56), **options)))
    assert (plan.template, plan.to_dict()["threads_per_task"]) == ("simt", 256)


def test_a_cuda_plan_refuses_host_arrays():
    plan = tilefold.plan("avg_pool", (1, 1, 4, 4), platform="cuda", kernel_size=2)
    with pytest.raises(ValueError, match="on the CPU"):
        plan(np.ones((1, 1, 4, 4), np.float32))


@pytest.fixture
def mock_cupy(monkeypatch):
    """As much of CuPy as tilefold uses. Its devices do not exist, so nothing is ever launched."""
    cupy = MagicMock()
    cupy.cuda.get_current_stream.return_value.ptr = 0
    cupy.cuda.alloc.side_effect = lambda _: SimpleNamespace(ptr=cupy.cuda.alloc.call_count << 20)

    class Array:
        def __init__(self, shape, dtype, memory=None, strides=None, device=4096):
            like = np.empty(shape, dtype)
            self.shape, self.dtype, self.strides = shape, like.dtype, strides or like.strides
            self.data = memory or cupy.cuda.alloc(like.nbytes)
            self.device = MagicMock(id=device)

    cupy.ndarray = Array
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy


def test_a_device_call_asks_the_arrays_library_and_says_why_it_cannot_run(mock_cupy):
    x = mock_cupy.ndarray((1, 2, 4, 6), "float32")
    causes = "built without CUDA|no CUDA driver|cudaError"
    with pytest.raises(RuntimeError, match=f"avg_pool: cannot run on cuda:4096: .*({causes})"):
        tilefold.avg_pool(x, 2)
    _, result_bytes = (call.args[0] for call in mock_cupy.cuda.alloc.mock_calls)
    assert result_bytes == 2 * 2 * 3 * 4
    mock_cupy.cuda.get_current_stream.assert_called_once()
    assert x.device.__enter__.call_count == 2


def test_a_call_that_needs_a_workspace_takes_it_from_the_arrays_allocator(mock_cupy):
    x = mock_cupy.ndarray((1, 1, 4), "float32")
    options = {"size": (1_000_000,), "mode": "linear"}
    with pytest.raises(RuntimeError, match="cannot run on cuda:4096"):
        tilefold.interpolate(x, **options)
    plan = tilefold.plan("interpolate", x.shape, platform="cuda", **options)
    assert mock_cupy.cuda.alloc.call_count == 3
    assert mock_cupy.cuda.alloc.call_args.args[0] >= plan.to_dict()["table_bytes"]


class Foreign:
    """An empty array of another library, on a GPU that does not exist."""

    def __init__(self, device_type):
        self.device = (device_type, 4096)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **_):
        capsule = np.empty((0, 2, 4, 6), np.float32).__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.device  # It follows `data`.
        return capsule


def test_a_foreign_array_is_imported_on_its_own_device_and_waited_for(mock_cupy, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    x = mock_cupy.from_dlpack.return_value = mock_cupy.ndarray((0, 2, 4, 6), "float32")
    synchronize = mock_cupy.cuda.get_current_stream.return_value.synchronize
    tilefold.avg_pool(x, (2, 2))
    synchronize.assert_not_called()
    tilefold.avg_pool(Foreign(device_type=2), (2, 2))
    mock_cupy.cuda.Device.assert_called_once_with(4096)
    synchronize.assert_called_once()


def test_a_foreign_array_in_managed_memory_is_refused():
    with pytest.raises(TypeError, match="x is in CUDA's managed memory"):
        tilefold.avg_pool(Foreign(device_type=13), (2, 2))


def test_photographs_on_a_gpu_reach_its_launch(mock_cupy):
    image = mock_cupy.ndarray((3, 40, 60), "uint8")
    with pytest.raises(RuntimeError, match="resize_image: cannot run on cuda:4096"):
        tilefold.resize_image(image, (8, 8), channel_axis=0)

    steps = _core.operator("preprocess", (8, 8))
    plan = _core.Plan(steps, image.shape, "float32", None, False, _core.Platform("cuda", {}))
    calls = [(plan, image, mock_cupy.ndarray((3, 8, 8), "float32")) for _ in range(2)]
    with pytest.raises(RuntimeError, match="preprocess: cannot run on cuda:4096"):
        _core.run_together(calls)
    elsewhere = mock_cupy.ndarray(image.shape, "uint8", device=4097)
    with pytest.raises(ValueError, match="image 1 is on another device"):
        _core.run_together([calls[0], (plan, elsewhere, calls[1][2])])


def test_operands_on_different_devices_are_refused(mock_cupy):
    x = mock_cupy.ndarray((1, 2, 4, 6), "float32")
    with pytest.raises(ValueError, match="on cuda:4097, but the input is on cuda:4096"):
        tilefold.avg_pool(x, 2, out=mock_cupy.ndarray((1, 2, 2, 3), "float32", device=4097))
    with pytest.raises(ValueError, match="weight is on the CPU, but the input is on cuda:4096"):
        tilefold.conv_transpose(x, np.ones((2, 1, 2, 2), np.float32))


@needs_gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64], ids=str
)
@pytest.mark.parametrize(("name", "arguments"), SUMS)
def test_sums_match_the_cpu_and_repeat_their_bits(name, arguments, dtype, layout):
    forward, backward = getattr(tilefold, name), getattr(tilefold, f"{name}_backward")
    x = (1 + draw(2, 16, 18, 32)).to(dtype, memory_format=layout)
    y = forward(x, **arguments)
    on_device = forward(x.cuda(), **arguments)
    assert on_device.is_cuda
    assert on_device.is_contiguous(memory_format=layout)
    torch.testing.assert_close(on_device.cpu(), y)

    gradient = backward(y.cuda(), x.shape, **arguments)
    torch.testing.assert_close(gradient.cpu(), backward(y, x.shape, **arguments))
    assert torch.equal(gradient, backward(y.cuda(), x.shape, **arguments))


@needs_gpu
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_photographs_have_the_bits_of_the_cpu(mode):
    images = [(255 * draw(*size, 3)).byte() for size in [(1080, 1920), (37, 500), (640, 48)]]
    steps = {"shorter_side": 64, "crop": 56, "mode": mode, "mean": 0.45, "std": 0.225}
    batch = tilefold.preprocess([image.cuda() for image in images], **steps)
    assert batch.is_cuda
    assert torch.equal(batch.cpu(), tilefold.preprocess(images, **steps))
    for others in (
        {"region": (5, 6, 30, 40), "size": 24, "dtype": "uint8"},
        {"longer_side": 90, "pad_to": "largest", "mean": torch.full((3,), 0.5).cuda()},
        {"area": (3136, 50176), "patches": (14, 2, 2)},
    ):
        batch = tilefold.preprocess([image.cuda() for image in images], mode=mode, **others)
        assert torch.equal(batch.cpu(), tilefold.preprocess(images, mode=mode, **others))
    resized = tilefold.resize_image(images[0].cuda(), (224, 224), mode)
    assert torch.equal(resized.cpu(), tilefold.resize_image(images[0], (224, 224), mode))


@needs_gpu
def test_max_pooling_matches_pytorch():
    x = draw(2, 3, 9, 11).cuda().requires_grad_()
    expected, winners = torch.nn.functional.max_pool2d(x, 3, 2, 1, return_indices=True)
    y, indices = tilefold.max_pool(x.detach(), 3, 2, 1, return_indices=True)
    assert torch.equal(y, expected)
    assert torch.equal(indices, winners)
    expected.backward(y)
    torch.testing.assert_close(tilefold.max_pool_backward(y, indices, x.shape, 3, 2, 1), x.grad)


@needs_gpu
def test_convolution_matches_the_cpu_and_needs_one_device():
    x, weight, bias = draw(2, 4, 5, 6), draw(4, 3, 3, 3), draw(3)
    y = tilefold.conv_transpose(x.cuda(), weight.cuda(), bias.cuda(), stride=2)
    torch.testing.assert_close(y.cpu(), tilefold.conv_transpose(x, weight, bias, stride=2))
    with pytest.raises(ValueError, match="one device"):
        tilefold.conv_transpose(x.cuda(), weight, stride=2)


@needs_gpu
def test_a_call_on_the_current_stream_is_captured_in_a_graph():
    x = torch.zeros(2, 8, 6, 8).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tilefold.interpolate(x, scale_factor=2, mode="bilinear")
    x.copy_(draw(*x.shape))
    graph.replay()
    assert torch.equal(y, tilefold.interpolate(x, scale_factor=2, mode="bilinear"))


@needs_gpu
def test_tensors_past_32_bit_indices():
    if torch.cuda.mem_get_info()[0] < 4 << 30:
        pytest.skip("needs 4 GiB on the GPU")
    planes = (1 << 15) + 1
    x = torch.arange(planes).cuda().remainder(251).to(torch.uint8).view(planes, 1, 1)
    y = tilefold.interpolate(x, size=(256, 256))
    assert torch.equal(y.amin((1, 2)), x.flatten())
    assert torch.equal(y.amax((1, 2)), x.flatten())


@needs_gpu
def test_cupy_arrays_on_their_current_stream():
    cupy = pytest.importorskip("cupy")
    x = draw(2, 3, 8, 10).numpy()
    with cupy.cuda.Stream(non_blocking=True):
        y = tilefold.avg_pool(cupy.asarray(x)[..., ::-1], 2)
        assert isinstance(y, cupy.ndarray)
        np.testing.assert_allclose(y.get(), tilefold.avg_pool(x[..., ::-1], 2), rtol=4e-6)


@needs_gpu
def test_a_thread_without_a_context_is_left_without_one():
    x = draw(2, 3, 8, 10).cuda()
    y = tilefold.avg_pool(x, 2)
    out = torch.zeros_like(y)

    def context_after_a_call():
        tilefold.avg_pool(x, 2, out=out)
        context = ctypes.c_void_p()
        assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
        return context.value

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(context_after_a_call).result() is None
    assert torch.equal(out, y)
