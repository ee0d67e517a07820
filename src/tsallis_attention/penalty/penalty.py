"""The term that is added to the loss."""

import math

import torch
from torch import Tensor

from tsallis_attention.penalty.attention import RowEntropy
from tsallis_attention.penalty.entropy import check_q
from tsallis_attention.penalty.reduction import REDUCTIONS, Reduction, squared_distance


class TsallisPenalty:
    """`weight * (entropy - target)^2`, over the attention rows recorded since the last call."""

    def __init__(
        self,
        q: float | Tensor = 1.5,
        target: float | Tensor = 0.9,
        weight: float | Tensor = 50.0,
        reduction: Reduction = "global",
    ) -> None:
        check_q(float(q))
        if not 0 <= target <= 1:
            raise ValueError(f"target is a normalised entropy, from 0 to 1; got {target}")
        if not 0 <= weight < math.inf:
            raise ValueError(f"weight must be finite and not negative; got {weight}")
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}; got {reduction!r}")
        self.q, self.target, self.weight, self.reduction = q, target, weight, reduction
        self._layers: dict[str, list[RowEntropy]] = {}

    def record(self, layer: str, rows: RowEntropy) -> None:
        """Count the rows of one call of `attend` towards the next penalty."""
        if torch.is_grad_enabled():
            self._layers.setdefault(layer, []).append(rows)

    def __call__(self) -> Tensor:
        """The penalty of the forward passes made with gradients since the last call."""
        layers, self._layers = self._layers, {}
        if not layers:
            raise RuntimeError("no forward pass with gradients has run since the last penalty()")
        distance = squared_distance(layers, torch.as_tensor(self.target), self.reduction)
        return distance * self.weight
