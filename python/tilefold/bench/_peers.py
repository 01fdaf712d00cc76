"""Other libraries' ways to make a call. Each gives None for a call that it does not have.

Whatever a user would do once, such as converting the input or loading a model, is done before the
timing. The result is allocated in each call, as the library normally does.
"""

import importlib
import importlib.metadata
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilefold._notation import IMAGE_OPERATORS, Call
from tilefold.bench import _warps
from tilefold.bench._decisions import PYTORCHS_WAYS
from tilefold.bench._onednn import ONEDNN_PACKAGE, onednn_runner, onednn_version
from tilefold.bench._onnx_peers import import_openvino, onnxruntime_runner, openvino_runner
from tilefold.bench._workload import Array, Runner, Workload, to_tensor

# PyTorch's own kernels, MKL and every copy of oneDNN, OpenVINO's too, read these when they start.
_AVX2_LIMITS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_GEOMETRY = ("padding", "dilation", "groups")
_TORCH_MODES = {"linear": ("linear", "bilinear", "trilinear"), "cubic": (None, "bicubic", None)}


def hold_peers_to_avx2(*, with_torch: bool) -> None:
    os.environ.update(_AVX2_LIMITS)
    if not with_torch:
        return
    import torch

    if (capability := torch.backends.cpu.get_cpu_capability()) != "AVX2":
        raise ValueError(f"PyTorch has already started with {capability}, and not AVX2")


def resize_then_convolve(x: Any, weight: Any, bias: Any = None, **keywords: Any) -> Any:
    """PyTorch's way to `interpolate_conv`."""
    from torch.nn import functional

    geometry = {name: keywords.pop(name) for name in _GEOMETRY if name in keywords}
    convolution = getattr(functional, f"conv{weight.ndim - 2}d")
    return convolution(functional.interpolate(x, **keywords), weight, bias, **geometry)


def _torch_function(call: Call) -> tuple[Callable[..., Any], dict[str, Any]]:
    from torch.nn import functional

    keywords = call.keywords()
    keywords.pop("weight_shape", None)
    if call.operator in PYTORCHS_WAYS:
        keywords.setdefault("mode", "linear")
    if call.operator.startswith("interpolate"):
        if modes := _TORCH_MODES.get(keywords.get("mode", "")):
            keywords["mode"] = modes[call.spatial_axes - 1]
        if keywords.get("half_pixel_centers") is False:
            del keywords["half_pixel_centers"]
        if call.operator in PYTORCHS_WAYS:
            return PYTORCHS_WAYS[call.operator], keywords
        plain = call.operator == "interpolate"
        return functional.interpolate if plain else resize_then_convolve, keywords
    if keywords.get("divisor_override") == 0:
        del keywords["divisor_override"]
    return getattr(functional, f"{call.operator}{call.spatial_axes}d"), keywords


def _backward_runner(x: Any, output: Any, gradient: Any) -> Runner:
    """Calls autograd's nodes directly, which spares PyTorch the overhead of its engine."""
    import torch

    nodes = []
    node = output.grad_fn
    while node.next_functions:
        nodes.append(node)
        node = node.next_functions[0][0]

    def run() -> Any:
        result = gradient
        for node in nodes:
            result = node(result)
        return result

    # A global average's gradient comes as a broadcast view, which leaves writing it to the next
    # operator. Every side must deliver the whole array.
    if 0 in run().stride():
        like = x.detach()
        return lambda: torch.empty_like(like).copy_(run())
    return run


def _engine_runner(x: Any, output: Any, gradient: Any) -> Runner:
    """For a graph that is no plain chain. `x` may be a list of tensors."""
    import torch

    if isinstance(x, list):
        return lambda: torch.autograd.grad(output, x, gradient, retain_graph=True)
    return lambda: torch.autograd.grad(output, x, gradient, retain_graph=True)[0]


def _as_interpolate(workload: Workload) -> Workload | None:
    """None unless `F.interpolate` gives the pixels of this photograph's call."""
    call, options = workload.call, {"mode": "bicubic", **workload.call.arguments}
    has_more_steps = call.operator == "preprocess" or options.get("alpha") or "region" in options
    if has_more_steps or options.get("like") != "torch":
        return None
    antialias = options.get("antialias", True) and options["mode"] != "nearest"
    resize = {"size": workload.output.shape[-2:], "mode": options["mode"], "antialias": antialias}
    return replace(workload, call=replace(call, operator="interpolate", arguments=resize))


def torch_runner(workload: Workload, convert: Callable[[Array], Any] = to_tensor) -> Runner | None:
    if workload.call.operator in IMAGE_OPERATORS:
        resize = _as_interpolate(workload)
        return torch_runner(resize, convert) if resize else None
    if workload.coordinates:
        return _warps.torch_runner(
            workload.call, convert, workload.x, workload.gradient, workload.coordinates
        )
    function, keywords = _torch_function(workload.call)
    try:
        x = convert(workload.x)
        if workload.target is not None:
            keywords["target"] = convert(workload.target)
        if workload.gradient is None:
            operands = [x] if workload.weight is None else [x, convert(workload.weight)]
            run: Runner = lambda: function(*operands, **keywords)  # noqa: E731
        elif workload.weight is not None:
            bias = convert(np.zeros_like(workload.other_gradients[1]))
            leaves = [one.requires_grad_() for one in (x, convert(workload.weight), bias)]
            run = _engine_runner(leaves, function(*leaves, **keywords), convert(workload.gradient))
        else:
            keywords.pop("return_indices", None)
            output = function(x.requires_grad_(), **keywords)
            runner = _backward_runner if workload.target is None else _engine_runner
            run = runner(x, output, convert(workload.gradient))
        run()
    except (RuntimeError, TypeError, ValueError):  # PyTorch's ways to say that it has no such call.
        return None
    return run


def _pytorch(workload: Workload, threads: int) -> Runner | None:
    return torch_runner(workload)


def _opencv(workload: Workload, threads: int) -> Runner | None:
    import cv2

    call = workload.call
    flag = {
        "nearest": cv2.INTER_NEAREST,
        "nearest-exact": cv2.INTER_NEAREST_EXACT,
        "linear": cv2.INTER_LINEAR,
        "cubic": cv2.INTER_CUBIC,
        "area": cv2.INTER_AREA,
    }.get(call.arguments.get("mode", "nearest").removeprefix("bi"))
    if (
        flag is None
        or (call.operator, call.spatial_axes, len(call.shape)) != ("interpolate", 2, 4)
        or call.dtype not in ("float32", "float64", "uint8")
        or call.backward
        or any(call.arguments.get(name) for name in ("align_corners", "antialias"))
    ):
        return None
    cv2.setNumThreads(threads)
    channels_last = call.layout == "channels_last"
    shape = workload.output.shape

    def images(array: Array) -> Array:
        return array.transpose(0, 2, 3, 1) if channels_last else array.reshape(-1, *array.shape[2:])

    sources = images(workload.x)

    def run() -> Array:
        result = np.empty_like(workload.output)
        for source, target in zip(sources, images(result), strict=True):
            cv2.resize(source, (shape[3], shape[2]), dst=target, interpolation=flag)
        return result

    try:
        run()
    except cv2.error:  # More channels than an image can have.
        return None
    return run


@dataclass(frozen=True)
class Peer:
    title: str
    modules: tuple[str, ...]
    pool: str  # PyTorch, oneDNN and tilefold share OpenMP's threads.
    runner: Callable[[Workload, int], Runner | None]

    def is_installed(self) -> bool:
        return all(map(importlib.util.find_spec, self.modules))

    def version(self) -> str:
        return str(importlib.import_module(self.modules[0]).__version__)


class _OneDnn(Peer):
    """Its package has a library and no module."""

    def is_installed(self) -> bool:
        return any(importlib.metadata.distributions(name=ONEDNN_PACKAGE))

    def version(self) -> str:
        return onednn_version() if self.is_installed() else f"(needs pip install {ONEDNN_PACKAGE})"


class _OpenVino(Peer):
    def version(self) -> str:
        return str(import_openvino().__version__).partition("-")[0]


def _onednn(workload: Workload, threads: int) -> Runner | None:
    return onednn_runner(workload) if PEERS["onednn"].is_installed() else None


PEERS = {
    "pytorch": Peer("PyTorch", ("torch",), "openmp", _pytorch),
    "onednn": _OneDnn("oneDNN", (), "openmp", _onednn),
    "onnxruntime": Peer("ONNX Runtime", ("onnxruntime", "onnx"), "onnxruntime", onnxruntime_runner),
    "openvino": _OpenVino("OpenVINO", ("openvino", "onnx"), "tbb", openvino_runner),
    "opencv": Peer("OpenCV", ("cv2",), "opencv", _opencv),
}
