"""Makes Dynamo, which is built to feed a compiler, capture a model as it would run.

All of this holds only while one frame is converted, under the lock that any other conversion needs
too. `torch.compile` would apply its settings for a whole call, and in PyTorch 2.9 to all threads.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.checkpoint import checkpoint

from tilefold import _torch_private as private
from tilefold.torch._fusion import errors, shapes

_SETTINGS = {
    # One graph for all sizes.
    "assume_static_by_default": False,
    # A graph holds for one mode, type and layout, and the usual 8 are soon used up.
    "recompile_limit": 64,
    # Otherwise a hook that is added after the first call would never run.
    "skip_nnmodule_hook_guards": False,
    # Dynamo's NumPy has other random numbers, and other types.
    "trace_numpy": False,
    # A failed `assert` would raise another error.
    "rewrite_assert_with_torch_assert": False,
    # A graph that runs call by call need not be cut for gradients to be sent early.
    "optimize_ddp": False,
    "use_lazy_graph_module": False,
}


@contextlib.contextmanager
def set_aside(*, for_all_sizes: bool) -> Iterator[None]:
    """`for_all_sizes` lets sizes of 1 vary too, which some fake kernels cannot bear."""
    rules, builder, jit = (
        private.tracing_rules(),
        private.VariableBuilder,
        getattr(torch, "jit", None),
    )
    sizes = {"backed_size_oblivious": for_all_sizes, "use_duck_shape": False}
    with private.compile_lock, contextlib.ExitStack() as stack:

        def replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
            if (original := getattr(owner, name, None)) is None:
                raise private.lacking(f"{owner.__name__}.{name}")
            stack.callback(setattr, owner, name, original)
            setattr(owner, name, lambda *given, **named: function(original, *given, **named))

        def put(table: dict[Any, Any], key: Any, value: Any) -> None:
            stack.callback(
                partial(table.__setitem__, key, table[key])
                if key in table
                else partial(table.pop, key)
            )
            table[key] = value

        stack.enter_context(private.dynamo_config.patch(_SETTINGS))
        stack.enter_context(private.size_config.patch(sizes))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"torch\._dynamo")
        if for_all_sizes:
            replace(private.dynamo_utils, "run_node", shapes.run_fake_node)
            replace(ShapeEnv, "create_symbol", shapes.create_symbol)
        replace(private.dynamo_utils, "run_node", errors.run_unless_caught)
        put(vars(contextlib.suppress.__enter__), private.NEVER_TRACED, True)
        replace(builder, "wrap_symfloat", _wrap_float)
        replace(builder, "wrap_numpy_ndarray", _leave_numpy_scalar)
        replace(private.AutogradFunction, "call_function", _leave_autograd_function)
        # Traced, these two give up their fast paths, which treat padded rows otherwise.
        put(vars(nn.TransformerEncoder.forward), private.NEVER_TRACED, True)
        put(rules, private.attention_is_traced, _followed_as(_never))
        # MONAI's U-Nets ask `torch.jit.isinstance(skip, Tensor)` between a resize and its reader.
        if check := getattr(jit, "isinstance", None):
            put(rules, check, _followed_as(_is_instance))
        yield


def _wrap_float(wrap: Callable[..., Any], builder: Any, value: float) -> Any:
    """A float stays a constant until it is seen to change. As a variable, it is a slow tensor."""
    with private.dynamo_config.patch(assume_static_by_default=True):
        return wrap(builder, value)


def _leave_numpy_scalar(_wrap: Callable[..., Any], _builder: Any, value: Any) -> Any:
    """Dynamo would make it an array. As a Python number, it would give tensors another type."""
    raise private.Unsupported(f"a NumPy scalar of {value.dtype}")


def _leave_autograd_function(*_call: Any, **_named: Any) -> Any:
    """Dynamo's copy of its backward pass has no derivative, so second ones would lack terms."""
    raise private.Unsupported("a custom autograd.Function needs its gradient")


def _followed_as(function: Callable[..., Any]) -> type:
    """A rule that has Dynamo follow `function` in the place of another."""
    kind = private.UserFunctionVariable
    create = staticmethod(lambda *_, **__: kind(function))
    return type(function.__name__, (kind,), {"create_with_source": create})


def _never() -> bool:
    return False


def _is_instance(obj: Any, target_type: Any) -> Any:
    return isinstance(obj, Tensor) if target_type is Tensor else _ask_torchscript(obj, target_type)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _ask_torchscript(obj: Any, target_type: Any) -> Any:
    return torch.jit.isinstance(obj, target_type)  # type: ignore[no-untyped-call]


def restore_checkpoints(module: fx.GraphModule) -> None:
    """Dynamo's form is for a compiler. When run, it recomputes nothing, or draws dropout anew."""
    for node in module.graph.nodes:
        if getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            node.target, node.kwargs = _checkpointed, {**node.kwargs, "use_reentrant": False}


def _checkpointed(body: fx.GraphModule, *arguments: Any, **options: Any) -> Any:
    if context := body.meta.get(private.CHECKPOINT_CONTEXT):
        options["context_fn"] = context
    return checkpoint(body, *arguments, **options)
