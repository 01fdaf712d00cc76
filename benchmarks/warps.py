"""Times the warps on one thread, each beside the usual way to do its job.

Every row's results are compared first. SimpleITK and batchgeneratorsv2 are timed if installed.
"""

import argparse
import importlib.util
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

import tilefold
from tilefold.bench._measure import limited_threads
from tilefold.bench._timing import Side, time_sides
from tilefold.cli._output import format_seconds, format_table

SIDE, SIZE = 200, (128, 128, 128)
RANDOM = np.random.default_rng(0)


class Row(NamedTuple):
    job: str
    ours: Callable[[], Any]
    peer: str
    theirs: Callable[[], Any]
    #: The largest difference allowed in 99 of 100 results. None if the two are not the same job.
    tolerance: float | None


def volume_matrix() -> Any:
    turn = Rotation.from_euler("xyz", (20, -15, 25), degrees=True).as_matrix() * 0.9
    return np.c_[turn, SIDE / 2 - turn @ np.divide(SIZE, 2)]


def by_pytorch(matrix: Any) -> Callable[[Any], Any]:
    points = np.moveaxis(np.indices(SIZE), 0, -1) @ matrix[:, :3].T + matrix[:, 3]
    grid = torch.tensor(points / (SIDE - 1) * 2 - 1).flip(-1).float()[None]
    return lambda x: functional.grid_sample(x[None, None], grid, align_corners=True)[0, 0]


def regions(count: int, side: int = SIDE) -> Any:
    """Ten regions along each axis, with smooth walls, and `count` labels among them."""
    cells = tilefold.interpolate_argmax(RANDOM.standard_normal((16, 10, 10, 10), "f4"), (side,) * 3)
    if count <= 16:
        return cells.astype(np.uint8)
    octants = np.tensordot([16, 4, 1], np.indices(cells.shape) * 4 // side, 1)
    return ((cells * 64 + octants) % count).astype(np.uint16)


def volumes() -> Iterator[Row]:
    matrix = volume_matrix()
    sample = by_pytorch(matrix)
    values = RANDOM.uniform(-1000, 1000, (SIDE,) * 3)
    for name, x, tolerance in [
        ("float32", values.astype("f4"), 0.1),
        ("float32 in Fortran order", values.astype("f4", order="F"), 0.1),
        ("int16", values.astype("i2"), 0.6),
    ]:
        ours, floats = partial(tilefold.warp, x, matrix, SIZE), torch.tensor(x).float().contiguous()
        yield Row(f"linear, {name}", ours, "F.grid_sample", partial(sample, floats), tolerance)
    theirs = partial(ndimage.affine_transform, values, matrix, output_shape=SIZE, order=1)
    yield Row(
        "linear, float64", partial(tilefold.warp, values, matrix, SIZE), "SciPy", theirs, 1e-9
    )


def splines() -> Iterator[Row]:
    x, matrix = RANDOM.standard_normal((SIDE,) * 3, "f4"), volume_matrix()
    ours = partial(tilefold.warp, x, matrix, SIZE, "spline", "mirror")
    theirs = partial(ndimage.affine_transform, x, matrix, output_shape=SIZE, mode="mirror")
    yield Row("spline", ours, "SciPy", theirs, 1e-5)
    if importlib.util.find_spec("SimpleITK"):
        itk = importlib.import_module("SimpleITK")
        itk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
        transform = itk.AffineTransform(matrix[::-1, 2::-1].ravel(), matrix[::-1, 3])
        resample = partial(itk.Resample, itk.GetImageFromArray(x), SIZE, transform, itk.sitkBSpline)
        yield Row("spline", ours, "SimpleITK", lambda: itk.GetArrayFromImage(resample()), 1e-5)


def labels() -> Iterator[Row]:
    few, many, matrix = regions(16), regions(1000), volume_matrix()
    sample, tensor = by_pytorch(matrix), torch.tensor(few)

    def by_masks() -> Any:
        return torch.stack([sample((tensor == one).float()) for one in range(16)], -1).argmax(-1)

    ours = partial(tilefold.warp_labels, few, matrix, SIZE)
    yield Row("16 labels", ours, "grid_sample for each", by_masks, 0)
    sixteen = partial(tilefold.warp_labels, few.astype(np.uint16), matrix, SIZE)
    thousand = partial(tilefold.warp_labels, many, matrix, SIZE)
    yield Row("1,000 labels", thousand, "ours of 16", sixteen, None)


def image_row(
    job: str, image: Any, size: tuple[int, int], mode: Any = "linear", tilt: float = 0
) -> Row:
    shape = image.shape[:2]
    turn = Rotation.from_euler("z", 20, degrees=True).as_matrix()[:2, :2] * 0.9 * shape[0] / size[0]
    shift = np.divide(shape, 2) - turn @ np.divide(size, 2)
    matrix = np.r_[np.c_[turn, shift], [[tilt / size[0], tilt / 2 / size[1], 1]]]
    swapped = matrix[[1, 0, 2]][:, [1, 0, 2]]
    theirs = partial(
        cv2.warpPerspective if tilt else cv2.warpAffine,
        image,
        swapped if tilt else swapped[:2],
        size[::-1],
        flags=getattr(cv2, f"INTER_{mode.upper()}") | cv2.WARP_INVERSE_MAP,
    )
    channel_axis = -1 if image.ndim == 3 else None
    ours = partial(tilefold.warp, image, matrix, size, mode, channel_axis=channel_axis)
    return Row(f"{job} to {size[0]}x{size[1]}", ours, "OpenCV", theirs, 1)


def images() -> Iterator[Row]:
    sizes = [(512, 512), (720, 1280), (1080, 1920)]
    for shape, size in [((375, 500), (224, 224)), *zip(sizes, sizes, strict=True)]:
        image = RANDOM.integers(0, 256, (*shape, 3), np.uint8)
        yield image_row("RGB affine", image, size)
        yield image_row("RGB perspective", image, size, tilt=0.1)
    image = RANDOM.integers(0, 256, (512, 512, 3), np.uint8)
    yield image_row("RGB, cubic,", image, (512, 512), "cubic")
    yield image_row("RGB of float32", image.astype("f4"), (512, 512))
    yield image_row("grey", image[..., 0].copy(), (512, 512))
    yield image_row("grey, nearest,", image[..., 0].copy(), (512, 512), "nearest")


def grids() -> Iterator[Row]:
    torch.manual_seed(0)
    for job, shape, size, jitter in [
        ("flow, an image", (2, 3, 384, 512), None, 0.01),
        ("flow, features", (2, 64, 96, 128), None, 0.03),
        ("flow, channels-last features", (2, 64, 96, 128), None, 0.03),
        ("flow, RAFT's lookup", (2852, 1, 46, 62), (9, 9), 0),
        ("deformable attention, encoder", (8, 32, 50, 76), (5000, 4), 0),
        ("deformable attention, decoder", (16, 32, 100, 150), (300, 4), 0),
        ("registration, a scan", (1, 1, 96, 112, 96), None, 0.02),
        ("registration, a field", (1, 3, 48, 56, 48), None, 0.02),
    ]:
        axes, x = len(shape) - 2, torch.randn(shape)
        if size is None:
            identity = torch.eye(axes, axes + 1).expand(shape[0], -1, -1)
            flow = torch.randn(shape[0], axes, *(length // 8 for length in shape[2:])) * jitter
            flow = tilefold.interpolate(flow, shape[2:], mode="linear").movedim(1, -1)
            grid = (functional.affine_grid(identity, list(shape), False) + flow).contiguous()
        elif "RAFT" in job:
            window = functional.affine_grid(torch.eye(2, 3)[None] / 7, [1, 1, *size], False)
            grid = window + torch.rand(shape[0], 1, 1, 2) * 2 - 1
        else:
            grid = (
                torch.rand(shape[0], size[0], 1, 2) * 2 - 1 + torch.randn(shape[0], *size, 2) / 20
            )
        grad = torch.randn(*shape[:2], *grid.shape[1:-1])
        theirs = partial(functional.grid_sample, x, grid, align_corners=False)
        backward = getattr(torch.ops.aten, f"grid_sampler_{axes}d_backward")
        theirs_backward = partial(backward, grad, x, grid, 0, 0, False, (True, True))
        if "channels-last" in job:  # PyTorch is no faster in that layout.
            x, grad = (each.contiguous(memory_format=torch.channels_last) for each in (x, grad))
        yield Row(job, partial(tilefold.grid_sample, x, grid), "PyTorch", theirs, 1e-5)
        ours = partial(tilefold.grid_sample_backward, grad, x, grid)
        yield Row(f"{job}, backward", ours, "PyTorch", theirs_backward, 1e-2)


def spacings() -> Iterator[Row]:
    for dtype, shape in (("float32", (100, 160, 160)), ("int16", (60, 256, 256))):
        x, scales = RANDOM.uniform(-1000, 1000, shape).astype(dtype), np.divide(shape, SIZE)
        theirs = partial(tilefold.interpolate, x, SIZE, mode="linear")
        matrix = np.c_[np.diag(scales), scales / 2 - 0.5 + [0.3, -0.7, 1.2]]
        ours = partial(tilefold.warp, x, matrix, SIZE)
        yield Row(f"new spacing and origin, {dtype}", ours, "interpolate", theirs, None)


def augmentation() -> Iterator[Row]:
    if not importlib.util.find_spec("batchgeneratorsv2"):
        return
    spatial = importlib.import_module("batchgeneratorsv2.transforms.spatial.spatial")
    image, segmentation = RANDOM.standard_normal((1, 205, 205, 205), "f4"), regions(16, 205)[None]
    segmentation = segmentation.astype(np.int16)

    def ours() -> Any:
        turn = Rotation.from_euler("xyz", RANDOM.uniform(-30, 30, 3), degrees=True).as_matrix()
        turn *= RANDOM.uniform(0.7, 1.4)
        matrix = np.c_[turn, 102 - turn @ (np.array(SIZE) - 1) / 2]
        field = RANDOM.normal(0, 4, (3, 8, 8, 8))
        return (
            tilefold.warp(image, matrix, SIZE, displacement=field),
            tilefold.warp_labels(segmentation, matrix, SIZE, displacement=field),
        )

    for name, elastic in (("", 1), (", not elastic", 0)):
        transform = spatial.SpatialTransform(
            SIZE,
            patch_center_dist_from_border=0,
            random_crop=False,
            p_elastic_deform=elastic,
            elastic_deform_scale=(0.1, 0.1),
            elastic_deform_magnitude=(10, 10),
            p_rotation=1,
            rotation=(-math.pi / 6, math.pi / 6),
            p_scaling=1,
            scaling=(0.7, 1.4),
            p_synchronize_scaling_across_axes=1,
            bg_style_seg_sampling=False,
        )
        tensors = {"image": torch.tensor(image), "segmentation": torch.tensor(segmentation)}
        theirs = partial(transform, **tensors)
        yield Row("nnU-Net's augmentation", ours, f"batchgeneratorsv2{name}", theirs, None)


GROUPS = {
    group.__name__: group
    for group in (volumes, splines, labels, images, grids, spacings, augmentation)
}


def check(row: Row) -> None:
    ours, theirs = row.ours(), row.theirs()
    for pair in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
        one, other = (np.asarray(side, np.float32) for side in pair)
        if (np.abs(one - other) <= row.tolerance).mean() < 0.99:
            raise SystemExit(f"{row.job}: the result is not {row.peer}'s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    table = []
    with limited_threads(1, with_torch=True):
        for row in (row for name in options.groups or GROUPS for row in GROUPS[name]()):
            if row.tolerance is not None:
                check(row)
            sides = {"ours": Side(row.ours), "theirs": Side(row.theirs)}
            seconds = time_sides(sides, options.seconds)
            table.append(
                {"job": row.job, "time": format_seconds(seconds["ours"]), "beside": row.peer}
                | {"its time": format_seconds(seconds["theirs"])}
                | {"gain": f"{seconds['theirs'] / seconds['ours']:.2f}x"}
            )
    print(format_table(table))


if __name__ == "__main__":
    main()
