"""The forward kernel: flash attention with one more running sum."""

import triton
import triton.language as tl

from tsallis_attention.library.ops.kernels.spans import narrow
from tsallis_attention.library.ops.kernels.tiles import (
    LN2,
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
)


@triton.jit
def _scaled_total(
    total: Value, mass: Value, factor: Value, log2_factor: Value, q: Value, NEAR: tl.constexpr
) -> Value:
    """The sum of term(factor * x), from the sums of term(x) and of x."""
    if NEAR:
        scaled = factor * total + term(factor, log2_factor, q, NEAR) * (mass + (q - 1) * total)
    else:
        scaled = total * term(factor, log2_factor, q, NEAR)
    return scaled


@triton.jit(do_not_specialize=["heads", "group", "queries", "keys"])
def forward_kernel(
    query: Value, query_strides: Value,
    key: Value, key_strides: Value,
    value: Value, value_strides: Value,
    mask: Value, mask_strides: Value,
    q_pointer: Value, rate_pointer: Value, words: Value,
    scale: Value, heads: Value, group: Value, queries: Value, keys: Value,
    spans: Value, spans_strides: Value,
    output: Value, output_strides: Value,
    entropy_pointer: Value, statistics: Value,
    CAUSAL: tl.constexpr, HIDING_LEVEL: tl.constexpr,
    SIZE: tl.constexpr, VALUE_SIZE: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    """One program takes `ROWS` queries of one head through all their keys."""
    blocks = tl.cdiv(queries, ROWS)
    block, batch, head = locate(blocks, heads)
    first = (blocks - 1 - block) * ROWS  # the longest causal rows start first
    rows = first + tl.arange(0, ROWS)
    flat_rows = (batch * heads + head) * queries + rows
    query = head_start(query, query_strides, batch, head)
    key = head_start(key, key_strides, batch, head // group)
    value = head_start(value, value_strides, batch, head // group)
    query_tile = load_tokens(query, query_strides, first, queries, ROWS, SIZE)
    if mask is not None:
        mask = head_start(mask, mask_strides, batch, head)
    if words is not None:
        rate = tl.load(rate_pointer)
        row_words = tl.load(words + keys + flat_rows, rows < queries, other=0)[:, None]
    q = tl.load(q_pointer)
    to_log2 = scale * LOG2E
    # Keys before `whole` fill their tiles and precede every row, so they need no checks.
    end = tl.minimum(keys, first + ROWS) if CAUSAL else keys
    whole = (tl.minimum(keys, first) if CAUSAL else keys) // KEYS * KEYS
    begin = 0
    if mask is not None:
        begin, end = narrow(begin, end, spans, spans_strides, batch, head, first // ROWS, KEYS)
        whole = tl.maximum(begin, tl.minimum(whole, end // KEYS * KEYS))

    # q is read at run time, so the kernel holds both forms of the sum, and runs one.
    for NEAR in tl.static_range(2):
        if (tl.abs(q - 1) < NEAR_ONE) == (NEAR == 1):
            peak = tl.full([ROWS], -1e38, tl.float32)
            mass = tl.zeros([ROWS], tl.float32)
            total = tl.zeros([ROWS], tl.float32)
            visible = tl.zeros([ROWS], tl.float32)
            mixed = tl.zeros([ROWS, padded(VALUE_SIZE)], tl.float32)
            for EDGE in tl.static_range(2):
                for start in tl.range(whole if EDGE else begin, end if EDGE else whole, KEYS):
                    columns = start + tl.arange(0, KEYS)
                    key_tile = load_tokens(key, key_strides, start, keys, KEYS, SIZE)
                    scores = product(query_tile, tl.trans(key_tile))
                    if EDGE:
                        scores = tl.where(columns[None, :] < keys, scores, -float("inf"))
                        if CAUSAL:
                            seen = columns[None, :] <= rows[:, None]
                            scores = tl.where(seen, scores, -float("inf"))
                    if mask is not None:
                        at = mask_tile(mask, mask_strides, rows[:, None], columns[None, :])
                        inside = (rows[:, None] < queries) & (columns[None, :] < keys)
                        scores = apply_mask(scores, tl.load(at, inside, 0), scale, HIDING_LEVEL)
                        visible += tl.sum(tl.where(scores == -float("inf"), 0.0, 1.0), 1)

                    new_peak = tl.maximum(peak, tl.max(scores, 1))
                    log2_decay = (peak - new_peak) * to_log2
                    decay = tl.exp2(log2_decay)
                    log2_weights = (scores - new_peak[:, None]) * to_log2
                    weights = tl.exp2(log2_weights)
                    total = _scaled_total(total, mass, decay, log2_decay, q, NEAR)
                    total += tl.sum(term(weights, log2_weights, q, NEAR), 1)
                    mass = mass * decay + tl.sum(weights, 1)
                    peak = new_peak
                    if words is not None:
                        key_words = tl.load(words + columns, columns < keys, other=0)[None, :]
                        weights *= dropout_factors(row_words, key_words, rate)
                    value_tile = load_tokens(value, value_strides, start, keys, KEYS, VALUE_SIZE)
                    mixed = product(weights, value_tile, mixed * decay[:, None])

            if mask is None:
                visible += tl.minimum(rows + 1, keys) if CAUSAL else keys
            mass = tl.maximum(mass, 1.0)  # changes only rows with no visible key
            log2_mass = tl.log2(mass)
            p_total = _scaled_total(total, mass, 1 / mass, -log2_mass, q, NEAR)
            if NEAR:
                entropy = -p_total
                # log1p(x) / x, in a form whose rounding errors cancel.
                power = 1 + (q - 1) * p_total
                renyi = entropy * tl.where(power == 1, 1.0, tl.log(power) / (power - 1))
            else:
                entropy = (1 - p_total) / (q - 1)
                renyi = (q * log2_mass - tl.log2(tl.maximum(total, 1.0))) * (LN2 / (q - 1))
            entropy = tl.clamp(entropy / max_entropy(visible, q), 0.0, 1.0, tl.PropagateNan.ALL)

            destination = head_start(output, output_strides, batch, head)
            mixed = mixed * (1 / mass)[:, None]
            store_tokens(destination, output_strides, first, queries, mixed, VALUE_SIZE)
            exists = rows < queries
            plane = (tl.num_programs(0) // blocks).to(tl.int64) * queries
            tl.store(entropy_pointer + flat_rows, tl.where(visible < 2, 0.0, entropy), exists)
            tl.store(statistics + flat_rows, renyi, exists)
            tl.store(statistics + plane + flat_rows, visible, exists)
            tl.store(statistics + 2 * plane + flat_rows, peak + log2_mass / to_log2, exists)
            tl.store(statistics + 3 * plane + flat_rows, p_total, exists)
            tl.store(statistics + 4 * plane + flat_rows, peak * scale, exists)

            # The first key's score again, since picking it out would slow the loop.
            first_key = load_tokens(key, key_strides, 0, keys, 1, SIZE).to(tl.float32)
            opening = tl.sum(query_tile.to(tl.float32) * first_key, 1)
            if mask is not None:
                entries = tl.load(mask + rows.to(tl.int64) * mask_strides[2], exists, 0)
                opening = apply_mask(opening, entries, scale, HIDING_LEVEL)
            log_share = tl.minimum(opening - peak, 0.0) * scale - log2_mass * LN2
            tl.store(statistics + 5 * plane + flat_rows, log_share, exists)
