"""The state of PyTorch that has no public name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def in_backward() -> bool:
    """A forward that runs during a backward is a checkpoint's recomputation."""
    return torch._C._current_graph_task_id() != -1


def saving_hook() -> object:
    """What packs saved tensors just now, or None. Each non-reentrant checkpoint has its own."""
    if torch.compiler.is_compiling():
        return None
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks and hooks[0]


def is_spent(entropy: Tensor) -> bool:
    """Whether a backward has freed what the gradient of `entropy` needs."""
    node = entropy.grad_fn
    try:
        # Views are stepped over. The raw form is read since it starts no recomputation.
        while node is not None and not hasattr(node, "_raw_saved_tensors"):
            node = node.next_functions[0][0] if node.next_functions else None
    except RuntimeError:
        return True
    return False


def without_fast_path(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace a `nn.Transformer` module without its inference kernel, which hides the attention.

    Uncompiled, that kernel stands aside for any `TorchFunctionMode`. Compiled, it does not, and
    the public switch cannot be traced. The compiled code leaves the setting as it found it.
    """
    was_enabled = torch.backends.mha._is_fastpath_enabled
    try:
        torch.backends.mha._is_fastpath_enabled = False
        return forward(*args, **kwargs)
    finally:
        torch.backends.mha._is_fastpath_enabled = was_enabled
