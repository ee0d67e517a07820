"""`flex_attention`, whose scores come of the model's own functions. It keeps its kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tsallis_attention.library.attach.masks import far_below
from tsallis_attention.library.attach.measure import send_rows
from tsallis_attention.library.attach.scope import Scope, Subscription
from tsallis_attention.library.ops.attention import RowEntropy
from tsallis_attention.library.ops.explicit import rows_of, scaled_scores
from tsallis_attention.library.sampling import Sample
from tsallis_attention.library.torch_private import flex_blocks, indexing_by_scalars


def measure_flex(
    scope: Scope,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: Any = None,
    score_buffers: tuple[Any, ...] = (),  # what a traced function had captured
    mask_buffers: tuple[Any, ...] = (),
) -> None:
    """`measure`, given the arguments of the operator under `flex_attention`."""
    batch, heads, queries, _ = query.shape
    keys, device = key.shape[2], query.device
    partial, full, (height, width), mask_mod = flex_blocks(block_mask)

    def modified(scores: Tensor, row: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
        """The scores at these places as the softmax gets them, and which of them it sees."""
        sequence = torch.arange(batch, device=device).view(-1, 1, 1, 1)
        head = torch.arange(heads, device=device).view(-1, 1, 1)
        places = [x.expand(scores.shape) for x in (sequence, head, row, column)]
        block = (sequence, head, row // height, column // width)
        columns = (keys + width - 1) // width
        visible = _pointwise(mask_mod, places, mask_buffers) & _is_listed(partial, block, columns)
        if full[0] is not None:
            visible = visible | _is_listed(full, block, columns)
        scores = _pointwise(score_mod, [scores, *places], score_buffers)
        return scores, visible & ~far_below(scores)

    def rows(
        _: Subscription, sample: Sample | None, q: float | Tensor
    ) -> tuple[RowEntropy, Tensor | None]:
        row = torch.arange(queries, device=device) if sample is None else sample.positions
        chosen = query if sample is None else sample.of_matrices(query)
        scores = scaled_scores(chosen, key, scale, heads != key.shape[1])
        return rows_of(
            *modified(scores, row[..., None], torch.arange(keys, device=device)), q
        ), None

    # The whole mask is quadratic, so padding is a token that cannot see itself if others can.
    real = None
    if keys >= queries:
        row = torch.arange(queries, device=device)
        blank = query.new_zeros((batch, heads, 1, queries), dtype=torch.float32)
        real = modified(blank, row, row + (keys - queries))[1]
        real = real | ~real.any(-1, keepdim=True)
    send_rows(scope, rows, query, (batch, heads, queries, keys), value.shape[3], real)


def _pointwise(
    function: Callable[..., Tensor], tensors: list[Tensor], buffers: tuple[Any, ...]
) -> Tensor:
    def mapped(*scalars: Tensor) -> Tensor:
        return function(*scalars, *buffers)

    for _ in range(4):
        mapped = torch.vmap(mapped)
    with indexing_by_scalars():
        return mapped(*tensors)


def _is_listed(blocks: tuple[Tensor, Tensor], block: tuple[Tensor, ...], columns: int) -> Tensor:
    """Whether a block is among the first `counts` in the list of its row of blocks."""
    counts, lists = blocks
    is_used = torch.arange(lists.shape[-1], device=lists.device) < counts[..., None]
    table = is_used.new_zeros((*counts.shape, columns + 1))
    table = table.scatter(-1, lists.long().where(is_used, columns), True)
    # An axis of one entry stands for all.
    return table[tuple(at.clamp_max(size - 1) for at, size in zip(block, table.shape, strict=True))]
