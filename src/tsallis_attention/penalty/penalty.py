"""The term that is added to the loss."""

import math
from collections.abc import Mapping
from types import MappingProxyType

import torch
from torch import Tensor

from tsallis_attention.penalty.attention import RowEntropy
from tsallis_attention.penalty.channel import host_scalar
from tsallis_attention.penalty.listener import Listener
from tsallis_attention.penalty.names import matches, select
from tsallis_attention.penalty.pending import USE_NON_REENTRANT, Pending
from tsallis_attention.penalty.reduction import REDUCTIONS, Reduction, squared_distance
from tsallis_attention.penalty.report import EntropyReport, Totals

Target = float | Tensor | Mapping[str, float]


class TsallisPenalty(Listener):
    """`weight * (h - target)^2`, where h is the normalised Tsallis entropy of attention rows.

        penalty = TsallisPenalty(q=1.5, target=0.9, weight=50).attach(model)
        loss = criterion(model(x), y) + penalty()

    `target` runs from 0 (one key) to 1 (all keys evenly), and may map layer names to a target
    each. `reduction` is what is averaged before the square: everything ("global"), each "layer",
    each "head", or nothing ("row"). It defaults to "global", or "layer" with a target per layer.
    `q`, `target` and `weight` may be assigned between steps, and that recompiles nothing.
    """

    def __init__(
        self,
        q: float | Tensor = 1.5,
        target: Target = 0.9,
        weight: float | Tensor = 50.0,
        reduction: Reduction | None = None,
    ) -> None:
        self._pending = Pending()
        super().__init__(q, self._pending, needs_gradient=True)
        if reduction is not None and reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}, not {reduction!r}")
        self._reduction = reduction
        self.target = target
        self.weight = weight
        self._last: dict[str, list[RowEntropy]] = {}

    @property
    def reduction(self) -> Reduction:
        return self._reduction or ("layer" if isinstance(self._target_scalar, dict) else "global")

    @property
    def target(self) -> Target:
        # Read-only, since an edit in place would not reach the tensors below.
        return MappingProxyType(self._target) if isinstance(self._target, dict) else self._target

    @target.setter
    def target(self, target: Target) -> None:
        self._target: Target
        self._target_scalar: Tensor | dict[str, Tensor]
        if not isinstance(target, Mapping):
            self._target_scalar, self._target = _checked_target(target), target
        elif self._reduction == "global":
            raise ValueError(
                'reduction="global" averages over layers, so it takes one target. '
                'With a target per layer use "layer", "head" or "row".'
            )
        else:
            self._target_scalar = {name: _checked_target(one) for name, one in target.items()}
            self._target = dict(target)

    @property
    def weight(self) -> float | Tensor:
        return self._weight

    @weight.setter
    def weight(self, weight: float | Tensor) -> None:
        if not 0 <= weight < math.inf:
            raise ValueError(f"weight must be finite and not negative, not {weight}")
        self._weight, self._weight_scalar = weight, host_scalar(weight)

    def __call__(self) -> Tensor:
        """The penalty of the forward passes made with gradients since the last call."""
        if not torch.is_grad_enabled():
            raise RuntimeError(
                "penalty() was called with gradients off. Add it to the loss only when training; "
                "penalty.report() and EntropyMonitor give the entropy without a gradient."
            )
        layers = self._pending.take()
        if not layers:
            raise RuntimeError(
                "No forward pass has run with gradients since the last penalty(). "
                f"{self._why_nothing()} If the model uses checkpointing, {USE_NON_REENTRANT}."
            )
        self._last = {
            name: [RowEntropy(rows.entropy.detach(), *rows[1:]) for rows in calls]
            for name, calls in layers.items()
        }
        target = self._target_scalar
        if isinstance(target, dict):
            target = {name: _target_of(name, target) for name in layers}
        distance = squared_distance(layers, target, self.reduction)
        return distance * self._weight_scalar.to(distance.dtype)

    def clear(self) -> None:
        """Forget the forward passes made since the last call."""
        self._pending.clear()

    def report(self) -> EntropyReport:
        """The entropy per layer and head that the last `penalty()` was computed from."""
        if not self._last:
            raise RuntimeError("There is nothing to report until penalty() has been called.")
        return EntropyReport({name: Totals.of(*calls) for name, calls in self._last.items()})

    def _check_names(self, module_names: list[str]) -> None:
        if isinstance(self._target, dict):
            select(module_names, [name.partition(":")[0] for name in self._target], "target")

    def __repr__(self) -> str:
        return (
            f"TsallisPenalty(q={self.q}, target={self._target}, weight={self.weight}, "
            f"reduction={self.reduction!r})"
        )


def _checked_target(target: float | Tensor) -> Tensor:
    if not 0 <= target <= 1:
        raise ValueError(f"target is a normalised entropy, from 0 to 1, not {target}")
    return host_scalar(target)


def _target_of(layer: str, targets: dict[str, Tensor]) -> Tensor:
    """The target under the layer's own name, or else under the longest pattern that matches."""
    if layer in targets:
        return targets[layer]
    patterns = [pattern for pattern in targets if matches(layer, pattern)]
    if not patterns:
        raise ValueError(
            f'target has no entry for the layer {layer!r}. Add one ("*" stands for all other '
            "layers), or leave the layer out with attach(model, exclude=...)."
        )
    return targets[max(patterns, key=len)]
