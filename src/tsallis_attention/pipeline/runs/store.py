"""Finished and half-finished runs on disk, one folder a run, named by its key."""

import json
from pathlib import Path

from tsallis_attention.pipeline.harness.layout import work_folder
from tsallis_attention.pipeline.runs.job import Platform
from tsallis_attention.training.files import replacing
from tsallis_attention.training.folder import (
    CHECKPOINT,
    WEIGHTS,
    read_record,
    read_weights,
    write_run,
)
from tsallis_attention.training.identity import run_key
from tsallis_attention.training.record import Run, RunRecord, Weights

FORMAT = 1


class RunStore:
    """A run is finished once its record is there. Writers hold the study's lock."""

    def __init__(self) -> None:
        self.root = work_folder() / f"v{FORMAT}"
        self._platforms = self.root / "platforms.json"

    def folders(self) -> list[Path]:
        return sorted(path for path in self.root.glob("*") if path.is_dir())

    def record(self, key: str) -> RunRecord | None:
        try:
            return read_record(self.root / key)
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    def has_weights(self, key: str) -> bool:
        return (self.root / key / WEIGHTS).exists()

    def weights(self, key: str) -> Weights:
        return read_weights(self.root / key)

    def checkpoint(self, key: str) -> Path:
        (self.root / key).mkdir(parents=True, exist_ok=True)
        return self.root / key / CHECKPOINT

    def put(self, run: Run) -> None:
        self._remember(Platform.of(run.record))
        write_run(self.root / run_key(run.record.settings, run.record.origin), run)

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
