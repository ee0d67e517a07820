"""What the fused operator's implementations take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

HIDDEN = -1e4  # an additive mask entry at or below this hides its key
STATISTICS = 6


class Problem(NamedTuple):
    query: Tensor  # [batch, heads, queries, size]
    key: Tensor  # [batch, key heads, keys, size]
    value: Tensor  # [batch, key heads, keys, value size]
    mask: Tensor | None  # four dimensions, each full or 1
    q: Tensor  # a scalar on the device, so that its value is in no compiled code
    dropout_rate: Tensor | None
    dropout_words: Tensor | None  # one a key, then one a row
    causal: bool
    scale: float  # positive

    @property
    def head_size(self) -> int:
        return max(self.query.shape[3], self.value.shape[3])

    @property
    def wide_dtype(self) -> torch.dtype:
        return torch.promote_types(self.query.dtype, torch.float32)

    def new_output(self) -> Tensor:
        return _new_heads(self.query, (*self.query.shape[:3], self.value.shape[3]))

    def new_gradients(self, query_dtype: torch.dtype, mask_learns: bool) -> "Gradients":
        """Uninitialised, but for the mask's, which is added to."""
        query, d_mask = self.query, None
        if mask_learns and self.mask is not None:
            d_mask = query.new_zeros(self.mask.shape, dtype=self.wide_dtype)
        per_head = (_new_heads(x, (*query.shape[:2], *x.shape[2:])) for x in (self.key, self.value))
        d_key, d_value = per_head
        return Gradients(_new_heads(query, query.shape, query_dtype), d_key, d_value, d_mask)

    def new_rows(self, *leading: int) -> Tensor:
        """Uninitialised numbers, one a row of attention."""
        return self.query.new_empty((*leading, *self.query.shape[:3]), dtype=self.wide_dtype)


class Forward(NamedTuple):
    """`statistics` stacks six numbers a row.

    They are the log of the effective keys; the visible keys; the scores' log-sum-exp, in units
    of the implementation's choice; the total of `term(p)`, which is p^q, or near q = 1 is
    (p^q - p) / (q - 1); the highest score; and ln p of the first key. The scores' gradient
    through the entropy is a multiple of `p * total - term(p)`.
    """

    output: Tensor
    entropy: Tensor
    statistics: Tensor


class Gradients(NamedTuple):
    """The key's and the value's are per query head."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None


def _new_heads(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """`[batch, heads, tokens, size]` stored token by token, so that merging the heads is free."""
    _, heads, tokens, size = shape
    strides = (tokens * heads * size, size, heads * size, 1)
    return like.new_empty_strided(shape, strides, dtype=dtype)


def hiding_level(dtype: torch.dtype) -> float:
    """`HIDDEN` as `dtype` stores it: bfloat16 rounds it up."""
    return -9984.0 if dtype == torch.bfloat16 else HIDDEN
