"""PyTorch's own samples and error inputs for these operators, with tilefold enabled."""

import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import tilefold.torch
from torch_support import assert_same, sample, taken
from torch_support import every_signal_taken as every_signal_taken
from torch_support import fresh_report as fresh_report

pytestmark = pytest.mark.usefixtures("every_signal_taken")

OPERATORS = [
    info
    for info in op_db
    if re.search(r"(avg|max)_pool|interpolate|upsample|conv_transpose", info.name)
    and not re.search("fractional|inter-area", info.full_name)
]
# The only reasons to leave a sample to PyTorch.
BY_DESIGN = re.compile(
    "the tensor is empty|keeps or doubles its size|special rule for the memory"
    "|not the one that the scale factors give|so few input channels"
)


def results_and_gradient(info, case):
    results = info(case.input, *case.args, **case.kwargs)
    results = list(results) if isinstance(results, tuple) else [results]
    if results[0].requires_grad and info.supports_autograd:
        leaves = [one for one in (case.input, *case.args) if getattr(one, "requires_grad", False)]
        results += torch.autograd.grad(results[0], leaves, sample(*results[0].shape))
    return results


def test_the_operators_were_found():
    assert len(OPERATORS) >= 26


@pytest.mark.parametrize("info", OPERATORS, ids=lambda info: info.full_name)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_samples(info, requires_grad):
    torch.manual_seed(0)
    served = 0
    for case in info.sample_inputs("cpu", torch.float32, requires_grad=requires_grad):
        expected = results_and_gradient(info, case)
        tilefold.torch.report(reset=True)
        with tilefold.torch.enabled():
            assert_same(results_and_gradient(info, case), expected)
        declined = tilefold.torch.report().declined
        assert all(BY_DESIGN.search(entry.reason) for entry in declined), (case, declined)
        # PyTorch answers an empty input, and a global average, before any kernel is chosen.
        averages = "adaptive_avg" in info.name or info.variant_test_name == "area"
        unseen = expected[0].numel() == 0 or (averages and expected[0].shape[-1] == 1)
        assert taken() or declined or unseen, case
        served += bool(taken())
    assert served


@pytest.mark.parametrize(
    "info", [info for info in OPERATORS if info.error_inputs_func], ids=lambda info: info.full_name
)
def test_error_inputs(info):
    for error in info.error_inputs("cpu"):
        case = error.sample_input
        with tilefold.torch.enabled(), pytest.raises(error.error_type, match=error.error_regex):
            info(case.input, *case.args, **case.kwargs)
    assert not taken()
