"""Compiling a model's repeated parts once for a whole study."""

from typing import Any

import torch
from torch import Tensor, nn

# The compiler tunes its loops, and so their rounding, to a batch size. A fixed one keeps a
# run's numbers independent of which run happened to be compiled first.
TUNED_BATCH = 64
# Each architecture, precision and mode is a variant of the same few functions.
MAX_VARIANTS = 256


def compile_for_any_batch(module: nn.Module) -> None:
    """Compile in place. Arguments with two or more dimensions must have the batch first."""
    compiled = torch.compile(module.forward, fullgraph=True, dynamic=False)

    def forward(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.ndim > 1 and len(argument) > 1:
                torch._dynamo.mark_dynamic(argument, 0, hint_override=TUNED_BATCH)
        with torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS):
            return compiled(*arguments)

    module.forward = forward
