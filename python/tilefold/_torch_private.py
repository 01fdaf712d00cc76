"""Every private name of PyTorch that the package's Python code uses.

Each key of `PATHS` is an attribute of this module. It is looked up at its first use, since
importing Dynamo takes seconds, and a PyTorch without CUDA lacks the stream.
"""

import pkgutil
import sys
from typing import Any

PATHS = {
    # Who watches a call.
    "any_autocast_enabled": "torch._C:_is_any_autocast_enabled",
    "count_dispatch_modes": "torch._C:_len_torch_dispatch_stack",
    "current_transform": "torch._C:_functorch.peek_interpreter_stack",
    "function_mode_enabled": "torch._C:_is_torch_function_mode_enabled",
    "includes_key": "torch._C:_dispatch_tls_is_dispatch_key_included",
    "is_legacy_batched": "torch._C:_functorch.is_legacy_batchedtensor",
    "is_transformed": "torch._C:_functorch.is_functorch_wrapped_tensor",
    # Operators and overrides.
    "FrameAction": "torch._C:_dynamo.eval_frame._FrameAction",
    "FrameExecStrategy": "torch._C:_dynamo.eval_frame._FrameExecStrategy",
    "assert_on_device": "torch:_assert_async",
    "autocast_disabled": "torch._C:_DisableAutocast",
    "below_autograd": "torch._C:_AutoDispatchBelowAutograd",
    "convolution_backend": "torch._C:_select_conv_backend",
    "convolution_format": "torch._C:_conv_determine_backend_memory_format",
    "cuda_stream": "torch._C:_cuda_getCurrentRawStream",
    "destroy_library": "torch.library:Library._destroy",
    "has_amx_bfloat16": "torch.cpu:_is_amx_tile_supported",
    "has_amx_float16": "torch.cpu:_is_amx_fp16_supported",
    "has_avx512_bfloat16": "torch.cpu:_is_avx512_bf16_supported",
    "has_kernel": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "next_node_number": "torch._C:_autograd._get_sequence_nr",
    "running_node": "torch._C:_current_autograd_node",
    "set_code_strategy": "torch._C:_dynamo.eval_frame.set_code_exec_strategy",
    # Dynamo, for `fuse`.
    "AutogradFunction": "torch._dynamo.variables.higher_order_ops:AutogradFunctionApplyVariable",
    "CatchErrorsWrapper": "torch._dynamo.convert_frame:CatchErrorsWrapper",
    "ConvertFrameAssert": "torch._dynamo.convert_frame:ConvertFrameAssert",
    "ConvertFrameReturn": "torch._dynamo.types:ConvertFrameReturn",
    "Hooks": "torch._dynamo.hooks:Hooks",
    "Unsupported": "torch._dynamo.exc:Unsupported",
    "UserFunctionVariable": "torch._dynamo.variables:UserFunctionVariable",
    "VariableBuilder": "torch._dynamo.variables.builder:VariableBuilder",
    "attention_is_traced": "torch.nn.modules.activation:_is_make_fx_tracing",
    "callback_for_stance": "torch._dynamo.eval_frame:_callback_from_stance",
    "compile_lock": "torch._dynamo.convert_frame:compile_lock",
    "dynamo_config": "torch._dynamo:config",
    "dynamo_utils": "torch._dynamo:utils",
    "graph_breaks": "torch._dynamo.utils:graph_break_reasons",
    "has_global_hooks": "torch.nn.modules.module:_has_any_global_hook",
    "is_fx_tracing": "torch.fx._symbolic_trace:is_fx_symbolic_tracing",
    "is_library_code": "torch._dynamo.trace_rules:check",
    "native_functions": "torch._C:_nn",
    "set_frame_callback": "torch._C:_dynamo.eval_frame.set_eval_frame",
    "size_config": "torch.fx.experimental:_config",
    "tracing_rules": "torch._dynamo.trace_rules:get_torch_obj_rule_map",
    # Inductor, for the backend.
    "compile_with_inductor": "torch._inductor.compile_fx:compile_fx",
    "options_of_mode": "torch._inductor:list_mode_options",
}

_NOT_FOR_FUSE = {"compile_with_inductor", "cuda_stream", "options_of_mode"}

# Attributes by which Dynamo's objects, and the functions that it meets, describe themselves.
BACKEND_OF_CALLBACK = "_torchdynamo_orig_backend"
NEVER_TRACED = "_torchdynamo_disable"
CHECKPOINT_CONTEXT = "_checkpoint_context_fn"


def __getattr__(name: str) -> Any:
    if name not in PATHS:
        raise AttributeError(name)
    try:
        value = globals()[name] = pkgutil.resolve_name(PATHS[name])
    except (AttributeError, ImportError) as error:
        raise lacking(PATHS[name].replace(":", ".")) from error
    return value


def require_all() -> None:
    """For `fuse`, where a later error would pass for a frame that Dynamo cannot capture."""
    for name in PATHS.keys() - globals().keys() - _NOT_FOR_FUSE:
        __getattr__(name)


def lacking(name: str) -> RuntimeError:
    return RuntimeError(
        f"tilefold needs {name}, which PyTorch {sys.modules['torch'].__version__} lacks; "
        "it works with PyTorch 2.9 to 2.16"
    )


def in_forward_mode() -> bool:
    try:
        return bool(sys.modules["torch.autograd.forward_ad"]._current_level >= 0)
    except AttributeError as error:
        raise lacking("torch.autograd.forward_ad._current_level") from error


def number_of_node(node: Any) -> int:
    """Each thread numbers the nodes of autograd's graph as it makes them."""
    try:
        return int(node._sequence_nr())
    except AttributeError as error:
        raise lacking("torch.autograd.graph.Node._sequence_nr") from error
