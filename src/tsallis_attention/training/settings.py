"""All that a run is told. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from tsallis_attention.models.architecture import Architecture, OwnModel, architecture_from_dict

Precision = Literal["fp32", "bf16", "fp16"]
DeviceKind = Literal["cpu", "cuda", "mps"]

SHANNON_BAND = (0.95, 1.05)


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """What a search may tune. A weight of 0 trains with no penalty."""

    lr: float
    batch_size: int
    weight_decay: float = 0.0
    dropout: float = 0.0
    tsallis_q: float = 1.0
    entropy_target: float = 0.0
    penalty_weight: float = 0.0
    reduction: Literal["global", "layer", "head", "row"] = "global"
    label_smoothing: float = 0.0
    qk_norm: bool = False


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    flip: bool = False
    crop: float = 0.0  # the largest shift, as a share of the side, up to 0.5
    mixup: float = 0.0  # the Beta distribution's alpha


@dataclass(frozen=True, kw_only=True)
class Numerics:
    """Choices that change a run's last digits, so that a study makes them once."""

    device: DeviceKind
    precision: Precision
    compile: bool
    threads: int


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    architecture: Architecture | OwnModel
    hyperparameters: Hyperparameters
    numerics: Numerics
    max_epochs: int
    patience: int
    shannon_band: bool
    seed: int
    augmentation: Augmentation = Augmentation()

    @property
    def q(self) -> float:
        """The q in force: the paper takes Shannon's entropy for any q near 1."""
        q = self.hyperparameters.tsallis_q
        return 1.0 if self.shannon_band and SHANNON_BAND[0] <= q <= SHANNON_BAND[1] else q

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        nested: dict[str, Any] = {
            "architecture": architecture_from_dict(fields["architecture"]),
            "augmentation": Augmentation(**fields.get("augmentation", {})),
            "hyperparameters": Hyperparameters(**fields["hyperparameters"]),
            "numerics": Numerics(**fields["numerics"]),
        }
        return cls(**fields | nested)
