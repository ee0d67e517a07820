"""The term that is added to the loss."""

import math
from collections.abc import Mapping
from types import MappingProxyType

import torch
from torch import Tensor

from tsallis_attention.library.attach.attachment import matches, select
from tsallis_attention.library.attachable import Attachable
from tsallis_attention.library.collector import Collector, Record, host_scalar
from tsallis_attention.library.ops.attention import RowEntropy
from tsallis_attention.library.reduction import REDUCTIONS, Reduction, squared_distance
from tsallis_attention.library.report import EntropyReport, Totals
from tsallis_attention.library.torch_private import in_backward, is_spent, saving_hook

Target = float | Tensor | Mapping[str, float]
USE_NON_REENTRANT = (
    "checkpoint with use_reentrant=False (Hugging Face: "
    'activation_checkpointing_kwargs={"use_reentrant": False})'
)


class TsallisPenalty(Attachable):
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
        self._step = StepCollector(q)
        super().__init__(self._step)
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
        layers = self._step.take()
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
        self._step.clear()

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


class StepCollector(Collector):
    """The records that the next `penalty()` covers: each once, current, and with its gradient."""

    needs_gradient = True

    def __init__(self, q: float | Tensor) -> None:
        super().__init__(q)
        self._records: list[Record] = []
        self._newest_with_gradient: Tensor | None = None

    def clear(self) -> None:
        self.flush()
        self._records, self._newest_with_gradient = [], None

    def take(self) -> dict[str, list[RowEntropy]]:
        """Each layer's calls, which are then forgotten."""
        self.flush()
        records = self._records
        self.clear()
        if records and not torch.compiler.is_compiling():
            records = _without_spent(records)
            if not records:
                raise RuntimeError(
                    "backward() has already freed the forward pass. Add penalty() to the loss "
                    "before calling backward()."
                )
        if records and not any(record.rows.entropy.requires_grad for record in records):
            raise RuntimeError(
                "The penalty would have no gradient: nothing that feeds the chosen layers' "
                "queries and keys requires one. Unfreeze them or choose other layers; "
                "EntropyMonitor measures without a gradient."
            )
        layers: dict[str, list[RowEntropy]] = {}
        modes: dict[str, bool] = {}
        for record in records:
            layers.setdefault(record.layer, []).append(record.rows)
            if modes.setdefault(record.layer, record.training) != record.training:
                raise RuntimeError(
                    f"{record.layer!r} has run with gradients in both train and eval mode since "
                    "the last penalty(), which would train on the evaluation's data. Evaluate "
                    "under torch.no_grad(), or call penalty.clear() afterwards. To penalise both "
                    "passes, call penalty() after each."
                )
        return layers

    def _receive(self, record: Record) -> None:
        if not torch.compiler.is_compiling():
            if in_backward():
                if saving_hook() is None:
                    raise RuntimeError(
                        f"The penalty has missed {record.layer!r}: reentrant checkpointing ran "
                        f"its forward without gradients. Instead, {USE_NON_REENTRANT}."
                    )
                return
            if self._newest_with_gradient is not None and is_spent(self._newest_with_gradient):
                # A step has ended without penalty(), as in a warm-up.
                self._records = [old for old in self._records if _can_learn(old)]
                self._newest_with_gradient = None
            if record.rows.entropy.requires_grad:
                self._newest_with_gradient = record.rows.entropy
        self._records.append(record)


def _can_learn(record: Record) -> bool:
    return record.rows.entropy.requires_grad and not is_spent(record.rows.entropy)


def _without_spent(records: list[Record]) -> list[Record]:
    """A frozen layer has no graph to be freed, so it goes with the spent records that follow."""
    spent = [i for i, record in enumerate(records) if is_spent(record.rows.entropy)]
    end = spent[-1] + 1 if spent else 0
    return [record for record in records[:end] if _can_learn(record)] + records[end:]
