"""Affine warps of Dask arrays."""

import dask
import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilefold
from warp_reference import BORDERS, random_matrix


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "spline", "labels"])
def test_the_chunks_do_not_show(mode, border):
    random = np.random.default_rng(0)
    for shape, chunks, size in [
        ((150, 170), (40, 50), (160, 130)),
        ((9, 30, 40), 16, (20, 33, 35)),
    ]:
        x = random.uniform(0, 5, shape).astype("u1" if mode == "labels" else "f4")
        function = tilefold.warp_labels if mode == "labels" else tilefold.warp
        options = {"border": border, "fill": 2} | ({} if mode == "labels" else {"mode": mode})
        for spread in (0.2, 3):
            matrix = random_matrix(random, shape, size, spread)
            lazy = function(dask.array.from_array(x, chunks), matrix, size, **options)
            assert lazy.npartitions > 1
            assert_array_equal(lazy.compute(), function(x, matrix, size, **options))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("shift", [-30, 30])
def test_the_chunks_do_not_show_beside_a_nan_of_weight_0(mode, shift):
    x = np.random.default_rng(3).random((20, 60), np.float32)
    x[[1, -2]] = np.nan
    matrix = [[1, 0, shift], [0.013, 0.93, 0.4]]
    lazy = tilefold.warp(dask.array.from_array(x, 10), matrix, mode=mode, border="edge")
    whole = tilefold.warp(x, matrix, mode=mode, border="edge")
    assert np.isfinite(whole).all()
    assert_array_equal(lazy.compute(), whole)


def test_a_batch_of_matrices_and_channels_last():
    random = np.random.default_rng(1)
    x = random.integers(0, 256, (3, 50, 60, 3), np.uint8)
    matrices = np.stack([random_matrix(random, (50, 60), (50, 60)) for _ in x])
    lazy = tilefold.warp(dask.array.from_array(x, (2, 20, 25, 2)), matrices, channel_axis=-1)
    assert_array_equal(lazy.compute(), tilefold.warp(x, matrices, channel_axis=-1))


def test_a_block_reads_only_its_own_box():
    read = []

    def chunk(block_id=None):
        read.append(block_id)
        return np.ones((1000, 1000), np.float32)

    x = dask.array.map_blocks(chunk, chunks=((1000,) * 30,) * 2, meta=np.empty((0, 0), np.float32))
    lazy = tilefold.warp(x, [[0.8, 0.6, 5100], [-0.6, 0.8, 20300]], (3000, 3000))
    assert_allclose(lazy.blocks[1, 1].compute(), 1, rtol=1e-6)
    assert sorted(read) == [(row, column) for row in (6, 7) for column in (19, 20, 21)]


def test_a_shrink_is_cut_into_blocks_whose_boxes_fit():
    x = dask.array.zeros((4000, 4000), chunks=200, dtype="f4")
    with dask.config.set({"array.chunk-size": "1MiB"}):
        lazy = tilefold.warp(x, [[20, 0, 0], [0, 20, 0]], (200, 200))
    assert max(lazy.chunksize) * 20 <= 1000


def test_empty_results_and_matrices_that_are_not_finite():
    x = dask.array.ones((20, 20), chunks=8)
    assert tilefold.warp(x, np.eye(3), (0, 5)).compute().shape == (0, 5)
    for value in (np.nan, np.inf, 1e30):
        assert (tilefold.warp(x, [[1, 0, value], [0, 1, 0]], fill=3).compute() == 3).all()


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    "row", [(2.0**60, 0, -(2.0**63)), (2.0**60, -(2.0**61), 0), (1e308, -1e308, 5), (0, 1, -1e30)]
)
def test_huge_entries_leave_no_input_out_of_a_box(row, border):
    x = np.random.default_rng(2).random((40, 40), np.float32)
    matrix = [row, (0, 1, 0)]
    lazy = tilefold.warp(dask.array.from_array(x, 8), matrix, border=border)
    assert_array_equal(lazy.compute(), tilefold.warp(x, matrix, border=border))


def test_refusals():
    x = dask.array.ones((20, 20), chunks=8)
    with pytest.raises(ValueError, match="only an affine matrix"):
        tilefold.warp(x, [[1, 0, 0], [0, 1, 0], [0.1, 0, 1]])
    with pytest.raises(ValueError, match="must be 2x3 or 3x3"):
        tilefold.warp(x, np.eye(2))
    with pytest.raises(TypeError, match="without a displacement"):
        tilefold.warp(x, np.eye(3), displacement=np.zeros((2, 2, 2)))
    with pytest.raises(TypeError, match="only the functions warp and warp_labels"):
        tilefold.grid_sample(x, np.zeros((3, 3, 2)))
