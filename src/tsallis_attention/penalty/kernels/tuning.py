"""Tile sizes. A table and not an autotuner, so that results never depend on timings."""

from typing import NamedTuple

from tsallis_attention.penalty.problem import Problem


class Tiling(NamedTuple):
    ROWS: int
    KEYS: int
    num_warps: int
    num_stages: int


# By the most bytes in one token of one head: the forward's tiling, then the backward's.
TILINGS = {
    64: (Tiling(64, 64, 4, 3), Tiling(64, 64, 4, 2)),
    128: (Tiling(64, 64, 4, 3), Tiling(64, 64, 4, 2)),
    256: (Tiling(64, 32, 4, 2), Tiling(32, 64, 4, 2)),
    512: (Tiling(32, 32, 4, 2), Tiling(32, 32, 4, 1)),
    1024: (Tiling(16, 16, 4, 1), Tiling(16, 16, 4, 1)),
}


def tilings(problem: Problem) -> tuple[Tiling, Tiling]:
    size = max(problem.query.shape[3], problem.value.shape[3])
    needed = size * problem.query.element_size()
    return next(pair for most, pair in TILINGS.items() if needed <= most)
