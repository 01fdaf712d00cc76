"""Whether a frame can reach a resize. If not, capturing it would take seconds and gain nothing.

This follows references, and runs nothing. It errs towards yes. If it does miss a resize, the frames
nearer to that resize are still asked in their turn.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

from tilefold.torch._fusion.nodes import RESIZES

_NAMES = {function.__name__ for function in RESIZES}
_LIBRARIES = {"numpy", "tilefold", "torch"}
_MOST_OBJECTS = 50_000


def may_resize(code: CodeType, namespace: dict[str, Any], values: Iterable[Any]) -> bool:
    """From a frame's code, its globals, and its arguments."""
    waiting = deque([*_named_in(code, namespace), *values])
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) is FunctionType and value in RESIZES:
            return True
        waiting += _references_of(value)
    return bool(waiting)


def _references_of(value: Any) -> Iterable[Any]:
    kind = type(value)  # Unlike `isinstance`, this wakes no lazy object.
    if issubclass(kind, Tensor | ModuleType):
        return ()
    if kind is FunctionType:
        held = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        if _is_library(value.__globals__.get("__name__")) and value.__name__ != "forward":
            return held
        return [*held, *_named_in(value.__code__, value.__globals__)]
    if issubclass(kind, type):
        members = vars(value)
        own = [members.get("forward")] if _is_library(value.__module__) else members.values()
        return [*own, *value.__bases__]
    return gc.get_referents(value)


def is_standard(module: object) -> bool:
    """Whether it is the name of a module of Python's own."""
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _is_library(module: object) -> bool:
    return is_standard(module) or str(module).partition(".")[0] in _LIBRARIES


def _named_in(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The globals that the code names, and what it names inside those that are Python modules."""
    if _NAMES.intersection(code.co_names):
        yield from RESIZES
    spaces = [namespace]
    for space in spaces:
        for value in map(space.get, code.co_names):
            if not issubclass(type(value), ModuleType):
                yield value
            elif all(vars(value) is not known for known in spaces):
                spaces.append(vars(value))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named_in(inner, namespace)
