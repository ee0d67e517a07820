"""Stamps of the user's own images and model code, which lie where dvc.yaml cannot name them.

Stages depend on a stamp's file. dvc.yaml reads that file too, and has a `scan` stage, which always
runs and renews the stamp, only while the file holds one. So a study without such inputs runs
nothing twice.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.files import read_json, write_json
from tsallis_attention.study.common.layout import WATCHED

Kind = Literal["images", "models"]
KINDS = get_args(Kind)


def _content(kind: Kind, stamp: str | None) -> dict[str, Any]:
    return {"scan": {kind: stamp} if stamp else {}}


def holds(kind: Kind, stamp: str | None, study: Path = Path()) -> bool:
    with suppress(StudyError):  # a damaged file holds nothing
        return read_json(study / WATCHED / f"{kind}.json") == _content(kind, stamp)
    return False


def record(kind: Kind, stamp: str | None, study: Path = Path()) -> None:
    if not holds(kind, stamp, study):
        write_json(study / WATCHED / f"{kind}.json", _content(kind, stamp))
