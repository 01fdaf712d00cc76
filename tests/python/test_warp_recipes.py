"""The recipes and conversions of docs/warps.md, as printed, against other libraries."""

import re

import cv2
import nibabel
import numpy as np
import pytest
import SimpleITK
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.transform import Rotation

import tilefold
from command_line import ROOT, output_of
from warp_reference import coordinates

PAGE = (ROOT / "docs/warps.md").read_text()


@pytest.fixture(scope="module")
def page():
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)), names)
    return names


def converted(page, row, matrix):
    """By the formula in the table's row that starts with these words."""
    formula = re.search(rf"^\| {re.escape(row)}.* \| `(.*)` \|$", PAGE, re.MULTILINE)[1]
    return eval(formula, {**page, "m": matrix})


@pytest.mark.parametrize("tilt", [0, 1e-3])
def test_the_conversions_of_matrices(page, tilt):
    x = np.random.default_rng(0).random((50, 60), np.float32)
    m = np.array([[0.5, 0.2, 8], [-0.15, 0.6, 12], [tilt, 0, 1]])
    opencv, rows = (cv2.warpPerspective, m) if tilt else (cv2.warpAffine, m[:2])
    inverse = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    kind = Image.Transform.PERSPECTIVE if tilt else Image.Transform.AFFINE
    for row, expected in {
        "`cv2.warpAffine": opencv(x, rows, (40, 30)),
        "the same with `WARP": opencv(x, rows, (40, 30), flags=inverse),
        "`Image.transform": Image.fromarray(x).transform(
            (40, 30), kind, rows.ravel()[:8].tolist(), Image.Resampling.BILINEAR
        ),
    }.items():
        assert_allclose(tilefold.warp(x, converted(page, row, m), (30, 40)), expected, atol=2e-5)


@pytest.mark.parametrize("angles", [(0, 0, 0), (12, -20, 31)])
def test_a_scan_on_another_grid_is_simpleitks(page, angles, tmp_path):
    def saved(name, voxels, spacing, angles, origin):
        affine = np.eye(4)
        affine[:3] = np.c_[Rotation.from_euler("xyz", angles, True).as_matrix() * spacing, origin]
        nibabel.save(nibabel.Nifti1Image(voxels, affine), tmp_path / name)
        return nibabel.load(tmp_path / name), SimpleITK.ReadImage(tmp_path / name)

    random, place = np.random.default_rng(0), ((-1.5, 1.25, 3), angles, (40, -20, -30))
    scan = saved("scan.nii", random.random((40, 50, 20), np.float32), *place)
    labels = saved("labels.nii", random.integers(0, 5, (40, 50, 20), np.uint8), *place)
    grid = saved(
        "grid.nii", np.zeros((70, 66, 60), np.int16), (0.9, 1.1, 1), (0, 0, 0), (-24.3,) * 3
    )
    ours = page["on_grid_of"](grid[0], scan[0], labels[0])

    points = coordinates(np.linalg.inv(scan[0].affine) @ grid[0].affine, grid[0].shape).T
    inside = ((points >= 0) & (points <= np.array(scan[0].shape) - 1)).all(-1)
    assert 0.1 < inside.mean() < 0.9

    def resampled(image, interpolator):
        result = SimpleITK.Resample(image, grid[1], SimpleITK.Transform(), interpolator)
        return SimpleITK.GetArrayFromImage(result)[inside]

    # The file's affine has only float32's digits, and ITK makes its axes orthogonal again.
    assert_allclose(ours[0].T[inside], resampled(scan[1], SimpleITK.sitkLinear), atol=2e-5)
    assert (ours[1].T[inside] != resampled(labels[1], SimpleITK.sitkLabelLinear)).mean() < 1e-3


def test_the_augmentation_keeps_the_labels_on_the_image(page):
    distance = np.linalg.norm(np.indices((70, 70, 70)) - 30.0, axis=0)[None]
    labels = (distance < 15).astype(np.int16) * 7
    random = np.random.default_rng(0)
    masks = []
    for _ in range(2):
        patch, mask = page["augment"]((labels / 7).astype(np.float32), labels, (40, 48, 44), random)
        assert mask.shape == (1, 40, 48, 44)
        assert mask.any()
        assert ((patch > 0.5) * 7 != mask).mean() < 1e-4
        masks.append(mask)
    assert (masks[0] != masks[1]).any()


@pytest.mark.parametrize(
    "call",
    [
        "warp 1x2x20x24 size=16x30 mode=cubic border=mirror --dtype int16",
        "warp 2x1x8x9x10 square_matrix=1 batched_matrix=1 displacement_size=2x2x2 --backward",
        "warp 2x1x8x9x10 --backward",
        "warp_labels 1x1x20x24 --dtype uint8",
        "grid_sample 2x3x8x9x10 size=5x6x7 mode=bicubic --layout channels_last",
        "grid_sample 2x3x20x24 size=16x30 --backward",
    ],
)
def test_bench_checks_and_times_a_warp(call):
    output = output_of(f"bench {call} --peers pytorch --budget 0.01")
    assert call.split()[1] in output
    assert "WRONG" not in output
