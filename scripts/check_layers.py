"""Fails where an include or an import points against the layers of CONTRIBUTING.md."""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_KERNELS = "cpu/kernels"
_RESAMPLE = f"{_KERNELS}/resample"
_CONVOLUTION = f"{_KERNELS}/convolution"

# A folder of src may include itself, the folders listed here, and what those may include.
_BELOW: dict[str, tuple[str, ...]] = {
    "ops": (),
    "plan": ("ops",),
    "portable": ("plan",),
    "portable/decision": ("portable",),
    "cuda/lanes": ("portable",),
    "cuda": ("cuda/lanes", "portable/decision"),
    "cuda/kernels": ("cuda",),
    "cpu/engine": ("portable",),
    "cpu": ("cpu/engine",),
    _KERNELS: ("cpu/engine",),
    f"{_KERNELS}/image": ("cpu/engine",),
    _RESAMPLE: ("cpu/engine",),
    f"{_RESAMPLE}/tables": (_RESAMPLE,),
    f"{_RESAMPLE}/vector": (f"{_RESAMPLE}/tables",),
    f"{_RESAMPLE}/running": (f"{_RESAMPLE}/vector",),
    f"{_RESAMPLE}/planning": (f"{_RESAMPLE}/running",),
    f"{_KERNELS}/max_backward/match": (f"{_RESAMPLE}/tables",),
    f"{_KERNELS}/max_backward/scatter": ("cpu/engine",),
    _CONVOLUTION: ("cpu/engine",),
    f"{_CONVOLUTION}/gradients": (_CONVOLUTION,),
    f"{_CONVOLUTION}/folding": (_CONVOLUTION, f"{_RESAMPLE}/planning"),
    f"{_KERNELS}/decision": ("portable/decision", f"{_RESAMPLE}/planning"),
    f"{_KERNELS}/warp": ("cpu",),
    "ascend": ("cpu",),
}
# These list what lies above them: the back ends, and the CPU's templates.
_REGISTRIES = ("plan/backends.cc", "cpu/policy.cc")


def _allowed(folder: str) -> set[str]:
    return {folder}.union(*map(_allowed, _BELOW[folder]))


def _wrong_includes() -> Iterator[str]:
    for path in sorted((_ROOT / "src").rglob("*.*")):
        name = path.relative_to(_ROOT / "src")
        if str(name.parent) not in _BELOW:
            yield f"src/{name}: its folder has no layer in scripts/check_layers.py"
        elif str(name) not in _REGISTRIES:
            for header in re.findall(r'^#include "(?!tilefold/)(.+)"', path.read_text(), re.M):
                if str(Path(header).parent) not in _allowed(str(name.parent)):
                    yield f"src/{name}: must not include {header}"


def _imports(path: Path) -> Iterator[str]:
    """Those inside functions too. A name in `from a import b` may be a module."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield str(node.module)
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _wrong_imports() -> Iterator[str]:
    # A package's __init__ only gathers names, so it is left out.
    modules = {
        ".".join(path.relative_to(_ROOT / "python").with_suffix("").parts): set(_imports(path))
        for path in (_ROOT / "python/tilefold").rglob("*.py")
    }
    for module, imported in modules.items():
        outside = not module.startswith(("tilefold.cli", "tilefold.__main__"))
        if outside and any(name.startswith("tilefold.cli") for name in imported):
            yield f"{module}: must not import the command line"
    try:
        TopologicalSorter(modules).prepare()
    except CycleError as error:
        yield f"these import each other in a circle: {' <- '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join([*_wrong_includes(), *_wrong_imports()]) or 0)
