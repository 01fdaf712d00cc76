"""From JPEG files to a training batch: decode, a random crop to 224x224, a flip, and normalize.

First on one thread, and then in a DataLoader. Every side gets the same regions.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import matplotlib.cbook
import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

import tilefold
from tilefold._notation import format_shape
from tilefold.bench import Side, limited_threads, time_sides
from tilefold.cli._output import format_table

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE, TILE, BATCH = (224, 224), (375, 500), 16
IDLE = "loading nothing, ms"
NORMALIZE = v2.Compose(
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
)
CHANNEL_MEAN, CHANNEL_STD = (np.array(x, np.float32)[:, None, None] for x in (MEAN, STD))


class Sample(NamedTuple):
    path: str
    region: tuple[int, int, int, int]
    flip: bool


def torchvision_steps(image: Any, sample: Sample) -> Any:
    small = v2.functional.resized_crop(image, *sample.region, list(SIZE))
    return NORMALIZE(v2.functional.hflip(small) if sample.flip else small)


def by_torchvision(sample: Sample) -> Any:
    return torchvision_steps(Image.open(sample.path).convert("RGB"), sample)


def by_torchvision_on_tensors(sample: Sample) -> Any:
    return torchvision_steps(torchvision.io.decode_image(sample.path, "RGB"), sample)


def by_opencv(sample: Sample) -> Any:
    """Its resize has no antialiasing, so it reads less, and its pixels are others."""
    top, left, height, width = sample.region
    pixels: Any = cv2.imread(sample.path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    small = cv2.resize(pixels[top : top + height, left : left + width], SIZE)
    planes = np.stack(cv2.split(cv2.flip(small, 1) if sample.flip else small), dtype=np.float32)
    planes *= 1 / (255 * CHANNEL_STD)
    planes -= CHANNEL_MEAN / CHANNEL_STD
    return planes


def batch_by_tilefold(samples: list[Sample]) -> Any:
    paths, regions, flips = zip(*samples, strict=True)
    for path in paths:
        tilefold.image_size(path)  # A loader needs this to draw its region.
    steps: Any = {"region": regions, "flip": flips, "mean": MEAN, "std": STD}
    return torch.from_numpy(tilefold.preprocess(paths, SIZE, "bilinear", **steps))


def by_tilefold(sample: Sample) -> Any:
    return batch_by_tilefold([sample])[0]


LOADERS: dict[str, Callable[[Sample], Any]] = {
    "tilefold": by_tilefold,
    "torchvision": by_torchvision,
    "on tensors": by_torchvision_on_tensors,
    "OpenCV": by_opencv,
}


class Samples(torch.utils.data.Dataset[Any]):
    def __init__(self, samples: list[Sample], load: Callable[[Sample], Any]) -> None:
        self.samples, self.load = samples, load

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.samples[index])


def write_files(pictures: list[Path], size: tuple[int, int], folder: Path) -> list[Path]:
    """A large file repeats a small picture, since an enlarged one would have too little detail."""
    paths = [folder / f"{index}-{format_shape(size)}.jpg" for index in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        tile = np.array(Image.open(picture).convert("RGB").resize(TILE[::-1]))
        repeated = np.tile(tile, (size[0] // TILE[0], size[1] // TILE[1], 1))
        Image.fromarray(repeated).save(path, quality=90)
    return paths


def draw_samples(paths: list[Path], count: int) -> list[Sample]:
    torch.manual_seed(0)
    samples = []
    for index in range(count):
        path = str(paths[index % len(paths)])
        image = torch.empty(3, *tilefold.image_size(path), device="meta")
        region = v2.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3))
        samples.append(Sample(path, region, index % 2 == 1))
    return samples


def on_one_thread(samples: list[Sample], budget: float) -> dict[str, float]:
    def load_all(load: Callable[[Sample], Any]) -> None:
        for sample in samples:
            load(sample)

    seconds = time_sides({name: Side(partial(load_all, f)) for name, f in LOADERS.items()}, budget)
    return {name: taken / len(samples) for name, taken in seconds.items()}


def in_data_loader(samples: list[Sample], workers: int) -> dict[str, float]:
    """The best epoch of each. The first also starts the workers."""
    loader_of: Any = partial(
        torch.utils.data.DataLoader, batch_size=BATCH, num_workers=workers, persistent_workers=True
    )
    blank = torch.zeros(3, *SIZE)
    loads = LOADERS | {IDLE: lambda _: blank}
    loaders = {name: loader_of(Samples(samples, load)) for name, load in loads.items()}
    loaders["tilefold"] = loader_of(samples, collate_fn=batch_by_tilefold)
    seconds = dict.fromkeys(loaders, np.inf)
    for _ in range(4):
        for name, loader in loaders.items():
            start = time.perf_counter()
            count = sum(map(len, loader))
            seconds[name] = min(seconds[name], (time.perf_counter() - start) / count)
    return seconds


def main() -> None:
    sample = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, nargs="*", default=[sample])
    parser.add_argument("--workers", type=int, default=2, help="of the DataLoader; 0 skips it")
    parser.add_argument("--budget", type=float, default=2, help="seconds for a row on one thread")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*TorchCodec", DeprecationWarning)
    cv2.setNumThreads(0)
    # A real loader hardly ever draws the same region twice, so no plan may be used again.
    tilefold.set_cache_limit(1 << 20)
    rows = []
    with tempfile.TemporaryDirectory() as folder, limited_threads(1, with_torch=True):
        for size, epoch in (TILE, 768), ((1500, 2000), 192):
            samples = draw_samples(write_files(options.pictures, size, Path(folder)), epoch)
            for one in samples[:8]:
                np.testing.assert_allclose(by_tilefold(one), by_torchvision(one), rtol=0, atol=1e-5)
            timings = {"one thread": on_one_thread(samples[:48], options.budget)}
            if options.workers:
                timings[f"{options.workers} workers"] = in_data_loader(samples, options.workers)
            for how, seconds in timings.items():
                ours, idle = seconds.pop("tilefold"), seconds.pop(IDLE, None)
                row = {"files": format_shape(size), "on": how, "ms an image": f"{1e3 * ours:.2f}"}
                row |= {name: f"{x / ours:.1f}x" for name, x in seconds.items()}
                rows.append(row | {IDLE: f"{1e3 * idle:.2f}" if idle else ""})
    print(format_table(rows))


if __name__ == "__main__":
    main()
