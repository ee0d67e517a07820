"""The paired permutation test, which assumes no distribution."""

from collections.abc import Sequence

import numpy as np


def permutation_p(gains: Sequence[int]) -> float:
    """The two-sided p over all 2^n ways to swap the arms within a seed.

    `gains` are counts of images, so the distribution of their sum is one short convolution a
    seed, and p is exact for any number of seeds.
    """
    ahead, behind = sum(g for g in gains if g > 0), -sum(g for g in gains if g < 0)
    # chance[k]: that the gains which get a minus sign add up to k. The lower tail is enough.
    chance = np.zeros(min(ahead, behind) + 1)
    chance[0] = 1
    for size in map(abs, gains):
        if size:
            chance[size:] = chance[size:] + chance[:-size]
            chance /= 2
    return min(1.0, 2 * float(chance.sum()))
