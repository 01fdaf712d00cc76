"""Times public networks before and after `tilefold.onnx.fold`, in ONNX Runtime and OpenVINO.

The two models take turns. A gain is the median of the ratios of neighbouring runs, which a machine
whose speed drifts disturbs least.
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import threadpoolctl

import tilefold.onnx
from tilefold.bench._timing import wait_for_idle_threads

LARGEST_ERROR = 1e-4
Runner = Callable[[Any], Any]


def export(name: str, side: int, path: Path) -> None:
    import torch
    from public_networks import PUBLIC_NETWORKS

    torch.manual_seed(0)
    network, shape = PUBLIC_NETWORKS[name](side)
    torch.onnx.export(network.eval(), (torch.zeros(shape),), path, verbose=False)


def in_onnxruntime(model: onnx.ModelProto, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {model.graph.input[0].name: x})[0]


def in_openvino(model: onnx.ModelProto, threads: int) -> Runner:
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None  # Or importing OpenVINO would send usage statistics.
    core = importlib.import_module("openvino").Core()
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)
    return lambda x: compiled(x, share_outputs=True)[0]


RUNTIMES = {"ONNX Runtime": in_onnxruntime, "OpenVINO": in_openvino}


def seconds(run: Runner, x: Any) -> float:
    wait_for_idle_threads()
    start = time.perf_counter()
    run(x)
    return time.perf_counter() - start


def compare_times(runners: list[Runner], x: Any, rounds: int) -> list[str]:
    before, after = np.transpose([[seconds(run, x) for run in runners] for _ in range(rounds)])
    return [f"{np.median(before) * 1e3:.0f}", f"{np.median(before / after):.2f}x"]


def measure(name: str, model: onnx.ModelProto, threads: int, rounds: int) -> list[str]:
    models = [model, tilefold.onnx.fold(model)]
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    cells, errors = [name], []
    for load in RUNTIMES.values():
        runners = [load(version, threads) for version in models]
        expected, result = (run(x) for run in runners)
        errors.append(np.abs(result - expected).max() / np.abs(expected).max())
        if not errors[-1] <= LARGEST_ERROR:
            sys.exit(f"{name}: the folded model is off by {errors[-1]:.1e}")
        cells += compare_times(runners, x, rounds)
    return [*cells, f"{max(errors):.0e}"]


def measure_cut(name: str, model: onnx.ModelProto, threads: int, rounds: int) -> list[str]:
    """From the folded model's scores to labels of the image's size: by two more nodes, and by
    `interpolate_argmax`."""
    cut, whole = (tilefold.onnx.fold(model) for _ in range(2))
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    scores = whole.graph.output.pop()
    sizes = np.array([shape[0], scores.type.tensor_type.shape.dim[1].dim_value, *shape[2:]])
    whole.graph.initializer.append(onnx.numpy_helper.from_array(sizes, "full_size"))
    make_node = onnx.helper.make_node
    resize = make_node("Resize", [scores.name, "", "", "full_size"], ["large"], mode="linear")
    whole.graph.node.extend(
        [resize, make_node("ArgMax", ["large"], ["labels"], axis=1, keepdims=0)]
    )
    whole.graph.output.append(
        onnx.helper.make_tensor_value_info("labels", onnx.TensorProto.INT64, None)
    )
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    threadpoolctl.threadpool_limits(threads)
    cells, errors = [f"{name}, cut"], []
    for load in RUNTIMES.values():
        labels_of, scores_of = load(whole, threads), load(cut, threads)

        def by_tilefold(x: Any, scores_of: Runner = scores_of) -> Any:
            return tilefold.interpolate_argmax(scores_of(x), tuple(shape[2:]))

        errors.append(np.mean(labels_of(x) != by_tilefold(x)))
        if not errors[-1] <= LARGEST_ERROR:
            sys.exit(f"{name}: {errors[-1]:.1e} of the labels differ")
        cells += compare_times([labels_of, by_tilefold], x, rounds)
    return [*cells, f"{max(errors):.0e}"]


def main() -> None:
    usual = ["segformer", "upernet", "smp-upernet", "smp-unet"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=usual, help="of public_networks.py")
    parser.add_argument("--size", type=int, default=512, help="an image's side; a multiple of 32")
    parser.add_argument("--rounds", type=int, default=11, help="timed runs of each model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default=Path("out"), help="keeps the exports")
    parser.add_argument("--cut", action="store_true", help="time the cut before a last resize")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    runtimes = "".join(f" {runtime}, ms | Gain |" for runtime in RUNTIMES)
    print(f"| Network |{runtimes} Error |\n|---|{'--:|' * (2 * len(RUNTIMES) + 1)}")
    for name in options.networks:
        path = options.folder / f"{name}-{options.size}.onnx"
        if not path.exists():
            export(name, options.size, path)
        method = measure_cut if options.cut else measure
        cells = method(name, onnx.load(path), options.threads, options.rounds)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
