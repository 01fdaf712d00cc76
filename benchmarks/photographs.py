"""uint8 RGB photographs on one thread: `resize_image` against Pillow, PyTorch and cykooz.resizer,
and `preprocess` against torchvision. Each library gets the pixels in its own form beforehand."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cykooz_resizer
import matplotlib.cbook
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

import tilefold
from tilefold._notation import format_shape
from tilefold.bench import Side, limited_threads, time_sides

Size = tuple[int, int]  # Height and width.
Calls = dict[str, Callable[[], Any]]

RESIZES = (
    ((375, 500), (256, 341)),
    ((1080, 1920), (224, 398)),
    ((3024, 4032), (256, 341)),
    ((3024, 4032), (1512, 2016)),
    ((375, 500), (768, 1024)),
    ((1080, 1920), (2160, 3840)),
)
CYKOOZ_FILTERS = {
    "bilinear": cykooz_resizer.FilterType.bilinear,
    "bicubic": cykooz_resizer.FilterType.catmull_rom,
    "lanczos": cykooz_resizer.FilterType.lanczos3,
}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A column has the first's time over the second's.
RESIZE_LEADS = {
    "Pillow, on arrays": ("Pillow", "like Pillow"),
    "Pillow, on PIL images": ("Pillow", "like Pillow, PIL image"),
    "PyTorch": ("PyTorch", "like PyTorch"),
    "cykooz.resizer": ("cykooz.resizer", "like PyTorch"),
}
PREPROCESS_LEADS = {
    "torchvision, on tensors": ("tensor steps", "tensor"),
    "torchvision, on PIL images": ("PIL steps", "PIL image"),
}


def resize_calls(image: Image.Image, size: Size, mode: str) -> Calls:
    pixels = np.array(image)
    tensor = torch.from_numpy(pixels[None]).permute(0, 3, 1, 2)  # PyTorch's fastest layout.
    resizer = cykooz_resizer.Resizer()
    algorithm = cykooz_resizer.ResizeAlg.convolution(CYKOOZ_FILTERS[mode])
    options = cykooz_resizer.ResizeOptions(algorithm)
    source = cykooz_resizer.ImageData(*image.size, cykooz_resizer.PixelType.U8x3, image.tobytes())

    def by_cykooz() -> Any:
        result = cykooz_resizer.ImageData(size[1], size[0], cykooz_resizer.PixelType.U8x3)
        resizer.resize(source, result, options)
        return result

    resize = partial(tilefold.resize_image, size=size, mode=mode)
    calls: Calls = {
        "Pillow": partial(image.resize, size[::-1], Image.Resampling[mode.upper()]),
        "like Pillow": lambda: resize(pixels),
        "like Pillow, PIL image": lambda: resize(image),
        "PyTorch": lambda: torch.nn.functional.interpolate(tensor, size, mode=mode, antialias=True),
        "like PyTorch": lambda: resize(tensor, like="torch", channel_axis=1),
        "cykooz.resizer": by_cykooz,
    }
    for theirs, ours in list(RESIZE_LEADS.values())[:-1]:
        if not np.array_equal(calls[theirs](), calls[ours]()):
            raise SystemExit(f"{ours} differs from {theirs}")
    return calls


def preprocess_calls(image: Image.Image, mode: str) -> Calls:
    tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    resize = [v2.Resize(256, v2.InterpolationMode(mode)), v2.CenterCrop(224)]
    normalize = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    ours = partial(tilefold.preprocess, mode=mode, shorter_side=256, crop=224, mean=MEAN, std=STD)
    calls: Calls = {
        "tensor steps": partial(v2.Compose([*resize, *normalize]), tensor),
        "tensor": partial(ours, tensor, like="torch", channel_axis=0),
        "PIL steps": partial(v2.Compose([*resize, v2.PILToTensor(), *normalize]), image),
        "PIL image": partial(ours, image),
    }
    for theirs, name in PREPROCESS_LEADS.values():
        np.testing.assert_allclose(calls[name]()[0], calls[theirs](), rtol=0, atol=1e-5)
    return calls


def print_table(
    rows: dict[str, Callable[[], Calls]], leads: dict[str, tuple[str, str]], budget: float
) -> None:
    print(f"\n| Call | {' | '.join(leads)} |\n|---|{'--:|' * len(leads)}")
    ratios = []
    for name, make_calls in rows.items():
        seconds = time_sides({side: Side(call) for side, call in make_calls().items()}, budget)
        ratios.append([seconds[theirs] / seconds[ours] for theirs, ours in leads.values()])
        times = [seconds[ours] * 1e3 for _, ours in leads.values()]
        cells = [f"{ratio:.1f}x ({ms:.2f})" for ratio, ms in zip(ratios[-1], times, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(column):.1f}x" for column in zip(*ratios, strict=True)]
    print(f"| geometric mean | {' | '.join(means)} |")


def main() -> None:
    sample = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image", type=Path, nargs="?", default=sample, help="stretched to each size"
    )
    parser.add_argument("--modes", nargs="+", choices=CYKOOZ_FILTERS, default=list(CYKOOZ_FILTERS))
    parser.add_argument("--budget", type=float, default=1, help="seconds for each row")
    options = parser.parse_args()
    photograph = Image.open(options.image).convert("RGB")
    images = {before: photograph.resize(before[::-1]) for before in dict(RESIZES)}
    resizes: dict[str, Callable[[], Calls]] = {
        f"{format_shape(before)} to {format_shape(after)}, {mode}": partial(
            resize_calls, images[before], after, mode
        )
        for before, after in RESIZES
        for mode in options.modes
    }
    batches: dict[str, Callable[[], Calls]] = {
        f"{format_shape(size)}, {mode}": partial(preprocess_calls, image, mode)
        for size, image in images.items()
        for mode in options.modes
    }
    print("tilefold's lead, and in brackets its milliseconds")
    with limited_threads(1, with_torch=True):
        print_table(resizes, RESIZE_LEADS, options.budget)
        print_table(batches, PREPROCESS_LEADS, options.budget)


if __name__ == "__main__":
    main()
