"""Any object with `__dlpack__` is an array."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilefold
from foreign_arrays import Foreign

X = np.random.default_rng(0).integers(-8, 9, (2, 3, 6, 8)).astype(np.float32)
WEIGHT, BIAS = X[0].reshape(3, 4, 3, 4), X[1, 0, 0, :4]


class Older(Foreign):
    """From before the protocol had versions."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class Standard(Foreign):
    device = "its own"

    def __array_namespace__(self):
        return SimpleNamespace(asarray=lambda array, device: (Standard(array), device))


@pytest.mark.parametrize("wrap", [Foreign, Older])
def test_as_every_operand(wrap):
    expected = tilefold.conv_transpose(X, WEIGHT, BIAS)
    assert_array_equal(tilefold.conv_transpose(wrap(X), wrap(WEIGHT), wrap(BIAS)), expected)
    plan = tilefold.plan("conv_transpose", X.shape, weight_shape=WEIGHT.shape)
    assert_array_equal(plan(wrap(X), plan.pack_weight(wrap(WEIGHT)), BIAS), expected)

    maxima, indices = tilefold.max_pool(X, 2, return_indices=True)
    out = wrap(np.zeros_like(maxima)), wrap(np.zeros_like(indices))
    assert tilefold.max_pool(wrap(X), 2, return_indices=True, out=out) == out
    assert_array_equal(
        tilefold.max_pool_backward(*out, X.shape, 2),
        tilefold.max_pool_backward(maxima, indices, X.shape, 2),
    )


@pytest.mark.parametrize(
    "x",
    [
        X[:, ::-1, 1::2],
        X.transpose(0, 3, 1, 2),
        np.broadcast_to(X[:1], X.shape),
        X[:, :0],
        *(X.astype(dtype) for dtype in ("f2", "f8", "i1", "u8", "c8", bool)),
    ],
    ids=lambda x: f"{x.dtype}{x.strides}",
)
def test_any_strides_and_type(x):
    result, expected = tilefold.interpolate(Foreign(x), (7, 9)), tilefold.interpolate(x, (7, 9))
    assert_array_equal(result, expected, strict=True)
    assert result.strides == expected.strides


def test_bfloat16_which_numpy_cannot_import():
    x = torch.from_numpy(X).bfloat16()
    result = tilefold.avg_pool(Foreign(x), 2)
    assert result.dtype.name == "bfloat16"
    assert_array_equal(result.astype(np.float32), tilefold.avg_pool(x, 2).float())


def test_a_library_of_the_array_standard_gets_its_own_arrays_back():
    results = tilefold.max_pool(Standard(X), 2, return_indices=True)
    for (result, device), expected in zip(
        results, tilefold.max_pool(X, 2, return_indices=True), strict=True
    ):
        assert (type(result), device) == (Standard, "its own")
        assert_array_equal(np.from_dlpack(result), expected, strict=True)


def test_the_memory_is_given_back():
    x = X.copy()
    alive = weakref.ref(x)
    tilefold.avg_pool(Foreign(x), 2)
    del x
    assert alive() is None


def test_a_refusal_names_its_cause():
    with pytest.raises(BufferError, match="require gradient"):
        tilefold.avg_pool(Foreign(torch.ones(X.shape, requires_grad=True)), 2)
    with pytest.raises((BufferError, ValueError), match=r"read-?only"):
        tilefold.avg_pool(X, 1, out=Foreign(np.broadcast_to(X.copy(), X.shape)))
    with pytest.raises(TypeError, match="x has a type that NumPy lacks"):
        tilefold.avg_pool(Foreign(torch.zeros(X.shape, dtype=torch.float8_e5m2)), 2)
    with pytest.raises(ValueError, match="overlaps the input"):
        tilefold.avg_pool(X, 1, out=Foreign(X))


def test_a_read_only_buffer_is_refused_though_its_export_does_not_say_so():
    class Frozen(bytes):
        def __dlpack__(self, stream=None):
            return memory.__dlpack__()

    memory = np.zeros_like(X)
    with pytest.raises(ValueError, match="out is immutable"):
        tilefold.avg_pool(X, 1, out=Frozen())
    assert not memory.any()


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_are_never_written(jnp, dtype):
    x, out = jnp.asarray(X, dtype), jnp.zeros(X.shape, dtype)
    weight, indices = jnp.ones((3, 3, 1, 1), dtype), jnp.zeros(X.shape, int)
    pixels, image = np.ones((6, 8, 3), np.uint8), jnp.zeros((6, 8, 3), "uint8")
    for call in [
        lambda: tilefold.avg_pool(x, 1, out=out),
        lambda: tilefold.avg_pool_backward(x, X.shape, 1, out=out),
        lambda: tilefold.plan("avg_pool", X.shape, dtype, kernel_size=1)(x, out=out),
        lambda: tilefold.max_pool(x, 1, return_indices=True, out=(np.array(x), indices)),
        lambda: tilefold.conv_transpose_backward(x, x, weight, out=(out, None, None)),
        lambda: tilefold.resize_image(pixels, (6, 8), out=image),
        lambda: tilefold.preprocess([pixels] * 2, dtype=dtype, out=out),
    ]:
        with pytest.raises(ValueError, match=r"out\S* is immutable"):
            call()
    assert not any(np.asarray(array).any() for array in (out, indices, image))


@pytest.mark.parametrize("channel_axis", [None, -1])
@pytest.mark.parametrize(
    ("name", "options"),
    [("max_pool", {"kernel_size": 3, "stride": 2}), ("adaptive_max_pool", {"output_size": 2})],
)
def test_backward_takes_the_indices_that_jax_narrowed(jnp, name, options, channel_axis):
    forward, backward = getattr(tilefold, name), getattr(tilefold, f"{name}_backward")
    options = options | {"channel_axis": channel_axis}
    expected = backward(*forward(X, **options, return_indices=True), X.shape, **options)
    maxima, indices = forward(jnp.asarray(X), **options, return_indices=True)
    assert indices.dtype == np.int32
    plan = tilefold.plan(name, X.shape, **options, backward=True)
    for result in backward(maxima, indices, X.shape, **options), plan(maxima, indices):
        assert isinstance(result, jnp.ndarray)
        assert_array_equal(result, expected)
