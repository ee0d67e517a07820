"""Holm's correction for several comparisons."""

from collections.abc import Sequence

import numpy as np


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusted p-values, in the order given. A test that could not be made counts, as p = 1."""
    raw = np.array([1.0 if p is None else p for p in p_values])
    order = np.argsort(raw)
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return [None if p is None else float(a) for p, a in zip(p_values, adjusted, strict=True)]
