"""The small text files that stages pass on, written byte for byte alike on every system."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tsallis_attention.pipeline.harness.errors import StudyError

JSON_FORMAT = 1


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format": JSON_FORMAT, **content}, indent=2, allow_nan=False)
    write_text(path, text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise StudyError(f"{path} is not there yet: run `dvc repro` or `dvc pull`")
    content = json.loads(path.read_text(encoding="utf-8"))
    if (found := content.pop("format")) != JSON_FORMAT:
        raise StudyError(f"{path} has format {found}, and this version reads {JSON_FORMAT}")
    return content


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the named columns. The header is there even when there are no rows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def inert(text: str) -> str:
    """A user's text as a CSV cell that a spreadsheet will not run as a formula."""
    return f"'{text}" if re.match(r"[=@\t\r]|[-+](?![\d.]+$)", text) else text
