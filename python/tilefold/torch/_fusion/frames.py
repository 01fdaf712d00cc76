"""Has Dynamo capture the frames of a fused call, and keeps its habits from showing.

While a fused call runs, Python offers each new frame that has no graph yet to `Captured`. Usually
the first frame's graph holds the whole model. Where Dynamo cannot follow a frame, that frame runs
as it is, and the frames that it calls are offered in turn.

`torch.compile` would apply its settings for the whole call, and in PyTorch 2.9 to all threads. Here
they hold only while a frame is converted, under the lock that any other conversion needs too.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx, nn
from torch.utils.checkpoint import checkpoint

from tilefold import _torch_private as private
from tilefold._tracing import is_watched
from tilefold.torch._fusion import nodes, reach, shapes, uncaptured
from tilefold.torch._fusion.rewrites import graphs_in, rewrite
from tilefold.torch._overrides import kernels

_SETTINGS = {
    # One graph for all sizes.
    "assume_static_by_default": False,
    "specialize_float": True,
    # A graph holds for one mode, type and layout, and the usual 8 are soon used up.
    "recompile_limit": 64,
    # Otherwise a hook that is added after the first call would never run.
    "skip_nnmodule_hook_guards": False,
    # Dynamo's NumPy has other random numbers, and tensors in the place of scalars.
    "trace_numpy": False,
    # A failed `assert` would raise another error.
    "rewrite_assert_with_torch_assert": False,
    # A graph that runs call by call need not be cut for gradients to be sent early.
    "optimize_ddp": False,
}
_numbers = itertools.count()


class Captured:
    """Runs one function or module, and is Dynamo's callback meanwhile."""

    def __init__(self, original: Callable[..., Any]) -> None:
        def entry(*arguments: Any, **keywords: Any) -> Any:
            return original(*arguments, **keywords)

        # Dynamo keeps its graphs on a code object, so these go when the fused model does.
        entry.__code__ = entry.__code__.replace(co_name=f"fused_{next(_numbers)}")
        self._entry = entry
        #: The frames that are not converted, by `_key_of`.
        self._left: dict[tuple[Any, ...], None] = {}
        setattr(self, private.BACKEND_OF_CALLBACK, _run_rewritten)
        kernels.prepare()

    def call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        obstacle, known = _obstacle(), len(self._left)
        callback = None if obstacle else private.callback_for_stance(self)
        outer = private.set_frame_callback(None)
        try:
            with kernels.on_this_thread(lambda x: uncaptured.note_resize(x, obstacle)):
                private.set_frame_callback(callback)
                try:
                    return self._entry(*arguments, **keywords)
                finally:
                    private.set_frame_callback(None)
        except Exception:
            # Dynamo failed on a bad input, which says nothing about later calls.
            self._left = dict.fromkeys(list(self._left)[:known])
            raise
        finally:
            private.set_frame_callback(outer)

    def __call__(self, frame: Any, cache_entry: Any, frame_state: Any) -> Any:
        code = frame.f_code
        if uncaptured.is_ours(code) and not code.co_name.startswith(uncaptured.CAPTURED_NAMES):
            return _leave(with_callees=code.co_name not in ("call", "forward"))
        if private.is_library_code(code) and code is not nn.Sequential.forward.__code__:
            return private.ConvertFrameReturn()
        key = _key_of(frame)
        if key in self._left or is_watched(by=("mode", "transform")):
            return _leave()
        if reach.may_resize(code, frame.f_globals, frame.f_locals.values()):
            result = _convert(frame, cache_entry, frame_state)
            if result is not None:
                return result
        self._left[key] = None
        return _leave()


def _obstacle() -> str | None:
    """Why no graph may run in this call."""
    if private.has_global_hooks():
        return "a hook for all modules is registered, which a graph would not call"
    if is_watched(by=("mode", "transform")):
        return "the call is inside a dispatch mode, a torch.func transform or forward mode"
    return None


def _key_of(frame: Any) -> tuple[Any, ...]:
    """Modules of one class share their code, but only some of them may hold a resize."""
    module = next(iter(frame.f_locals.values()), None)
    if not isinstance(module, nn.Module):
        return (frame.f_code,)
    return frame.f_code, type(module), *map(id, vars(module).get("_modules", {}).values())


def _leave(*, with_callees: bool = False) -> Any:
    """Runs the frame as it is, and leaves no mark on its code for `torch.compile` to find."""
    action = private.FrameAction
    strategy = private.FrameExecStrategy(
        action.SKIP, action.SKIP if with_callees else action.DEFAULT
    )
    return private.ConvertFrameReturn(strategy, apply_to_code=False)


def _convert(frame: Any, cache_entry: Any, frame_state: Any) -> Any:
    """Dynamo's new code for the frame, or None. The cause of any gap goes to `uncaptured`."""

    def attempt(*, freely: bool, whole: bool = False) -> Any:
        convert, hooks = private.ConvertFrameAssert(_run_rewritten, whole), private.Hooks()
        sizes = {"backed_size_oblivious": freely, "use_duck_shape": False}
        run = (
            partial(shapes.run_fake_node, private.run_fake_node)
            if freely
            else private.run_fake_node
        )
        with (
            private.size_config.patch(sizes),
            mock.patch.object(private.dynamo_utils, "run_node", run),
        ):
            if frame.f_code is nn.Sequential.forward.__code__:  # Dynamo would skip library code.
                return convert(frame, cache_entry, hooks, frame_state)
            return private.CatchErrorsWrapper(convert, hooks)(frame, cache_entry, frame_state)

    with private.compile_lock, private.dynamo_config.patch(_SETTINGS), _our_rules():
        earlier = len(private.graph_breaks)
        try:
            try:
                result = attempt(freely=True)
            except private.Unsupported:
                raise
            except Exception:
                result = attempt(freely=False)
            if result.guarded_code is None:
                # PyTorch 2.9 says why it skips a frame only if it must capture the frame whole.
                attempt(freely=False, whole=True)
                return None
        except Exception as error:
            uncaptured.note_failure(frame.f_code, error)
            return None
        for gap in private.graph_breaks[earlier:][-1:]:
            uncaptured.note_break(result.guarded_code.code, gap)
    return result


class _TypeCheck(private.UserFunctionVariable):  # type: ignore[misc,name-defined]
    """Dynamo's rule for `torch.jit.isinstance`: follow `_is_instance` in its place."""

    @classmethod
    def create_with_source(cls, _value: Any, source: Any) -> Any:
        return private.UserFunctionVariable(_is_instance)


def _is_instance(obj: Any, target_type: Any) -> Any:
    return isinstance(obj, Tensor) if target_type is Tensor else _ask_torchscript(obj, target_type)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _ask_torchscript(obj: Any, target_type: Any) -> Any:
    return torch.jit.isinstance(obj, target_type)  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _our_rules() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Traced, it would give up its nested tensors, and compute the padded rows too.
        encoder = nn.TransformerEncoder.forward
        stack.enter_context(mock.patch.dict(vars(encoder), {private.NEVER_TRACED: True}))
        # MONAI's U-Nets ask `torch.jit.isinstance(skip, Tensor)` between a resize and its reader.
        if check := getattr(getattr(torch, "jit", None), "isinstance", None):
            rule = {check: _TypeCheck}
            stack.enter_context(mock.patch.dict(private.tracing_rules(), rule))
        yield


def _run_rewritten(module: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
    """Dynamo's backend. It generates no code: the graph runs call by call."""
    for inner in graphs_in(module):
        for node in inner.graph.nodes:
            if nodes.name_of(node) in ("squeeze", "squeeze_"):
                _guard_squeeze(node)
            elif getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
                _restore_checkpoint(inner, node)
    rewrite(module)
    return uncaptured.as_graph(module.forward)


def _guard_squeeze(node: fx.Node) -> None:
    """Where sizes of 1 vary, Dynamo takes it for granted that `squeeze` meets no such size."""
    given = nodes.arguments_of(node, "input", dim=None)
    shape, axes = nodes.value_of(given["input"]).shape, given.get("axis", given["dim"])
    axes = range(len(shape)) if axes is None else (*node.args[2:], *nodes.listed(axes))
    for length in (shape[nodes.value_of(axis)] for axis in axes if shape):
        # The comparison also ties the graph to its outcome.
        varies = isinstance(length, torch.SymInt) and private.size_config.backed_size_oblivious
        if varies and length == 1:
            raise ValueError("a size of 1 is squeezed, so it must be a constant")


def _restore_checkpoint(module: fx.GraphModule, node: fx.Node) -> None:
    """Dynamo's form is for a compiler. When run, it recomputes nothing, or draws dropout anew."""
    body = getattr(module, node.args[0].target)  # type: ignore[union-attr]
    options = {**node.kwargs, "use_reentrant": False}
    if context := body.meta.get(private.CHECKPOINT_CONTEXT):
        options["context_fn"] = context

    def checkpointed(*arguments: Any) -> Any:
        return checkpoint(*arguments, **options)

    node.target, node.kwargs = checkpointed, {}
