"""One measure by epoch, over seeds that stop at different epochs."""

from typing import NamedTuple

import numpy as np

from tsallis_attention.training.record import RunRecord


class Band(NamedTuple):
    """A measure that has a value for each layer gives `[epochs, layers]`."""

    epochs: np.ndarray
    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


def over_seeds(runs: list[RunRecord], measure: str) -> Band:
    """It ends when over half of the runs have stopped: the last few would not stand for the arm."""
    lengths = sorted(len(run.epochs) for run in runs if run.epochs)
    values = [
        [getattr(run.epochs[index], measure) for run in runs if index < len(run.epochs)]
        for index in range(lengths[len(lengths) // 2] if lengths else 0)
    ]
    low, mean, high = (np.array([f(v, axis=0) for v in values]) for f in (np.min, np.mean, np.max))
    return Band(np.arange(1, len(values) + 1), low, mean, high)


def marker_for(band: Band) -> str:
    """A line through one epoch would be invisible."""
    return "o" if len(band.epochs) == 1 else ""
