"""Argmax, threshold, labels and the loss from Python. tests/cpp has every template and stride."""

import pickle
import subprocess
import sys
from functools import partial

import dask.array
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import tilefold
from command_line import error_of, output_of
from tilefold import interpolate_argmax as argmax
from tilefold import interpolate_cross_entropy as cross_entropy
from tilefold import interpolate_cross_entropy_backward as cross_entropy_backward
from tilefold import interpolate_labels as resize_labels
from tilefold import interpolate_threshold as threshold

MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
# Large enough for several tiles and threads; the last has an axis too long to keep a table.
SIZES = [
    ((2, 19, 40, 70), (160, 280)),
    ((1, 150, 33, 45), (200, 190)),
    ((1, 14, 9, 20, 22), (30, 70, 50)),
    ((2, 5, 300, 310), (70, 90)),
    ((1, 3, 10000), (40000,)),
]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def resized(x, size):
    return functional.interpolate(x, size, mode=MODES[len(size)])


def regions(*shape):
    return 4 * resized(noise(*shape[:2], *(n // 6 + 2 for n in shape[2:])), shape[2:])


def classes(count, *shape):
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(1))


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("draw", [noise, regions])
@pytest.mark.parametrize(("shape", "size"), SIZES)
def test_argmax_and_threshold_agree_with_pytorch(shape, size, draw):
    x = draw(*shape)
    scores = resized(x, size)
    for layout in (x, channels_last(x)):
        chosen = scores.gather(1, argmax(layout, size)[:, None])
        assert (scores.amax(1, keepdim=True) - chosen).max() < 1e-5
        mask = threshold(layout, size, threshold=0.5)
        assert (mask.dtype, mask.stride(1) == 1) == (torch.bool, layout is not x)
        assert ((mask == (scores > 0.5)) | ((scores - 0.5).abs() < 1e-5)).all()


@pytest.mark.parametrize(("shape", "size"), SIZES)
def test_labels_agree_with_resized_masks(shape, size):
    labels = regions(shape[0], 6, *shape[2:]).argmax(1, keepdim=True)
    shares = resized(functional.one_hot(labels[:, 0]).movedim(-1, 1).float(), size)
    result = resize_labels(labels, size)
    assert (shares.amax(1, keepdim=True) - shares.gather(1, result)).max() < 1e-5
    assert torch.equal(resize_labels(labels * 2**40 - 7, size), result * 2**40 - 7)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("shape", "size"), SIZES)
def test_the_loss_and_its_gradient_agree_with_pytorch(shape, size, reduction):
    target = classes(shape[1], shape[0], *size)
    target[..., 20:45] = -100
    options = {"weight": noise(shape[1]).abs(), "reduction": reduction, "label_smoothing": 0.1}
    x = noise(*shape).requires_grad_()
    wanted = functional.cross_entropy(resized(x, size), target, **options)
    grad = noise(*wanted.shape)
    (wanted_gradient,) = torch.autograd.grad(wanted, x, grad)
    for layout in (x.detach(), channels_last(x.detach())):
        torch.testing.assert_close(
            cross_entropy(layout, target, **options), wanted, rtol=1e-5, atol=1e-5
        )
        gradient = cross_entropy_backward(grad, layout, target, **options)
        allowed = 1e-5 * float(wanted_gradient.abs().max())
        torch.testing.assert_close(gradient, wanted_gradient, rtol=0, atol=allowed)
        assert gradient.stride() == layout.stride()


def test_the_loss_has_the_same_bits_on_any_number_of_cores():
    x, target = noise(2, 19, 40, 70).numpy(), classes(19, 2, 160, 280).numpy()
    results = set()
    for cores in (1, 2, 7):
        platform = tilefold.Platform(cores=cores)
        plan = partial(
            tilefold.plan, "interpolate_cross_entropy", x.shape, platform=platform, size=(160, 280)
        )
        results.add(plan()(x, target).tobytes() + plan(backward=True)(1.0, x, target).tobytes())
    assert len(results) == 1


def test_ties_go_to_the_first_class():
    x = classes(3, 2, 12, 9, 20).float()
    assert torch.equal(argmax(x, scale_factor=4), resized(x, (36, 80)).argmax(1))
    assert not argmax(torch.ones(1, 9, 5, 5), (17, 23)).any()


@pytest.mark.parametrize("template", ["strips", "big_window", "simt"])
def test_tied_labels_go_to_what_nearest_exact_picks_or_else_the_smallest(template):
    def vote(labels, size, **options):
        labels = np.array(labels)
        plan = tilefold.plan(
            "interpolate_labels",
            labels.shape,
            size=size,
            dtype="int64",
            template=template,
            **options,
        )
        return plan(labels).tolist()

    assert vote([0, 1, 1, 0], (2,)) == [1, 0]
    assert vote([[9, 4], [4, 9]], (1, 1)) == [[9]]
    assert vote([[7, 7, 2], [7, 2, 2]], (1, 1), mode="area") == [[2]]
    assert vote([[2, 2, 7], [2, 7, 7]], (1, 1), mode="area") == [[7]]
    assert vote([8, 8, 1, 5, 5], (1,), mode="area") == [5]
    assert vote([[3, 3], [3, 1]], (1, 1)) == [[3]]
    distinct = np.random.default_rng(0).permutation(48 * 160).reshape(48, 160)
    for size, mode in [((24, 80), "linear"), ((6, 20), "area")]:
        nearest = tilefold.interpolate(distinct, size, mode="nearest-exact")
        assert vote(distinct, size, mode=mode) == nearest.tolist()


def test_halving_labels_keeps_the_volume_of_thin_structures():
    labels = np.zeros((64, 64, 64), np.uint8)
    labels[:, 5:9] = 1
    assert resize_labels(labels, (32, 32, 32)).sum() * 8 == labels.sum()


def test_chunks_of_labels_break_ties_as_the_whole_array_does():
    labels = classes(5, 40, 60).numpy()
    chunked = dask.array.from_array(labels, chunks=(7, 13))
    np.testing.assert_array_equal(resize_labels(chunked, (20, 30)), resize_labels(labels, (20, 30)))


@pytest.mark.parametrize(
    "modes", [("nearest-exact", "linear", "linear"), ("linear", "area", "cubic")]
)
def test_each_axis_may_have_its_own_mode(modes):
    x, size = noise(2, 5, 4, 6, 7).double().numpy(), (9, 11, 17)
    scores = tilefold.interpolate(x, size, mode=modes)
    target = scores.argmax(1)
    np.testing.assert_array_equal(argmax(x, size, mode=modes), target)
    np.testing.assert_array_equal(threshold(x, size, mode=modes), scores > 0)

    labels = x.argmax(1, keepdims=True)
    masks = (labels == np.arange(5).reshape(5, 1, 1, 1)).astype(float)
    shares = tilefold.interpolate(masks, size, mode=modes)
    won = np.take_along_axis(shares, resize_labels(labels, size, mode=modes), 1)
    np.testing.assert_allclose(won, shares.max(1, keepdims=True), atol=1e-5)

    tensor = torch.from_numpy(scores).requires_grad_()
    loss = functional.cross_entropy(tensor, torch.from_numpy(target))
    loss.backward()
    np.testing.assert_allclose(cross_entropy(x, target, modes), loss.item())
    unbatched = cross_entropy(x[0], target[0], modes)
    np.testing.assert_allclose(unbatched, cross_entropy(x[:1], target[:1], modes))
    np.testing.assert_allclose(
        tilefold.interpolate_cross_entropy_backward(1.0, x, target, modes),
        tilefold.interpolate_backward(tensor.grad.numpy(), x.shape, size, mode=modes),
        atol=1e-14,
    )


@pytest.mark.parametrize(
    ("operator", "shape", "options"),
    [
        (
            "interpolate_labels",
            (5928, 5928),
            {"size": (64, 64), "antialias": True, "dtype": "uint8"},
        ),
        ("interpolate_labels", (10**8,), {"size": (3,), "antialias": True, "dtype": "int64"}),
        ("interpolate_argmax", (1, 19, 8000, 8000), {"size": (8, 8), "antialias": True}),
        ("interpolate_argmax", (1, 100_000, 16, 16), {"size": (64, 64)}),
        ("interpolate_cross_entropy", (1, 10_000, 16, 16), {"size": (64, 64), "backward": True}),
        ("interpolate_cross_entropy", (1, 100_000, 4, 4, 4), {"size": (9, 9, 9), "backward": True}),
    ],
)
def test_wide_windows_and_many_classes_do_not_fall_to_the_last_resort(operator, shape, options):
    assert tilefold.plan(operator, shape, **options).template != "simt"


@pytest.mark.parametrize("template", ["strips", "big_window"])
def test_a_wide_window_over_many_labels(template):
    labels = classes(60, 96, 400).numpy()
    options = {"size": (4, 19), "mode": "linear", "antialias": True}
    shares = tilefold.interpolate((labels == np.arange(60)[:, None, None]).astype(float), **options)
    plan = tilefold.plan(
        "interpolate_labels", labels.shape, dtype="int64", template=template, **options
    )
    won = np.take_along_axis(shares, plan(labels)[None], 0)[0]
    np.testing.assert_allclose(won, shares.max(0), atol=3e-6)


def test_one_window_may_hold_more_labels_than_the_hash_table():
    labels = np.arange(400_000)
    labels[[5, 399_000]] = 77_777
    assert resize_labels(labels, (1,), mode="area").item() == 77_777


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_blocks_of_classes_give_what_pytorch_gives(smoothing):
    x = noise(1, 6000, 5, 6)
    target = classes(3000, 1, 10, 19) + 3000
    if not smoothing:
        x[:, :2500] = -1e30
    assert (
        "classes_at_once" in tilefold.plan("interpolate_argmax", x.shape, size=(10, 19)).explain()
    )
    assert torch.equal(argmax(x, (10, 19)), resized(x, (10, 19)).argmax(1))
    options = {"weight": noise(6000).abs(), "label_smoothing": smoothing}
    wanted = functional.cross_entropy(resized(x.requires_grad_(), (10, 19)), target, **options)
    (gradient,) = torch.autograd.grad(wanted, x)
    x = x.detach()
    if not smoothing:
        x[:, :2500] = -torch.inf
    torch.testing.assert_close(cross_entropy(x, target, **options), wanted)
    ours = tilefold.interpolate_cross_entropy_backward(1.0, x, target, **options)
    torch.testing.assert_close(ours, gradient, atol=1e-7, rtol=1e-4)
    assert cross_entropy(torch.full_like(x, -torch.inf), target).isnan()


def test_labels_are_never_invented():
    labels = np.array([0, 0, 200, 200], np.uint8)
    assert resize_labels(labels, (9,), mode="cubic").tolist() == [0] * 4 + [200] * 5
    assert resize_labels(labels > 0, (8,)).tolist() == [False] * 4 + [True] * 4
    assert resize_labels(labels, (2,), mode="nearest").tolist() == [0, 200]


def test_a_masked_class_never_wins():
    """PyTorch multiplies its -inf by a weight of 0, and picks the NaN."""
    x = regions(1, 10, 8, 12)
    wanted = argmax(x[:, 1:], (29, 45), align_corners=True) + 1
    x[:, 0] = -torch.inf
    assert torch.equal(argmax(x, (29, 45), align_corners=True), wanted)
    loss = cross_entropy(x, wanted, align_corners=True)
    torch.testing.assert_close(loss, cross_entropy(x[:, 1:], wanted - 1, align_corners=True))
    gradient = cross_entropy_backward(1.0, x, wanted, align_corners=True)
    assert gradient.isfinite().all()
    assert not gradient[:, 0].any()


@pytest.mark.parametrize("template", ["strips", "simt"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_score_reaches_only_the_targets_that_read_it(value, template):
    x, target = noise(1, 4, 12).numpy(), classes(4, 1, 48).numpy()
    x[0, 2, 5] = value
    plan = partial(
        tilefold.plan, "interpolate_cross_entropy", x.shape, template=template, size=(48,)
    )
    assert np.flatnonzero(np.isnan(plan(reduction="none")(x, target))).tolist() == [*range(18, 26)]
    spoiled = np.isnan(plan(backward=True)(1.0, x, target)).any((0, 1))
    assert np.flatnonzero(spoiled).tolist() == [4, 5, 6]
    target[0, 18:26] = -100
    assert np.isfinite(plan()(x, target))
    assert np.isfinite(plan(backward=True)(1.0, x, target)).all()


@pytest.mark.parametrize(
    ("x", "target"),
    [
        pytest.param(noise(2, 1, 4, 5), classes(1, 2, 8, 10), id="one class"),
        pytest.param(noise(2, 3, 4, 5), torch.full((2, 8, 10), -100), id="all ignored"),
        pytest.param(1e4 * noise(2, 3, 4, 5).sign(), classes(3, 2, 8, 10), id="scores of 1e4"),
        pytest.param(noise(0, 3, 4, 5), classes(3, 0, 8, 10), id="no samples"),
        pytest.param(noise(1, 30000, 2, 2), classes(30000, 1, 3, 3), id="30,000 classes"),
    ],
)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_hard_losses_agree_with_pytorch(x, target, reduction):
    x = x.detach().requires_grad_()
    scores = resized(x, target.shape[1:])
    sides = (
        cross_entropy(x, target, reduction=reduction),
        functional.cross_entropy(scores, target, reduction=reduction),
    )
    torch.testing.assert_close(*sides, equal_nan=True, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(side.sum(), x)[0] for side in sides))
    assert torch.equal(argmax(x, target.shape[1:]), scores.argmax(1))


def test_no_masks_at_all():
    assert threshold(np.zeros((1, 0, 4, 4), np.float32), (9, 9)).shape == (1, 0, 9, 9)
    assert threshold(torch.zeros(0, 4, 4), (9, 9)).dtype == torch.bool


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        *SIZES,
        ((2, 3, 40, 1001), (90, 1001)),  # Axes that are not resized merge with others.
        ((3, 37, 9, 11), (9, 11)),
        ((2, 3, 1, 999), (1, 70_001)),
        ((1, 2, 90, 3), (200, 1)),
        ((1, 300, 4, 5), (9, 21)),
    ],
)
def test_packed_is_packbits_of_the_mask(shape, size):
    """Small caches and many cores make tiles that end within a byte."""
    x = noise(*shape).numpy()
    small = tilefold.Platform(cores=61, l1_bytes=256, l2_bytes=2048)
    for array, axis in (x, None), (np.moveaxis(x, 1, -1).copy(), -1):
        width_axis = -1 if axis is None else -2
        wanted = np.packbits(threshold(array, size, channel_axis=axis), width_axis)
        packed = threshold(array, size, packed=True, channel_axis=axis)
        np.testing.assert_array_equal(packed, wanted, strict=True)

        plan = partial(tilefold.plan, "interpolate_threshold", array.shape, platform=small)
        plan = partial(plan, size=size, channel_axis=axis)
        out = np.full_like(wanted, 0xA5)
        pickle.loads(pickle.dumps(plan(packed=True)))(array, out=out)
        np.testing.assert_array_equal(out, np.packbits(plan()(array), width_axis))


def test_a_threshold_is_rounded_to_the_type_as_numpy_does():
    for dtype in (np.float16, np.float32, np.float64):
        assert not threshold(np.full(4, 0.1, dtype), (8,), mode="nearest", threshold=0.1).any()


def test_axes_types_and_out():
    x, target = noise(2, 5, 6, 7).numpy(), classes(5, 2, 12, 14).numpy()
    listed_last, wanted = np.moveaxis(x, 1, -1), argmax(x, (12, 14))
    np.testing.assert_array_equal(
        argmax(listed_last, (12, 14), channel_axis=-1), wanted, strict=True
    )
    np.testing.assert_array_equal(
        argmax(x[1], (12, 14), dtype=np.uint8), wanted[1].astype(np.uint8), strict=True
    )
    out = np.empty((14, 12), np.int16).T
    assert argmax(listed_last[0], (12, 14), dtype="int16", channel_axis=-1, out=out) is out
    np.testing.assert_array_equal(out, wanted[0])
    assert argmax(torch.from_numpy(x), 9, dtype=torch.int32).dtype == torch.int32

    assert cross_entropy(listed_last, target.astype(np.uint8), channel_axis=-1) == cross_entropy(
        x, target
    )
    assert cross_entropy(x[0], target[0], "bilinear") == cross_entropy(x[:1], target[:1])
    gradient = cross_entropy_backward(1.0, listed_last, target, channel_axis=-1)
    np.testing.assert_array_equal(
        np.moveaxis(gradient, -1, 1), cross_entropy_backward(1, x, target)
    )


X, TARGET = np.zeros((2, 3, 4, 4), np.float32), np.zeros((2, 8, 8), np.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: argmax(np.zeros((1, 129, 2, 2)), 4, dtype="int8"), "ends at 127.* 129 classes"),
        (lambda: argmax(X, 8, dtype="float32"), "must be an integer type, got float32"),
        (lambda: argmax(X[:, :0], 8), "input 2x0x4x4 has no classes"),
        (lambda: argmax(X[0, 0], (8, 8)), "input 4x4 needs an axis of classes"),
        (lambda: argmax(X.astype(np.uint8), 8), "takes float16.* got uint8"),
        (lambda: argmax(X, 8, out=TARGET.astype(np.int32)), "is int32, but must be int64"),
        (lambda: threshold(X, 8, threshold=np.nan), "threshold must be a number"),
        (lambda: resize_labels(X, 8), "integer type or bool, got float32"),
        (lambda: resize_labels(TARGET[0], 4), "give size as a tuple"),
        (lambda: cross_entropy(X, TARGET + 3), "holds 3, which is neither a class from 0 to 2"),
        (lambda: cross_entropy_backward(1.0, X, TARGET - 1), "holds -1"),
        (lambda: cross_entropy(X, TARGET[:1]), "target has shape 1x8x8, but must have shape 2x8x8"),
        (lambda: cross_entropy(X, TARGET[:, None]), "input 2x3x4x4 and target 2x1x8x8"),
        (lambda: cross_entropy(X, TARGET * 1.0), "integer type, got float64"),
        (lambda: cross_entropy(X, None), "target must be an array"),
        (lambda: cross_entropy(X, [[0]]), "target must be a NumPy array"),
        (lambda: cross_entropy(X, TARGET, weight=X[0, 0, 0]), "weight has shape 4, but must .* 3"),
        (lambda: cross_entropy(X, TARGET, reduction="max"), "reduction must be"),
        (lambda: cross_entropy(X, TARGET, label_smoothing=2), "from 0 to 1, got 2"),
        (lambda: cross_entropy_backward(1.0, X, TARGET, reduction="none"), "must have shape 2x8x8"),
        (lambda: tilefold.plan("interpolate_cross_entropy", X.shape), "for a plan its size"),
        (
            lambda: tilefold.plan("interpolate_argmax", X.shape, backward=True, size=8),
            "no backward",
        ),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_plans_run_explain_and_pickle():
    plan = tilefold.plan("interpolate_argmax", X.shape, "float16", size=8, output_dtype=np.uint8)
    assert pickle.loads(pickle.dumps(plan))(X.astype(np.float16)).dtype == np.uint8
    assert "2x3x4x4 -> 2x8x8, float16" in plan.explain()
    plan = tilefold.plan("interpolate_cross_entropy", X.shape, size=8, target_dtype=np.uint8)
    loss = pickle.loads(pickle.dumps(plan))(X, TARGET.astype(np.uint8), np.ones(3, np.float32))
    assert loss == pytest.approx(np.log(3))
    for name in ("argmax", "threshold", "cross_entropy"):
        assert (
            tilefold.plan(f"interpolate_{name}", X.shape, platform="cuda", size=8).template
            == "cells"
        )


MEMORY_SCRIPT = """
import resource, numpy as np, tilefold
x, target = np.ones((1, 100, 16, 64, 64), np.float32), np.ones((1, 32, 256, 256), np.uint8)
labels, gradient = target + 1, x + 1
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
tilefold.interpolate_argmax(x, target.shape[1:], dtype="uint8", out=labels)
tilefold.interpolate_cross_entropy_backward(1.0, x, target, out=gradient)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


def test_the_resized_scores_are_never_stored(monkeypatch):
    """They would take 800 MiB."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert int(subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT], timeout=60)) < 8 << 10


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("channel_axis", [None, -1])
def test_dask_gives_the_whole_arrays_result(mode, channel_axis):
    x = classes(5, 2, 9, 10, 11).numpy()
    scores = x.astype(np.float32)
    masks = [(partial(threshold, packed=packed), scores - 2) for packed in (False, True)]
    for function, array in ((argmax, scores), *masks, (resize_labels, x)):
        call = partial(function, scale_factor=(2, 4), mode=mode, channel_axis=channel_axis)
        lazy, wanted = call(dask.array.from_array(array, (1, 4, 4, 5))), call(array)
        assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_array_equal(lazy.compute(scheduler="synchronous"), wanted, strict=True)


def test_the_command_line_writes_labels_and_masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = noise(1, 5, 6, 7).numpy()
    np.save("scores.npy", x)
    np.save("mask.npy", x[0, 0])
    np.save("batch.npy", x.repeat(3, 0))
    output_of("run interpolate_argmax scores.npy size=12x14 dtype=int16 -o classes.npy")
    output_of("run interpolate_argmax scores.npy size=12x14 -o classes.png")
    output_of("run interpolate_threshold mask.npy size=12x14 threshold=-0.5 -o mask.png")
    wanted = argmax(x, (12, 14), dtype="int16")
    np.testing.assert_array_equal(np.load("classes.npy"), wanted, strict=True)
    np.testing.assert_array_equal(Image.open("classes.png"), wanted[0])
    np.testing.assert_array_equal(
        Image.open("mask.png"), 255 * threshold(x[0, 0], (12, 14), threshold=-0.5)
    )

    picture = Image.open("classes.png")
    picture.putpalette(range(15))
    picture.save("palette.png")
    output_of("run interpolate_labels palette.png size=30x20 -o large.png")
    assert Image.open("large.png").getpalette()[:15] == [*range(15)]
    np.testing.assert_array_equal(Image.open("large.png"), resize_labels(wanted[0], (30, 20)))
    assert "may not keep" in error_of("run interpolate_labels palette.png size=9x9 -o a.jpg")
    assert "may not keep" in error_of("run interpolate_argmax scores.npy size=9x9 -o a.jpg")
    assert "packed bits" in error_of(
        "run interpolate_threshold mask.npy size=9x9 packed=1 -o a.png"
    )
    assert "not one image" in error_of("run interpolate_argmax batch.npy size=9x9 -o a.png")
    assert "from Python" in error_of("run interpolate_cross_entropy scores.npy -o a.npy")


@pytest.mark.parametrize(
    "call",
    [
        "interpolate_argmax 1x5x8x8 size=32x32 dtype=uint8",
        "interpolate_threshold 1x5x8x8 size=32x32 threshold=0.1",
        "interpolate_threshold 1x5x8x8 size=32x30 packed=1",
        "interpolate_labels 1x1x8x8 size=32x32 --dtype uint8",
        "interpolate_cross_entropy 2x5x8x8 size=32x32 --direction forward,backward",
    ],
)
def test_each_has_a_row_in_the_benchmark(call):
    output = output_of(f"bench {call} --layout channels_last --budget 0.01")
    assert "WRONG" not in output
    assert "checked against" not in output
