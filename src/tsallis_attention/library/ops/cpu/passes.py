"""The forward and the backward kernel. What is done once a row is left to `ops/rows.py`."""

import math
from typing import Any

from tsallis_attention.library.ops.cpu.language import (
    FLOAT,
    Array,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    when,
)
from tsallis_attention.library.ops.cpu.tiles import (
    KEYS,
    SUMS,
    Head,
    Settings,
    add_to,
    copy,
    fill,
    from_row,
    multiply,
    scatter,
    transposed,
)

LOWEST = -3.4e38  # finite, so that a row with no visible key has no NaN


def scratch_size(settings: Settings, keys: int) -> int:
    """Floats a thread, enough for either kernel."""
    rows, width = settings.rows, settings.width
    return (keys + SUMS) * (4 * width + rows) + rows * (5 * width + 2 * KEYS + 5)


def forward_kernel(
    settings: Settings, task: Value, thread: Value, output: Array, sums: Array, *inputs: Any
) -> None:
    """A block's scores are all kept, so their peak is known before any is exponentiated."""
    head, lanes, size = Head(settings, task, thread, *inputs), settings.lanes, settings.value_size
    scores, mixed = (head.take(n, settings.rows) for n in (head.keys + SUMS, settings.width))
    running = head.take(5, settings.rows)
    mass, visible, total, peak, first = (running[n] for n in range(5))
    for block in head.blocks():
        fill(mixed, settings.width, settings.rows)
        for n, number in enumerate([0.0, 0.0, 0.0, LOWEST, -math.inf]):
            running[n].store(constant(number, settings.rows))
        for start, count in block.tiles():
            tile, (shows, masked) = from_row(scores, start), block.survey(start)
            with when(shows):
                block.score(tile, start, count, masked, visible)
                with when(start.equals(0)):
                    first.store(tile.load(settings.rows))
                highest = Variable(peak.load(settings.rows))
                for key in loop(count):
                    highest.value = maximum(highest.value, tile[key].load(settings.rows))
                peak.store(highest.value)
                add_to(visible, constant(0.0, settings.rows) + count.to(FLOAT, "sitofp"))

        for start, count in block.tiles():
            tile = from_row(scores, start)
            with when(block.survey(start)[0]):
                for at, rows in block.vectors():
                    top, drop = peak[at].load(lanes), block.dropout(rows)
                    tile_mass, tile_total = (Variable(constant(0.0, lanes)) for _ in range(2))
                    for key in loop(count):
                        weights, terms = head.exponentiate(tile[key, at].load(lanes) - top)
                        tile_mass.value += weights
                        tile_total.value += terms
                        tile[key, at].store(drop(weights, start + key))
                    add_to(mass[at], tile_mass.value)
                    add_to(total[at], tile_total.value)
                values = transposed(from_row(head.value, start))
                multiply(mixed, values, tile, size, count, lanes, add=True)

        for at, rows in block.vectors():
            # The top key has weight 1, so this changes only rows with no visible key.
            mass[at].store(divisor := maximum(mass[at].load(lanes), 1))
            share = constant(1.0) / divisor
            for column in loop(size):
                scatter(output[head.place], rows, mixed[column, at].load(lanes) * share, column)
            for n, place in enumerate((0, 1, 3, 4, 5)):  # as `rows.finish` reads them
                scatter(sums[place, *head.place], rows, running[n, at].load(lanes))


def backward_kernel(
    settings: Settings,
    task: Value,
    thread: Value,
    d_output: Array,
    coefficients: Array,
    d_query: Array,
    d_key: Array,
    d_value: Array,
    *inputs: Any,
) -> None:
    """The scores' gradient is `p * (d_p - offset) - pull * term(p)`."""
    head, (lanes, size, value_size, *_) = Head(settings, task, thread, *inputs), settings
    width, d_output = settings.width, d_output[head.place]
    d_keys, d_values = (head.take(head.keys + SUMS, width) for _ in range(2))
    queries, d_mixed = (head.take(settings.rows, width) for _ in range(2))
    d_mixed_tile, d_queries = (head.take(width, settings.rows) for _ in range(2))
    tile, d_tile, of_rows = (head.take(n, settings.rows) for n in (KEYS, KEYS, 3))
    fill(d_keys, 2 * (head.keys + SUMS), width)  # and `d_values`, which follows it
    for block in head.blocks():
        copy(from_row(head.query, block.first), queries, block.count, size)
        copy(from_row(d_output, block.first), d_mixed, block.count, value_size)
        block.transpose(d_output, d_mixed_tile, value_size)
        block.transpose(coefficients[head.place], of_rows, 3)
        fill(d_queries, width, settings.rows)
        for start, count in block.tiles():
            shows, masked = block.survey(start)
            with when(shows):
                block.score(tile, start, count, masked)
                multiply(
                    d_tile, from_row(head.value, start), d_mixed_tile, count, value_size, lanes
                )
                for at, rows in block.vectors():
                    lse, offset, pull = (of_rows[n, at].load(lanes) for n in range(3))
                    drop = block.dropout(rows)
                    for key in loop(count):
                        p, terms = head.exponentiate(minimum(tile[key, at].load(lanes) - lse, 0))
                        d_p = drop(d_tile[key, at].load(lanes), start + key)
                        d_tile[key, at].store(p * (d_p - offset) - pull * terms)
                        tile[key, at].store(drop(p, start + key))
                keys = transposed(from_row(head.key, start))
                multiply(d_queries, keys, d_tile, size, count, lanes, add=True)
                # Only the last key's tile has a count that six does not divide.
                for out, left, right, columns in (
                    (d_keys, d_tile, queries, size),
                    (d_values, tile, d_mixed, value_size),
                ):
                    for at in loop(columns, 2 * lanes):
                        into, part = from_row(out, (start, at)), from_row(right, (0, at))
                        multiply(into, left, part, count, block.count, lanes, 2, add=True)
        for at, rows in block.vectors():
            for column in loop(size):
                gradient = d_queries[column, at].load(lanes) * head.scale
                scatter(d_query[head.place], rows, gradient, column)
    copy(d_keys, d_key[head.part, *head.place], head.keys, size, head.scale)
    copy(d_values, d_value[head.part, *head.place], head.keys, value_size)
