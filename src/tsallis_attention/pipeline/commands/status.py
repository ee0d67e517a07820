"""`tsallis status`. It takes no lock, so it works while a stage runs."""

from statistics import fmean

import rich
from rich.box import SIMPLE_HEAD
from rich.table import Table

from tsallis_attention.pipeline.commands.survey import survey
from tsallis_attention.pipeline.params.load import load_params
from tsallis_attention.pipeline.runs.activity import running
from tsallis_attention.pipeline.runs.catalog import Catalog


def main() -> None:
    params = load_params()
    catalog = Catalog(params)
    columns = ("arm", "trials", "best trial", "seeds", "mean accuracy", "diverged")
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    seconds, left = [], 0
    for arm, jobs in survey(catalog).items():
        trials = [record for job in jobs.trials if (record := catalog.find(job))]
        seeds = [record for job in jobs.seeds if (record := catalog.find(job))]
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
    for label, state in (now := running()).items():
        print(f"Training {label}: {state}")
    if left and not now:
        print(
            "Nothing is training now. After `dvc pull`, `tsallis runs import` adds the pulled runs."
        )
