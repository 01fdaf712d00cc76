"""`preprocess` against the image processors of transformers, on PIL images and one thread."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.cbook
import numpy as np
import transformers
from PIL import Image

import tilefold
from tilefold.bench import Side, limited_threads, time_sides
from tilefold.cli._output import format_table

STEPS: dict[str, dict[str, Any]] = {
    "CLIP": {"shorter_side": 224, "crop": 224},
    "Detr": {"mode": "bilinear", "shorter_side": 800, "longer_side": 1333, "pad_to": "largest"},
    "Sam": {"mode": "bilinear", "longer_side": 1024, "pad_to": 1024},
    "Qwen2VL": {"area": (56 * 56, 28 * 28 * 1280), "patches": (14, 2, 2)},
}
BATCHES = {
    "480x640": [(480, 640)],
    "1080x1920": [(1080, 1920)],
    "4 of mixed sizes": [(480, 640), (640, 427), (375, 500), (612, 612)],
}


def by_tilefold(model: str, images: list[Image.Image], **steps: Any) -> Any:
    batch, sizes = tilefold.preprocess(images, rounding="transformers", return_sizes=True, **steps)
    if model == "Detr":  # Its processor also makes a mask.
        mask = np.zeros((len(batch), *batch.shape[2:]), np.int64)
        for one, (height, width) in zip(mask, sizes, strict=True):
            one[:height, :width] = 1
    return batch


def compare(model: str, images: list[Image.Image], budget: float) -> dict[str, str]:
    sides: dict[str, Side] = {}
    for suffix, like in ("", "torch"), ("Pil", "pillow"):
        processor = getattr(transformers, f"{model}ImageProcessor{suffix}")()
        steps = {"like": like, "mean": processor.image_mean, "std": processor.image_std}
        ours = partial(by_tilefold, model, images, **steps, **STEPS[model])
        theirs = partial(processor, images, return_tensors="pt")
        np.testing.assert_allclose(ours(), theirs().pixel_values, rtol=0, atol=1e-5)
        sides |= {f"ours {like}": Side(ours), like: Side(theirs)}
    seconds = time_sides(sides, budget)
    return {
        "ms": f"{1e3 * seconds['ours torch']:.2f}",
        "default processor": f"{seconds['torch'] / seconds['ours torch']:.1f}x",
        "Pil processor": f"{seconds['pillow'] / seconds['ours pillow']:.1f}x",
    }


def main() -> None:
    sample = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image", type=Path, nargs="?", default=sample, help="stretched to each size"
    )
    parser.add_argument("--budget", type=float, default=1, help="seconds for each row")
    options = parser.parse_args()
    photograph = Image.open(options.image).convert("RGB")
    rows = []
    with limited_threads(1, with_torch=True):
        for model in STEPS:
            for name, sizes in BATCHES.items():
                images = [photograph.resize(size[::-1]) for size in sizes]
                rows.append(
                    {"model": model, "images": name} | compare(model, images, options.budget)
                )
    print(format_table(rows))


if __name__ == "__main__":
    main()
