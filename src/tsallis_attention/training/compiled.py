"""Compiling a model's repeated parts once for a whole study."""

from typing import Any

import torch
from torch import nn

# Each architecture, batch size, precision and mode is a variant of the same few functions.
MAX_VARIANTS = 256


def compile_in_place(module: nn.Module) -> None:
    """Modules of one class and shape share their code, across layers and across runs.

    Shapes are static: code for a dynamic batch is tuned to the first size that it sees, which
    would make a run's rounding depend on the runs before it.
    """
    compiled = torch.compile(module.forward, fullgraph=True, dynamic=False)

    def forward(*arguments: Any) -> Any:
        with torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS):
            return compiled(*arguments)

    module.forward = forward
