"""Runs tilefold's operators on a photograph: prints each plan and its time against the memory
floor, and draws the results. Then times whole jobs beside the usual way to do them."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.cbook
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import tilefold
from tilefold._notation import format_shape
from tilefold.bench import Bench, Call
from tilefold.bench._measure import FLOOR, OURS
from tilefold.bench._timing import Side, time_sides
from tilefold.cli import images
from tilefold.cli._output import format_seconds, format_table, new_figure, save_figure

Array = NDArray[np.float32]
PANELS_ACROSS = 5


def read_photograph(path: Path) -> Array:
    """As (1, 3, height, width), from 0 to 1."""
    with images.decoder_settings():
        pixels = images.in_rgb(images.read_image(path).pictures[0].in_colours()).pixels
    colours = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
    white = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else colours.max() or 1
    return np.ascontiguousarray(colours.transpose(2, 0, 1)[None] / white, np.float32)


def make_steps(photograph: Array) -> dict[str, tuple[Call, list[Array]]]:
    """For each panel, a call and its operands."""
    height, width = photograph.shape[2:]
    small = (max(height // 8, 1), max(width // 8, 1))
    thumbnail = tilefold.adaptive_avg_pool(photograph, small)
    tent = np.array([1, 3, 5, 7, 7, 5, 3, 1], np.float32) / 8
    weight = np.tile(np.outer(tent, tent), (3, 1, 1, 1))

    def forward(operator: str, x: Array, **arguments: Any) -> tuple[Call, list[Array]]:
        return Call(operator, x.shape, arguments), [x]

    def shrink(mode: str, **arguments: Any) -> tuple[Call, list[Array]]:
        return forward("interpolate", photograph, size=small, mode=mode, **arguments)

    def enlarge(mode: str) -> tuple[Call, list[Array]]:
        return forward("interpolate", thumbnail, size=(height, width), mode=mode)

    # The backward pass shares each gradient among its window, so this keeps the brightness.
    gradient = thumbnail * np.float32(height * width / (small[0] * small[1]))
    backward = Call(
        "adaptive_avg_pool", photograph.shape, {"output_size": small}, direction="backward"
    )
    convolution = {"out_channels": 3, "kernel_size": 8, "stride": 4, "padding": 2, "groups": 3}
    cosine, sine = np.cos(0.3), np.sin(0.3)
    turn, centre = np.array([[cosine, -sine], [sine, cosine]]), np.array([height, width]) / 2
    ripples = np.random.default_rng(0).normal(0, height / 50, (2, min(height, 6), min(width, 6)))
    warp = {"mode": "cubic", "border": "reflect", "displacement_size": ripples.shape[1:]}
    return {
        "average pool, 9x9": forward(
            "avg_pool", photograph, kernel_size=9, stride=1, padding=4, count_include_pad=False
        ),
        "max pool, 13x13": forward("max_pool", photograph, kernel_size=13, stride=1, padding=6),
        "transposed convolution, 4x": (
            Call("conv_transpose", thumbnail.shape, convolution),
            [thumbnail, weight],
        ),
        "adaptive average pool": forward("adaptive_avg_pool", photograph, output_size=small),
        "its backward pass": (backward, [gradient]),
        "nearest, down": shrink("nearest"),
        "Lanczos, antialiased, down": shrink("lanczos", antialias=True),
        "bilinear, antialiased, down": shrink("bilinear", antialias=True),
        "nearest, up": enlarge("nearest"),
        "bilinear, up": enlarge("bilinear"),
        "bicubic, up": enlarge("bicubic"),
        "warp: turned and deformed": (
            Call("warp", photograph.shape, warp),
            [photograph, np.c_[turn, centre - turn @ centre], ripples.astype(np.float32)],
        ),
    }


def compare(
    job: str, other: str, theirs: Callable[[], Any], ours: Callable[[], Any]
) -> dict[str, str]:
    equal = np.isclose(theirs(), ours(), rtol=0, atol=1e-5).mean()
    seconds = time_sides({"theirs": Side(theirs), "ours": Side(ours)}, 0.3)
    return {
        "job": job,
        "time": format_seconds(seconds["ours"]),
        "beside": other,
        "its time": format_seconds(seconds["theirs"]),
        "gain": f"{seconds['theirs'] / seconds['ours']:.1f}x",
        "equal": f"{equal:.2%}",
    }


def run_jobs(photograph: Array) -> tuple[list[dict[str, str]], Array]:
    """A table of jobs, and a picture of the labels that the last one finds."""
    height, width = photograph.shape[2:]
    image = Image.fromarray((photograph[0].transpose(1, 2, 0).clip(0, 1) * 255).astype(np.uint8))

    def by_hand() -> Any:
        pixels = np.asarray(image.resize((224, 224)), np.float32)
        return (pixels.transpose(2, 0, 1)[None] / 255 - 0.5) / 0.5

    # In place of a network: a class is a colour, and scores by how near a small pixel is to it.
    palette = np.reshape(image.quantize(24).getpalette() or [], (-1, 3)).astype(np.float32) / 255
    small = tilefold.adaptive_avg_pool(photograph, (max(height // 4, 1), max(width // 4, 1)))
    scores = -np.square(small - palette[:, :, None, None]).sum(1)[None]
    labels = tilefold.interpolate_argmax(scores, (height, width))
    table = [
        compare(
            "resize_image to 224x224",
            "Pillow",
            lambda: image.resize((224, 224)),
            lambda: tilefold.resize_image(image, 224),
        ),
        compare(
            "preprocess for a network",
            "Pillow, NumPy",
            by_hand,
            lambda: tilefold.preprocess(image, 224, mean=0.5, std=0.5),
        ),
        compare(
            f"interpolate_argmax of {len(palette)} classes",
            "our resize, NumPy's argmax",
            lambda: tilefold.interpolate(scores, (height, width), mode="linear").argmax(1),
            lambda: tilefold.interpolate_argmax(scores, (height, width)),
        ),
    ]
    return table, palette[labels].transpose(0, 3, 1, 2)


def draw(pictures: dict[str, Array], path: Path) -> None:
    height, width = next(iter(pictures.values())).shape[2:]
    down = -(-len(pictures) // PANELS_ACROSS)
    figure = new_figure(3 * PANELS_ACROSS, down * (0.6 + 3 * min(height / width, 2)))
    for place, (title, picture) in enumerate(pictures.items(), 1):
        panel = figure.add_subplot(down, PANELS_ACROSS, place)
        panel.imshow(picture[0].transpose(1, 2, 0).clip(0, 1))
        panel.set_title(title, fontsize=10)
        panel.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    save_figure(figure, path)


def main(image: Path, output: Path) -> None:
    photograph = read_photograph(image)
    threads = len(os.sched_getaffinity(0))
    bench = Bench(tilefold.Platform(), threads, budget_seconds=0.2)
    pictures = {f"input\n{format_shape(photograph.shape[2:])}": photograph}
    table = []
    for title, (call, operands) in make_steps(photograph).items():
        plan = call.plan()
        print(f"$ tilefold explain {call}\n{plan.explain()}\n")
        named: dict[str, Any] = {"displacement": operands.pop()} if call.operator == "warp" else {}
        result = plan(*operands, **named)
        row = bench.measure(call)
        if not row.seconds:
            raise ValueError(f"{call}: {'; '.join(row.notes)}")
        time, of_floor = format_seconds(row.seconds[OURS]), f"{row.ratio(OURS, FLOOR):.1f}x"
        shape = format_shape(result.shape[2:])
        pictures[f"{title}\n{shape}, {plan.template}, {time}"] = result
        floor = format_seconds(row.seconds[FLOOR])
        table.append(
            {"": title, "result": shape, "template": plan.template, "time": time}
            | {"floor": floor, "of floor": of_floor}
        )
    jobs, pictures["labels from scores\nof a quarter the size"] = run_jobs(photograph)
    draw(pictures, output)
    print(format_table(table))
    print(f"\nThe floor is the time to read the input and write the result, on {threads} threads.")
    print(f"\n{format_table(jobs)}\n")
    print(f"The pictures are in {output}.")


if __name__ == "__main__":
    sample = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, nargs="?", default=Path(str(sample)))
    parser.add_argument("-o", "--output", type=Path, default=Path("out/demo.png"))
    options = parser.parse_args()
    try:
        main(options.image.expanduser(), options.output)
    except (OSError, ValueError) as error:
        sys.exit(f"demo: {error}")
