"""Which part of a mask shows anything, so that the other kernels can skip the rest."""

import triton
import triton.language as tl

from tsallis_attention.library.ops.kernels.tiles import (
    Value,
    apply_mask,
    head_start,
    locate,
    mask_tile,
)

STEP = tl.constexpr(128)


@triton.jit(do_not_specialize=["heads", "rows", "stretch"])
def spans_kernel(
    mask: Value, mask_strides: Value, spans: Value,
    heads: Value, rows: Value, columns: Value, stretch: Value,
    HIDING_LEVEL: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Write where the visible columns of each `ROWS` rows begin and end, times `stretch`."""
    block, batch, head = locate(tl.cdiv(rows, ROWS), heads)
    mask = head_start(mask, mask_strides, batch, head)
    these = block * ROWS + tl.arange(0, ROWS)[:, None]
    begin, end = tl.zeros([ROWS, STEP], tl.int32) + columns, tl.zeros([ROWS, STEP], tl.int32)
    for start in tl.range(0, columns, STEP):
        those = start + tl.arange(0, STEP)[None, :]
        inside = (these < rows) & (those < columns)
        entries = tl.load(mask_tile(mask, mask_strides, these, those), inside, 0)
        shown = inside & (apply_mask(0.0, entries, 1.0, HIDING_LEVEL) != -float("inf"))
        begin, end = (
            tl.where(shown, tl.minimum(begin, those), begin),
            tl.where(shown, those + 1, end),
        )
    tl.store(spans + 2 * tl.program_id(0), tl.min(begin) * stretch)
    tl.store(spans + 2 * tl.program_id(0) + 1, tl.max(end) * stretch)


@triton.jit
def narrow(
    begin: Value,
    end: Value,
    spans: Value,
    strides: Value,
    batch: Value,
    head: Value,
    block: Value,
    TILE: tl.constexpr,
) -> Value:
    """The part of a block's loop that its span leaves. It still begins at a whole tile."""
    span = head_start(spans, strides, batch, head) + block * strides[2]
    return tl.maximum(begin, tl.load(span)) // TILE * TILE, tl.minimum(end, tl.load(span + 1))
