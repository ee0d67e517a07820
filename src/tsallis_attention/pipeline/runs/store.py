"""Finished and half-finished runs on disk, one folder a run, named by its key."""

import json
from pathlib import Path

import numpy as np

from tsallis_attention.pipeline.harness.layout import work_folder
from tsallis_attention.pipeline.runs.job import Platform, Weights
from tsallis_attention.training.files import replacing
from tsallis_attention.training.identity import run_key
from tsallis_attention.training.record import RunRecord

FORMAT = 1
RECORD = "record.json"
WEIGHTS = "weights.npz"
CHECKPOINT = "checkpoint.npz"


class RunStore:
    """A run is finished once its record is there. Writers hold the study's lock."""

    def __init__(self) -> None:
        self.root = work_folder() / f"v{FORMAT}"
        self._platforms = self.root / "platforms.json"

    def folders(self) -> list[Path]:
        return sorted(path for path in self.root.glob("*") if path.is_dir())

    def record(self, key: str) -> RunRecord | None:
        try:
            return RunRecord.from_dict(json.loads((self.root / key / RECORD).read_bytes()))
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    def has_weights(self, key: str) -> bool:
        return (self.root / key / WEIGHTS).exists()

    def weights(self, key: str) -> Weights:
        return read_weights(self.root / key / WEIGHTS)

    def checkpoint(self, key: str) -> Path:
        (self.root / key).mkdir(parents=True, exist_ok=True)
        return self.root / key / CHECKPOINT

    def put(self, record: RunRecord, weights: Weights) -> None:
        folder = self.root / run_key(record.settings, record.origin)
        self._remember(Platform.of(record))
        # A GPU may not repeat a run exactly, so an older record must never meet newer weights.
        (folder / RECORD).unlink(missing_ok=True)
        (folder / WEIGHTS).unlink(missing_ok=True)
        if weights:
            with replacing(folder / WEIGHTS) as file:
                np.savez(file, allow_pickle=False, **weights)
        with replacing(folder / RECORD) as file:
            file.write(json.dumps(record.to_dict()).encode())
        (folder / CHECKPOINT).unlink(missing_ok=True)

    def platforms(self) -> list[Platform]:
        """Those that runs were made on, the latest first."""
        if not self._platforms.exists():
            return []
        return [Platform.from_dict(fields) for fields in json.loads(self._platforms.read_bytes())]

    def _remember(self, platform: Platform) -> None:
        known = self.platforms()
        if known[:1] != [platform]:
            ordered = dict.fromkeys([platform, *known])
            with replacing(self._platforms) as file:
                file.write(json.dumps([each.to_dict() for each in ordered], indent=2).encode())


def read_weights(path: Path) -> Weights:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
