"""Steps that the forward and backward kernels share.

A tile is `[keys, rows]`, with a vector's lanes along the rows. So no sum ever crosses lanes, and a
product only spreads one number over a vector. Scores are in base 2.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from tsallis_attention.library.ops.cpu.language import (
    FLOAT,
    WORD,
    Array,
    Operand,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    multiply_add,
    vector,
    when,
    where,
)
from tsallis_attention.library.ops.dropout import MIX_FIRST, MIX_SECOND
from tsallis_attention.library.ops.rows import LN2

# Three vectors by four, or two by six, fill twelve of AVX2's sixteen registers.
ROW_VECTORS, SUMS = 3, 12
KEYS = 48  # of a tile, which then stays in the first cache
FLOOR = -63.0  # smaller weights count as 0: their products would be subnormal, which is very slow
# Of (2^x - 1) / x on [-1/2, 1/2], fitted for the least worst relative error, which is 1e-7.
EXP2 = [0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272]
ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a float's exponent in the low bits


class Settings(NamedTuple):
    """What a kernel is compiled for."""

    lanes: int
    size: int
    value_size: int
    near_one: bool
    causal: bool

    @property
    def rows(self) -> int:
        return ROW_VECTORS * self.lanes

    @property
    def width(self) -> int:
        """Of a token in scratch memory: whole pairs of vectors."""
        return -(-max(self.size, self.value_size) // (2 * self.lanes)) * 2 * self.lanes


class Head:
    """One task: every `parts`-th block of rows of one head. It hands out the thread's scratch."""

    def __init__(self, settings: Settings, task: Value, thread: Value, *inputs: Any) -> None:
        query, key, value, mask, words, scratch, self.parts, *numbers = inputs
        self.q, self.scale, self.hiding_level, self.least_kept, self.survivor_scale = numbers
        self.settings, self._scratch = settings, scratch[thread]
        (_, heads, self.queries, _), (_, key_heads, self.keys, _) = query.shape, key.shape
        matrix, self.part = task // self.parts, task % self.parts
        self.place = batch, head = matrix // heads, matrix % heads
        self.query, self.mask = query[self.place], None if mask is None else mask[self.place]
        self.key_words, self.first_row_word = words, self.keys + matrix * self.queries
        shared = batch, head // (heads // key_heads)
        self.key, self.value = (self.take(self.keys + SUMS, settings.width) for _ in range(2))
        copy(key[shared], self.key, self.keys, settings.size)
        copy(value[shared], self.value, self.keys, settings.value_size)
        self.query_tile = self.take(settings.width, settings.rows)

    def take(self, length: Operand, width: int) -> Array:
        matrix = Array(self._scratch.address, FLOAT, [width, 1])
        self._scratch = matrix[length]
        return matrix

    def blocks(self) -> Iterator["Block"]:
        rows = self.settings.rows
        for first in loop(self.queries, self.parts * rows, self.part * rows):
            block = Block(self, first)
            block.transpose(self.query, self.query_tile, self.settings.size, self.scale * (1 / LN2))
            yield block

    def exponentiate(self, log2_x: Value) -> tuple[Value, Value]:
        """x and term(x), which `Forward` defines."""
        x = exp2(log2_x)
        if not self.settings.near_one:
            return x, exp2(log2_x * self.q)
        log_x = maximum(log2_x, FLOOR) * LN2
        series = [1 / math.factorial(n) for n in range(1, 6)]  # of expm1(y) / y
        return x, x * log_x * polynomial(log_x * (self.q - 1), series)


class Block:
    """Three vectors of rows. Lanes past the end repeat the last row, so no access needs a check."""

    def __init__(self, head: Head, first: Value) -> None:
        self.head, self.first, self.settings = head, first, head.settings
        self.count = minimum(head.queries - first, self.settings.rows)
        self.end = (
            minimum(head.keys, first + self.settings.rows) if self.settings.causal else head.keys
        )

    def vectors(self) -> Iterator[tuple[Value, list[Value]]]:
        """Each one's place in a tile's row, and its queries."""
        lanes = self.settings.lanes
        for at in loop(self.count, lanes):
            yield at, [self.first + minimum(at + lane, self.count - 1) for lane in range(lanes)]

    def tiles(self) -> Iterator[tuple[Value, Value]]:
        """Each one's first key and number of keys."""
        for start in loop(self.end, KEYS):
            yield start, minimum(self.end - start, KEYS)

    def transpose(self, tokens: Array, tile: Array, size: int, factor: Operand = 1.0) -> None:
        for at, rows in self.vectors():
            for column in loop(size):
                tile[column, at].store(gather(tokens, rows, column) * factor)

    def survey(self, start: Value) -> tuple[Value, Value]:
        """Whether the mask may show any of this tile, and whether it may change any of it."""
        head = self.head
        if head.mask is None:
            return constant(1) > 0, constant(0) > 0
        row_step, key_step = (constant(0) + step for step in head.mask.strides)
        loads_whole = (head.keys >= KEYS) & key_step.equals(1)
        shows, changes = (Variable(~loads_whole) for _ in range(2))
        with when(loads_whole):
            for row in loop(where(row_step > 0, self.count, 1)):
                entries = head.mask[self.first + row, minimum(start, head.keys - KEYS)].load(KEYS)
                hidden = self._hidden(entries)
                shows.value |= (~hidden).any()
                changes.value |= (~entries.equals(0) if entries.element == FLOAT else hidden).any()
        return shows.value, changes.value

    def score(
        self, tile: Array, start: Value, count: Value, masked: Value, visible: Array | None = None
    ) -> None:
        """Fill a tile with scores, hidden keys at -inf. Take those keys off `visible`."""
        head, (lanes, size, _, _, causal) = self.head, self.settings
        multiply(tile, from_row(head.key, start), head.query_tile, count, size, lanes)
        if head.mask is None and not causal:
            return
        with when(masked | (start + count > self.first + 1) if causal else masked):
            for at, rows in self.vectors():
                lost = Variable(constant(0.0, lanes))
                places = vector([row.to(WORD, "trunc") for row in rows])
                for key in loop(count):
                    scores, hiding = tile[key, at].load(lanes), []
                    if causal:
                        hiding.append(places < (start + key).to(WORD, "trunc"))
                    if head.mask is not None:
                        entries = gather(head.mask, rows, start + key)
                        hiding.append(self._hidden(entries))
                        if entries.element == FLOAT:
                            scores = multiply_add(entries, 1 / LN2, scores)
                    hidden = reduce(or_, hiding)
                    tile[key, at].store(where(hidden, constant(-math.inf), scores))
                    lost.value += where(hidden, constant(-1.0), 0)
                if visible is not None:
                    add_to(visible[at], lost.value)

    def dropout(self, rows: list[Value]) -> Callable[[Value, Value], Value]:
        """Applies `kept(...) * survivor_scale(...)` of the dropout module to one key's weights."""
        head, words = self.head, self.head.key_words
        if words is None:
            return lambda weights, key: weights
        row_words = gather(words, [head.first_row_word + row for row in rows])

        def drop(weights: Value, key: Value) -> Value:
            mixed = (row_words ^ words[key].load()) * MIX_FIRST
            mixed = (mixed ^ ((mixed >> 16) & 0xFFFF)) * MIX_SECOND
            is_kept = mixed >= head.least_kept.to(WORD, "trunc")
            return where(is_kept, weights * head.survivor_scale, 0)

        return drop

    def _hidden(self, entries: Value) -> Value:
        return entries <= self.head.hiding_level if entries.element == FLOAT else entries.equals(0)


def multiply(
    out: Array,
    left: Array,
    right: Array,
    height: Operand,
    depth: Operand,
    lanes: int,
    vectors: int = ROW_VECTORS,
    add: bool = False,
) -> None:
    """`left @ right` for `vectors` of its columns. It runs up to five rows past `height`."""
    places = [(row, lanes * at) for row in range(SUMS // vectors) for at in range(vectors)]
    for top in loop(height, SUMS // vectors):
        sums = {place: Variable(constant(0.0, lanes)) for place in places}
        for inner in loop(depth):
            for (row, at), total in sums.items():
                factors = left[top + row, inner].load(), right[inner, at].load(lanes)
                total.value = multiply_add(*factors, total.value)
        for (row, at), total in sums.items():
            (add_to if add else Array.store)(out[top + row, at], total.value)


def exp2(x: Value) -> Value:
    shifted = x + ROUNDER
    power = (shifted.to(WORD) << 23).to(FLOAT) * polynomial(x - (shifted - ROUNDER), [1, *EXP2])
    return where(x < FLOOR, 0, power)


def polynomial(x: Value, coefficients: list[float]) -> Value:
    *lower, highest = coefficients
    return reduce(lambda total, each: multiply_add(total, x, each), lower[::-1], constant(highest))


def from_row(matrix: Array, row: Operand | tuple[Operand, Operand]) -> Array:
    return replace(matrix, address=matrix[row].address)


def transposed(matrix: Array) -> Array:
    return replace(matrix, strides=matrix.strides[::-1])


def gather(array: Array, rows: list[Value], column: Operand = 0) -> Value:
    return vector([array[row, column].load() for row in rows])


def scatter(array: Array, rows: list[Value], values: Value, column: Operand = 0) -> None:
    for lane, row in enumerate(rows):
        array[row, column].store(values.lane(lane))


def add_to(array: Array, values: Value) -> None:
    array.store(array.load(values.lanes) + values)


def copy(source: Array, target: Array, count: Value, size: int, factor: Operand = 1.0) -> None:
    for row in loop(count):
        target[row].store(source[row].load(size) * factor)


def fill(matrix: Array, count: Operand, size: int, number: float = 0.0) -> None:
    for row in loop(count):
        matrix[row].store(constant(number, size))
