"""The backward kernels. A row's scores have the gradient `p * (d_p - offset) - pull * term(p)`."""

import triton
import triton.language as tl

from tsallis_attention.library.ops.kernels.spans import narrow
from tsallis_attention.library.ops.kernels.tiles import (
    LOG2E,
    NEAR_ONE,
    Value,
    apply_mask,
    dropout_factors,
    head_start,
    load_tokens,
    locate,
    mask_tile,
    max_entropy,
    padded,
    product,
    store_tokens,
    term,
    token_tile,
)


@triton.jit(do_not_specialize=["heads", "queries"])
def rows_kernel(
    output: Value, output_strides: Value,
    d_output: Value, d_output_strides: Value,
    d_query: Value, d_query_strides: Value,
    d_entropy: Value, d_entropy_strides: Value,
    statistics: Value, q_pointer: Value, coefficients: Value, heads: Value, queries: Value,
    SIZE: tl.constexpr, VALUE_SIZE: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Zero `d_query`, and write `[log-sum-exp, offset, pull]` for each whole block of rows."""
    blocks = tl.cdiv(queries, ROWS)
    block, batch, head = locate(blocks, heads)
    first = block * ROWS
    rows = first + tl.arange(0, ROWS)
    exists = rows < queries
    plane = (tl.num_programs(0) // blocks).to(tl.int64) * queries
    statistics += (batch * heads + head) * queries + rows
    visible = tl.load(statistics + plane, exists, other=0.0)
    lse = tl.load(statistics + 2 * plane, exists, other=float("inf"))  # p is 0 in the padding
    total = tl.load(statistics + 3 * plane, exists, other=0.0)

    q = tl.load(q_pointer)
    d_entropy = head_start(d_entropy, d_entropy_strides, batch, head)
    pull = tl.load(d_entropy + rows * d_entropy_strides[2], exists, other=0.0) * q
    pull /= tl.where(tl.abs(q - 1) < NEAR_ONE, 1.0, q - 1) * max_entropy(visible, q)
    pull = tl.where(visible < 2, 0.0, pull)
    output = head_start(output, output_strides, batch, head)
    d_output = head_start(d_output, d_output_strides, batch, head)
    mixed = load_tokens(output, output_strides, first, queries, ROWS, VALUE_SIZE)
    d_mixed = load_tokens(d_output, d_output_strides, first, queries, ROWS, VALUE_SIZE)
    offset = tl.sum(mixed.to(tl.float32) * d_mixed.to(tl.float32), 1) - pull * total

    coefficients += tl.program_id(0).to(tl.int64) * (3 * ROWS) + tl.arange(0, ROWS)
    tl.store(coefficients, lse)
    tl.store(coefficients + ROWS, offset)
    tl.store(coefficients + 2 * ROWS, pull)
    d_query = head_start(d_query, d_query_strides, batch, head)
    zeros = tl.zeros([ROWS, padded(SIZE)], tl.float32)
    store_tokens(d_query, d_query_strides, first, queries, zeros, SIZE)


@triton.jit(do_not_specialize=["heads", "group", "queries", "keys"])
def backward_kernel(
    query: Value, query_strides: Value,
    key: Value, key_strides: Value,
    value: Value, value_strides: Value,
    mask: Value, mask_strides: Value,
    q_pointer: Value, rate_pointer: Value, words: Value,
    scale: Value, heads: Value, group: Value, queries: Value, keys: Value,
    spans: Value, spans_strides: Value,
    d_output: Value, d_output_strides: Value,
    d_query: Value, d_query_strides: Value,
    d_key: Value, d_key_strides: Value,
    d_value: Value, d_value_strides: Value,
    d_mask: Value, d_mask_strides: Value,
    coefficients: Value,
    CAUSAL: tl.constexpr, HIDING_LEVEL: tl.constexpr,
    SIZE: tl.constexpr, VALUE_SIZE: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    """One program takes `KEYS` keys of one head through all their queries.

    Tiles are `[keys, rows]`. Adding to `d_query` atomically saves a second pass, and with it
    two of the four exponentials that a score would cost.
    """
    block, batch, head = locate(tl.cdiv(keys, KEYS), heads)
    first = block * KEYS
    columns = first + tl.arange(0, KEYS)
    matrix = batch * heads + head
    query = head_start(query, query_strides, batch, head)
    d_query = head_start(d_query, d_query_strides, batch, head)
    d_output = head_start(d_output, d_output_strides, batch, head)
    key = head_start(key, key_strides, batch, head // group)
    value = head_start(value, value_strides, batch, head // group)
    # Keys past the end load as zeros and so add nothing to `d_query`.
    key_tile = load_tokens(key, key_strides, first, keys, KEYS, SIZE)
    value_tile = load_tokens(value, value_strides, first, keys, KEYS, VALUE_SIZE)
    coefficients += matrix * tl.cdiv(queries, ROWS) * (3 * ROWS)
    begin, end = first // ROWS * ROWS if CAUSAL else 0, queries
    if mask is not None:
        mask = head_start(mask, mask_strides, batch, head)
        begin, end = narrow(begin, end, spans, spans_strides, batch, head, block, ROWS)
    if d_mask is not None:
        d_mask = head_start(d_mask, d_mask_strides, batch, head)
    if words is not None:
        rate = tl.load(rate_pointer)
        key_words = tl.load(words + columns, columns < keys, other=0)[:, None]
    q = tl.load(q_pointer)
    to_log2 = scale * LOG2E

    for NEAR in tl.static_range(2):
        if (tl.abs(q - 1) < NEAR_ONE) == (NEAR == 1):
            d_keys = tl.zeros([KEYS, padded(SIZE)], tl.float32)
            d_values = tl.zeros([KEYS, padded(VALUE_SIZE)], tl.float32)
            for start in tl.range(begin, end, ROWS):
                start = tl.multiple_of(start, ROWS)
                rows = start + tl.arange(0, ROWS)
                query_tile = load_tokens(query, query_strides, start, queries, ROWS, SIZE)
                d_mixed = load_tokens(d_output, d_output_strides, start, queries, ROWS, VALUE_SIZE)
                these = coefficients + 3 * start + tl.arange(0, ROWS)
                lse = tl.load(these)[None, :]
                offset = tl.load(these + ROWS)[None, :]
                pull = tl.load(these + 2 * ROWS)[None, :]

                scores = product(key_tile, tl.trans(query_tile))
                d_p = product(value_tile, tl.trans(d_mixed))
                if CAUSAL:
                    scores = tl.where(columns[:, None] <= rows[None, :], scores, -float("inf"))
                if mask is not None:
                    at = mask_tile(mask, mask_strides, rows[None, :], columns[:, None])
                    inside = (rows[None, :] < queries) & (columns[:, None] < keys)
                    scores = apply_mask(scores, tl.load(at, inside, 0), scale, HIDING_LEVEL)
                log2_p = tl.minimum((scores - lse) * to_log2, 0.0)
                p = tl.exp2(log2_p)
                dropped = p
                if words is not None:
                    row_words = tl.load(words + keys + matrix * queries + rows, rows < queries, 0)
                    factors = dropout_factors(row_words[None, :], key_words, rate)
                    dropped, d_p = p * factors, d_p * factors
                d_values = product(dropped, d_mixed, d_values)
                d_scores = p * (d_p - offset) - pull * term(p, log2_p, q, NEAR)
                if d_mask is not None:
                    at = mask_tile(d_mask, d_mask_strides, rows[None, :], columns[:, None])
                    tl.atomic_add(at, d_scores, inside, sem="relaxed")
                d_scores = d_scores.to(query_tile.dtype)
                d_keys = product(d_scores, query_tile, d_keys)
                d_queries = product(tl.trans(d_scores), key_tile) * scale
                into, exists = token_tile(d_query, d_query_strides, start, queries, ROWS, SIZE)
                tl.atomic_add(into, d_queries, exists, sem="relaxed")

            key_start = head_start(d_key, d_key_strides, batch, head)
            value_start = head_start(d_value, d_value_strides, batch, head)
            store_tokens(key_start, d_key_strides, first, keys, d_keys * scale, SIZE)
            store_tokens(value_start, d_value_strides, first, keys, d_values, VALUE_SIZE)
