"""The fused operator as a PyTorch custom op, which autograd and torch.compile treat as one step."""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from tsallis_attention.library.ops import blockwise
from tsallis_attention.library.ops.problem import STATISTICS, Forward, Problem

_HAS_TRITON = find_spec("triton") is not None
# The library may be installed without its dependencies, beside no llvmlite or an old Numba's.
_HAS_LLVMLITE = find_spec("llvmlite") and TorchVersion(version("llvmlite")) >= "0.46"
_PROBLEM = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor q, "
    "Tensor? dropout_rate, Tensor? dropout_words, bool causal, float scale"
)


def has_kernels(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Without them the operator reads q from the device, so no CUDA graph can hold it."""
    return (
        device.type == "cuda"
        and _HAS_TRITON
        and dtype != torch.float64
        and head_size * dtype.itemsize <= 512
        and torch.version.hip is None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        # The kernels add up the query's gradient with atomics, in no fixed order.
        and not torch.are_deterministic_algorithms_enabled()
    )


def implementation(problem: Problem) -> ModuleType:
    """The kernels for a GPU or a CPU where they apply, else the blockwise form."""
    if has_kernels(problem.query.device, problem.query.dtype, problem.head_size):
        return import_module("tsallis_attention.library.ops.kernels.host")
    sizes = problem.query.shape[3], problem.value.shape[3]
    suits = problem.query.dtype != torch.float64 and all(0 < size <= 256 for size in sizes)
    if problem.query.is_cpu and _HAS_LLVMLITE and suits:
        return import_module("tsallis_attention.library.ops.cpu.host")
    return blockwise


@torch.library.custom_op(
    "tsallis::attention", mutates_args=(), schema=f"({_PROBLEM}) -> (Tensor, Tensor, Tensor)"
)
def fused_attention(*fields: Any) -> tuple[Tensor, ...]:
    """`Problem`'s fields in, `Forward`'s out."""
    problem = Problem(*fields)
    return tuple(implementation(problem).forward(problem))


@torch.library.custom_op(
    "tsallis::attention_backward",
    mutates_args=(),
    schema="(Tensor[] saved, Tensor d_output, Tensor d_entropy, bool mask_learns, "
    f"{_PROBLEM}) -> Tensor[]",
)
def _fused_backward(
    saved: list[Tensor], d_output: Tensor, d_entropy: Tensor, mask_learns: bool, *fields: Any
) -> list[Tensor]:
    problem = Problem(*fields)
    gradients = implementation(problem).backward(
        problem, Forward(*saved), d_output, d_entropy, mask_learns
    )
    return [gradient for gradient in gradients if gradient is not None]


@fused_attention.register_fake
def _(*fields: Any) -> tuple[Tensor, ...]:
    problem = Problem(*fields)
    return problem.new_output(), problem.new_rows(), problem.new_rows(STATISTICS)


@_fused_backward.register_fake
def _(
    saved: list[Tensor], d_output: Tensor, d_entropy: Tensor, mask_learns: bool, *fields: Any
) -> list[Tensor]:
    problem = Problem(*fields)
    gradients = problem.new_gradients(problem.query.dtype, mask_learns)
    return [gradient for gradient in gradients if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    tensors, ctx.options = inputs[:-2], inputs[-2:]
    ctx.save_for_backward(*output, *tensors)
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, d_output: Tensor | None, d_entropy: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    output, entropy, statistics, *tensors = ctx.saved_tensors
    d_query, d_key, d_value, *d_mask = _fused_backward(
        [output, entropy, statistics],
        torch.zeros_like(output) if d_output is None else d_output,
        torch.zeros_like(entropy) if d_entropy is None else d_entropy,
        ctx.needs_input_grad[3],
        *tensors,
        *ctx.options,
    )
    key_heads = tensors[1].shape[1]
    if key_heads != d_key.shape[1]:
        d_key, d_value = (x.unflatten(1, (key_heads, -1)).sum(2) for x in (d_key, d_value))
    return d_query, d_key, d_value, d_mask[0] if d_mask else None, *[None] * 5


fused_attention.register_autograd(_differentiate, setup_context=_save)
