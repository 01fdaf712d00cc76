"""`fuse` on public networks from their own packages, in small configurations with random weights.

Capturing a graph takes seconds, so most of this is left to `make check-networks`.
"""

from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import tilefold.torch
from fusion_support import always_folding as always_folding
from fusion_support import assert_agree, captures, rewrites, step
from fusion_support import fresh_compiler as fresh_compiler
from tilefold.torch import fuse
from tilefold.torch._fusion import frames
from torch_support import fresh_report as fresh_report


def segformer():
    package = import_module("transformers")
    config = package.SegformerConfig(
        num_encoder_blocks=3, depths=[1, 1, 1], hidden_sizes=[8, 16, 40], decoder_hidden_size=128
    )
    return package.SegformerForSemanticSegmentation(config)


def upernet():
    package = import_module("transformers")
    backbone = package.ConvNextConfig(
        hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 1, 1], out_indices=[1, 2, 3, 4]
    )
    config = package.UperNetConfig(
        backbone_config=backbone, hidden_size=64, use_auxiliary_head=False
    )
    return package.UperNetForSemanticSegmentation(config)


def depth_anything():
    package = import_module("transformers")
    backbone = package.Dinov2Config(
        hidden_size=48, num_hidden_layers=4, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    config = package.DepthAnythingConfig(backbone_config=backbone, reassemble_hidden_size=48)
    return package.DepthAnythingForDepthEstimation(config)


def segmentation_model(architecture):
    package = import_module("segmentation_models_pytorch")
    return package.create_model(architecture, "resnet18", None, classes=5)


def stable_diffusion_decoder():
    model = import_module("diffusers").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=[32, 64, 64],
    )
    return model.decoder


def tiny_decoder():
    return import_module("diffusers").AutoencoderTiny(num_decoder_blocks=[1, 1, 1, 1]).decoder


def volume_unet():
    vars(torch.jit).setdefault("interface", lambda kind: kind)  # MONAI's import still needs it.
    return import_module("monai.networks.nets").BasicUNet(3, 1, 3, upsample="nontrainable")


IMAGES = [(2, 3, 64, 64), (2, 3, 96, 128), (2, 3, 128, 96)]
LARGER_IMAGES = [(2, 3, 128, 128), (2, 3, 160, 128), (2, 3, 192, 160)]
LATENTS = [(2, 4, 8, 8), (2, 4, 5, 9), (2, 4, 7, 6)]
# How to build it, the shapes of its inputs, and how many of its resizes a convolution reads.
NETWORKS = {
    "segformer": (segformer, IMAGES, 2),
    "upernet": (upernet, LARGER_IMAGES, 7),
    "depth-anything": (depth_anything, [(2, 3, 56, 56), (2, 3, 70, 84), (2, 3, 84, 98)], 5),
    "smp-upernet": (partial(segmentation_model, "upernet"), LARGER_IMAGES, 7),
    "smp-unet": (partial(segmentation_model, "unet"), IMAGES, 5),
    "smp-unet++": (partial(segmentation_model, "unetplusplus"), IMAGES, 11),
    "smp-fpn": (partial(segmentation_model, "fpn"), IMAGES, 3),
    "smp-deeplabv3+": (partial(segmentation_model, "deeplabv3plus"), IMAGES, 2),
    "autoencoder-kl": (stable_diffusion_decoder, LATENTS, 2),
    "autoencoder-tiny": (tiny_decoder, LATENTS, 3),
    "monai-unet-3d": (volume_unet, [(1, 1, 32, 32, 32), (1, 1, 32, 48, 33)], 4),
}


def assert_trains_alike(fast, model, x):
    """A rounding that flips a ReLU moves single gradients a long way, so norms are compared."""
    parameters = list(model.parameters())
    for results, expected in zip(
        step(fast, [x], parameters), step(model, [x], parameters), strict=True
    ):
        result, wanted = (torch.cat([t.flatten() for t in side]) for side in (results, expected))
        assert torch.dist(result, wanted) <= 1e-2 * wanted.norm()


@pytest.mark.usefixtures("always_folding")
def test_a_training_step():
    build, shapes, resizes = NETWORKS["segformer"]
    model = build().train()
    assert_trains_alike(fuse(model), model, torch.randn(shapes[0]))
    places, reasons = rewrites()
    assert (len(places), reasons) == (resizes, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_mode(name):
    build, shapes, resizes = NETWORKS[name]
    model, x = build().train(), torch.randn(shapes[0])
    fast = fuse(model)
    assert_trains_alike(fast, model, x)
    places, reasons = rewrites()
    assert places
    assert len(places) + len(reasons) >= resizes
    model.eval()
    with torch.no_grad():
        with torch.autocast("cpu"):
            assert_agree(fast, model, x, tolerance=0.1)
        model.to(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)
        for shape in shapes[1:]:
            fast.load_state_dict(build().state_dict())
            rewrites()
            assert_agree(fast, model, torch.randn(shape), tolerance=1e-4)
            assert rewrites()[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_one_capture_serves_other_sizes_and_batches(name):
    """MONAI's U-Net branches on whether a size is odd, so it gets even ones."""
    build, (first, *others), _ = NETWORKS[name]
    model = build().eval()
    fast, others = fuse(model), [(1, 1, 32, 48, 64)] if len(first) == 5 else others
    with torch.no_grad():
        fast(torch.randn(1, *first[1:]))
        # transformers adds hooks under a lock in its first call, which cuts the model into frames.
        # Those that only pass results on may be converted again, but they hold no graph.
        with mock.patch.object(frames, "rewrite", wraps=frames.rewrite) as rewrite:
            for batch, shape in zip((1, 3, 2), (*others, first), strict=False):
                rewrites()
                assert_agree(fast, model, torch.randn(batch, *shape[1:]), tolerance=1e-4)
                assert rewrites()[0]
    assert not rewrite.called


def scores(*shape):
    """Whole numbers are enlarged exactly by powers of 2, so even ties agree with PyTorch's."""
    return torch.randint(-9, 9, shape).float()


def segformer_labels(package, sizes):
    process = package.SegformerImageProcessor().post_process_semantic_segmentation
    return process, (SimpleNamespace(logits=scores(len(sizes), 5, 8, 8)), sizes)


def sam_masks(package, sizes):
    process = package.SamImageProcessor(pad_size={"height": 16, "width": 16}).post_process_masks
    return process, (scores(len(sizes), 2, 3, 8, 8), torch.tensor(sizes), [(16, 8)] * len(sizes))


def mask2former(task, package, sizes):
    outputs = SimpleNamespace(
        class_queries_logits=4 * torch.randn(len(sizes), 4, 4),
        masks_queries_logits=scores(len(sizes), 4, 12, 12),
    )
    process = getattr(package.Mask2FormerImageProcessor(), f"post_process_{task}_segmentation")
    return process, (
        outputs,
        *{"semantic": (), "instance": (0.5, 0.5, 0.8), "panoptic": (0.5, 0.5, 0.1, set())}[task],
        [(24 * h, 24 * w) for h, w in sizes],
    )


@pytest.mark.parametrize(
    ("make", "operator"),
    [
        (segformer_labels, "interpolate_argmax"),
        (sam_masks, "interpolate_threshold"),
        (partial(mask2former, "semantic"), "interpolate_argmax"),
        (partial(mask2former, "instance"), None),
        (partial(mask2former, "panoptic"), None),
    ],
    ids=["segformer", "sam", "semantic", "instance", "panoptic"],
)
def test_transformers_post_processing(make, operator):
    """The last two read each score inside a loop, and have no pair that could be joined."""
    package = import_module("transformers")
    fast = fuse(make(package, [(32, 32)])[0])
    for sizes, is_new_batch in (([(32, 32)], True), ([(32, 16)], False), ([(16, 32)] * 2, True)):
        process, arguments = make(package, sizes)
        with captures() as converted:
            results, wanted = (tree_leaves(side(*arguments)) for side in (fast, process))
        assert is_new_batch or not converted
        for result, expected in zip(results, wanted, strict=True):
            if isinstance(expected, torch.Tensor):
                # Mask2Former's scores are no whole numbers, so a near tie may go either way.
                assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
                assert (result != expected).sum() <= expected.numel() // 100_000
            else:
                assert result == pytest.approx(expected, abs=1e-5)
        report = tilefold.torch.report(reset=True)
        assert [one.operator for one in report.rewritten] == [operator] * len(sizes) * bool(
            operator
        )
        assert bool(report.refused) == (operator is None)
        for one in report.refused:
            assert "Dynamo stops at image_processing_mask2former.py:" in one.reason
