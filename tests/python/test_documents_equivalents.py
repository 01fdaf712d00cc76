"""The recipes are right, and each row of their table of calls is as close as it says."""

import importlib
import re

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import tilefold
from command_line import ROOT

RECIPES = (ROOT / "docs/recipes.md").read_text()
TABLE = RECIPES.partition("## Their call, our call")[2]
ROWS = re.findall(r"^\| (\w+) \| `(.+)` \| `(.+)` \| (\S+) \|$", TABLE, re.MULTILINE)


def test_every_row_is_read():
    assert len(ROWS) == TABLE.count("\n| ") - 1 > 0


@pytest.mark.parametrize(("h", "w"), [(19, 23), (101, 77)])
@pytest.mark.parametrize(("library", "theirs", "ours", "within"), ROWS)
def test_row(library, theirs, ours, within, h, w):
    names = {**vars(tilefold), "np": np, library: pytest.importorskip(library)}
    if library == "torchvision":
        importlib.import_module("torchvision.transforms.v2")
    random = np.random.default_rng(0)
    x = random.random((48, 60), np.float32)
    pixels = random.integers(256, size=(48, 60, 3), dtype=np.uint8)
    names |= {"x": x, "t": torch.from_numpy(x)[None, None], "nhwc": x[None, :, :, None]}
    names |= {"photo": Image.fromarray(pixels), "chw": torch.from_numpy(pixels).permute(2, 0, 1)}
    names |= {"h": h, "w": w}
    expected, result = np.asarray(eval(theirs, names)), np.asarray(eval(ours, names))
    np.testing.assert_allclose(result, expected, rtol=0, atol=float(within), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "f2", "f4", "f8"])
def test_the_no_data_recipe_on_every_type(dtype):
    names = {"np": np, "tilefold": tilefold}
    exec(re.search(r"^def mean_of_valid.*?\n\n", RECIPES, re.DOTALL | re.MULTILINE)[0], names)
    random = np.random.default_rng(0)
    is_float = dtype[0] == "f"
    no_data = -9984 if is_float else np.iinfo(dtype).max
    raster = random.integers(1000 if is_float else no_data, size=(20, 30)).astype(dtype)
    raster[random.random(raster.shape) < 0.6] = no_data
    windows = np.ma.masked_equal(raster, no_data).astype(float).reshape(10, 2, 15, 2)
    expected = windows.mean(axis=(1, 3)).filled(no_data)
    result = names["mean_of_valid"](raster, no_data)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected if is_float else np.rint(expected), 1e-3 * is_float)


def as_nnunet(volume, size, order, thick_slices):
    """Its method, in SciPy: scikit-image's `resize` is this zoom, and then a clip."""

    def resized(x, to):
        zoomed = ndimage.zoom(
            x, np.divide(to, x.shape), order=order, mode="nearest", grid_mode=True
        )
        return zoomed.clip(x.min(), x.max())

    if not thick_slices:
        return resized(volume, size)
    depths = len(volume) / size[0] * (np.arange(size[0]) + 0.5) - 0.5
    nearest = ndimage.map_coordinates(np.arange(len(volume)), [depths], order=0, mode="nearest")
    return np.stack([resized(volume[index], size[1:]) for index in nearest])


@pytest.mark.parametrize("thick_slices", [False, True])
def test_the_nnunet_recipe(thick_slices):
    names = {"np": np, "tilefold": tilefold}
    exec(
        re.search(r"^def nearest_slices.*?(?=^scan =)", RECIPES, re.DOTALL | re.MULTILINE)[0], names
    )
    scan, size = np.random.default_rng(0).random((3, 14, 20, 24), np.float32), (23, 31, 19)
    smooth, linear = ([as_nnunet(x, size, order, thick_slices) for x in scan] for order in (3, 1))
    np.testing.assert_allclose(names["resample"](scan, size, thick_slices), smooth, atol=1e-5)
    # Rounding decides a near tie, so this compares the chosen classes' scores.
    chosen = np.choose(names["export"](scan, size, thick_slices), linear)
    np.testing.assert_allclose(chosen, np.max(linear, 0), atol=1e-5)
