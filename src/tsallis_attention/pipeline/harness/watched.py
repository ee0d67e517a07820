"""Stamps of the user's own images and model code, which lie where dvc.yaml cannot name them.

Stages depend on a stamp's file. dvc.yaml reads that file too, and has a `scan` stage, which always
runs and renews the stamp, only while the file holds one. So a study without such inputs runs
nothing twice.
"""

from pathlib import Path
from typing import Literal, get_args

from tsallis_attention.pipeline.harness.files import read_json, write_json
from tsallis_attention.pipeline.harness.layout import WATCHED

Kind = Literal["images", "models"]
KINDS = get_args(Kind)


def record(kind: Kind, stamp: str | None, study: Path = Path()) -> None:
    file, content = study / WATCHED / f"{kind}.json", {"scan": {kind: stamp} if stamp else {}}
    if not file.exists() or read_json(file) != content:
        write_json(file, content)
