"""The fused operator in PyTorch, a cache-sized block of whole rows at a time.

It needs no compiler and runs on any device. Scores are kept in base 2, since exp2 takes half
the time of exp.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from tsallis_attention.penalty.dropout import kept, survivor_scale
from tsallis_attention.penalty.entropy import NEAR_ONE, max_entropy, power_log, renyi_from_tsallis
from tsallis_attention.penalty.problem import Forward, Gradients, Problem, hiding_level, new_heads

SCORES_PER_THREAD = 530_000
SCORES_ON_ACCELERATOR = 2**24
MIN_ROWS = 128  # fewer make the matrix products slow
LN2 = math.log(2)


def cpu_has_bf16() -> bool:
    """Whether the CPU multiplies bfloat16 matrices in hardware."""
    return torch.cpu._is_avx512_bf16_supported()


def forward(problem: Problem) -> Forward:
    blocks = _Blocks(problem)
    q = blocks.q
    output, statistics = problem.new_output(), problem.new_rows(4)
    renyi, visible, lse, total = statistics
    peak, mass = problem.new_rows(2)
    for block in blocks:
        scores, visible[block.rows] = blocks.scores(block)
        top = scores.amax(-1).clamp_min_(torch.finfo(scores.dtype).min)
        weights, terms = blocks.exponentiate(scores.sub_(top.unsqueeze(-1)))
        # The top key has weight 1, so the clamp changes only rows with no visible key.
        row_mass = weights.sum(-1).clamp_min_(1)
        peak[block.rows], mass[block.rows], total[block.rows] = top, row_mass, terms.sum(-1)
        if problem.dropout_rate is not None:
            weights.mul_(blocks.dropout(block))
        mixed = blocks.operand(weights) @ blocks.value[block.columns]
        torch.div(mixed, row_mass.unsqueeze(-1), out=output[block.rows])

    # So far the terms are those of the weights; dividing by their mass gives those of p.
    log_mass = mass.log()
    torch.add(peak, log_mass, alpha=1 / LN2, out=lse)
    if blocks.near_one:
        total.mul_((-q * log_mass).exp()).add_(power_log(-log_mass, q))
        entropy = -total
        renyi.copy_(renyi_from_tsallis(entropy, q))
    else:
        renyi.copy_((q * log_mass - total.clamp_min(1).log()) / (q - 1))
        total.mul_((-q * log_mass).exp())
        entropy = (1 - total) / (q - 1)
    entropy = (entropy / max_entropy(visible, q)).clamp_(0, 1).masked_fill_(visible < 2, 0)
    return Forward(output, entropy, statistics)


def backward(
    problem: Problem, saved: Forward, d_output: Tensor, d_entropy: Tensor, mask_learns: bool
) -> Gradients:
    blocks = _Blocks(problem)
    q, dtype = blocks.q, saved.entropy.dtype
    _, visible, lse, total = saved.statistics
    # d_scores = p * (d_p - offset) - pull * term(p)
    pull = d_entropy * (q if blocks.near_one else q / (q - 1)) / max_entropy(visible, q)
    pull.masked_fill_(visible < 2, 0)
    offset = (d_output.to(dtype) * saved.output).sum(-1) - pull * total
    lse, pull, offset = (row.unsqueeze(-1) for row in (lse, pull, offset))

    d_output = blocks.operand(d_output)
    d_query = new_heads(problem.query, problem.query.shape)
    # Transposed, which gives the products that fill them a faster shape.
    d_key, d_value = (x.new_zeros(x.mT.shape, dtype=dtype) for x in (blocks.key, blocks.value))
    d_mask = None
    if mask_learns and problem.mask is not None:
        d_mask = problem.mask.new_zeros(problem.mask.shape, dtype=dtype)
    for block in blocks:
        rows, columns = block.rows, block.columns
        scores, _ = blocks.scores(block, count=False)
        p, terms = blocks.exponentiate(scores.sub_(lse[rows]).clamp_max_(0))
        d_p = blocks.product_into(2, d_output[rows], blocks.value[columns])
        dropped = p
        if problem.dropout_rate is not None:
            dropout = blocks.dropout(block)
            d_p.mul_(dropout)
            dropped = dropout.mul_(p)
        _add_product(d_value.mT[columns].mT, d_output[rows].mT, blocks.operand(dropped), 1)
        d_scores = d_p.sub_(offset[rows]).mul_(p).addcmul_(terms, pull[rows], value=-1)
        if d_mask is not None:
            part = block.of_mask(d_mask)
            part.add_(d_scores.sum_to_size(part.shape))
        d_scores = blocks.operand(d_scores)
        torch.mul(d_scores @ blocks.key[columns], problem.scale, out=d_query[rows])
        _add_product(d_key.mT[columns].mT, blocks.query[rows].mT, d_scores, problem.scale)
    d_key, d_value = (new_heads(d_query, x.mT.shape).copy_(x.mT) for x in (d_key, d_value))
    return Gradients(d_query, d_key, d_value, d_mask)


class _Block(NamedTuple):
    batch: slice
    heads: slice
    queries: slice
    keys: slice

    @property
    def rows(self) -> tuple[slice, slice, slice]:
        return self.batch, self.heads, self.queries

    @property
    def columns(self) -> tuple[slice, slice, slice]:
        return self.batch, self.heads, self.keys

    def of_mask(self, mask: Tensor) -> Tensor:
        parts = zip(self, mask.shape, strict=True)
        return mask[tuple(part if size > 1 else slice(None) for part, size in parts)]


class _Blocks:
    """Cuts a problem into blocks, and does the steps that both passes share."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.q = float(problem.q)
        self.near_one = abs(self.q - 1) < NEAR_ONE
        query = problem.query
        dtype = torch.promote_types(query.dtype, torch.float32)
        native = query.is_cpu and query.dtype == torch.bfloat16 and cpu_has_bf16()
        self.operand_dtype = query.dtype if native else dtype
        # Smaller weights count as 0: their products would be subnormal, which is very slow.
        self.floor = math.log2(torch.finfo(dtype).tiny) / 2

        batch, heads, queries, _ = query.shape
        keys = problem.key.shape[2]
        group = heads // problem.key.shape[1]
        self.query = self.operand(query)
        self.key, self.value = (
            self.operand(x if group == 1 else x.repeat_interleave(group, 1))
            for x in (problem.key, problem.value)
        )

        threads = torch.get_num_threads()
        budget = SCORES_PER_THREAD * threads if query.is_cpu else SCORES_ON_ACCELERATOR
        # Short causal blocks skip most of the hidden half.
        rows = MIN_ROWS if problem.causal else max(MIN_ROWS, budget // threads // keys)
        rows = _even_step(queries, rows)
        matrices = max(threads, budget // (rows * keys))
        self.steps = _even_step(batch, matrices // heads), _even_step(heads, matrices), rows
        self.buffers = query.new_empty((3, math.prod(self.steps) * keys), dtype=dtype)

    def __iter__(self) -> Iterator[_Block]:
        keys = self.key.shape[2]
        cuts = (
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(self.query.shape, self.steps, strict=False)
        )
        for batch, heads, queries in product(*cuts):
            last = min(keys, queries.stop) if self.problem.causal else keys
            yield _Block(batch, heads, queries, slice(0, last))

    def operand(self, x: Tensor) -> Tensor:
        return x.to(self.operand_dtype)

    def buffer(self, index: int, shape: tuple[int, ...]) -> Tensor:
        return self.buffers[index, : math.prod(shape)].view(shape)

    def product_into(self, index: int, rows: Tensor, columns: Tensor, scale: float = 1) -> Tensor:
        """`scale * rows @ columns.mT`, in a buffer."""
        out = self.buffer(index, (*rows.shape[:3], columns.shape[2]))
        if rows.dtype != out.dtype:
            return out.copy_(rows @ columns.mT).mul_(scale)
        return torch.matmul(rows if scale == 1 else rows * scale, columns.mT, out=out)

    def scores(self, block: _Block, count: bool = True) -> tuple[Tensor, Tensor | int]:
        """Base-2 scores with hidden keys at -inf, and each row's number of visible keys."""
        problem, keys, first = self.problem, block.keys.stop, block.queries.start
        query, key = self.query[block.rows], self.key[block.columns]
        scores = self.product_into(0, query, key, problem.scale / LN2)
        if problem.mask is None:
            if not problem.causal:
                return scores, keys
            diagonal = scores[..., first:]
            diagonal.add_(scores.new_full(diagonal.shape[2:], -math.inf).triu_(1))
            seen = torch.arange(first + 1, block.queries.stop + 1, device=scores.device)
            return scores, seen.clamp_max_(keys)

        mask = block.of_mask(problem.mask)
        boolean = mask.dtype == torch.bool
        visible = mask if boolean else ~(mask <= hiding_level(mask.dtype))
        visible = visible.expand(-1, -1, -1, keys)
        if problem.causal:
            visible = visible.expand(-1, -1, scores.shape[2], -1).tril(first)
        scores.add_(torch.where(visible, 0 if boolean else mask, -math.inf), alpha=1 / LN2)
        return scores, visible.sum(-1) if count else 0

    def exponentiate(self, log2_x: Tensor) -> tuple[Tensor, Tensor]:
        """x and term(x), overwriting the argument."""
        other = self.buffer(1, log2_x.shape)
        if not self.near_one:
            terms = self._exp2(torch.mul(log2_x, self.q, out=other))
            return self._exp2(log2_x), terms
        if self.q == 1:
            terms = torch.clamp_min(log2_x, self.floor, out=other).mul_(LN2)
        else:
            terms = torch.clamp_min(log2_x, self.floor, out=other)
            terms.mul_((self.q - 1) * LN2).expm1_().div_(self.q - 1)
        x = self._exp2(log2_x)
        return x, terms.mul_(x)

    def dropout(self, block: _Block) -> Tensor:
        """0 for a dropped weight, and the survivors' scale for the rest."""
        rate, words, keys = self.problem.dropout_rate, self.problem.dropout_words, self.key.shape[2]
        assert rate is not None and words is not None
        row_words = words[keys:].view(self.query.shape[:3])
        return kept(row_words[block.rows], words[block.keys], rate) * survivor_scale(rate)

    def _exp2(self, x: Tensor) -> Tensor:
        return torch.threshold_(x, self.floor, -math.inf).exp2_()


def _add_product(total: Tensor, left: Tensor, right: Tensor, scale: float) -> None:
    if left.dtype != total.dtype:
        total.add_(left @ right, alpha=scale)
    else:
        matrices = total.view(-1, *total.shape[2:])
        matrices.baddbmm_(left.flatten(0, 1), right.flatten(0, 1), alpha=scale)


def _even_step(size: int, most: int) -> int:
    """The step that cuts `size` into the fewest near-equal parts of at most `most` (or 1)."""
    return math.ceil(size / math.ceil(size / max(most, 1)))
