"""The interval of a gain that would hold for other seeds and other scoring images.

Every seed is scored on the same images, so the luck of those images does not average out over
seeds, and the t-test cannot see it. The gain is a mean, so the variance that resampling gives it
has a closed form: no draws are made, and there is no Monte Carlo error.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

SMALLEST_P = 1e-100


@dataclass(frozen=True)
class Resampled:
    gain: float
    seeds: int
    images: int
    # Variances of the gain: over resampled seeds, over resampled images, and the part that both
    # hold, which is the chance of one run on one image.
    over_seeds: float
    over_images: float
    shared: float

    @classmethod
    def of(cls, gains: np.ndarray) -> Self:
        """`gains[seed, image]` is 1 where only the variant is right, -1 where only the other is."""
        seeds, images = gains.shape
        gain = float(gains.mean())
        by_seed, by_image = float(gains.mean(1).var()), float(gains.mean(0).var())
        rest = np.count_nonzero(gains) / gains.size - gain**2 - by_seed - by_image
        return cls(
            gain=gain,
            seeds=seeds,
            images=images,
            over_seeds=by_seed / (seeds - 1),
            over_images=by_image / (images - 1),
            shared=max(0.0, float(rest)) / ((seeds - 1) * (images - 1)),
        )

    def margin(self, alpha: float) -> float:
        """Half the interval's width.

        Each variance is weighed by its own t quantile (Banerjee's interval), which keeps the
        level with as few as two seeds, where a bootstrap's percentiles are far too narrow.
        """
        t_seeds, t_images = special.stdtrit([self.seeds - 1, self.images - 1], alpha / 2) ** 2
        # A few seeds can agree by luck more closely than the shared part allows.
        of_runs = max(t_seeds * self.over_seeds, t_images * self.shared)
        return math.sqrt(of_runs + t_images * max(0, self.over_images - self.shared))

    @property
    def p_value(self) -> float:
        """The alpha at which the interval ends at zero."""

        def excess(log_alpha: float) -> float:
            return self.margin(math.exp(log_alpha)) - abs(self.gain)

        if excess(0) >= 0:
            return 1.0
        if excess(math.log(SMALLEST_P)) <= 0:
            return SMALLEST_P
        return math.exp(optimize.bisect(excess, math.log(SMALLEST_P), 0))
