"""Name a study's runs, and find those that are finished. Nothing here trains."""

import os
from collections.abc import Callable
from functools import cached_property

from tsallis_attention.pipeline import own_models
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PACKED, Arm
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.runs.job import Job, Platform
from tsallis_attention.pipeline.runs.pruning import Pruner, pruned_at
from tsallis_attention.pipeline.runs.store import RunStore
from tsallis_attention.training.identity import code_fingerprint
from tsallis_attention.training.packed import MANIFEST, PackedData
from tsallis_attention.training.record import RunRecord
from tsallis_attention.training.settings import (
    Augmentation,
    DeviceKind,
    Hyperparameters,
    Numerics,
    Precision,
    RunSettings,
)

# Trials train with this plus `search.seed`. Reseeding counts from 0, and stays far below it.
TUNING_SEED = 1_000_000
DEVICES = ("auto", "cpu", "cuda", "mps")

Pending = Callable[[], RunRecord]


class Unfinished(Exception):
    """The store does not hold this run."""


def chosen_device() -> str | None:
    device = os.environ.get("TSALLIS_DEVICE", "").strip().lower() or None
    if device not in (*DEVICES, None):
        raise StudyError(f"TSALLIS_DEVICE must be one of {', '.join(DEVICES)}, not {device!r}")
    return device


class Catalog:
    def __init__(self, params: Params) -> None:
        if not (PACKED / MANIFEST).exists():
            raise StudyError(f"{PACKED} is not there yet: run `dvc repro fetch` or `dvc pull`")
        self.params = params
        self.data = PackedData.open(PACKED)
        self.store = RunStore()
        self.code = code_fingerprint()
        if (size := self.data.image_size) != params.data.image_size:
            raise StudyError(f"{PACKED} still holds {size} px images: run `dvc repro fetch`")

    def earlier_platforms(self) -> list[Platform]:
        """Those on which this study, with this data and code, already has runs."""
        return [
            platform
            for platform in self.store.platforms()
            if (platform.origin.data, platform.origin.code) == (self.data.fingerprint, self.code)
            and platform.numerics
            == self.numerics(platform.numerics.device, platform.numerics.precision)
        ]

    def numerics(self, device: DeviceKind, auto_precision: Precision) -> Numerics:
        """What the params come to on a device that is not here to be asked."""
        training = self.params.training
        return Numerics(
            device=device,
            precision=auto_precision if training.precision == "auto" else training.precision,
            compile=training.compile and device != "mps",
            threads=training.threads,
        )

    @cached_property
    def platform(self) -> Platform:
        for platform in self.earlier_platforms():
            if chosen_device() in (None, "auto", platform.numerics.device):
                return platform
        raise Unfinished

    def trial(self, arm: Arm, number: int, values: Hyperparameters, pruner: Pruner | None) -> Job:
        seed = TUNING_SEED + self.params.search.seed
        settings = run_settings(self.params, arm, values, self.platform.numerics, seed)
        return Job(f"{arm.name} trial {number}", settings, self.platform.origin, pruner=pruner)

    def seed(self, arm: Arm, values: Hyperparameters, seed: int) -> Job:
        settings = run_settings(self.params, arm, values, self.platform.numerics, seed)
        return Job(f"{arm.name} seed {seed}", settings, self.platform.origin, keep_weights=True)

    def seeds(self, arm: Arm, values: Hyperparameters) -> list[Job]:
        return [self.seed(arm, values, seed) for seed in range(self.params.reseed.seeds)]

    def find(self, job: Job) -> RunRecord | None:
        record = self.store.record(job.key)
        if record and record.status == "pruned" and not pruned_at(job.pruner, record):
            return None  # it was cut short against other trials than this job's
        return record

    def submit(self, job: Job) -> Pending:
        """Ask for a run. Calling the result gives its record."""
        record = self.find(job)

        def result() -> RunRecord:
            if record is None:
                raise Unfinished
            return record

        return result


def run_settings(
    params: Params, arm: Arm, values: Hyperparameters, numerics: Numerics, seed: int
) -> RunSettings:
    return RunSettings(
        architecture=own_models.versioned(params, arm.model),
        hyperparameters=values,
        numerics=numerics,
        max_epochs=params.training.max_epochs,
        patience=params.training.patience,
        shannon_band=params.training.shannon_band,
        seed=seed,
        augmentation=Augmentation(**dict(params.training.augmentation)),
    )
