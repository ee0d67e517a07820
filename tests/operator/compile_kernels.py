"""Compile the kernels for the GPU architecture in argv, with no GPU, and print what they need."""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tsallis_attention.library.ops.kernels import host
from tsallis_attention.library.ops.problem import Problem


def compile_instead_of_launching(capability):
    """Returns the list that collects the compiled kernels."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    compiled, run = [], triton.JITFunction.run

    def warm_up(self, *arguments, warmup, **options):
        compiled.append(run(self, *arguments, warmup=True, **options))

    triton.JITFunction.run = warm_up
    return compiled


def both_passes(dtype, size, everything=False, q=1.5):
    x = torch.zeros(1, 2, 40, size, dtype=dtype)
    extras = [None, torch.tensor(q), None, None, False]
    if everything:
        words = torch.zeros(120, dtype=torch.int32)
        extras = [torch.zeros(1, 1, 40, 40), torch.tensor(q), torch.tensor(q / 10), words, True]
    problem = Problem(x, x, x, *extras, 0.2)
    saved = host.forward(problem)
    host.backward(problem, saved, saved.output, saved.entropy, everything)


if __name__ == "__main__":
    kernels = compile_instead_of_launching(int(sys.argv[1]))
    for q in (1.5, 1.0):
        both_passes(torch.bfloat16, 32, q=q)
    both_passes(torch.float32, 16, everything=True)
    print(json.dumps([[k.name, k.hash, k.metadata.shared, "mma" in k.asm["ptx"]] for k in kernels]))
