"""Times SegFormer B0 with transformers' own post-processing, plain and under `fuse`.

The weights are random. A gain is the median of the ratios to the plain time in the same round, and
the plain side takes the faster of its two layouts.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import tilefold.torch

LAYOUTS = (torch.contiguous_format, torch.channels_last)
SIZES = ((512, 512), (768, 1024))

Segmenter = Callable[[torch.Tensor, tuple[int, int]], Any]


def segmenter(model: torch.nn.Module) -> Segmenter:
    to_labels = transformers.SegformerImageProcessor().post_process_semantic_segmentation
    return lambda pixels, size: to_labels(model(pixels), [size])[0]


def seconds(segment: Segmenter, pixels: torch.Tensor, size: tuple[int, int]) -> float:
    start = time.perf_counter()
    segment(pixels, size)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.manual_seed(0)
    config = transformers.SegformerConfig(num_labels=150)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    pixels = torch.rand(1, 3, 512, 512)
    plain = [
        (segmenter(copy.deepcopy(model).to(memory_format=layout)), pixels.to(memory_format=layout))
        for layout in LAYOUTS
    ]
    fused = tilefold.torch.fuse(segmenter(model))

    print('Labels,"PyTorch, ms","`fuse`, ms",Gain')
    with torch.inference_mode():
        for size in SIZES:
            # Rounding decides a near tie.
            if (wrong := (fused(pixels, size) != plain[0][0](pixels, size)).float().mean()) > 1e-4:
                raise SystemExit(f"{wrong:.2%} of the labels differ at {size}")
            times = [
                (min(seconds(*side, size) for side in plain), seconds(fused, pixels, size))
                for _ in range(rounds)
            ]
            theirs, ours = (statistics.median(side) * 1e3 for side in zip(*times, strict=True))
            gain = statistics.median(before / after for before, after in times)
            print(f"{size[0]}x{size[1]},{theirs:.0f},{ours:.0f},{gain:.1f}x", flush=True)


if __name__ == "__main__":
    main()
