"""`resize_image` gives PyTorch's very pixels, and `preprocess` equals torchvision's steps."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torchvision.models import ResNet18_Weights
from torchvision.transforms import InterpolationMode, v2

import tilefold
import tilefold.torch
from photographs import Photographs, by_pillow, in_any_order, noise, side, targets

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILTERS = [(mode, antialias) for mode in ("bilinear", "bicubic") for antialias in (False, True)]
FILTERS += [("lanczos", True)] * hasattr(torch.ops.aten, "_upsample_lanczos2d_aa")

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="the pixels are those of PyTorch's x86 vector kernels",
)


def as_tensor(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)


def normalized(pixels):
    return v2.functional.normalize(v2.functional.to_image(pixels) / 255, MEAN, STD)


def assert_close(result, expected):
    torch.testing.assert_close(torch.as_tensor(result), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("mode", "antialias"), [*FILTERS, ("nearest", False)])
def test_random_calls_on_every_instruction_set(mode, antialias):
    random, platforms = np.random.default_rng(len(mode) + antialias), targets()
    for _ in range(120):
        pixels = noise(random, side(random), side(random), random.integers(1, 5))
        size = tuple(n if random.random() < 0.15 else side(random) for n in pixels.shape[:2])
        call = {"size": size, "mode": mode, "antialias": antialias}
        expected = functional.interpolate(as_tensor(pixels).contiguous()[None], **call)[0].numpy()
        for platform in platforms:
            x = in_any_order(random, pixels).transpose(2, 0, 1)
            plan = tilefold.plan(
                "resize_image", x.shape, platform=platform, channel_axis=0, like="torch", **call
            )
            message = f"{x.shape} {x.strides}, {call}, {platform}"
            np.testing.assert_array_equal(plan(x), expected, err_msg=message)


@pytest.mark.parametrize(("mode", "antialias"), FILTERS)
def test_enable_takes_uint8_and_changes_nothing(mode, antialias):
    random = np.random.default_rng(0)
    for _ in range(30):
        shape = random.integers(1, 3), random.integers(1, 5), side(random) + 9, side(random) + 9
        layout = random.choice([torch.contiguous_format, torch.channels_last])
        x = torch.from_numpy(noise(random, *shape)).to(memory_format=layout)
        call = {"mode": mode, "antialias": antialias, "size": (side(random), side(random))}
        if random.random() < 0.4:
            call |= {"size": None, "scale_factor": float(random.choice([0.3, 0.5, 1.7, 2]))}
        call["align_corners"] = mode != "lanczos" and bool(random.random() < 0.4)
        expected = functional.interpolate(x, **call)
        tilefold.torch.report(reset=True)
        with tilefold.torch.enabled():
            result = functional.interpolate(x, **call)
        assert [entry.reason for entry in tilefold.torch.report().taken] == ["fixed_point"], call
        assert torch.equal(result, expected), (shape, call)
        assert result.stride() == expected.stride()


def test_unchanged_torchvision_code_gains():
    image = as_tensor(noise(np.random.default_rng(0), 375, 500, 3))
    expected = v2.Resize(256)(image)
    tilefold.torch.report(reset=True)
    with tilefold.torch.enabled():
        assert torch.equal(v2.Resize(256)(image), expected)
    assert [entry.reason for entry in tilefold.torch.report().taken] == ["fixed_point"]
    same = {"mode": "bilinear", "like": "torch", "channel_axis": 0}
    assert torch.equal(tilefold.resize_image(image, shorter_side=256, **same), expected)


@pytest.mark.parametrize("like", ["pillow", "torch"])
def test_preprocess_is_resize_crop_and_normalize(like):
    """Some crops are larger than the image, on one axis or both."""
    random = np.random.default_rng(0)
    for _ in range(25):
        arrays = [noise(random, side(random) + 20, side(random) + 20, 3) for _ in range(5)]
        images = list(map(Image.fromarray if like == "pillow" else as_tensor, arrays))
        shorter, crop = int(random.integers(8, 90)), tuple(map(int, random.integers(1, 100, 2)))
        steps = v2.Compose([v2.Resize(shorter, InterpolationMode.BICUBIC), v2.CenterCrop(crop)])
        flips = random.random(5) < 0.5
        expected = torch.stack([normalized(steps(image)) for image in images])
        expected[flips] = expected[flips].flip(-1)
        layout = random.choice(["channels_first", "channels_last"])
        call = {"shorter_side": shorter, "crop": crop, "flip": flips, "mean": MEAN, "std": STD}
        batch = tilefold.preprocess(images, **call, like=like, layout=layout, channel_axis=0)
        assert type(batch) is (np.ndarray if like == "pillow" else torch.Tensor)
        assert_close(batch, expected)
        order = torch.channels_last if layout == "channels_last" else torch.contiguous_format
        assert torch.as_tensor(batch).is_contiguous(memory_format=order)


def test_preprocess_takes_a_box_for_each_image():
    pixels = noise(np.random.default_rng(0), 3, 60, 70, 3)
    boxes = [(0, 0, 30, 40), None, (10.5, 3, 70, 20)]
    batch = tilefold.preprocess(pixels, 24, box=boxes, mean=MEAN, std=STD)
    for result, image, box in zip(batch, pixels, boxes, strict=True):
        assert_close(result, normalized(by_pillow(image, (24, 24), "bicubic", box)))


def test_the_classic_transforms_are_pillows_on_pil_images_and_floats_on_tensors():
    pixels = noise(np.random.default_rng(0), 375, 500, 3)
    image, tensor = Image.fromarray(pixels), as_tensor(pixels)
    steps = ResNet18_Weights.DEFAULT.transforms()
    call = {"mode": "bilinear", "shorter_side": 256, "crop": 224, "mean": MEAN, "std": STD}
    assert_close(tilefold.preprocess(image, **call)[0], steps(image))
    like_v2 = tilefold.preprocess(tensor, **call, like="torch", channel_axis=0)[0]
    small = tilefold.interpolate(tensor, (256, 341), mode="bilinear", antialias=True)
    in_floats = tilefold.preprocess(small, crop=224, mean=MEAN, std=STD, channel_axis=0)[0]
    for result, shares in (like_v2, (0.05, 0.5)), (in_floats, (0, 1e-3)):
        levels = (result - steps(tensor)).abs() * torch.tensor(STD)[:, None, None] * 255
        assert levels.max() < 1.001
        assert shares[0] <= (levels > 1e-3).float().mean() < shares[1]


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("is_copied", [False, True])
def test_pad_centres_the_picture_on_grey(flip, is_copied, monkeypatch):
    if is_copied:
        monkeypatch.setattr(tilefold._pillow, "_PART_BYTES", 3000)
        monkeypatch.setattr(tilefold._pillow_memory, "_header_type", lambda: None)
    for shape, fitted, corner in [((90, 41), (64, 29), (25, 0)), ((30, 100), (24, 80), (0, 20))]:
        image = Image.fromarray(noise(np.random.default_rng(0), *shape, 3))
        frame = Image.new("RGB", (80, 64), (114,) * 3)
        frame.paste(image.resize(fitted[::-1]), corner)
        batch = tilefold.preprocess(image, (64, 80), pad=114, flip=flip, mean=MEAN, std=STD)
        assert_close(batch[0], normalized(frame).flip(-1) if flip else normalized(frame))


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "CMYK", "YCbCr"])
def test_pil_images_become_rgb(mode):
    image = Image.fromarray(noise(np.random.default_rng(0), 30, 40, 4)).convert(mode)
    batch = tilefold.preprocess(image, 16, mean=MEAN, std=STD)
    assert_close(batch[0], normalized(image.convert("RGB").resize((16, 16))))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types_and_out(dtype):
    image = torch.from_numpy(noise(np.random.default_rng(0), 30, 45))
    expected = (image.double() / 255 - 0.5)[None, None].div(0.25).to(dtype)
    call = {"mean": 0.5, "std": 0.25, "dtype": dtype}
    torch.testing.assert_close(tilefold.preprocess(image, **call), expected)
    out = torch.zeros(1, 1, 30, 90, dtype=dtype)[..., ::2]
    assert tilefold.preprocess([image], **call, out=out) is out
    torch.testing.assert_close(out, expected)


def test_a_plan_of_preprocess_runs_a_batch():
    pixels = noise(np.random.default_rng(0), 2, 3, 40, 60)
    call = {"shorter_side": 20, "crop": 16, "mean": MEAN, "std": STD}
    plan = tilefold.plan("preprocess", pixels.shape, **call)
    assert (plan.to_dict()["resized"], plan.to_dict()["computed"]) == ([20, 30], [16, 16])
    np.testing.assert_array_equal(plan(pixels), tilefold.preprocess(pixels, **call, channel_axis=0))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_in_the_workers_of_a_data_loader(start):
    expected = np.stack([Photographs()[0], Photographs()[1]])
    loader = torch.utils.data.DataLoader(
        Photographs(), 2, num_workers=1, multiprocessing_context=start, timeout=120
    )
    np.testing.assert_array_equal(next(iter(loader)), expected)


def test_a_tracer_is_refused_rather_than_given_a_constant():
    with pytest.raises(TypeError, match="cannot be traced"):
        make_fx(lambda x: tilefold.resize_image(x, 4))(torch.zeros(8, 8, dtype=torch.uint8))


RGB = np.zeros((8, 9, 3), np.uint8)


@pytest.mark.parametrize(
    ("images", "arguments", "error", "message"),
    [
        ([], {}, ValueError, "at least one image"),
        (
            [RGB, RGB[:4]],
            {"shorter_side": 4},
            ValueError,
            r"image 1 \(3, 4, 9\); give size or crop",
        ),
        ([RGB, RGB[..., 0]], {"size": 4}, ValueError, "as many channels"),
        ([RGB, RGB / 2], {"size": 4}, TypeError, "image 1 has the type float64"),
        ([RGB, 7], {"size": 4}, TypeError, "got int"),
        ([RGB, RGB], {"flip": [True]}, ValueError, "flip has 1 values for 2 images"),
        (RGB, {"shorter_side": 4, "pad": 0}, ValueError, "pad needs size"),
        (RGB, {"size": 4, "pad": 256}, ValueError, "from 0 to 255, got 256"),
        (RGB, {"mean": (0.5, 0.5)}, ValueError, "mean has 2 values, but the image has 3"),
        (RGB, {"std": 0}, ValueError, "std must not be 0"),
        (RGB, {"dtype": "int8"}, TypeError, "dtype must be float16"),
        (RGB, {"out": np.zeros((3, 8, 9), "f")}, ValueError, r"shape \(1, 3, 8, 9\)"),
    ],
)
def test_errors(images, arguments, error, message):
    with pytest.raises(error, match=message):
        tilefold.preprocess(images, **arguments)
