"""Where runs train. Nothing here may change a run's numbers."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.runs.job import Job, Platform
from tsallis_attention.training.record import Epoch, Run
from tsallis_attention.training.settings import Numerics

OnEpoch = Callable[[Epoch], None]


class Stopped(Exception):
    """The stage is ending, and has stopped its workers."""


def out_of_memory_alone(job: Job, cause: Exception) -> StudyError:
    return StudyError(
        f"{job.label} ran out of memory with a device to itself ({cause}), at batch size "
        f"{job.settings.hyperparameters.batch_size}. Nothing was scored. "
        "Use a machine with more memory, or smaller batches in params.yaml."
    )


class Workers(Protocol):
    def resolve(self, device: str, precision: str, compile: bool, threads: int) -> Platform:
        """What a worker makes of these choices. The driver itself never imports torch."""

    def open(self, numerics: Numerics, run_bytes: int) -> int:
        """Get ready for runs that need this much memory. Return how many may be handed over."""

    def train(self, job: Job, checkpoint: Path, on_epoch: OnEpoch) -> Run:
        """Make one run. Called from many threads."""

    def stop(self) -> None:
        """Make every `train` raise, now and from now on."""

    def close(self) -> None:
        """Let go of everything."""
