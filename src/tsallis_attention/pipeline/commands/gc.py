"""`tsallis runs gc`."""

from pathlib import Path

import typer
from rich.filesize import decimal

from tsallis_attention.pipeline.commands.survey import all_jobs
from tsallis_attention.pipeline.harness.lock import study_lock
from tsallis_attention.pipeline.params.load import load_params
from tsallis_attention.pipeline.runs.catalog import Catalog
from tsallis_attention.training.folder import CHECKPOINT, RECORD, WEIGHTS


def main(yes: bool) -> None:
    params = load_params()
    with study_lock():
        catalog = Catalog(params)
        wanted = {
            catalog.store.root / job.key / name
            for job in all_jobs(catalog)
            for name, needed in [
                (RECORD, True),
                (WEIGHTS, job.keep_weights),
                (CHECKPOINT, not catalog.find(job)),
            ]
            if needed
        }
        folders = catalog.store.folders()
        unused = [file for folder in folders for file in folder.iterdir() if file not in wanted]
        if not unused:
            print("The store holds nothing that is unused.")
            return
        print(_describe(unused))
        if not yes:
            typer.confirm("Delete them? Other branches and params may still use them", abort=True)
        # Records first: a run that is cut off halfway must not look whole.
        for file in sorted(unused, key=lambda file: file.name != RECORD):
            file.unlink()
        for folder in folders:
            if not any(folder.iterdir()):
                folder.rmdir()
        print("Deleted.")


def _describe(files: list[Path]) -> str:
    records = sum(file.name == RECORD for file in files)
    size = decimal(sum(file.stat().st_size for file in files))
    return (
        f"The present params, data and code do not use {records} finished runs "
        f"and {len(files) - records} other files, {size} in all."
    )
