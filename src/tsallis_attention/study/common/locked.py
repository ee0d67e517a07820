"""The outputs that dvc.lock names, read from DVC's cache.

DVC deletes a stage's outputs before it runs, and leaves the workspace alone on a `git switch`. Its
cache has them either way. The paths follow "Internal files" in DVC's user guide.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml
from dvc.config import Config

from tsallis_attention.study.common.errors import StudyError

LOCK = Path("dvc.lock")


class Output(NamedTuple):
    """A folder that a stage wrote."""

    stage: str
    path: Path
    listing: Path  # in the cache, named by the folder's hash

    def files(self) -> dict[str, Path]:
        """By name, where the cache has each. Empty unless it has them all."""
        if not self.listing.exists():
            return {}
        cache, entries = self.listing.parents[1], json.loads(self.listing.read_bytes())
        files = {entry["relpath"]: _cached(cache, entry["md5"]) for entry in entries}
        return files if all(file.exists() for file in files.values()) else {}


def locked_folders() -> list[Output]:
    if not (LOCK.exists() and Path(".dvc").is_dir()):
        return []
    cache = Path(Config(".dvc")["cache"].get("dir") or ".dvc/cache", "files", "md5")
    try:
        return [
            Output(stage, Path(out["path"]), _cached(cache, out["md5"]))
            for stage, entry in yaml.load(LOCK.read_bytes(), yaml.CSafeLoader)["stages"].items()
            for out in entry.get("outs", [])
            if out.get("md5", "").endswith(".dir")
        ]
    except (yaml.YAMLError, KeyError, TypeError):
        raise StudyError(f"{LOCK} is damaged: delete it, which loses no run") from None


def restore_outputs(stage: str) -> None:
    """Put back what DVC deleted for a stage that then failed."""
    data = Path("data").resolve()
    with suppress(OSError, StudyError):  # the stage's own fault is the one to report
        for output in (each for each in locked_folders() if each.stage == stage):
            files = {(output.path / name).resolve(): file for name, file in output.files().items()}
            if files and all(file.is_relative_to(data) for file in (output.path.resolve(), *files)):
                shutil.rmtree(output.path, ignore_errors=True)
                for file, cached in files.items():
                    file.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(cached, file)


def _cached(cache: Path, md5: str) -> Path:
    return cache / md5[:2] / md5[2:]
