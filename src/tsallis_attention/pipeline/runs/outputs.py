"""The run records and weights that travel in a stage's outputs."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save

from tsallis_attention.pipeline.harness.files import write_text
from tsallis_attention.pipeline.runs.job import Weights
from tsallis_attention.training.identity import run_key
from tsallis_attention.training.packed import PackedData
from tsallis_attention.training.record import RunRecord

WEIGHTS_FORMAT = 1
# One entry, since safetensors writes several in no fixed order.
METADATA = "tsallis_attention"


def write_records(path: Path, records: Iterable[RunRecord]) -> None:
    write_text(path, "".join(json.dumps(record.to_dict()) + "\n" for record in records))


def read_records(path: Path) -> list[RunRecord]:
    return [RunRecord.from_dict(json.loads(line)) for line in path.read_bytes().splitlines()]


def write_model(path: Path, weights: Weights, record: RunRecord, data: PackedData) -> None:
    about = {
        "format": WEIGHTS_FORMAT,
        "run": run_key(record.settings, record.origin),
        "architecture": asdict(record.settings.architecture),
        "image_size": data.image_size,
        "classes": data.classes,
    }
    # safetensors would write a channels-last array's memory as if it were in C order.
    arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
    path.write_bytes(save(arrays, {METADATA: json.dumps(about)}))


def read_model(path: Path) -> tuple[str, Weights]:
    """The key of the run that made these weights, and the weights."""
    with safe_open(path, "numpy") as file:
        about = json.loads(file.metadata()[METADATA])
    if about["format"] != WEIGHTS_FORMAT:
        raise ValueError(
            f"it has format {about['format']}, and this version reads {WEIGHTS_FORMAT}"
        )
    return about["run"], load_file(path)
