"""One run's files, as the store and the trainer alone keep them. This does not import torch."""

import json
from pathlib import Path

import numpy as np

from tsallis_attention.training.files import replacing
from tsallis_attention.training.record import Run, RunRecord, Weights

RECORD = "record.json"
WEIGHTS = "weights.npz"
CHECKPOINT = "checkpoint.npz"


def read_record(folder: Path) -> RunRecord:
    return RunRecord.from_dict(json.loads((folder / RECORD).read_bytes()))


def read_weights(folder: Path) -> Weights:
    """Empty for a run that kept none."""
    if not (folder / WEIGHTS).exists():
        return {}
    with np.load(folder / WEIGHTS, allow_pickle=False) as arrays:
        return dict(arrays)


def write_run(folder: Path, run: Run) -> None:
    # A GPU may not repeat a run exactly, so an older record must never meet newer weights.
    (folder / RECORD).unlink(missing_ok=True)
    (folder / WEIGHTS).unlink(missing_ok=True)
    if run.weights:
        with replacing(folder / WEIGHTS) as file:
            np.savez(file, allow_pickle=False, **run.weights)
    with replacing(folder / RECORD) as file:  # last, since it marks the run as finished
        file.write(json.dumps(run.record.to_dict()).encode())
    (folder / CHECKPOINT).unlink(missing_ok=True)
