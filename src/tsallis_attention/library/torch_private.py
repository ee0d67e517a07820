"""All that is used of PyTorch and has no public name. Check this first after an upgrade."""

import sys
from collections.abc import Callable
from ctypes import CDLL, c_int64, c_void_p
from functools import cache
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

# Each architecture, batch size, precision and mode is a variant of the same few functions.
MAX_VARIANTS = 256
# Enough of an autograd graph to lead from an entropy back to the product of queries and keys.
NEARBY_NODES = 96
# What torch.compile, checkpoint_wrapper and FSDP put into the names of the modules they wrap.
WRAPPER_NAMES = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}
# The calls in which torch.compile shows a checkpoint and a `nested_compile_region`.
CHECKPOINT_OPERATOR, NESTED_REGION_OPERATOR = "tag_activation_checkpoint", "invoke_subgraph"


def uncompiled(model: nn.Module) -> nn.Module:
    return getattr(model, "_orig_mod", model)


@cache
def parallel_for() -> Any:
    """`torch_parallel_for` of the stable ABI, found through the module that links to it."""
    library = "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__
    function = CDLL(library).torch_parallel_for
    function.argtypes = [c_int64, c_int64, c_int64, c_void_p, c_void_p]
    return function


def memory_events(profile: torch.autograd.profiler.profile) -> list[int]:
    """The bytes of each allocation in turn, negative for a release."""
    results: Any = profile.kineto_results
    events = [event for event in results.events() if event.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]


def saved_softmax(node: Any) -> Tensor | None:
    """The result, with its gradient, if this is the node of a softmax over the last axis."""
    if "SoftmaxBackward" not in node.name() or "Log" in node.name():
        return None
    result = node._saved_result
    return result if c_int64(node._saved_dim).value in (-1, result.ndim - 1) else None


def flex_blocks(block_mask: tuple[Any, ...]) -> tuple[Any, Any, Any, Callable[..., Tensor]]:
    """The counts and lists of partial blocks, the same of full ones, their size, and `mask_mod`."""
    return block_mask[2:4], block_mask[4:6], block_mask[-3:-1], block_mask[-1]


def indexing_by_scalars() -> Any:
    """A context in which `table[i]` works under `vmap`, as in the functions of `flex_attention`."""
    return torch._dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex()


def in_backward() -> bool:
    """A forward that runs during a backward is a checkpoint's recomputation."""
    return torch._C._current_graph_task_id() != -1


def is_exporting() -> bool:
    """Where PyTorch has this flag, as in 2.11, the public function is true in torch.compile too."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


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


def is_spent_upstream(entropy: Tensor, fork: object) -> bool:
    """`is_spent` for an entropy on a side branch, which the model's own backward never visits.

    From the `fork` of that branch, if it is known, the first saved tensor decides.
    """
    nodes: list[Any] = [fork or entropy.grad_fn]
    try:
        for node in islice(nodes, NEARBY_NODES):
            if node is not None:
                if _touch_saved_tensors(node) and fork is not None:
                    break
                nodes += [earlier for earlier, _ in node.next_functions if earlier is not None]
    except RuntimeError:
        return True
    return False


def _touch_saved_tensors(node: Any) -> bool:
    """Whether it has any. Raises if they are freed."""
    has_any = False
    node_class: type = type(node)
    for name in _saved_names(node_class):
        raw = getattr(node, name)
        if not isinstance(raw, tuple):
            # One that still has a hook is not freed, and reading it may recompute.
            has_any |= bool(raw.unpack_hook) or getattr(node, name.removeprefix("_raw")) is not None
    return has_any


@cache
def _saved_names(node_class: Any) -> list[str]:
    return [name for name in dir(node_class) if name.startswith("_raw_saved_")]


def after_backward(result: Tensor, action: Callable[[], None]) -> None:
    """Act when a backward pass through `result` has ended, with all its recomputations."""
    result.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(action))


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


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls with the same shapes share their compiled code, across layers and across runs.

    Shapes are static: code for a dynamic batch is tuned to the first size that it sees, which
    would make a run's rounding depend on the runs before it.
    """
    optimised = torch.compile(function, fullgraph=True, dynamic=False)
    return torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS)(optimised)
