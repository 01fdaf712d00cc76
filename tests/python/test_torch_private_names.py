"""PyTorch's private names stand in one module, and a missing one gets a clear message."""

import ast
from pathlib import Path

import pytest
import torch

import tilefold
import tilefold.torch
from programs import run_python
from tilefold import _torch_private as private

PACKAGE = Path(tilefold.__file__).parent
#: Adding to this list ties tilefold to one more thing that a release of PyTorch may change.
NAMES = """
    torch._C._AutoDispatchBelowAutograd
    torch._C._DisableAutocast
    torch._C._autograd._get_sequence_nr
    torch._C._conv_determine_backend_memory_format
    torch._C._cuda_getCurrentRawStream
    torch._C._current_autograd_node
    torch._C._dispatch_has_kernel_for_dispatch_key
    torch._C._dispatch_tls_is_dispatch_key_included
    torch._C._dynamo.eval_frame._FrameAction
    torch._C._dynamo.eval_frame._FrameExecStrategy
    torch._C._dynamo.eval_frame.set_code_exec_strategy
    torch._C._dynamo.eval_frame.set_eval_frame
    torch._C._functorch.is_functorch_wrapped_tensor
    torch._C._functorch.is_legacy_batchedtensor
    torch._C._functorch.peek_interpreter_stack
    torch._C._is_any_autocast_enabled
    torch._C._is_torch_function_mode_enabled
    torch._C._len_torch_dispatch_stack
    torch._C._nn
    torch._C._select_conv_backend
    torch._assert_async
    torch._dynamo.config
    torch._dynamo.convert_frame.CatchErrorsWrapper
    torch._dynamo.convert_frame.ConvertFrameAssert
    torch._dynamo.convert_frame.compile_lock
    torch._dynamo.eval_frame._callback_from_stance
    torch._dynamo.exc.Unsupported
    torch._dynamo.hooks.Hooks
    torch._dynamo.trace_rules.check
    torch._dynamo.trace_rules.get_torch_obj_rule_map
    torch._dynamo.types.ConvertFrameReturn
    torch._dynamo.utils
    torch._dynamo.utils.graph_break_reasons
    torch._dynamo.variables.UserFunctionVariable
    torch._dynamo.variables.builder.VariableBuilder
    torch._dynamo.variables.higher_order_ops.AutogradFunctionApplyVariable
    torch._inductor.compile_fx.compile_fx
    torch._inductor.list_mode_options
    torch.cpu._is_amx_fp16_supported
    torch.cpu._is_amx_tile_supported
    torch.cpu._is_avx512_bf16_supported
    torch.fx._symbolic_trace.is_fx_symbolic_tracing
    torch.fx.experimental._config
    torch.library.Library._destroy
    torch.nn.modules.activation._is_make_fx_tracing
    torch.nn.modules.module._has_any_global_hook
"""


def test_these_are_the_names_and_this_pytorch_has_them():
    assert sorted(path.replace(":", ".") for path in private.PATHS.values()) == NAMES.split()
    for name in private.PATHS.keys() - ({"cuda_stream"} if torch.version.cuda is None else set()):
        assert getattr(private, name) is not None


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names_in(path):
    """aten's operators are left out: their schemas are stable whatever their names."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for parts in (f"{module or ''}.{one.name}".strip(".").split(".") for one in node.names):
                if parts[0] == "torch" and any(map(is_private, parts)):
                    yield ".".join(parts)
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            owner = ast.unparse(node.value)
            is_ours = owner in ("self", "cls", "torch.ops.aten")
            if not is_ours and ("torch" in owner or PACKAGE / "torch" in path.parents):
                yield ast.unparse(node)


def test_no_other_module_has_one():
    paths = set(PACKAGE.rglob("*.py")) - {Path(private.__file__)}
    assert [(path.name, name) for path in paths for name in private_names_in(path)] == []


def test_each_is_used():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    assert [name for name in private.PATHS if source.count(name) < 2] == []


@pytest.mark.parametrize(
    ("owner", "attribute", "name", "use"),
    [
        ("torch._C", "_len_torch_dispatch_stack", "count_dispatch_modes", "function"),
        ("torch._C", "_dispatch_has_kernel_for_dispatch_key", "has_kernel", "enable"),
        ("torch._dynamo.convert_frame", "ConvertFrameAssert", "ConvertFrameAssert", "fuse"),
    ],
)
def test_a_missing_one_is_named(owner, attribute, name, use, monkeypatch):
    tilefold.torch.disable()
    monkeypatch.delattr(f"{owner}.{attribute}")
    monkeypatch.delitem(vars(private), name, raising=False)
    call = {
        "function": lambda: tilefold.avg_pool(torch.ones(1, 1, 2, 2), 2),
        "enable": tilefold.torch.enable,
        "fuse": lambda: tilefold.torch.fuse(torch.nn.Identity()),
    }[use]
    with pytest.raises(RuntimeError, match=f"needs {owner}.{attribute}, which PyTorch .* lacks"):
        call()


def test_torch_jit_may_be_gone():
    """PyTorch's own code still needs it, so only tilefold's view of PyTorch lacks it."""
    program = """
    import sys, types, torch, tilefold.torch

    class WithoutJit(types.ModuleType):
        def __getattribute__(self, name):
            if name == "jit" and sys._getframe(1).f_globals["__name__"].startswith("tilefold"):
                raise AttributeError(name)
            return super().__getattribute__(name)

    torch.__class__ = WithoutJit
    x = torch.ones(1, 2, 2, 2, requires_grad=True)
    print(tilefold.avg_pool(x, 2).sum().item())
    print(tilefold.interpolate_cross_entropy(x, torch.zeros(1, 4, 4).long()).item() > 0)
    tilefold.torch.fuse(lambda x: torch.nn.functional.interpolate(x, 4).argmax(1))(x)
    print(len(tilefold.torch.report().rewritten))
    """
    assert run_python(program).split() == ["2.0", "True", "1"]
