"""Counts the instructions that four calls run for each byte of memory traffic, without a GPU.

An H100 issues about 10 for each byte that its memory moves, so a kernel must stay well under that
to be bound by memory. The counts come from the sm_90 code in the built module, which CUDA's
`cuobjdump` lists, and from the number of times that the plan's strip takes each of two loops: one
over its results, and within that one over the rows of its source.
"""

import math
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import tilefold
from tilefold import _core
from tilefold.bench import Call

_MOST_PER_BYTE = 5
_MOST_REGISTERS = 64
_H100 = tilefold.Platform("cuda", cores=132, threads_per_core=2048)

# A call in float32 and channels-first, and the body that serves it.
_CALLS = {
    "avg_pool 56x192x35x35 kernel_size=3x3 stride=1x1 padding=1x1": (
        "Columns<Averaging<float>, false, 3>"
    ),
    "interpolate 10x512x32x32 size=64x64 mode=bilinear": "Columns<Summing<float>, false, 2>",
    "max_pool 4x128x180x240 kernel_size=2x2 --backward": "ColumnWinners<float, false, 1>",
    "max_pool 32x64x112x112 kernel_size=3x3 stride=2x2 padding=1x1": (
        "Columns<Choosing<float, false>, false, 3>"
    ),
}


@dataclass(frozen=True)
class Counts:
    once: int
    per_result_row: int
    per_source_row: int


def _listing(option: str) -> dict[str, str]:
    """What `cuobjdump` prints for each kernel, by its name without namespaces."""
    text = subprocess.check_output(["cuobjdump", "-arch", "sm_90", option, _core.__file__])
    text = subprocess.check_output(["c++filt"], input=text)
    sections = re.split(r"Function\s*:?\s*void ", re.sub(r"\w+::", "", text.decode()))
    return {section.partition("(")[0]: section for section in sections[1:]}


def _of_body(listing: dict[str, str], body: str) -> str:
    return next(text for name, text in listing.items() if body in name)


def _count(code: str) -> Counts:
    lines = [
        (int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+([^;]*);", code)
    ]
    lines = [(at, text) for at, text in lines if text != "NOP"]
    jumps = [(at, re.search(r"BRA (0x\w+)", text)) for at, text in lines]
    loops = [range(int(to[1], 16), at + 1) for at, to in jumps if to and int(to[1], 16) < at]
    depths = {at: sum(at in loop for loop in loops) for at, _ in lines}
    # A sum also has a nest of three loops, for taps across the depth, which these calls skip.
    nests = [[depths[at] for at in loop if at in depths] for loop in loops]
    (walk,) = (nest for nest in nests if set(nest) == {1, 2})
    return Counts(list(depths.values()).count(0), walk.count(1), walk.count(2))


def _instructions(line: str, dtype: str, code: str) -> tuple[float, float]:
    """For a result, and for a byte."""
    words, backward, _ = line.partition(" --backward")
    call = replace(Call.parse(words), dtype=dtype, direction="backward" if backward else "forward")
    plan = call.plan(_H100, "columns")
    facts, counts = plan.to_dict(), _count(code)
    rows, height = facts["strip_rows"], plan.output_shape[2]
    source_rows = (rows - 1) * plan.input_shape[2] / height + facts["taps"][1]
    strip = counts.once + rows * counts.per_result_row + source_rows * counts.per_source_row
    per_result = strip * math.ceil(height / rows) / height / facts["lanes"]
    element_bytes = 4 if dtype == "float32" else 2
    source_bytes = element_bytes + (8 if call.backward else 0)  # A gradient comes with its index.
    shrinking = math.prod(plan.input_shape) / math.prod(plan.output_shape)
    return per_result, per_result / (element_bytes + source_bytes * shrinking)


def main() -> int:
    code, resources = _listing("-sass"), _listing("-res-usage")
    print("| Call | For a result | For a byte | Registers | Stack | bfloat16, for a byte |")
    print("|---|--:|--:|--:|--:|--:|")
    failed = False
    for line, body in _CALLS.items():
        per_result, per_byte = _instructions(line, "float32", _of_body(code, body))
        _, narrow = _instructions(
            line, "bfloat16", _of_body(code, body.replace("float", "BFloat16"))
        )
        usage = dict(re.findall(r"(REG|STACK):(\d+)", _of_body(resources, body)))
        registers, stack = int(usage["REG"]), int(usage["STACK"])
        figures = f"{per_result:.0f} | {per_byte:.1f} | {registers} | {stack} | {narrow:.1f}"
        print(f"| `{line}` | {figures} |")
        failed |= per_byte >= _MOST_PER_BYTE or registers > _MOST_REGISTERS or stack > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
