"""How many seeds it takes to detect a gain."""

import math
from bisect import bisect_left

from scipy import stats

MOST_SEEDS = 100_000
LARGEST_SHIFT = 1e6  # SciPy sums a series whose length grows with it


def seeds_needed(gain: float, spread: float, alpha: float, power: float) -> int | None:
    """The fewest seeds on which the two-sided paired t-test detects `gain` with chance `power`.

    `spread` is the standard deviation of the differences. None means over MOST_SEEDS.
    """

    def is_enough(seeds: int) -> bool:
        # By the square of t, since the far tail of SciPy's noncentral t can be NaN.
        critical, shift = stats.f.isf(alpha, 1, seeds - 1), seeds * (gain / spread) ** 2
        return bool(stats.ncf.sf(critical, 1, seeds - 1, min(shift, LARGEST_SHIFT)) >= power)

    # A z-test needs a few seeds fewer than a t-test.
    by_z = ((stats.norm.isf(alpha / 2) + stats.norm.ppf(power)) * spread / gain) ** 2
    if by_z > MOST_SEEDS:
        return None
    upper = max(2, math.ceil(by_z))
    while not is_enough(upper):
        upper *= 2
    return 2 + bisect_left(range(2, upper), True, key=is_enough)
