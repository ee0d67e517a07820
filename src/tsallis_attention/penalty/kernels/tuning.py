"""Tile sizes. A table and not an autotuner, so that results never depend on timings."""

from typing import NamedTuple

from tsallis_attention.penalty.problem import Problem


class Tiling(NamedTuple):
    ROWS: int
    KEYS: int
    num_warps: int
    num_stages: int


# By the largest head size: the forward's tiling, then the backward's. Each fits in the 99 KiB of
# shared memory that the smallest supported GPUs have.
HALF_PRECISION = {
    32: (Tiling(64, 64, 4, 3), Tiling(16, 128, 4, 3)),
    64: (Tiling(64, 64, 4, 3), Tiling(64, 64, 4, 3)),
    128: (Tiling(64, 64, 4, 2), Tiling(32, 64, 4, 3)),
    256: (Tiling(32, 32, 4, 2), Tiling(16, 32, 4, 1)),
}
SINGLE_PRECISION = {
    32: (Tiling(64, 32, 4, 2), Tiling(16, 64, 4, 2)),
    64: (Tiling(64, 32, 4, 2), Tiling(16, 32, 4, 2)),
    128: (Tiling(32, 32, 4, 1), Tiling(16, 16, 4, 1)),
}


def tilings(problem: Problem) -> tuple[Tiling, Tiling]:
    table = SINGLE_PRECISION if problem.query.element_size() == 4 else HALF_PRECISION
    return next(pair for most, pair in table.items() if problem.head_size <= most)
