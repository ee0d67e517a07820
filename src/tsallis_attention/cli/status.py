"""`tsallis status`. It waits for no lock, so it works while a stage runs."""

from contextlib import suppress
from statistics import fmean

import rich
from rich.box import SIMPLE_HEAD
from rich.table import Table

from tsallis_attention.study.common.layout import PACKED, is_locked, study_lock
from tsallis_attention.study.common.packed import MANIFEST, PackedData
from tsallis_attention.study.params.load import load_params
from tsallis_attention.study.runs.catalog import Catalog
from tsallis_attention.study.runs.intake import take_in
from tsallis_attention.study.runs.store import RunStore
from tsallis_attention.study.runs.survey import present_catalog, survey


def main() -> None:
    params = load_params()
    if busy := is_locked():  # whoever holds it has packed the images, or is about to
        packed = (PACKED / MANIFEST).exists()
        catalog = Catalog(params, PackedData.open(PACKED).fingerprint if packed else "")
    else:
        with study_lock():
            take_in(RunStore())
            catalog = present_catalog(params)
    columns = ("arm", "trials", "best trial", "seeds", "mean accuracy", "diverged")
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    seconds, left = [], 0
    for arm, jobs in survey(catalog).items():
        trials = [record for job in jobs.trials if (record := catalog.store.find(job))]
        seeds = [record for job in jobs.seeds if (record := catalog.store.find(job))]
        scores = [run.select_accuracy or 0 for run in trials if run.status == "finished"]
        accuracies = [run.accuracy for run in seeds if run.accuracy is not None]
        table.add_row(
            arm.name,
            f"{len(trials)}/{params.trials(arm)}",
            f"{max(scores):.4f}" if scores else "",
            f"{len(seeds)}/{params.reseed.seeds}",
            f"{fmean(accuracies):.4f}" if accuracies else "",
            str(sum(run.status == "diverged" for run in trials + seeds)),
        )
        seconds += [run.seconds for run in trials + seeds]
        left += params.trials(arm) + params.reseed.seeds - len(trials + seeds)
    rich.print(table)

    print(f"\n{len(seconds)} runs are in the store, and {left} are to do.")
    if seconds:
        print(
            f"They were trained on {catalog.platform}, in {fmean(seconds):.1f} s each on average."
        )
    lines = []
    for file in catalog.store.running.glob("*") if busy else []:
        with suppress(FileNotFoundError):  # it has just finished
            lines.append(f"Training {file.read_text(encoding='utf-8')}")
    if left or lines:
        print("\n".join(sorted(lines)) or "Nothing is training now.")
