"""Their call, our call: torchvision's training steps, and the image processors of transformers."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.transforms import v2
from transformers.image_transforms import get_size_with_aspect_ratio
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

import tilefold
from photographs import noise, side

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
OPENAI = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
}
BACKENDS = pytest.mark.parametrize(("suffix", "like"), [("", "torch"), ("Pil", "pillow")])

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="the pixels are those of PyTorch's x86 vector kernels",
)


def photographs(*sizes):
    return [Image.fromarray(noise(np.random.default_rng(0), *size, 3)) for size in sizes]


def processed(model, suffix, images, **options):
    processor = getattr(transformers, f"{model}ImageProcessor{suffix}")(**options)
    return processor(images, return_tensors="pt")


def assert_close(result, expected):
    torch.testing.assert_close(torch.as_tensor(result), expected, rtol=0, atol=1e-5)


@BACKENDS
def test_clip(suffix, like):
    """At 224x299, torchvision's crop starts one pixel later."""
    images = photographs((480, 641), (301, 224), (100, 100), (333, 500))
    steps = {"crop": 224, "like": like, "rounding": "transformers", **OPENAI}
    expected = processed("CLIP", suffix, images)
    assert_close(tilefold.preprocess(images, shorter_side=224, **steps), expected.pixel_values)
    padded = processed("CLIP", suffix, images, size={"shortest_edge": 199})
    assert_close(tilefold.preprocess(images, shorter_side=199, **steps), padded.pixel_values)


@BACKENDS
def test_detr(suffix, like):
    images = photographs((48, 64), (173, 90))
    steps = {"shorter_side": 800, "longer_side": 1333, "pad_to": "largest", **IMAGENET}
    batch, sizes = tilefold.preprocess(
        images, None, "bilinear", like=like, rounding="transformers", return_sizes=True, **steps
    )
    expected = processed("Detr", suffix, images)
    assert_close(batch, expected.pixel_values)
    assert sizes.tolist() == [[int(m[:, 0].sum()), int(m[0].sum())] for m in expected.pixel_mask]


@BACKENDS
def test_sam(suffix, like):
    images = photographs((75, 100), (171, 90))
    steps = {"longer_side": 1024, "pad_to": 1024, **IMAGENET}
    batch, sizes = tilefold.preprocess(
        images, None, "bilinear", like=like, rounding="transformers", return_sizes=True, **steps
    )
    expected = processed("Sam", suffix, images)
    assert_close(batch, expected.pixel_values)
    assert sizes.tolist() == expected.reshaped_input_sizes.tolist()


@BACKENDS
def test_qwen2_vl(suffix, like):
    images = photographs((375, 500), (20, 30), (70, 98), (900, 1300))
    steps = {"area": (56 * 56, 28 * 28 * 1280), "patches": (14, 2, 2), **OPENAI}
    batch, sizes = tilefold.preprocess(images, like=like, return_sizes=True, **steps)
    expected = processed("Qwen2VL", suffix, images)
    assert_close(batch, expected.pixel_values)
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
