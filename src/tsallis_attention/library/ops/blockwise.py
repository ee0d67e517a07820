"""The fused operator in PyTorch, a block of whole rows at a time. It runs on any device.

Steps overwrite their scores, which keeps them in the cache. Scores are in base 2, since exp2 takes
half the time of exp.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from tsallis_attention.library.entropy import NEAR_ONE
from tsallis_attention.library.ops.dropout import kept, survivor_scale
from tsallis_attention.library.ops.problem import (
    STATISTICS,
    Forward,
    Gradients,
    Problem,
    hiding_level,
)
from tsallis_attention.library.ops.rows import LN2, coefficients, finish

SCORES_PER_THREAD = 530_000
SCORES_ON_ACCELERATOR = 2**24
MIN_ROWS = 128  # fewer make the matrix products slow


def forward(problem: Problem) -> Forward:
    blocks = _Blocks(problem)
    output, sums = problem.new_output(), problem.new_rows(STATISTICS)
    mass, visible, _, total, peak, first = sums
    for _, key, value, parts in blocks:
        for block in parts:
            rows = block[:3]
            scores, visible[rows] = blocks.scores(block, blocks.wide(problem.query[rows]), key)
            first[rows] = scores[..., 0]
            peak[rows] = scores.amax(-1).clamp_min_(torch.finfo(scores.dtype).min)
            weights, terms = blocks.exponentiate(scores.sub_(peak[rows][..., None]))
            # The top key has weight 1, so the clamp changes only rows with no visible key.
            mass[rows], total[rows] = weights.sum(-1).clamp_min_(1), terms.sum(-1)
            if (dropout := blocks.dropout(block)) is not None:
                weights.mul_(dropout)
            torch.div(weights @ value[:, :, block.keys], mass[rows][..., None], out=output[rows])
    return finish(output, sums, blocks.q)


def backward(
    problem: Problem, saved: Forward, d_output: Tensor, d_entropy: Tensor, mask_learns: bool
) -> Gradients:
    blocks = _Blocks(problem)
    lse, offset, pull = (x[..., None] for x in coefficients(saved, d_output, d_entropy, blocks.q))
    gradients = problem.new_gradients(problem.query.dtype, mask_learns)
    for heads, key, value, parts in blocks:
        # Transposed, which gives the products that fill them a faster shape.
        d_key, d_value = (x.new_zeros(x.mT.shape) for x in (key, value))
        for block in parts:
            rows, keys = block[:3], block.keys
            query, d_mixed = blocks.wide(problem.query[rows]), blocks.wide(d_output[rows])
            scores, _ = blocks.scores(block, query, key, count=False)
            d_p = blocks.product_into(1, d_mixed, value[:, :, keys], 1)
            p, terms = blocks.exponentiate(scores.sub_(lse[rows]).clamp_max_(0))
            dropped = p
            if (dropout := blocks.dropout(block)) is not None:
                d_p.mul_(dropout)
                dropped = dropout.mul_(p)
            d_scores = d_p.sub_(offset[rows]).mul_(p).addcmul_(terms, pull[rows], value=-1)
            _add_product(d_value[..., keys], d_mixed.mT, dropped, 1)
            if gradients.mask is not None:
                part = block.of_mask(gradients.mask)
                part.add_(d_scores.sum_to_size(part.shape))
            torch.mul(d_scores @ key[:, :, keys], problem.scale, out=gradients.query[rows])
            _add_product(d_key[..., keys], query.mT, d_scores, problem.scale)
        gradients.key[heads], gradients.value[heads] = d_key.mT, d_value.mT
    return gradients


class _Block(NamedTuple):
    batch: slice
    heads: slice
    queries: slice
    keys: slice

    def of_mask(self, mask: Tensor) -> Tensor:
        parts = zip(self, mask.shape, strict=True)
        return mask[tuple(part if size > 1 else slice(None) for part, size in parts)]


class _Blocks:
    """Cuts a problem into blocks, and does the steps that both passes share."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.q, query = problem, float(problem.q), problem.query
        batch, heads, queries, _ = query.shape
        self.keys = keys = problem.key.shape[2]
        threads = torch.get_num_threads()
        budget = SCORES_PER_THREAD * threads if query.is_cpu else SCORES_ON_ACCELERATOR
        # Short blocks skip most of what a causal mask hides.
        rows = MIN_ROWS if problem.causal else max(MIN_ROWS, budget // threads // keys)
        rows = _even_step(queries, rows)
        matrices = max(1, budget // (rows * keys * threads)) * threads
        self.steps = _even_step(batch, matrices // heads), min(heads, matrices), rows
        self.buffers = query.new_empty((3, math.prod(self.steps) * keys), dtype=problem.wide_dtype)

    def __iter__(self) -> Iterator[tuple[tuple[slice, slice], Tensor, Tensor, list[_Block]]]:
        """A few heads at a time: where they are, their keys and values, and their blocks."""
        problem = self.problem
        batches, some_heads, some_queries = (
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(problem.query.shape, self.steps, strict=False)
        )
        group = problem.query.shape[1] // problem.key.shape[1]
        for batch, heads in product(batches, some_heads):
            shared = heads if group == 1 else [h // group for h in range(heads.start, heads.stop)]
            key, value = (self.wide(x[batch, shared]) for x in (problem.key, problem.value))
            blocks = [
                _Block(batch, heads, rows, slice(rows.stop if problem.causal else None))
                for rows in some_queries
            ]
            yield (batch, heads), key, value, blocks

    def wide(self, x: Tensor) -> Tensor:
        return x.contiguous().to(self.buffers.dtype)

    def product_into(self, index: int, rows: Tensor, columns: Tensor, scale: float) -> Tensor:
        """`rows @ columns.mT * scale`, in a buffer."""
        out = self._buffer(index, (*rows.shape[:3], columns.shape[2]))
        if not (out.is_cpu or out.is_cuda):  # up to torch 2.13, MPS keeps NaNs despite beta=0
            out.zero_()
        out.flatten(0, 1).baddbmm_(
            rows.flatten(0, 1), columns.flatten(0, 1).mT, beta=0, alpha=scale
        )
        return out

    def scores(
        self, block: _Block, query: Tensor, key: Tensor, count: bool = True
    ) -> tuple[Tensor, Tensor | int]:
        """With hidden keys at -inf, and each row's number of visible keys."""
        problem, first = self.problem, block.queries.start
        scores = self.product_into(0, query, key[:, :, block.keys], problem.scale / LN2)
        keys = scores.shape[3]
        if problem.mask is None and not problem.causal:
            return scores, keys
        if problem.mask is None:
            diagonal = scores[..., first:]
            diagonal.add_(scores.new_full(diagonal.shape[2:], -math.inf).triu_(1))
            seen = torch.arange(first + 1, block.queries.stop + 1, device=scores.device)
            return scores, seen.clamp_max_(keys)

        mask = block.of_mask(problem.mask)
        boolean = mask.dtype == torch.bool
        visible = (mask if boolean else ~(mask <= hiding_level(mask.dtype))).expand(
            -1, -1, -1, keys
        )
        if problem.causal:
            visible = visible.expand(-1, -1, scores.shape[2], -1).tril(first)
        scores.add_(torch.where(visible, 0 if boolean else mask, -math.inf), alpha=1 / LN2)
        return scores, visible.sum(-1) if count else 0

    def exponentiate(self, log2_x: Tensor) -> tuple[Tensor, Tensor]:
        """x and term(x), overwriting the argument."""
        q, spare = self.q, self._buffer(2, log2_x.shape)
        # Smaller weights count as 0: their products would be subnormal, which is very slow.
        floor = math.log2(torch.finfo(log2_x.dtype).tiny) / 2
        if abs(q - 1) >= NEAR_ONE:
            terms = _exp2(torch.mul(log2_x, q, out=spare), floor)
            return _exp2(log2_x, floor), terms
        terms = torch.clamp_min(log2_x, floor, out=spare)
        if q == 1:
            terms.mul_(LN2)
        else:
            terms.mul_((q - 1) * LN2).expm1_().div_(q - 1)
        x = _exp2(log2_x, floor)
        return x, terms.mul_(x)

    def dropout(self, block: _Block) -> Tensor | None:
        """0 for a dropped weight, and the survivors' scale for the rest."""
        rate, words = self.problem.dropout_rate, self.problem.dropout_words
        if rate is None or words is None:
            return None
        row_words = words[self.keys :].view(self.problem.query.shape[:3])
        return kept(row_words[block[:3]], words[: self.keys][block.keys], rate) * survivor_scale(
            rate
        )

    def _buffer(self, index: int, shape: tuple[int, ...]) -> Tensor:
        return self.buffers[index, : math.prod(shape)].view(shape)


def _exp2(x: Tensor, floor: float) -> Tensor:
    return torch.threshold_(x, floor, -math.inf).exp2_()


def _add_product(total: Tensor, left: Tensor, right: Tensor, scale: float) -> None:
    matrices = total.view(-1, *total.shape[2:])
    matrices.baddbmm_(left.flatten(0, 1), right.flatten(0, 1), alpha=scale)


def _even_step(size: int, most: int) -> int:
    """The step that cuts `size` into the fewest near-equal parts of at most `most` (or 1)."""
    return math.ceil(size / math.ceil(size / max(most, 1)))
