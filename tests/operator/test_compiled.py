"""The operator under torch.compile, and with no compiler at all."""

import os
import subprocess
import sys

import pytest
import torch
from reference import reference_attention, relative_error
from torch._dynamo.testing import CompileCounterWithBackend

from tsallis_attention import attention_with_entropy
from tsallis_attention.library.ops.custom_op import fused_attention
from tsallis_attention.library.ops.dropout import draw_words

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def x():
    torch.compiler.reset()
    torch.manual_seed(0)
    return torch.randn(2, 2, 20, 16, device=DEVICE, requires_grad=True)


def test_the_custom_op_keeps_its_declarations(x):
    key = torch.randn(2, 1, 20, 16, device=DEVICE, requires_grad=True)
    bias = torch.randn(1, 2, 20, 20, device=DEVICE, requires_grad=True)
    q, rate = torch.tensor(1.5, device=DEVICE), torch.tensor(0.1, device=DEVICE)
    problem = x, key, key, bias, q, rate, draw_words(100, device=DEVICE), True, 0.25
    assert set(torch.library.opcheck(fused_attention, problem).values()) == {"SUCCESS"}


@pytest.mark.parametrize(("as_tensor", "graphs"), [(True, 1), (False, 2)])
def test_new_settings_do_not_recompile(x, as_tensor, graphs):
    """The compiler takes a Python float for a constant until it has seen a second value."""
    counter = CompileCounterWithBackend("inductor" if x.is_cuda else "aot_eager")

    @torch.compile(fullgraph=True, backend=counter)
    def entropy_of(x, q, rate):
        return attention_with_entropy(x, x / 4, x, dropout_p=rate, is_causal=True, q=q)[1]

    for settings in [(1.5, 0.1), (0.4, 0.2), (1.0, 0.3), (1.01, 0.4), (3.0, 0.5)]:
        passed = [torch.tensor(s, device=DEVICE) for s in settings] if as_tensor else settings
        ours = entropy_of(x, *passed)
        expected = reference_attention(x, x / 4, x, causal=True, q=settings[0])[1]
        assert relative_error(ours, expected) < 5e-4
        assert (
            relative_error(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, expected))) < 5e-4
        )
    assert counter.frame_count == graphs


@pytest.mark.parametrize("first", ["", "import sys; sys.modules['llvmlite'] = None"])
def test_it_runs_with_no_compiler_on_the_path_and_with_pytorch_alone(first):
    program = (
        f"{first}\n"
        "import torch, tsallis_attention as t\n"
        "x = torch.randn(2, 2, 300, 8, requires_grad=True)\n"
        "t.attention_with_entropy(x, x, x)[1].sum().backward()\n"
        "assert x.grad.abs().sum() > 0"
    )
    bare = os.environ | {"PATH": "", "CXX": "absent", "CC": "absent"}
    assert subprocess.run([sys.executable, "-c", program], env=bare).returncode == 0
