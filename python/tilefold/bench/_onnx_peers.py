"""ONNX Runtime and OpenVINO as peers: a float32 forward pass as a model of one node."""

import importlib
import sys
from typing import Any

import numpy as np

from tilefold._notation import Call
from tilefold.bench._workload import Runner, Workload


def _onnx_pool(workload: Workload) -> tuple[str, dict[str, Any]] | None:
    call, keywords = workload.call, workload.call.keywords()
    kind = "AveragePool" if "avg" in call.operator else "MaxPool"
    if keywords.get("return_indices") or keywords.get("divisor_override"):
        return None
    if call.operator.startswith("adaptive"):
        sizes, outputs = np.array(call.shape[2:]), np.array(workload.output.shape[2:])
        if (outputs == 1).all():
            return f"Global{kind}", {}
        window = (sizes // outputs).tolist()
        return (
            None if (sizes % outputs).any() else (kind, {"kernel_shape": window, "strides": window})
        )
    attributes = {
        "kernel_shape": keywords["kernel_size"],
        "strides": keywords.get("stride", keywords["kernel_size"]),
        "ceil_mode": int(keywords.get("ceil_mode", False)),
        **_onnx_window(keywords),
    }
    if kind == "AveragePool":
        attributes["count_include_pad"] = int(keywords.get("count_include_pad", True))
    return kind, attributes


def _onnx_window(keywords: dict[str, Any]) -> dict[str, Any]:
    attributes = {"dilations": keywords.get("dilation")}
    padding = keywords.get("padding")
    if padding == "same":
        attributes["auto_pad"] = "SAME_UPPER"
    elif padding:
        sides = [pad if isinstance(pad, tuple) else (pad, pad) for pad in padding]
        attributes["pads"] = [pad[end] for end in (0, 1) for pad in sides]
    return attributes


def _onnx_resize(call: Call) -> dict[str, Any] | None:
    mode = call.arguments.get("mode", "nearest").removeprefix("bi").removeprefix("tri")
    antialias = call.arguments.get("antialias", False)
    coordinates = "align_corners" if call.arguments.get("align_corners") else "half_pixel"
    if mode == "nearest":
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif mode == "nearest-exact":
        attributes = {"nearest_mode": "round_prefer_ceil"}
    elif mode in ("linear", "cubic"):
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    else:
        return None
    if antialias:
        return {**attributes, "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    return attributes


def _memory_order(call: Call) -> list[int]:
    axes = list(range(len(call.shape)))
    return [0, *axes[2:], 1] if call.layout == "channels_last" else axes


def _is_inference(call: Call) -> bool:
    batched = len(call.shape) == call.spatial_axes + 2
    return batched and not call.backward and call.dtype == "float32"


def _onnx_model(workload: Workload, order: list[int]) -> bytes | None:
    """Of tensors with their axes in `order`. Only Resize takes any but (batch, channels, ...)."""
    import onnx

    call, keywords = workload.call, workload.call.keywords()
    attributes: dict[str, Any] | None
    if workload.weight is not None:
        kind, inputs, constants = "ConvTranspose", ["x", "weight"], {"weight": workload.weight}
        attributes = {
            "strides": keywords.get("stride"),
            "output_padding": keywords.get("output_padding"),
            "group": keywords.get("groups"),
            **_onnx_window(keywords),
        }
    elif call.operator == "interpolate":
        kind, inputs, attributes = "Resize", ["x", "", "", "sizes"], _onnx_resize(call)
        constants = {"sizes": np.array(workload.output.transpose(order).shape, np.int64)}
    else:
        kind, attributes = _onnx_pool(workload) or ("", None)
        inputs, constants = ["x"], {}
    if attributes is None:
        return None

    shape = workload.x.transpose(order).shape
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, inputs, ["y"], **attributes)],
        "call",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 19)]
    return bytes(
        onnx.helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()
    )


def onnxruntime_runner(workload: Workload, threads: int) -> Runner | None:
    import onnxruntime

    call = workload.call
    resizes_images = call.operator == "interpolate" and call.spatial_axes == 2
    if not _is_inference(call) or (call.layout == "channels_last" and not resizes_images):
        return None
    order = _memory_order(call)
    if (model := _onnx_model(workload, order)) is None:
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Its threads may spin within a call, but not into the next side's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    feed = {"x": workload.x.transpose(order)}
    inverse = np.argsort(order).tolist()
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        session.run(None, feed)
    except (errors.Fail, errors.InvalidArgument, errors.NotImplemented, errors.RuntimeException):
        return None
    return lambda: session.run(None, feed)[0].transpose(inverse)


def import_openvino() -> Any:
    # Where OpenVINO finds this module, importing it sends a usage report over the network.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


def _openvino_model(openvino: Any, core: Any, workload: Workload) -> Any:
    call = workload.call
    if (model := _onnx_model(workload, list(range(len(call.shape))))) is not None:
        return core.read_model(model)
    if not call.operator.startswith("adaptive") or call.arguments.get("return_indices"):
        return None
    # ONNX has no adaptive pooling.
    x = openvino.opset13.parameter(call.shape, np.float32)
    indices = ["i32"] if "max" in call.operator else []  # Its CPU kernel has no others.
    pool = getattr(openvino.opset13, call.operator)(
        x, np.array(workload.output.shape[2:]), *indices
    )
    return openvino.Model([pool.output(0)], [x])


def openvino_runner(workload: Workload, threads: int) -> Runner | None:
    call = workload.call
    if not _is_inference(call):
        return None
    openvino = import_openvino()
    core = openvino.Core()
    order = _memory_order(call)
    inverse = np.argsort(order).tolist()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # It would take bfloat16 where the CPU has that.
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that calls the other sides too.
    }
    try:
        if (model := _openvino_model(openvino, core, workload)) is None:
            return None
        if call.layout == "channels_last":
            # Its compiler then picks a channels-last kernel, or adds conversions.
            steps = openvino.preprocess.PrePostProcessor(model)
            steps.input().preprocess().convert_layout(inverse)
            steps.output().postprocess().convert_layout(order)
            model = steps.build()
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        request.set_input_tensor(openvino.Tensor(workload.x.transpose(order), shared_memory=True))
        request.infer()
    except (RuntimeError, openvino.frontend.OpConversionFailure):
        return None
    return lambda: request.infer(share_outputs=True)[0].transpose(inverse)
