"""Steps that the forward and backward kernels share.

A matrix is passed as a pointer and its strides over `[batch, heads, tokens, size]`.
"""

import math
from typing import TypeAlias

import triton
import triton.language as tl

from tsallis_attention.library import entropy
from tsallis_attention.library.ops import dropout

# A pointer, a number, a tile or a tuple of them. Triton cannot read a `type` statement.
Value: TypeAlias = tl.tensor  # noqa: UP040

LN2 = tl.constexpr(math.log(2))
LOG2E = tl.constexpr(1 / math.log(2))
NEAR_ONE = tl.constexpr(entropy.NEAR_ONE)
MIX_FIRST = tl.constexpr(dropout.MIX_FIRST)
MIX_SECOND = tl.constexpr(dropout.MIX_SECOND)


@triton.constexpr_function
def padded(size: int) -> int:
    """The size of the tile that holds a head."""
    return max(16, 1 << (size - 1).bit_length())


@triton.jit
def locate(blocks: Value, heads: Value) -> Value:
    """This program's block, batch and head. One head's programs are neighbours in the cache."""
    matrix = tl.program_id(0) // blocks
    return tl.program_id(0) % blocks, (matrix // heads).to(tl.int64), (matrix % heads).to(tl.int64)


@triton.jit
def head_start(pointer: Value, strides: Value, batch: Value, head: Value) -> Value:
    return pointer + batch * strides[0] + head * strides[1]


@triton.jit
def token_tile(
    pointer: Value,
    strides: Value,
    first: Value,
    tokens: Value,
    COUNT: tl.constexpr,
    SIZE: tl.constexpr,
) -> Value:
    """Pointers to `COUNT` tokens of one head, and which of them exist."""
    rows = tl.arange(0, COUNT)[:, None]
    columns = tl.arange(0, padded(SIZE))[None, :]
    exists = first + rows < tokens
    if padded(SIZE) != SIZE:
        exists = exists & (columns < SIZE)
    start = pointer + tl.cast(first, tl.int64) * strides[2]
    return start + (rows * strides[2] + columns * strides[3]), exists


@triton.jit
def load_tokens(
    pointer: Value,
    strides: Value,
    first: Value,
    tokens: Value,
    COUNT: tl.constexpr,
    SIZE: tl.constexpr,
) -> Value:
    pointers, exists = token_tile(pointer, strides, first, tokens, COUNT, SIZE)
    return tl.load(pointers, exists, other=0.0)


@triton.jit
def store_tokens(
    pointer: Value, strides: Value, first: Value, tokens: Value, tile: Value, SIZE: tl.constexpr
) -> None:
    pointers, exists = token_tile(pointer, strides, first, tokens, tile.shape[0], SIZE)
    tl.store(pointers, tile.to(pointer.dtype.element_ty), exists)


@triton.jit
def product(left: Value, right: Value, total: Value = None) -> Value:
    """Three TF32 products keep float32's accuracy; half precision ignores the option."""
    return tl.dot(left.to(right.dtype), right, total, input_precision="tf32x3")


@triton.jit
def mask_tile(pointer: Value, strides: Value, rows: Value, keys: Value) -> Value:
    return pointer + rows.to(tl.int64) * strides[2] + keys.to(tl.int64) * strides[3]


@triton.jit
def apply_mask(scores: Value, entries: Value, scale: Value, HIDING_LEVEL: tl.constexpr) -> Value:
    """Unscaled scores with the mask in them, and hidden keys at -inf."""
    if HIDING_LEVEL is None:
        masked = tl.where(entries != 0, scores, -float("inf"))
    else:
        bias = entries.to(tl.float32)
        masked = tl.where(bias <= HIDING_LEVEL, -float("inf"), scores + bias * (1 / scale))
    return masked


@triton.jit
def power_log(log2_x: Value, q: Value) -> Value:
    """(x^(q-1) - 1) / (q - 1) by its series, for q near 1 and any x that is not negligible."""
    t = tl.maximum(log2_x, -126.0)
    a = (q - 1) * LN2
    tail = LN2 / 6 * a * a + t * (LN2 / 24 * a * a * a + t * (LN2 / 120 * a * a * a * a))
    return t * (LN2 + t * (LN2 / 2 * a + t * tail))


@triton.jit
def term(x: Value, log2_x: Value, q: Value, NEAR: tl.constexpr) -> Value:
    """x^q, or near q = 1, (x^q - x) / (q - 1)."""
    return x * power_log(log2_x, q) if NEAR else tl.exp2(q * log2_x)


@triton.jit
def max_entropy(visible: Value, q: Value) -> Value:
    log2_even = -tl.log2(tl.maximum(visible, 2.0))
    near = tl.abs(q - 1) < NEAR_ONE
    far_form = (1 - tl.exp2((q - 1) * log2_even)) / tl.where(near, 1.0, q - 1)
    return tl.where(near, -power_log(log2_even, q), far_form)


@triton.jit
def dropout_factors(row_words: Value, key_words: Value, rate: Value) -> Value:
    """`kept(...) * survivor_scale(...)` of the dropout module."""
    mixed = (row_words ^ key_words) * MIX_FIRST
    mixed = (mixed ^ ((mixed >> 16) & 0xFFFF)) * MIX_SECOND
    threshold = tl.minimum((rate - 0.5) * 2.0**32, 2.0**31 - 128).to(tl.int32)
    return tl.where(mixed >= threshold, tl.where(rate < 1, 1 / (1 - rate), 0.0), 0.0)
