"""Has Dynamo capture the frames of a fused call.

While a fused call runs, Python offers each new frame that has no graph yet to `Captured`. Usually
the first frame's graph holds the whole model. Where Dynamo cannot follow a frame, that frame runs
as it is, and the frames that it calls are offered in turn.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx, nn

from tilefold import _torch_private as private
from tilefold._tracing import is_watched
from tilefold.torch._fusion import errors, habits, reach, uncaptured
from tilefold.torch._fusion.rewrites import graphs_in, rewrite, take_gpu_resizes
from tilefold.torch._overrides import kernels

_SEQUENCE = nn.Sequential.forward.__code__
# How Dynamo words an error that the model itself would raise.
_OF_THE_MODEL = re.compile("Observed exception|failed to run FX node with fake tensors")
_numbers = itertools.count()


class Captured:
    """Runs one function or module, and is Dynamo's callback meanwhile."""

    def __init__(self, original: Callable[..., Any], cuda: bool) -> None:
        def entry(*arguments: Any, **keywords: Any) -> Any:
            return original(*arguments, **keywords)

        # Dynamo keeps its graphs on a code object, so these go when the fused model does.
        entry.__code__ = entry.__code__.replace(co_name=f"fused_{next(_numbers)}")
        self._entry, self._backend = entry, _backend_for(cuda)
        #: The frames that are not converted, by `_key_of`.
        self._left: dict[tuple[Any, ...], None] = {}
        setattr(self, private.BACKEND_OF_CALLBACK, self._backend)
        private.require_all()
        with habits.set_aside(for_all_sizes=True):
            pass  # It raises if this PyTorch lacks something that it replaces.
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
        if uncaptured.is_ours(code):
            if not code.co_name.startswith(uncaptured.CAPTURED_NAMES):
                return _leave(with_callees=code.co_name != "forward")
        elif code is not _SEQUENCE:
            if private.is_library_code(code):
                return private.ConvertFrameReturn()  # Any `torch.compile` skips it for good.
            if reach.is_standard(frame.f_globals.get("__name__")):
                return _leave()
        key = _key_of(frame)
        if key in self._left or is_watched(by=("mode", "transform")):
            return _leave()
        result, will_raise = None, False
        if reach.may_resize(code, frame.f_globals, frame.f_locals.values()):
            try:
                result = _convert(frame, cache_entry, frame_state, self._backend)
            except Exception as error:
                uncaptured.note_failure(code, error)
                will_raise = bool(_OF_THE_MODEL.search(str(error)))
        if result is None:
            self._left[key] = None
        return result or _leave(with_callees=will_raise)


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


def _convert(frame: Any, cache_entry: Any, frame_state: Any, backend: Any) -> Any:
    """Dynamo's new code for the frame, or None if it holds nothing to capture."""

    def attempt(*, for_all_sizes: bool, whole: bool = False) -> Any:
        convert, hooks = private.ConvertFrameAssert(backend, whole), private.Hooks()
        with habits.set_aside(for_all_sizes=for_all_sizes):
            earlier = len(private.graph_breaks)
            if frame.f_code is _SEQUENCE:  # The wrapper would skip it, as library code.
                result = convert(frame, cache_entry, hooks, frame_state)
            else:
                result = private.CatchErrorsWrapper(convert, hooks)(frame, cache_entry, frame_state)
            gaps = private.graph_breaks[earlier:]
        if result.guarded_code and gaps:
            if _OF_THE_MODEL.search(gaps[-1].reason):  # Good inputs would get this code too.
                raise private.Unsupported(gaps[-1].reason)
            uncaptured.note_break(result.guarded_code.code, gaps[-1])
        return result if result.guarded_code else None

    try:
        result = attempt(for_all_sizes=True)
    except Exception as error:
        if isinstance(error, private.Unsupported) and not _OF_THE_MODEL.search(str(error)):
            raise
        result = attempt(for_all_sizes=False)
    if result is None:
        # PyTorch 2.9 says why it skips a frame only if it must capture the frame whole.
        attempt(for_all_sizes=False, whole=True)
    return result


@functools.cache
def _backend_for(cuda: bool) -> Callable[..., Any]:
    """Dynamo keeps the graphs of different backends apart, and shares those of the same one."""

    def run_rewritten(module: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        """It generates no code: the graph runs call by call."""
        for inner in graphs_in(module):
            habits.restore_checkpoints(inner)
        rewrite(module, cuda=cuda)
        if cuda:
            take_gpu_resizes(module)
        for inner in graphs_in(module):
            errors.leave_blocks_on_error(inner)
        return uncaptured.as_graph(module.forward)

    return run_rewritten
