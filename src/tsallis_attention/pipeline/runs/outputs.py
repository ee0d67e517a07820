"""The run records that travel in a stage's outputs."""

import json
from collections.abc import Iterable
from pathlib import Path

from tsallis_attention.pipeline.harness.files import write_text
from tsallis_attention.training.record import RunRecord


def write_records(path: Path, records: Iterable[RunRecord]) -> None:
    write_text(path, "".join(json.dumps(record.to_dict()) + "\n" for record in records))


def read_records(path: Path) -> list[RunRecord]:
    return [RunRecord.from_dict(json.loads(line)) for line in path.read_bytes().splitlines()]
