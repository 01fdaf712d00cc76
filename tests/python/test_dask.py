"""A Dask array's lazy result is the whole array's result, however the array is chunked."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import dask.array
import distributed
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import tilefold
from programs import run_python


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def assert_as_whole(function, x, chunks, exact, scheduler="synchronous"):
    expected, lazy = function(x), function(dask.array.from_array(x, chunks))
    if not isinstance(expected, tuple):
        expected, lazy = (expected,), (lazy,)
    results = dask.compute(*lazy, scheduler=scheduler)
    for promised, result, wanted in zip(lazy, results, expected, strict=True):
        assert (promised.shape, promised.dtype) == (wanted.shape, wanted.dtype)
        tolerance = 0 if exact else 2e-6 * np.abs(x).max()
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance, strict=True)


@st.composite
def calls(draw, size):
    """A function, and whether its result is exact."""

    def per_axis(low, high):
        return tuple(draw(st.integers(low, high)) for _ in size)

    def flag():
        return draw(st.booleans())

    name = draw(
        st.sampled_from(
            [
                "avg_pool",
                "max_pool",
                "adaptive_avg_pool",
                "adaptive_max_pool",
                "interpolate",
                "interpolate",
            ]
        )
    )
    if name == "interpolate":
        mode = draw(
            st.sampled_from(["nearest", "nearest-exact", "linear", "cubic", "area", "lanczos"])
        )
        options = {"mode": mode}
        if mode in ("linear", "cubic", "lanczos"):
            options.update(antialias=flag(), align_corners=flag())
        if flag():
            options["size"] = per_axis(1, 14)
        else:
            options["scale_factor"] = tuple(draw(st.floats(1.01 / length, 2.5)) for length in size)
        return partial(tilefold.interpolate, **options), mode.startswith("nearest")
    if name.startswith("adaptive"):
        options = {"output_size": per_axis(1, 14)}
    else:
        kernel = tuple(draw(st.integers(1, min(length, 5))) for length in size)
        sides = tuple((draw(st.integers(0, k - 1)), draw(st.integers(0, k - 1))) for k in kernel)
        options = {
            "kernel_size": kernel,
            "stride": per_axis(1, 4),
            "padding": sides,
            "ceil_mode": flag(),
        }
    if name == "max_pool" and flag():
        options.update(padding="same", dilation=per_axis(1, 3))
    if name == "avg_pool":
        options["count_include_pad"] = flag()
    if "max" in name:
        options["return_indices"] = flag()
    return partial(getattr(tilefold, name), **options), "max" in name


@st.composite
def chunkings(draw, length):
    """Uneven chunks, empty ones among them."""
    cuts = sorted(draw(st.lists(st.integers(0, length), max_size=3)))
    return tuple(np.diff([0, *cuts, length]).tolist())


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_chunking_and_any_ratio(data):
    size = data.draw(st.lists(st.integers(1, 12), min_size=1, max_size=3))
    leading = data.draw(st.sampled_from([(), (3,), (2, 3)]))
    function, exact = data.draw(calls(size))
    shape = (*leading, *size)
    if leading and data.draw(st.booleans()):
        function, shape = partial(function, channel_axis=-1), (*leading[:-1], *size, leading[-1])
    chunks = tuple(data.draw(chunkings(length)) for length in shape)
    assert_as_whole(function, sample(*shape), chunks, exact)


@pytest.mark.parametrize("dtype", ["uint8", "float16", ">f4", "int16", "datetime64[s]"])
def test_nearest_takes_any_type(dtype):
    x = np.arange(90).reshape(9, 10).astype(dtype)
    lazy = tilefold.interpolate(dask.array.from_array(x, 4), (5, 23))
    np.testing.assert_array_equal(lazy.compute(), tilefold.interpolate(x, (5, 23)))


def test_wide_blocks_meet_without_seams():
    x = sample(3, 150, 200)
    for options in ({"size": (61, 333), "antialias": True}, {"scale_factor": (2, 0.5)}):
        assert_as_whole(
            partial(tilefold.interpolate, mode="bicubic", **options), x, (2, 70, 90), False
        )


def test_a_block_reads_only_the_chunks_under_it():
    read = []

    def load(block_id=None):
        read.append(block_id)
        return np.ones((100, 100), np.float32)

    x = dask.array.map_blocks(load, chunks=((100,) * 30,) * 2, meta=np.empty((0, 0), np.float32))
    lazy = tilefold.interpolate(x, (1000, 1000), mode="linear", antialias=True)
    assert not read
    np.testing.assert_allclose(lazy.blocks[0, 0].compute(), 1, rtol=2e-6)
    assert sorted(read) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_chunks_are_split_only_where_their_bytes_call_for_it():
    assert tilefold.interpolate(dask.array.ones((16, 16)), (1024, 1024)).numblocks == (1, 1)
    x = dask.array.ones((6, 200, 200), chunks=(3, 50, 50))
    assert tilefold.interpolate(x, scale_factor=(8, 0.5)).chunksize == (3, 400, 25)
    huge = tilefold.interpolate(x, scale_factor=(1000, 30))
    assert 64 << 20 < huge.blocks[0, 0, 0].nbytes <= 128 << 20


@pytest.mark.parametrize("limit", [1, 5000, "20KiB"])
def test_split_chunks_count_their_indices_and_meet_without_seams(limit):
    x, pool = sample(2, 12, 10), partial(tilefold.adaptive_max_pool, output_size=(70, 45))
    with dask.config.set({"array.chunk-size": limit}):
        assert_as_whole(partial(pool, return_indices=True), x, (2, 12, 6), True)
        maxima, _ = pool(dask.array.from_array(x, (2, 12, 6)), return_indices=True)
    largest_input = x[..., :6].nbytes
    assert np.prod(maxima.chunksize) * (4 + 8) <= max(dask.utils.parse_bytes(limit), largest_input)


def declared_as(dtype, x):
    """An array whose chunks are those of `x`, whatever it says of them."""
    meta = np.empty((0,) * x.ndim, dtype)
    return dask.array.from_array(x, 2, asarray=False).map_blocks(lambda chunk: chunk, meta=meta)


@pytest.mark.parametrize(
    "function",
    [
        partial(tilefold.avg_pool, kernel_size=(2,)),
        partial(tilefold.max_pool, kernel_size=(3,)),
        partial(tilefold.interpolate, size=(3,)),
    ],
)
def test_a_mask_is_refused(function):
    x = np.ma.masked_equal(np.float32([10, -9999, 20, 20]), -9999)
    with pytest.raises(TypeError, match="x is a masked array"):
        function(dask.array.from_array(x, 2))
    with pytest.raises(TypeError, match="x is a masked array"):
        function(declared_as(np.float32, x)).compute()
    filled = dask.array.ma.filled(dask.array.from_array(x, 2), 0)
    np.testing.assert_array_equal(function(filled).compute(), function(x.filled(0)))


@pytest.mark.parametrize(
    ("mode", "expected"), [("linear", [0, 1, 3, 4]), ("nearest", [0, 0, 4, 4])]
)
@pytest.mark.parametrize(
    ("declared", "stored"),
    [(">f4", ">f4"), ("f4", ">f4"), (">f4", "f4"), ("f4", "f8"), ("f4", "i4")],
)
def test_blocks_have_the_declared_type(declared, stored, mode, expected):
    lazy = tilefold.interpolate(declared_as(declared, np.array([0, 4], stored)), (4,), mode=mode)
    assert lazy.dtype == np.float32
    (block,) = dask.compute(*lazy.to_delayed())
    np.testing.assert_array_equal(block, np.float32(expected), strict=True)


def test_chunks_that_the_declared_type_cannot_hold_are_refused():
    with pytest.raises(TypeError, match="declares the type int32, but has a float32 chunk"):
        tilefold.interpolate(declared_as(np.int32, sample(4)), (8,)).compute()


def test_no_channels():
    for shape in ((0, 4, 4), (1, 0, 4, 4)):
        lazy = tilefold.interpolate(dask.array.from_array(sample(*shape), 2), (8, 8))
        assert lazy.shape == lazy.compute().shape == (*shape[:-2], 8, 8)


DIFFERENT_RESULTS = """
import dask, dask.array, numpy as np, tilefold

ones, lazy = dask.array.ones((64, 64), dtype="f4"), []
for limit in ("128MiB", "256KiB", "1MiB"):
    with dask.config.set({"array.chunk-size": limit}):
        lazy.append(tilefold.interpolate(ones, (1024, 1024), mode="linear"))
        lazy.append(tilefold.adaptive_max_pool(ones, (1024, 1024), return_indices=True)[0])
assert len({one.chunks for one in lazy}) > 2
print(*map(int, dask.compute(*(one.sum() for one in lazy))))

# These have one shape, type and chunking.
x = np.arange(64.0).reshape(8, 8)
def pools(x):
    maxima, indices = tilefold.max_pool(x, (2, 2), return_indices=True)
    means = [tilefold.avg_pool(x, (2, 2), divisor_override=count) for count in (1, 2)]
    return [maxima, indices, *means, means[0] - means[1], tilefold.avg_pool(-x, (2, 2))]
print(np.array_equal(dask.compute(*pools(dask.array.from_array(x, 4))), pools(x)))
"""


@pytest.mark.parametrize("query_planning", ["False", "True"])
def test_results_share_a_name_only_if_they_are_the_same(query_planning, monkeypatch):
    monkeypatch.setenv("DASK_ARRAY__QUERY_PLANNING", query_planning)
    assert run_python(DIFFERENT_RESULTS).split() == ["1048576"] * 6 + ["True"]


def test_the_same_call_has_the_same_name():
    first, second = (tilefold.avg_pool(dask.array.ones((8, 8)), (2, 2)) for _ in range(2))
    assert first.name == second.name


def test_with_query_planning(monkeypatch):
    """Dask reads the setting when it is imported."""
    monkeypatch.setenv("DASK_ARRAY__QUERY_PLANNING", "True")
    script = """if True:
        import dask.array, numpy as np, tilefold
        assert dask.array.array_expr_enabled()
        x = np.arange(63.0).reshape(7, 9) % 10
        def steps(x):
            larger = tilefold.interpolate((x + 1)[1:], (12, 18), mode="linear")
            maxima, indices = tilefold.max_pool(larger, (3, 3), return_indices=True)
            return (maxima * 2 + indices)[1:]
        lazy = steps(dask.array.from_array(x, 3).rechunk(4))
        assert isinstance(lazy, dask.array.Array)
        np.testing.assert_array_equal(lazy.compute(), steps(x), strict=True)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_cannot_be_lazy_is_refused():
    x = dask.array.ones((1, 1, 4, 4), chunks=2)
    with pytest.raises(TypeError, match="forward pooling and resize"):
        tilefold.avg_pool_backward(x, (1, 1, 8, 8), 2)
    with pytest.raises(TypeError, match="forward pooling and resize"):
        tilefold.conv_transpose(x, np.ones((1, 1, 2, 2)))
    with pytest.raises(TypeError, match="store"):
        tilefold.avg_pool(x, 2, out=np.empty((1, 1, 2, 2)))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        tilefold.avg_pool(x[x > 0], (2,))
    with pytest.raises(ValueError, match="kernel_size"):
        tilefold.avg_pool(x, 5)


def test_on_two_worker_processes():
    x = sample(40, 50, 60)
    with distributed.Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        resize = partial(tilefold.interpolate, size=(17, 71, 29), mode="cubic", antialias=True)
        pool = partial(tilefold.max_pool, kernel_size=(3, 3, 3), stride=2, return_indices=True)
        assert_as_whole(resize, x, (15, 20, 32), False, client)
        assert_as_whole(pool, x, (15, 20, 32), True, client)


def test_the_pyramid_example(tmp_path):
    example, store = Path(__file__).parents[2] / "examples/zarr_pyramid.py", tmp_path / "pyramid"
    subprocess.run([sys.executable, example, store, "--side", "150", "--levels", "2"], check=True)
    levels = zarr.open_group(store, mode="r")
    for larger, smaller in (("0", "1"), ("1", "2")):
        size = tuple((length + 1) // 2 for length in levels[larger].shape)
        expected = tilefold.interpolate(levels[larger][...], size, mode="linear", antialias=True)
        np.testing.assert_allclose(levels[smaller][...], expected, rtol=0, atol=2e-6)
