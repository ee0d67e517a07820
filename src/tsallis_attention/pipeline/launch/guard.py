"""Catch an edit made while a stage runs.

DVC hashes a stage's inputs after its command ends, so it would lock an edited file as if the
stage had used it.
"""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PARAMS, PIPELINE, WATCHED
from tsallis_attention.pipeline.params.load import read_tree


class InputGuard:
    """Remembers the deps and params that dvc.yaml declares for one stage."""

    def __init__(self, stage: str, item: Mapping[str, str], params_tree: dict[str, Any]) -> None:
        definition = yaml.safe_load(PIPELINE.read_bytes())["stages"][stage]
        definition = definition.get("do", definition)
        self._deps = [Path(_fill(dep, item)) for dep in definition.get("deps", [])]
        # A stage renews its stamp itself, from what it read.
        self._deps = [dep for dep in self._deps if dep.parent != WATCHED]
        self._keys = [_fill(key, item) for key in definition.get("params", [])]
        self._before = self._state(params_tree)

    def check(self) -> None:
        before, after = self._before, self._state(read_tree())
        changed = sorted(name for name in before | after if before.get(name) != after.get(name))
        if changed:
            raise StudyError(
                f"{', '.join(changed[:5])} changed while the stage ran, so its outputs are not "
                "recorded. Run it again: finished runs that the change does not affect are reused."
            )

    def _state(self, params_tree: dict[str, Any]) -> dict[str, object]:
        # Times, not hashes: they also show an edit that was undone, and cost nothing on large data.
        files = {
            str(file): ((status := file.stat()).st_mtime_ns, status.st_size)
            for dep in self._deps
            for file in (dep, *dep.rglob("*"))
            if file.is_file() and not _is_litter(file)
        }
        values = {
            f"{key} in {PARAMS}": reduce(_child, key.split("."), params_tree) for key in self._keys
        }
        return {**files, **values}


def _fill(template: str, item: Mapping[str, str]) -> str:
    for name, value in item.items():
        template = template.replace(f"${{item.{name}}}", value)
    return template


def _child(tree: Any, key: str) -> Any:
    return tree.get(key) if isinstance(tree, dict) else None


def _is_litter(file: Path) -> bool:
    return "__pycache__" in file.parts or file.name.startswith(".") or file.name.endswith("~")
