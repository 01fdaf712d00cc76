"""Scans and rasters: integer types, a mode for each axis, and SciPy's spline."""

import itertools
import pickle

import dask.array
import numpy as np
import pytest
import torch
from scipy import ndimage

import tilefold
from command_line import output_of
from photographs import targets

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32"]


def zoomed(x, size, grid_mode=True):
    return ndimage.zoom(x, np.divide(size, x.shape), order=3, mode="nearest", grid_mode=grid_mode)


def integers(random, shape, dtype):
    """A third are at the ends of the type's range, so that sums overshoot."""
    limits = np.iinfo(dtype)
    margin = (limits.max - limits.min) // 4
    values = random.integers(limits.min - margin, limits.max + margin, shape)
    return values.clip(limits.min, limits.max).astype(dtype)


def every_plan(operator, shape, dtype, **arguments):
    for platform in targets():
        first = tilefold.plan(operator, shape, dtype, platform=platform, **arguments)
        yield first
        for name, reason in first.to_dict()["refusals"].items():
            if reason.startswith("admits it"):
                yield tilefold.plan(
                    operator, shape, dtype, platform=platform, template=name, **arguments
                )


def test_a_known_spline():
    expected = [0.198, -0.4078, -0.7388, 1.6157, 5.2886, 5.2886, 1.6157, -0.7388]
    result = tilefold.interpolate(np.float32([0, 0, 6, 0]), (8,), mode="spline")
    np.testing.assert_allclose(result, expected, atol=5e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 4e-6), ("float64", 1e-12)])
def test_the_spline_is_scipys(dtype, tolerance):
    random = np.random.default_rng(0)
    for axes in (1, 2, 3) * 6:
        shape, size = (tuple(map(int, random.integers(2, 120 // axes, axes))) for _ in range(2))
        x = random.random(shape).astype(dtype)
        for corners in (False, True):
            result = tilefold.interpolate(x, size, mode="spline", align_corners=corners)
            expected = zoomed(x.astype(np.float64), size, grid_mode=not corners)
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def test_an_int16_scan_in_fortran_order_is_within_one_of_scipy():
    scan = np.asfortranarray(integers(np.random.default_rng(0), (50, 44, 30), "int16"))
    result = tilefold.interpolate(scan, (47, 41, 50), mode="spline")
    assert result.dtype == np.int16
    assert np.abs(result.astype(int) - zoomed(scan, result.shape)).max() <= 1


@pytest.mark.parametrize("mode", ["spline", ("nearest-exact", "spline"), ("area", "cubic")])
def test_backward_is_the_adjoint_and_autograd_uses_it(mode):
    random = np.random.default_rng(0)
    x, grad = random.random((2, 40, 9)), random.random((2, 23, 31))
    x_grad = tilefold.interpolate_backward(grad, x.shape, (23, 31), mode=mode)
    forward = tilefold.interpolate(x, (23, 31), mode=mode)
    assert np.vdot(x, x_grad) == pytest.approx(np.vdot(forward, grad), rel=1e-12)
    tensor = torch.tensor(x, requires_grad=True)
    tilefold.interpolate(tensor, (23, 31), mode=mode).backward(torch.from_numpy(grad))
    np.testing.assert_allclose(tensor.grad, x_grad, rtol=1e-12)


@pytest.mark.parametrize("option", [None, "antialias", "align_corners"])
def test_each_axis_takes_its_own_mode_and_the_options_that_it_has(option):
    x, size = np.random.default_rng(0).random((19, 7, 23)), (8, 15, 10)
    lacking = {
        "antialias": ("nearest-exact", "area", "spline"),
        "align_corners": ("nearest-exact", "area"),
    }.get(option, ())
    options = {option: True} if option else {}
    for others in itertools.permutations(["nearest-exact", "area", "spline", "linear"], 2):
        modes, expected = (others[0], "cubic", others[1]), x
        for axis, mode in enumerate(modes):
            own = {} if mode in lacking else options
            moved = np.moveaxis(expected, axis, -1)
            moved = tilefold.interpolate(moved, (size[axis],), mode=mode, **own)
            expected = np.moveaxis(moved, -1, axis)
        result = tilefold.interpolate(x, size, mode=modes, **options)
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-12, err_msg=str(modes))


def test_a_tuple_of_modes_counts_the_axes_and_is_pickled():
    x = np.arange(24, dtype=np.int64).reshape(2, 3, 4)
    for modes, shape in [(("nearest",), (2, 3, 8)), (["nearest", "nearest-exact"], (2, 6, 8))]:
        plan = tilefold.plan("interpolate", x.shape, x.dtype, scale_factor=2, mode=modes)
        assert pickle.loads(pickle.dumps(plan))(x).shape == shape


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        ("interpolate", {"size": (74, 35), "mode": "cubic"}),
        ("interpolate", {"size": (20, 99), "mode": ("nearest", "spline")}),
        ("avg_pool", {"kernel_size": (3, 3), "stride": 1, "padding": 1}),
        ("avg_pool", {"kernel_size": (25, 21), "stride": 1}),
        ("avg_pool", {"kernel_size": (2, 2), "divisor_override": -1}),
        ("adaptive_avg_pool", {"output_size": (1, 1)}),
    ],
)
def test_integers_are_rounded_and_saturated_once(operator, arguments, dtype, layout):
    """The ratios make every coordinate exact in float32."""
    x, limits = integers(np.random.default_rng(0), (2, 5, 37, 70), dtype), np.iinfo(dtype)
    exact = getattr(tilefold, operator)(x.astype(np.float64), **arguments)
    slack = limits.max * (1e-14 if dtype == "int32" else 8e-6)
    channels_last = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    views = [x if layout == "channels_first" else channels_last, x[..., ::-1].copy()[..., ::-1]]
    for plan in every_plan(operator, x.shape, dtype, layout=layout, **arguments):
        for view, out in zip(views, (None, np.empty(exact.shape, dtype, order="F")), strict=True):
            result = plan(view, out=out)
            assert result.dtype == dtype
            assert np.abs(result - exact.clip(limits.min, limits.max)).max() <= 0.5 + slack, plan


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_tie_goes_to_the_even_integer(dtype):
    x = integers(np.random.default_rng(0), (300, 402), dtype)
    expected = np.rint(x.reshape(150, 2, 201, 2).mean(axis=(1, 3))).astype(dtype)
    for plan in every_plan("avg_pool", x.shape, dtype, kernel_size=(2, 2)):
        np.testing.assert_array_equal(plan(x), expected, strict=True)


def test_a_huge_window_of_integers():
    x = integers(np.random.default_rng(0), (2, 700, 900), "int32")
    result = tilefold.adaptive_avg_pool(x, (1, 1)).ravel()
    np.testing.assert_array_equal(result, np.rint(x.mean(axis=(1, 2))))


def test_max_pooling_takes_bool():
    mask = np.random.default_rng(0).random((2, 90, 70)) < 0.02
    expected = ndimage.maximum_filter(mask, (1, 5, 5), mode="constant")
    for plan in every_plan("max_pool", mask.shape, "bool", kernel_size=(5, 5), stride=1, padding=2):
        np.testing.assert_array_equal(plan(mask), expected, strict=True)


def test_through_dask_and_the_command_line(tmp_path):
    scan = integers(np.random.default_rng(0), (9, 70, 60), "int16")
    call = {"size": (14, 50, 90), "mode": ("nearest-exact", "spline", "spline")}
    expected = tilefold.interpolate(scan, **call)
    lazy = tilefold.interpolate(dask.array.from_array(scan, chunks=(5, 30, 25)), **call)
    assert lazy.dtype == np.int16
    assert np.abs(lazy.compute().astype(int) - expected).max() <= 1

    np.save(path := tmp_path / "scan.npy", scan)
    output_of(f"run interpolate {path} size=14x50x90 mode=nearest-exact,spline,spline -o {path}")
    np.testing.assert_array_equal(np.load(path), expected, strict=True)


def test_integers_are_exported_and_the_new_modes_are_refused():
    class Model(torch.nn.Module):
        def forward(self, x, mode):
            mask = tilefold.max_pool(x > 0, 2, padding="same")
            return tilefold.avg_pool(x, 2), tilefold.interpolate(x, (12, 16), mode=mode), mask

    for dtype in ("int16", "int32"):
        x = torch.from_numpy(integers(np.random.default_rng(0), (1, 2, 6, 8), dtype))
        exported = torch.export.export(Model(), (x, "linear")).module()
        torch.testing.assert_close(exported(x, "linear"), Model()(x, "linear"))
    with pytest.raises(ValueError, match="cannot export mode='spline'"):
        torch.export.export(Model(), (x, "spline"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": ("cubic",)}, "size is for 2 spatial axes, but mode is for 1"),
        ({"mode": ("cubic", "quintic")}, "mode must be .* got 'quintic'"),
        ({"mode": "spline", "antialias": True}, "antialias is for"),
        ({"mode": ("nearest", "area"), "antialias": True}, "antialias is for"),
        ({"mode": ("nearest-exact", "area"), "align_corners": True}, "takes no align_corners"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        tilefold.interpolate(np.zeros((4, 4)), (8, 8), **arguments)


@pytest.mark.parametrize("modes", ["nearest,linear", " nearest , linear", "nearest,linear,"])
def test_a_list_of_modes_may_be_text(modes):
    x = np.array([[0, 4]], np.float32)
    assert tilefold.interpolate(x, size=(1, 4), mode=modes).tolist() == [[0, 1, 3, 4]]
