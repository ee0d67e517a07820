"""Compiling a function once for a whole study."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

# Each architecture, batch size, precision and mode is a variant of the same few functions.
MAX_VARIANTS = 256


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls with the same shapes share their code, across layers and across runs.

    Shapes are static: code for a dynamic batch is tuned to the first size that it sees, which
    would make a run's rounding depend on the runs before it.
    """
    optimised = torch.compile(function, fullgraph=True, dynamic=False)
    return torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS)(optimised)
