"""One model's attention over a few images. Importing this does not import torch."""

from dataclasses import dataclass

import numpy as np


class NoMap(Exception):
    """The message says why a model's attention cannot be laid over its image."""


@dataclass(frozen=True)
class Attention:
    """The last layer's weights, averaged over heads and over the queries that are classified."""

    patches: np.ndarray  # [images, rows, columns]; 1 is what even attention gives
    effective_keys: np.ndarray  # [images], at q = 1
    keys: int
