"""warp and warp_labels on arrays, against SciPy, OpenCV and a plain reference."""

import pickle
import zlib
from functools import partial

import cv2
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from threadpoolctl import threadpool_limits

import tilefold
from warp_reference import (
    BORDERS,
    PADDINGS,
    SCIPY_BORDERS,
    coordinates,
    random_matrix,
    sample,
    vote,
)

MODES = ("nearest", "linear", "cubic", "spline")
SHAPES = [
    ((23, 37), (19, 70)),
    ((9, 12, 17), (7, 11, 21)),
    ((1, 9), (5, 13)),
    ((7, 1), (9, 3)),
    ((2, 1, 3), (4, 5, 9)),
    ((3, 2), (300, 1)),
]
HAS_VECTORS = tilefold.Platform().figures["target"] != "scalar"


@pytest.fixture
def random(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def expected_of(x, points, mode, border, fill=0.0):
    if mode != "spline":
        return sample(x, points, mode, border, fill)
    # SciPy cuts its prefilter short at the borders, so it gets an array that has them written out.
    margin = 36 + int(max(-points.min(), (points.T - x.shape).max(), 0))
    extra = {"constant_values": fill} if border == "constant" else {}
    padded = np.pad(x.astype(np.float64), margin, PADDINGS[border], **extra)
    return ndimage.map_coordinates(padded, points + margin, order=3)


def generally(x, matrix, size, **options):
    """With the plain template."""
    name = "warp" if "mode" in options else "warp_labels"
    return tilefold.plan(name, x.shape, x.dtype, template="general", size=size, **options)(
        x, matrix
    )


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_and_border_on_both_templates(mode, border, random):
    for shape, size in SHAPES:
        x, matrix = random.standard_normal(shape), random_matrix(random, shape, size)
        expected = expected_of(x, coordinates(matrix, size), mode, border, 2.5)
        assert_allclose(tilefold.warp(x, matrix, size, mode, border, 2.5), expected, atol=1e-11)
        plain = generally(x, matrix, size, mode=mode, border=border, fill=2.5)
        assert_allclose(plain, expected, atol=1e-11)
        x = x.astype(np.float32)
        assert_allclose(tilefold.warp(x, matrix, size, mode, border, 2.5), expected, atol=5e-6)
        plain = generally(x, matrix, size, mode=mode, border=border, fill=2.5)
        assert_allclose(plain, expected, atol=5e-6)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("linear", 1), ("spline", 3)])
@pytest.mark.parametrize("shape", [(40, 51), (20, 22, 25)])
def test_it_is_scipys_affine_transform(shape, mode, order, border, random):
    x = random.standard_normal(shape, np.float32)
    halves = np.c_[np.eye(len(shape)) / 2, np.full(len(shape), -3.0)]
    for matrix in (random_matrix(random, shape, shape), halves):
        expected = ndimage.affine_transform(
            x, matrix, order=order, mode=SCIPY_BORDERS[border], cval=-1
        )
        assert_allclose(tilefold.warp(x, matrix, None, mode, border, -1), expected, atol=5e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "int32", "float16", ml_dtypes.bfloat16]
)
def test_a_result_is_rounded_and_saturated_once(dtype, mode, random):
    is_integer = np.dtype(dtype).kind in "iu"
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer else (-4, 4)
    for shape, size in SHAPES[:2]:
        wide = random.uniform(low, high, (*shape, 2)).astype(dtype)
        matrix = random_matrix(random, shape, size)
        for x in (wide[..., 0], wide[..., 0].copy()):
            expected = expected_of(x, coordinates(matrix, size), mode, "constant", 3.0)
            result = tilefold.warp(x, matrix, size, mode, fill=3)
            assert result.dtype == x.dtype
            if is_integer:
                slack = 1e-3 if dtype == "int32" else 1e-6 * (high - low)
                assert_allclose(result, expected.clip(low, high), rtol=0, atol=0.5 + slack)
            else:
                half_step = float(ml_dtypes.finfo(dtype).eps) / 2
                assert_allclose(result.astype(float), expected, rtol=half_step, atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "uint32", "int64", "uint64", "complex64"])
def test_nearest_copies_any_type(dtype, random):
    x = random.integers(0, 2**63, (12, 15)).astype(dtype)
    turned = tilefold.warp(x, [[0, 1, 0], [-1, 0, 14]], (16, 12), "nearest", fill=1)
    assert_array_equal(turned[:15], np.rot90(x))
    assert_array_equal(turned[15], np.ones(12, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int16", "int32"])
def test_a_scan_in_fortran_order_has_the_same_bits(dtype, random):
    x = random.uniform(0, 5, (21, 30, 47)).astype(dtype)
    matrix = random_matrix(random, x.shape, (20, 24, 64))
    calls = [partial(tilefold.warp, mode=mode) for mode in MODES]
    for call in calls + [tilefold.warp_labels] * (x.dtype.kind != "f"):
        expected = call(x, matrix, (20, 24, 64))
        assert_array_equal(call(np.asfortranarray(x), matrix, (20, 24, 64)), expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16", "float16"])
@pytest.mark.parametrize("channels", [2, 3, 4, 11, 70])
def test_layouts_and_strides(channels, dtype, mode, random):
    x = random.uniform(0, 100, (2, channels, 13, 18)).astype(dtype)
    matrices = np.stack([random_matrix(random, (13, 18), (15, 40)) for _ in x])
    options = ((15, 40), mode, "constant", 7)
    expected = np.array(
        [[tilefold.warp(one, m, *options) for one in s] for s, m in zip(x, matrices, strict=True)]
    )
    last = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    misaligned = np.empty(x.nbytes + 1, np.uint8)[1:].view(dtype).reshape(x.shape)
    misaligned[...] = x
    flipped = x[..., ::-1, ::-1].copy()[..., ::-1, ::-1]
    for view in (x, np.asfortranarray(x), flipped, misaligned):
        assert_array_equal(tilefold.warp(view, matrices, *options), expected)
    out = np.zeros((2, channels, 80, 15), dtype).swapaxes(2, 3)[..., ::-2]
    assert tilefold.warp(x, matrices, *options, out=out) is out
    assert_array_equal(out, expected)
    result = tilefold.warp(last, matrices, *options, channel_axis=-1)
    assert result.flags.c_contiguous
    # Many adjacent channels are summed in another order.
    rounding = {"float32": 1e-4, "float16": 0.13}.get(dtype, 0) if channels >= 8 else 0
    assert_allclose(np.moveaxis(result, -1, 1), expected, rtol=0, atol=rounding)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_perspective_gives_fill_behind_its_horizon(dtype, border, random):
    for shape, size in SHAPES[:2]:
        x = random.standard_normal(shape).astype(dtype)
        last_row = [*np.full(len(shape) - 1, 0.0101), -0.0703, 1]
        matrix = np.r_[random_matrix(random, shape, size), [last_row]]
        points = coordinates(matrix, size)
        assert 0 < np.isnan(points).mean() < 1
        for mode in MODES[:3]:
            result = tilefold.warp(x, matrix, size, mode, border, 9)
            assert_allclose(result, sample(x, points, mode, border, 9), atol=5e-6)
        assert (tilefold.warp(x, matrix, size, "spline", border, 9)[np.isnan(points[0])] == 9).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("size", "field"),
    [
        ((20, 600), (20, 600)),
        ((20, 600), (3, 7)),
        ((9, 30, 21), (4, 1, 21)),
        ((9, 8, 7), (2, 3, 4)),
    ],
)
def test_a_displacement_is_enlarged_with_aligned_corners(size, field, dtype, random):
    x = random.standard_normal((2, 1, *size)).astype(dtype)
    matrix = random_matrix(random, size, size) if len(size) == 3 else np.eye(3)
    fields = (3 * random.standard_normal((2, len(size), *field))).astype(dtype)
    whole = tilefold.interpolate(fields.astype(np.float64), size, mode="linear", align_corners=True)
    for mode in ("linear", "spline"):
        result = tilefold.warp(x, matrix, None, mode, "mirror", displacement=fields)
        for one, moves, warped in zip(x, whole, result, strict=True):
            expected = expected_of(one[0], coordinates(matrix, size, moves), mode, "mirror")
            assert_allclose(warped[0], expected, atol=5e-6)
        shared = tilefold.warp(x, matrix, None, mode, "mirror", displacement=fields[1])
        assert_array_equal(shared[1], result[1])


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_hostile_matrices(dtype, mode, border, random):
    for shape in ((6, 7), (4, 5, 6), (1, 1)):
        x, axes = np.full(shape, 5, dtype), len(shape)
        for value in (np.nan, np.inf, -np.inf, 1e30, -1e30, 1e308, 2.0**31, -(2.0**19), 1e-320):
            for place in np.ndindex(axes + 1, axes + 1):
                matrix = np.eye(axes + 1)
                matrix[place] = value
                result = tilefold.warp(x, matrix, 9, mode, border, 5)
                assert_allclose(result, 5, rtol=2e-6)
                if not np.isfinite(value) and place[0] < axes:
                    assert (tilefold.warp(x, matrix, 9, mode, border, 3) == 3).all()
        x = random.uniform(0, 200, shape).astype(dtype)
        singular = np.c_[np.zeros((axes, axes)), np.array(shape) - 1]
        assert_allclose(tilefold.warp(x, singular, 3, mode, border), x.flat[-1], atol=2e-4)
        far = np.c_[np.eye(axes), np.full(axes, 1e7)]
        if border in ("constant", "edge"):
            expected = 3 if border == "constant" else x.flat[-1]
            assert_allclose(tilefold.warp(x, far, 3, mode, border, 3), expected, atol=2e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("border", BORDERS)
def test_nan_and_infinity_never_cross_a_weight_of_zero(border, mode, dtype, random):
    x = random.standard_normal((9, 20)).astype(dtype)
    x[0, 1], x[4, 7], x[8, 18] = np.nan, np.inf, np.nan
    for matrix in ([[1, 0, -2], [0, 1, -3]], [[1, 0, -2], [0, 0.5, 0]]):
        expected = sample(x, coordinates(matrix, (13, 44)), mode, border, np.nan)
        result = tilefold.warp(x, matrix, (13, 44), mode, border, np.nan)
        assert_allclose(result, expected, atol=3e-3)
        many = np.repeat(x[..., None], 9, -1)
        result = tilefold.warp(many, matrix, (13, 44), mode, border, np.nan, channel_axis=-1)
        assert_allclose(result[..., 8], expected, atol=3e-3)


def test_a_nan_spoils_only_the_splines_near_it():
    x = np.ones((80, 80), np.float32)
    x[40, 40] = np.nan
    spoiled = np.argwhere(np.isnan(tilefold.warp(x, np.eye(3), mode="spline")))
    assert np.abs(spoiled - 40).max() == 16


@pytest.mark.parametrize("length", [400_000, 3_000_000])
def test_coordinates_are_accurate_on_long_axes(length):
    x = (np.arange(length) % 2).astype(np.float32)[None]
    matrix = [[1, 0, 0], [0, 1.0001, length - 2100.3]]
    expected = sample(x, coordinates(matrix, (1, 2000)))
    assert_allclose(tilefold.warp(x, matrix, (1, 2000)), expected, atol=1e-6)


def test_planes_past_2_to_the_31_elements():
    x = np.zeros((2**16 + 2, 2**15), np.uint8)  # Its pages are never touched.
    x[-2:, -2:] = [[10, 20], [30, 40]]
    assert tilefold.warp(x, [[1, 0, 2**16 + 0.5], [0, 1, 2**15 - 1.5]], (1, 1)) == 25


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", MODES[:3])
def test_a_matrix_that_scales_flips_and_swaps_axes(mode, border, random):
    """These are large enough to run as a resize. A tiny shear keeps the same matrix from that."""
    volume, image = ((30, 41, 52), (64, 65, 66)), ((300, 200), (520, 510))
    for (shape, size), dtype in [(volume, "f4"), (image, "i2"), (image, "f8"), (image, "i4")]:
        x, axes = random.uniform(-99, 99, (2, *shape)).astype(dtype), len(shape)
        for cover, fill in ((0.7, 7), (1.0, 0), (1.1, 7), (1.2, 0), (4.0, 0), (3.0, 7)):
            order, signs = random.permutation(axes), random.choice([-1, 1], axes)
            linear = np.zeros((axes, axes))
            linear[range(axes), order] = signs * cover * np.array(shape) / np.array(size)[order]
            matrix = np.c_[linear, (np.array(shape) - 1) / 2 - linear @ (np.array(size) - 1) / 2]
            expected = tilefold.warp(x, matrix + (matrix == 0) * 1e-200, size, mode, border, fill)
            result = tilefold.warp(x, matrix, size, mode, border, fill)
            allowed = 0 if mode == "nearest" else {"f4": 1e-4, "f8": 1e-10}.get(dtype, 1)
            assert np.abs(result - expected).max() <= allowed
            assert x.dtype.kind == "f" or (result != expected).mean() < 0.01


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("layers", [1, 2, 3])
def test_a_resize_of_fewer_layers_than_a_window(layers, mode, border, random):
    x, size = random.random((layers, 130, 130), np.float32), (20, 128, 128)
    matrix = np.array([[0.25, 0, 0, -1.25], [0, 1, 0, 0], [0, 0, 1, 0]])
    expected = sample(x[:, :1, :1], coordinates(matrix, (20, 1, 1)), mode, border, 5)
    result = tilefold.warp(x, matrix, size, mode, border, 5)
    assert_allclose(result[:, :1, :1], expected, atol=5e-6)


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_resize_has_the_zero_weights_of_a_warp(dtype, mode, random):
    """In float64, 100 * 1.1 is not 110. A tiny shear keeps the same matrix from being a resize."""
    x = np.where(random.random((600, 600)) < 0.05, np.nan, 1).astype(dtype)
    for matrix in np.array(
        [
            [[1.1, 0, 0], [0, 0.7, 0.3]],
            [[-0.1, 0, 60], [0, -0.3, 400.1]],
            [[0, 1.1, -7.7], [-0.7, 0, 490]],
        ]
    ):
        sheared = matrix + np.c_[matrix[:, :2] == 0, [0, 0]] * 1e-200
        inside = np.s_[1:, 1:]  # The shear moves a coordinate of exactly 0.
        result, expected = (tilefold.warp(x, each, mode=mode) for each in (matrix, sheared))
        assert_allclose(result[inside], expected[inside], atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "fill"), [("int16", -1023.49999), ("uint16", 40000.501), ("float32", -0.0)]
)
@pytest.mark.parametrize("mode", MODES[:3])
def test_fill_has_one_value_near_the_array_and_far_from_it(mode, dtype, fill):
    result = tilefold.warp(np.ones((8, 8), dtype), np.eye(3), (1, 128), mode, fill=fill)
    assert result[0, 20].tobytes() == result[0, 100].tobytes()


def test_nearest_copies_the_bits_of_float64():
    x = np.array([[0x7FF0000000000001, 1 << 63]], np.uint64).view(np.float64)
    result = tilefold.warp(x, np.eye(3), (1, 3), "nearest", fill=-0.0)
    assert result.view(np.uint64).tolist() == [[0x7FF0000000000001, 1 << 63, 1 << 63]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "channel_axis"), [((2, 40, 50, 60), None), ((90, 80, 41), -1), ((200, 150, 3), -1)]
)
def test_the_bits_do_not_depend_on_the_threads(shape, channel_axis, mode, random):
    x = random.standard_normal(shape, np.float32)
    size = shape[:-1] if channel_axis else shape[1:]
    matrix = random_matrix(random, size, size)
    options = {"size": size, "mode": mode, "channel_axis": channel_axis}
    for backward in (False, True):
        results = []
        for cores in (1, 7):
            platform = tilefold.Platform(cores=cores)
            plan = tilefold.plan("warp", x.shape, backward=backward, platform=platform, **options)
            with threadpool_limits(cores):
                results.append(plan(x, matrix).tobytes())
        assert results[0] == results[1]


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_the_backward_pass_is_the_adjoint(dtype, mode, border, random):
    for shape, size in SHAPES:
        x, matrix = random.standard_normal((2, *shape)), random_matrix(random, shape, size)
        grad = random.standard_normal((2, *size)).astype(dtype)
        options = {"size": size, "mode": mode, "border": border}
        of_x = tilefold.plan("warp", x.shape, dtype, backward=True, **options)(grad, matrix)
        terms = tilefold.warp(x, matrix, **options) * grad
        allowed = max(4 * float(np.finfo(dtype).eps), 1e-14) * (np.abs(terms).sum() + 10)
        assert abs((of_x * x).sum() - terms.sum()) <= allowed


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64", "uint64"])
def test_labels_are_the_argmax_of_their_masks(dtype, border, random):
    limits = np.iinfo("u1" if dtype == "bool" else dtype)
    values = np.array([limits.min, limits.max, 0, 1, 2, 100], limits.dtype).astype(dtype)
    for shape, size in SHAPES:
        matrix = random_matrix(random, shape, size)
        for choices in (values, values[2:]):
            labels = random.choice(choices, shape)
            expected, lead = vote(labels, coordinates(matrix, size), border, 1)
            result = tilefold.warp_labels(labels, matrix, size, border, 1)
            assert_array_equal(result[lead > 1e-6], expected[lead > 1e-6])
            assert_array_equal(result, generally(labels, matrix, size, border=border, fill=1))
            turned = np.asfortranarray(labels)
            assert_array_equal(result, tilefold.warp_labels(turned, matrix, size, border, 1))


def test_a_tie_goes_to_the_nearest_label_or_else_the_smallest():
    halves = [[1, 0, 0], [0, 2, 0.5]]
    assert tilefold.warp_labels(np.array([[0, 1, 1, 0]]), halves, (1, 2)).tolist() == [[1, 0]]
    cube = np.array([[[5, 5], [5, -3]], [[-3, -3], [7, 9]]], np.int8)
    assert tilefold.warp_labels(cube, np.c_[np.eye(3), [0.5] * 3], 1) == -3


@pytest.mark.parametrize("shape", [(16, 20), (8, 10, 12)])
def test_halved_labels_are_those_of_interpolate_labels(shape, random):
    labels, axes = random.integers(0, 4, shape, np.uint8), len(shape)
    size = tuple(length // 2 for length in shape)
    result = tilefold.warp_labels(labels, np.c_[2 * np.eye(axes), [0.5] * axes], size)
    assert_array_equal(result, tilefold.interpolate_labels(labels, size))


@pytest.mark.parametrize("perspective", [False, True])
@pytest.mark.parametrize("border", BORDERS)
def test_rgb_images_are_opencvs(border, perspective, random):
    image = random.integers(0, 256, (60, 80, 3), np.uint8)
    theirs = np.r_[cv2.getRotationMatrix2D((40, 30), 25, 1.1), [[1e-3 * perspective, 0, 1]]]
    flags = (cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT, cv2.BORDER_REFLECT_101)
    options = {"borderMode": flags[BORDERS.index(border)], "borderValue": (9, 9, 9)}
    if perspective:
        expected = cv2.warpPerspective(image, theirs, (90, 70), **options)
    else:
        expected = cv2.warpAffine(image, theirs[:2], (90, 70), **options)
    matrix = np.linalg.inv(theirs)[[1, 0, 2]][:, [1, 0, 2]]
    result = tilefold.warp(image, matrix, (70, 90), border=border, fill=9, channel_axis=-1)
    assert np.abs(result.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("mode", MODES)
def test_empty_results(mode):
    x = np.ones((2, 3, 4, 5), np.float32)
    assert tilefold.warp(x, np.eye(3), (0, 7), mode).shape == (2, 3, 0, 7)
    assert tilefold.warp(x[:0], np.zeros((0, 2, 3)), None, mode).shape == (0, 3, 4, 5)
    assert tilefold.warp(x[:, :0], np.eye(3), 2, mode).shape == (2, 0, 2, 2)
    backward = tilefold.plan("warp", x.shape, backward=True, size=(0, 7), mode=mode)
    assert_array_equal(backward(np.ones((2, 3, 0, 7), np.float32), np.eye(2, 3)), 0 * x)


X = np.zeros((2, 1, 5, 6), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"matrix": np.eye(2)}, ValueError, r"shape \(2x2\), but must be 2x3 or 3x3"),
        ({"matrix": [1, 2, 3]}, ValueError, "must be 2x3 or 3x3 for an image, or 3x4 or 4x4"),
        ({"matrix": np.zeros((3, 2, 3))}, ValueError, "3x2x3, but must have shape 2x2x3"),
        ({"matrix": np.eye(4), "size": (3, 3)}, ValueError, "for 2 it must be 2x3 or 3x3"),
        ({"matrix": np.eye(4), "x": X[0, 0]}, ValueError, "for 2 it must be 2x3 or 3x3"),
        ({"matrix": np.zeros((2, 2, 3)), "x": X[0]}, ValueError, "a matrix for each sample needs"),
        ({"matrix": None}, TypeError, "matrix must be an array"),
        ({"matrix": "turn"}, TypeError, "matrix must be an array of real numbers"),
        ({"size": (-1, 3)}, ValueError, "size must be at least 0"),
        ({"mode": "lanczos"}, ValueError, "nearest, linear, cubic or spline, got lanczos"),
        ({"border": "wrap"}, ValueError, "border"),
        ({"displacement": np.zeros((5, 6, 2))}, ValueError, r"must be \(2, height, width\)"),
        ({"displacement": np.zeros((2, 9, 6))}, ValueError, "from 1 to the result's 5, got 9"),
        ({"x": X.astype(np.int64)}, TypeError, "got int64"),
        ({"x": X.astype(np.uint8), "fill": np.nan}, ValueError, "a value that uint8 can hold"),
        ({"x": X.tolist()}, TypeError, "x must be a NumPy array"),
        ({"out": X}, ValueError, "overlaps"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        tilefold.warp(**{"x": X, "matrix": np.eye(3), **arguments})


def test_labels_refuse_floats_and_a_fill_that_is_no_label():
    with pytest.raises(TypeError, match="takes labels of an integer type"):
        tilefold.warp_labels(X, np.eye(3))
    for fill in (-1, 256, 0.5):
        with pytest.raises(ValueError, match="a value that uint8 can hold"):
            tilefold.warp_labels(X.astype(np.uint8), np.eye(3), fill=fill)


@pytest.mark.parametrize("name", ["warp", "warp_labels", "grid_sample"])
def test_cuda_is_refused_by_name(name):
    dtype = "uint8" if name == "warp_labels" else "float32"
    with pytest.raises(ValueError, match=f"^{name}: runs only on the CPU"):
        tilefold.plan(name, X.shape, dtype, platform="cuda", size=(3, 3))


def test_one_plan_serves_every_matrix(random):
    x = random.standard_normal(X.shape, np.float32)
    forms = {"square_matrix": True, "displacement_size": (2, 2), "fill": np.nan}
    plan = pickle.loads(pickle.dumps(tilefold.plan("warp", x.shape, **forms)))
    assert plan.template == ("blocks" if HAS_VECTORS else "general")
    assert plan.template in plan.explain()
    for _ in range(3):
        matrix = np.r_[random_matrix(random, (5, 6), (5, 6)), [[0, 0, 1]]]
        field = random.standard_normal((2, 2, 2), np.float32)
        expected = tilefold.warp(x, matrix, fill=np.nan, displacement=field)
        assert_array_equal(plan(x, matrix, displacement=field), expected)
