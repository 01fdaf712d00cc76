"""`fuse` captures once for all sizes, recovers what it can around a gap, and reports the rest."""

import inspect
import math
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import tilefold.torch
from fusion_support import always_folding as always_folding
from fusion_support import assert_agree, captures, rewrites
from fusion_support import fresh_compiler as fresh_compiler
from tilefold.torch import fuse
from tilefold.torch._fusion import frames as frames_module
from torch_support import fresh_report as fresh_report
from torch_support import sample, taken

pytestmark = pytest.mark.usefixtures("always_folding")

up = partial(functional.interpolate, scale_factor=2, mode="bilinear")


class Mixer(nn.Module):
    """Has the calls whose fake kernels ask about sizes: views, attention, pooling, a resize."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Conv2d(3, 8, 3, 2, 1), nn.LayerNorm(8)
        self.mix, self.head = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(16, 4, 1)

    def forward(self, x):
        small = functional.max_pool2d(self.embed(x), 2, ceil_mode=True)
        batch, _, height, width = small.shape
        heads = self.norm(small.flatten(2).transpose(1, 2)).view(batch, -1, 2, 4).transpose(1, 2)
        tokens = functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2)
        small = self.mix(tokens.reshape(batch, height, width, -1).permute(0, 3, 1, 2))
        parts = small, functional.adaptive_avg_pool2d(small, 2)
        resize = partial(
            functional.interpolate, size=x.shape[2:], mode="bilinear", align_corners=True
        )
        return self.head(torch.cat([resize(part) for part in parts], 1))


@pytest.mark.parametrize("first", [(1, 3, 16, 16), (3, 3, 3, 3), (2, 3, 4, 30)])
@pytest.mark.parametrize("training", [False, True])
def test_one_capture_serves_every_size_and_batch(first, training):
    model = Mixer()
    fast = fuse(model)
    with torch.set_grad_enabled(training), captures() as frames:
        for shape in (first, (1, 3, 16, 24), (2, 3, 33, 16), (3, 3, 4, 3), (1, 3, 90, 91)):
            assert_agree(fast, model, sample(*shape), tolerance=1e-4)
            assert rewrites() == (["head", "head"], [])
    assert len(frames) == 1


@pytest.mark.parametrize("batches", [(1, 3, 1), (3, 1, 2)])
@pytest.mark.parametrize(
    "use",
    [
        lambda y: y.squeeze(),
        lambda y: y.squeeze(0),
        lambda y: torch.squeeze(y, (0, 1)),
        lambda y: y + torch.ones(3, 1, 1, 1) if len(y) != 2 else y,
        lambda y: y.clone().squeeze_(0),
        lambda y: functional.pad(y, [0, len(y) - 1]),
        lambda y: y.transpose(0, len(y) % 3),
        lambda y: y[:2],
        lambda y: y[-1:].expand(4, -1, -1, -1),
        lambda y: y.chunk(2)[-1],
    ],
)
def test_a_size_of_one_keeps_its_meaning(use, batches):
    def model(x):
        y = use(up(x))
        return y.new_ones(y.shape), torch.tensor(y.ndim)

    fast = fuse(model)
    for batch in batches:
        torch.testing.assert_close(fast(sample(batch, 2, 3, 3)), model(sample(batch, 2, 3, 3)))


@pytest.mark.parametrize("counts", [(3, 0, 1, 0, 2), (0, 1, 3)])
@pytest.mark.parametrize(
    "use",
    [
        lambda boxes: boxes.sum() if len(boxes) else torch.tensor(-1.0),
        lambda boxes: torch.tensor(-1.0) if boxes.numel() == 0 else boxes.max(),
        lambda boxes: boxes.sum() / max(len(boxes), 1),
        lambda boxes: torch.ones(len(boxes[:1]), len(boxes[1:])),
    ],
)
def test_so_does_a_size_of_zero(use, counts):
    def model(x, boxes):
        return up(x).argmax(1), use(boxes)

    fast, x = fuse(model), sample(1, 2, 3, 3)
    with captures() as frames:
        for count in counts:
            torch.testing.assert_close(fast(x, sample(count, 4)), model(x, sample(count, 4)))
    assert len(frames) == 2


def test_numbers_that_keep_changing_stop_causing_captures():
    def model(x, size, threshold):
        return functional.interpolate(x, size, mode="bilinear") > threshold

    fast, x = fuse(model), torch.randint(-9, 9, (1, 2, 4, 4)).float()
    with captures() as frames:
        for number in range(1, 6):
            arguments = x, (2**number, 8), 0.001 + number / 8
            assert torch.equal(fast(*arguments), model(*arguments))
    assert len(frames) <= 2
    assert rewrites()[0]


def test_a_detectors_rounded_sizes_end_at_its_backbone(monkeypatch):
    """With those sizes as formulas, Mask R-CNN would take minutes to capture."""
    backbone = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.Upsample(scale_factor=2), nn.Conv2d(8, 4, 3))
    lengths, rewrite = [], frames_module.rewrite

    def model(x):
        x = functional.interpolate(x, scale_factor=1.28, mode="bilinear")
        extra = [math.ceil(length / 8) * 8 - length for length in x.shape[2:]]
        return backbone(functional.pad(x, (0, extra[1], 0, extra[0])))

    def note_lengths(module, **options):
        for node in module.graph.find_nodes(op="call_function", target=torch.conv2d):
            lengths.extend(map(str, node.meta["example_value"].shape))
        rewrite(module, **options)

    monkeypatch.setattr(frames_module, "rewrite", note_lengths)
    fast = fuse(model)
    for size in ((10, 14), (21, 9)):
        assert_agree(fast, model, sample(1, 3, *size))
        assert len(rewrites()[0]) == 1
    assert lengths
    assert not any("ToInt" in length for length in lengths)


def test_options_may_be_arguments():
    def model(x, weight, axis, stride):
        joined = torch.cat([up(x, scale_factor=1 + stride)] * 2, axis)
        y = functional.conv2d(joined, weight, stride=stride)
        return y, up(x).argmax(axis).float(), torch.ones(y.shape)

    fast, x, weight = fuse(model), sample(1, 4, 5, 5), sample(3, 8, 3, 3)
    for stride, made in ((1, 2), (2, 1)):
        torch.testing.assert_close(fast(x, weight, 1, stride), model(x, weight, 1, stride))
        assert len(rewrites()[0]) == made


def test_what_cannot_reach_a_resize_is_not_captured():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2))
    with captures() as frames:
        assert_agree(fuse(model), model, sample(1, 3, 8, 8))
    assert not frames
    assert taken() == {"max_pool2d_with_indices": 1, "max_pool2d_with_indices_backward": 1}


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    (number,) = (first + index for index, line in enumerate(lines) if words in line)
    return f"{Path(__file__).name}:{number}"


def branching_loop(scores):
    results = []
    for one in scores:
        resized = functional.interpolate(one[None], scale_factor=2, mode="bilinear")
        y = resized.argmax(1)
        if y.max() > 0:
            results.append((y.float(), functional.avg_pool2d(one, 2)))
    return results


def test_an_uncaptured_resize_runs_as_under_enable_and_is_reported_with_line_and_cause():
    fast, x = fuse(branching_loop), sample(2, 5, 6, 6).requires_grad_()
    for _ in range(2):
        assert_agree(fast, branching_loop, x)
        assert taken() == {"upsample_bilinear2d": 2, "avg_pool2d": 2, "avg_pool2d_backward": 2}
        (refusal,) = tilefold.torch.report(reset=True).refused
        assert refusal.place == line_of(branching_loop, "interpolate")
        assert line_of(branching_loop, "if y.max()") in refusal.reason
        assert "branch depends on a tensor's values" in refusal.reason


def labels_of(scores):
    return up(scores).argmax(1)


def enlarged(scores):
    return up(scores)


def test_what_such_a_loop_calls_is_captured():
    layers = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(5, 3, 3))

    def model(scores):
        results = []
        for one in scores.split(1):
            if one.max() > 0:
                results += labels_of(one).float(), layers(one), enlarged(one).argmax(1).float()
        return results

    assert_agree(fuse(model), model, sample(2, 5, 6, 6))
    report = tilefold.torch.report()
    assert [one.operator for one in report.rewritten] == ["interpolate_argmax", "interpolate_conv"]
    (refusal,) = report.refused
    assert refusal.place == line_of(enlarged, "up(")
    assert line_of(model, "if one.max()") in refusal.reason


def test_a_break_between_a_resize_and_its_reader_is_reported():
    def model(x):
        resized = up(x)
        print(end="")
        return resized.argmax(1).float(), up(x)

    assert_agree(fuse(model), model, sample(1, 5, 6, 6))
    (refusal,) = tilefold.torch.report().refused
    assert refusal.place == line_of(model, "resized = ")
    assert line_of(model, "print") in refusal.reason


def test_an_inner_function_may_leave_a_graph():
    """Dynamo's code then holds the function's globals as a constant, and has no hash."""

    def counts(x):
        labels = up(x).argmax(1)
        return sorted(range(len(x)), key=lambda index: int(labels[index].sum()) + len(x))

    def later(x):
        return up(x), lambda: x + 1

    x = sample(2, 5, 6, 6)
    assert fuse(counts)(x) == counts(x)
    assert len(rewrites()[0]) == 1
    resized, function = fuse(later)(x)
    torch.testing.assert_close((resized, function()), (up(x), x + 1))


def test_a_resize_where_dynamo_is_turned_off_is_reported():
    hidden = torch.compiler.disable(labels_of)
    fuse(lambda x: hidden(x))(sample(1, 5, 6, 6))
    (refusal,) = tilefold.torch.report().refused
    assert (refusal.place, refusal.reason[:12]) == (line_of(labels_of, "up("), "not captured")


def test_a_later_compile_of_the_same_code_is_not_affected():
    graphs = []
    fuse(lambda x: labels_of(x).tolist() and functional.relu(helper(x)))(sample(1, 5, 6, 6))
    torch.compile(helper, backend=lambda graph, _: graphs.append(graph) or graph)(sample(2))
    assert len(graphs) == 1


def helper(x):
    return x + 1


class Segmenter(nn.Module):
    """Two folds, and a loss."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.GELU())
        self.deeper = nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(8, 16, 3, padding=1), nn.GELU())
        self.first, self.second = nn.Conv2d(16, 8, 3, padding=1), nn.Conv2d(16, 3, 3, padding=1)

    def forward(self, x, target):
        skip = self.down(x)
        y = self.first(up(self.deeper(skip))).tanh()
        return functional.cross_entropy(up(self.second(torch.cat([up(y), skip], 1))), target)


def losses_of(model, seed=0):
    """It learns which channel is brightest."""
    generator, losses = torch.Generator().manual_seed(seed), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(200):
        coarse = torch.randn(1 + step % 3, 3, 2 + step % 2, 2, generator=generator)
        x = functional.interpolate(coarse, scale_factor=8, mode="bicubic")
        loss = model(x, x.argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def assert_trains_alike(fast, wanted, seed=0):
    with captures() as frames:
        losses = losses_of(fast, seed)
    assert len(frames) <= 2
    torch.testing.assert_close(losses, wanted, rtol=0, atol=1e-3)
    assert losses[-20:].mean() < losses[:5].mean() / 3
    report = tilefold.torch.report(reset=True)
    assert (len(report.rewritten), report.refused) == (3, ())


def test_training_gives_the_same_losses():
    assert_trains_alike(fuse(Segmenter()), losses_of(Segmenter()))


def train_one_rank(rank, ranks, rendezvous):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", rendezvous, world_size=ranks, rank=rank)
    # With small buckets, Dynamo would cut the graph before each convolution.
    shared = partial(DistributedDataParallel, bucket_cap_mb=0.0001)
    wanted = losses_of(shared(Segmenter()), rank)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tilefold.torch._operators.interpolate_conv.why_not_folded", lambda *_: None)
        for fast in (fuse(shared(Segmenter())), shared(fuse(Segmenter()))):
            assert_trains_alike(fast, wanted, rank)
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_so_does_distributed_training(ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    arguments = ranks, (tmp_path / "rendezvous").as_uri()
    if ranks > 1:
        torch.multiprocessing.spawn(train_one_rank, arguments, nprocs=ranks)
    else:
        threads = torch.get_num_threads()
        try:
            train_one_rank(0, *arguments)
        finally:
            torch.set_num_threads(threads)
