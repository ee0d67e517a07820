"""`tsallis runs import`."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from tsallis_attention.inference.model_file import read_model
from tsallis_attention.pipeline.harness import layout
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.lock import study_lock
from tsallis_attention.pipeline.runs.outputs import read_records
from tsallis_attention.pipeline.runs.store import RunStore
from tsallis_attention.training.folder import RECORD, read_record, read_weights
from tsallis_attention.training.identity import code_fingerprint, run_key
from tsallis_attention.training.packed import MANIFEST, PackedData
from tsallis_attention.training.record import Run, RunRecord

UNREADABLE = (ValueError, KeyError, TypeError, EOFError, BadZipFile, SafetensorError)


def main(paths: list[Path]) -> None:
    if not layout.PIPELINE.exists():
        raise StudyError(f"there is no {layout.PIPELINE} here: run this in the study's folder")
    for path in paths:
        if not _record_files(path):
            raise StudyError(f"{path} holds no {RECORD} or {layout.RECORDS}")
    files = [f for path in paths or [layout.SEARCHES, layout.RESEEDS] for f in _record_files(path)]
    if not files:
        print("No stage outputs are here, so there are no runs to import.")
        return

    code = code_fingerprint()
    data = PackedData.open(layout.PACKED) if (layout.PACKED / MANIFEST).exists() else None
    store, faults = RunStore(), []
    added = present = foreign = 0
    with study_lock():
        for file in files:
            try:
                for run in _read(file):
                    if not _adds_to(store, run):
                        present += 1
                        continue
                    store.put(run)
                    added += 1
                    origin = run.record.origin
                    foreign += origin.code != code or bool(data and origin.data != data.fingerprint)
            except UNREADABLE as error:
                faults.append(f"{file} or its weights: {_explain(error)}")
    print(f"Imported {added} runs; {present} were in the store already.")
    if foreign:
        print(
            f"{foreign} of them were made with other code or data, so this study will not use them."
        )
    if faults:
        raise StudyError("cannot read " + "\n  and ".join(faults))


def _record_files(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(path.rglob("*.json*"))
    return [file for file in files if file.name in (RECORD, layout.RECORDS)]


def _read(file: Path) -> Iterator[Run]:
    if file.name == RECORD:
        yield Run(_checked(read_record(file.parent)), read_weights(file.parent))
        return
    model = file.with_name(layout.WEIGHTS)
    about, weights = read_model(model) if model.exists() else (None, {})
    best = about and about.run
    for record in map(_checked, read_records(file)):
        yield Run(record, weights if run_key(record.settings, record.origin) == best else {})


_TYPES = TypeAdapter(RunRecord)


def _checked(record: RunRecord) -> RunRecord:
    """A value of the wrong type must fail here, and not in a later stage."""
    _TYPES.validate_python({k: v for k, v in record.to_dict().items() if k != "format"})
    return record


def _adds_to(store: RunStore, run: Run) -> bool:
    """A stored result is never swapped for another."""
    record = run.record
    key = run_key(record.settings, record.origin)
    stored = store.record(key)
    if stored is None:
        return True
    if stored.status == "pruned":
        return len(record.epochs) > len(stored.epochs)
    return bool(run.weights) and stored == record and not store.has_weights(key)


def _explain(error: Exception) -> str:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)
