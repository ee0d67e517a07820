"""The kernels' side in PyTorch: preparing their inputs, allocating their results, calling them."""

from collections.abc import Callable

import torch
from torch import Tensor

from tsallis_attention.library.entropy import NEAR_ONE
from tsallis_attention.library.ops import blockwise, rows
from tsallis_attention.library.ops.cpu.launch import launch
from tsallis_attention.library.ops.cpu.passes import backward_kernel, forward_kernel, scratch_size
from tsallis_attention.library.ops.cpu.tiles import Settings
from tsallis_attention.library.ops.dropout import least_kept, survivor_scale
from tsallis_attention.library.ops.problem import (
    STATISTICS,
    Forward,
    Gradients,
    Problem,
    hiding_level,
)

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


def forward(problem: Problem) -> Forward:
    wide = _widened(problem)
    output, sums = wide.new_output(), wide.new_rows(STATISTICS)
    _run(forward_kernel, wide, problem, output, sums)
    return rows.finish(output.to(problem.query.dtype), sums, float(problem.q))


def backward(
    problem: Problem, saved: Forward, d_output: Tensor, d_entropy: Tensor, mask_learns: bool
) -> Gradients:
    if mask_learns:  # tasks would race to add to a gradient that heads share
        return blockwise.backward(problem, saved, d_output, d_entropy, mask_learns)
    wide, d_output, parts = _widened(problem), _dense_rows(d_output.float()), _parts(problem)
    coefficients = torch.stack(rows.coefficients(saved, d_output, d_entropy, float(problem.q)), -1)
    d_query, *per_key, _ = wide.new_gradients(torch.float32, False)
    by_part = [x[None] if parts == 1 else x.new_empty((parts, *x.shape)) for x in per_key]
    _run(backward_kernel, wide, problem, d_output, coefficients, d_query, *by_part)
    if parts > 1:
        for total, each in zip(per_key, by_part, strict=True):
            torch.sum(each, 0, out=total)
    d_query, d_key, d_value = (x.to(problem.query.dtype) for x in (d_query, *per_key))
    return Gradients(d_query, d_key, d_value, None)


def _run(kernel: Callable[..., None], problem: Problem, given: Problem, *tensors: Tensor) -> None:
    """`problem` is `given` in float32. `Head` names the inputs that both kernels take."""
    query, key, value, mask = problem[:4]
    q, rate, parts = float(problem.q), problem.dropout_rate, _parts(problem)
    near_one = abs(q - 1) < NEAR_ONE
    settings = Settings(LANES, query.shape[3], value.shape[3], near_one, problem.causal)
    tasks = query.shape[0] * query.shape[1] * parts
    threads = min(tasks, torch.get_num_threads())
    # Zeros, since what a kernel computes in its padding would be slow on subnormal leftovers.
    scratch = query.new_zeros((threads, scratch_size(settings, key.shape[2])))
    level = 0.0 if given.mask is None else hiding_level(given.mask.dtype)
    dropout = (0, 0.0) if rate is None else (int(least_kept(rate)), float(survivor_scale(rate)))
    inputs = query, key, value, mask, problem.dropout_words, scratch, parts
    launch(kernel, settings, tasks, threads, *tensors, *inputs, q, problem.scale, level, *dropout)


def _parts(problem: Problem) -> int:
    """Into how many tasks a head is cut, so that a few long heads still fill the threads."""
    batch, heads, queries, _ = problem.query.shape
    return max(1, min(2 * (torch.get_num_threads() - 1) // (batch * heads), queries // 128))


def _widened(problem: Problem) -> Problem:
    query, key, value = (_dense_rows(x.float()) for x in problem[:3])
    if (mask := problem.mask) is not None:
        # What `expand` has repeated is converted once.
        mask = mask[tuple(slice(None if step else 1) for step in mask.stride())]
        mask = mask if mask.dtype == torch.bool else mask.float()
    return problem._replace(query=query, key=key, value=value, mask=mask)


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 else x.contiguous()
