"""What the driver and its workers say to each other. Importing this does not import torch."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from tsallis_attention.pipeline.runs.pruning import Pruner
from tsallis_attention.training.identity import run_key
from tsallis_attention.training.record import Origin, RunRecord
from tsallis_attention.training.settings import Numerics, RunSettings


@dataclass(frozen=True)
class Platform:
    """What all the runs of one study have in common."""

    numerics: Numerics
    origin: Origin

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        return cls(record.settings.numerics, record.origin)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(Numerics(**fields["numerics"]), Origin(**fields["origin"]))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        numerics = self.numerics
        compiled = ", compiled" if numerics.compile else ""
        return f"{numerics.device} ({numerics.precision}{compiled}, torch {self.origin.torch})"


@dataclass(frozen=True)
class Job:
    label: str
    settings: RunSettings
    origin: Origin
    keep_weights: bool = False
    pruner: Pruner | None = None

    @property
    def key(self) -> str:
        return run_key(self.settings, self.origin)


class OutOfMemory(Exception):
    """A worker ran out of memory or was killed. This says nothing of the run's settings."""
