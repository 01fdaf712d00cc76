"""Their call, our call: torchvision's training steps, and the image processors of transformers."""

import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.transforms import v2
from transformers.image_transforms import get_size_with_aspect_ratio
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

import tilefold
from command_line import ROOT
from photographs import noise, side

MANUAL = (ROOT / "docs/photographs.md").read_text()
STEPS = dict(re.findall(r"^\| `(\w+)ImageProcessor` \| `(.+?)` \|", MANUAL, re.MULTILINE))
BACKENDS = pytest.mark.parametrize(("suffix", "like"), [("", "torch"), ("Pil", "pillow")])

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="the pixels are those of PyTorch's x86 vector kernels",
)


def photographs(*sizes):
    return [Image.fromarray(noise(np.random.default_rng(0), *size, 3)) for size in sizes]


def compared(model, suffix, like, images, shorter_side=None):
    """Runs the manual's row. Returns the processor's results, and our sizes."""
    options = {"size": {"shortest_edge": shorter_side}} if shorter_side else {}
    processor = getattr(transformers, f"{model}ImageProcessor{suffix}")(**options)
    steps = eval(f"dict({STEPS[model]})") | ({"shorter_side": shorter_side} if options else {})
    steps |= {"mean": processor.image_mean, "std": processor.image_std, "like": like}
    batch, sizes = tilefold.preprocess(images, **steps, rounding="transformers", return_sizes=True)
    expected = processor(images, return_tensors="pt")
    torch.testing.assert_close(torch.from_numpy(batch), expected.pixel_values, rtol=0, atol=1e-5)
    return expected, sizes


@BACKENDS
def test_vit_and_clip(suffix, like):
    """At 224x299, torchvision's crop starts one pixel later. At 199, the crop pads."""
    images = photographs((480, 641), (301, 224), (100, 100), (333, 500))
    compared("ViT", suffix, like, images)
    compared("CLIP", suffix, like, images)
    compared("CLIP", suffix, like, images, shorter_side=199)


@BACKENDS
def test_detr(suffix, like):
    expected, sizes = compared("Detr", suffix, like, photographs((48, 64), (173, 90)))
    assert sizes.tolist() == [[int(m[:, 0].sum()), int(m[0].sum())] for m in expected.pixel_mask]


@BACKENDS
def test_sam(suffix, like):
    expected, sizes = compared("Sam", suffix, like, photographs((75, 100), (171, 90)))
    assert sizes.tolist() == expected.reshaped_input_sizes.tolist()


@BACKENDS
def test_qwen2_vl(suffix, like):
    images = photographs((375, 500), (20, 30), (70, 98), (900, 1300))
    expected, sizes = compared("Qwen2VL", suffix, like, images)
    assert (sizes // 14).tolist() == expected.image_grid_thw[:, 1:].tolist()


def test_sizes_are_rounded_as_each_library_does():
    random, sam = np.random.default_rng(0), transformers.SamImageProcessor()

    def size_of(shape, **steps):
        return tuple(tilefold.plan("preprocess", (3, *shape), **steps).to_dict()["resized"])

    for _ in range(1500):
        shape = tuple(int(n * random.choice([1, 7, 14])) for n in random.integers(10, 130, 2))
        shorter = int(random.choice([800, min(shape), random.integers(100, 900)]))
        longer = int(random.choice([1024, 1333, max(shape) - 1]).clip(shorter + 1))
        both = {"shorter_side": shorter, "longer_side": longer}
        image = torch.empty(1, *shape, device="meta")
        assert size_of(shape, **both) == v2.Resize(shorter, max_size=longer)(image).shape[1:]
        if min(shape) * longer >= max(shape):
            expected = v2.Resize(None, max_size=longer)(image).shape[1:]
            assert size_of(shape, longer_side=longer) == expected
            expected = sam._get_preprocess_shape(shape, longer)
            assert size_of(shape, longer_side=longer, rounding="transformers") == expected
        expected = get_size_with_aspect_ratio(shape, shorter, longer)
        assert size_of(shape, **both, rounding="transformers") == expected
        area = 28 * 28 * int(random.integers(1, 60)), 28 * 28 * int(random.integers(60, 1300))
        assert size_of(shape, area=area, patches=(14, 2, 2)) == smart_resize(*shape, 28, *area)


@pytest.mark.parametrize("like", ["pillow", "torch"])
def test_region_is_resized_crop(like):
    random = np.random.default_rng(0)
    for _ in range(40):
        (image,) = photographs((side(random) + 4, side(random) + 4))
        image = image if like == "pillow" else v2.functional.pil_to_tensor(image)
        height, width = v2.functional.get_size(image)
        top, left = int(random.integers(height)), int(random.integers(width))
        region = top, left, *(int(random.integers(n)) + 1 for n in (height - top, width - left))
        size = side(random), side(random)
        expected = v2.functional.to_image(v2.functional.resized_crop(image, *region, size))
        steps = {"region": region, "like": like, "channel_axis": 0}
        batch = tilefold.preprocess(image, size, "bilinear", dtype=torch.uint8, **steps)
        assert torch.equal(torch.as_tensor(batch[0]), expected)
        small = tilefold.resize_image(image, size, "bilinear", **steps)
        assert torch.equal(v2.functional.to_image(small), expected)


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1), (1, 3, 1, 1)])
def test_mean_and_std_may_be_tensors(shape):
    images, values = photographs((9, 12)), {"mean": (0.5, 0.25, 0), "std": (1, 2, 0.5)}
    expected = tilefold.preprocess(images, **values)
    for convert in torch.tensor, np.array:
        arrays = {name: convert(value).reshape(shape) for name, value in values.items()}
        np.testing.assert_array_equal(tilefold.preprocess(images, **arrays), expected)
        plan = tilefold.plan("preprocess", (9, 12, 3), **arrays)
        np.testing.assert_array_equal(plan(np.array(images[0])), expected[0].transpose(1, 2, 0))
