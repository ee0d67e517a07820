"""The kernels' side on the host: choosing their tiles, allocating their results, calling them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsallis_attention.library.ops.kernels.backward import backward_kernel, rows_kernel
from tsallis_attention.library.ops.kernels.forward import forward_kernel
from tsallis_attention.library.ops.kernels.spans import spans_kernel
from tsallis_attention.library.ops.problem import (
    STATISTICS,
    Forward,
    Gradients,
    Problem,
    hiding_level,
)


class Tiling(NamedTuple):
    ROWS: int
    KEYS: int
    num_warps: int
    num_stages: int
    enable_fp_fusion: bool = True  # from Triton 3.10 on, the default is off


# By the largest head size: the forward's tiling, then the backward's. Each fits in the 99 KiB of
# shared memory that the smallest supported GPUs have. A table and not an autotuner, so that results
# never depend on timings.
HALF_PRECISION = {
    32: (Tiling(64, 64, 4, 3), Tiling(16, 128, 4, 3)),
    64: (Tiling(64, 64, 4, 3), Tiling(64, 64, 4, 3)),
    128: (Tiling(64, 64, 4, 2), Tiling(32, 64, 4, 3)),
    256: (Tiling(32, 32, 4, 2), Tiling(16, 32, 4, 1)),
}
SINGLE_PRECISION = {
    32: (Tiling(64, 32, 4, 2), Tiling(16, 64, 4, 2)),
    64: (Tiling(64, 32, 4, 2), Tiling(16, 32, 4, 2)),
    128: (Tiling(32, 32, 4, 1), Tiling(16, 16, 4, 1)),
}


def tilings(problem: Problem) -> tuple[Tiling, Tiling]:
    table = SINGLE_PRECISION if problem.query.element_size() == 4 else HALF_PRECISION
    return next(pair for most, pair in table.items() if problem.head_size <= most)


def forward(problem: Problem) -> Forward:
    result = Forward(problem.new_output(), problem.new_rows(), problem.new_rows(STATISTICS))
    tiling = tilings(problem)[0]
    with torch.cuda.device_of(problem.query):
        forward_kernel[_grid(problem, problem.query, tiling.ROWS)](
            *_inputs(problem),
            *_spans(problem, tiling.ROWS, by_keys=False),
            *_strided(result.output),
            result.entropy,
            result.statistics,
            *_constants(problem),
            **tiling._asdict(),
        )
    return result


def backward(
    problem: Problem, saved: Forward, d_output: Tensor, d_entropy: Tensor, mask_learns: bool
) -> Gradients:
    query, key = problem[:2]
    tiling = tilings(problem)[1]
    d_query, d_key, d_value, d_mask = problem.new_gradients(torch.float32, mask_learns)
    row_blocks = _grid(problem, query, tiling.ROWS)
    coefficients = d_query.new_empty((*row_blocks, 3, tiling.ROWS))
    constants = _constants(problem)
    with torch.cuda.device_of(query):
        rows_kernel[row_blocks](
            *_strided(saved.output, d_output, d_query, d_entropy),
            saved.statistics,
            problem.q,
            coefficients,
            *query.shape[1:3],
            *constants[2:],
            tiling.ROWS,
        )
        backward_kernel[_grid(problem, key, tiling.KEYS)](
            *_inputs(problem),
            *_spans(problem, tiling.KEYS, by_keys=True),
            *_strided(d_output, d_query, d_key, d_value),
            *_broadcasting(d_mask),
            coefficients,
            *constants,
            **tiling._asdict(),
        )
    return Gradients(d_query.to(query.dtype), d_key, d_value, d_mask)


def _grid(problem: Problem, tokens: Tensor, step: int) -> tuple[int]:
    batch, heads = problem.query.shape[:2]
    return (batch * heads * -(-tokens.shape[2] // step),)


def _inputs(problem: Problem) -> tuple[Any, ...]:
    query, key, value, mask = problem[:4]
    (_, heads, queries, _), (_, key_heads, keys, _) = query.shape, key.shape
    return (
        *_strided(query, key, value),
        *_broadcasting(mask),
        *(problem.q, problem.dropout_rate, problem.dropout_words),
        *(problem.scale, heads, heads // key_heads, queries, keys),
    )


def _spans(problem: Problem, step: int, by_keys: bool) -> tuple[Any, Any]:
    """For each `step` queries, the range of keys that the mask shows; or the other way round."""
    if problem.mask is None:
        return None, None
    mask, others = (problem.mask.mT, problem.query) if by_keys else (problem.mask, problem.key)
    batch, heads, rows, columns = mask.shape
    spans = mask.new_empty((batch, heads, -(-rows // step), 2), dtype=torch.int32)
    spans_kernel[(spans.numel() // 2,)](
        *_broadcasting(mask),
        spans,
        *(heads, rows, columns, others.shape[2] // columns),
        _constants(problem)[1],
        step,
    )
    return _broadcasting(spans)


def _constants(problem: Problem) -> tuple[Any, ...]:
    mask = problem.mask
    level = None if mask is None or mask.dtype == torch.bool else hiding_level(mask.dtype)
    return problem.causal, level, problem.query.shape[3], problem.value.shape[3]


def _strided(*tensors: Tensor) -> list[Any]:
    return [part for x in tensors for part in (x, x.stride())]


def _broadcasting(mask: Tensor | None) -> tuple[Any, Any]:
    if mask is None:
        return None, None
    pairs = zip(mask.shape, mask.stride(), strict=True)
    return mask, tuple(stride if size > 1 else 0 for size, stride in pairs)
