"""The cache of recent plans and their tables, which all calls in a process share."""

import sys

from tilefold import _core


def set_cache_limit(limit: int) -> int:
    """Sets how many bytes the cache may hold, at first 64 MiB, and returns the earlier limit."""
    earlier = _core.set_cache_limit(limit)
    _forget_pytorch_calls()
    return earlier


def clear_cache() -> None:
    """Empties the cache. A `Plan` that the program holds keeps its own tables."""
    _forget_pytorch_calls()
    _core.clear_cache()


def _forget_pytorch_calls() -> None:
    if routes := sys.modules.get("tilefold.torch._overrides.routes"):
        routes.forget()
