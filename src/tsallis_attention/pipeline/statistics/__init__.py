"""The `statistics` stage: compare the arms, and write all that git keeps under metrics/."""

from typing import Any

import pandas as pd

from tsallis_attention.pipeline.harness.files import write_csv, write_json, write_text
from tsallis_attention.pipeline.harness.layout import (
    DATABASE,
    METRICS,
    PACKED,
    RECORDS,
    STUDY,
    TRIALS,
    Arm,
)
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.runs.outputs import read_records
from tsallis_attention.pipeline.statistics.summary import summarise
from tsallis_attention.pipeline.statistics.table import markdown
from tsallis_attention.pipeline.study_file import read_study, write_studies
from tsallis_attention.pipeline.tables import CURVE_COLUMNS, SEED_COLUMNS, curve_rows, seed_row
from tsallis_attention.training.packed import PackedData

HISTORY_COLUMNS = ["model", "variant", "trial", "select_accuracy", "best_so_far", "status"]


def run(params: Params) -> None:
    # Arms come from the params and never from a glob: a removed arm's files stay on disk.
    records = {arm: read_records(arm.reseed_folder / RECORDS) for arm in params.arms}
    studies = {arm: read_study(arm.search_folder / STUDY) for arm in params.arms}

    summary = summarise(params, records, studies, PackedData.open(PACKED))
    table = markdown(params, summary, records)
    write_json(METRICS / "summary.json", summary)
    write_text(METRICS / "table2.md", table)
    seeds = [seed_row(arm, record) for arm in params.arms for record in records[arm]]
    write_csv(METRICS / "seeds.csv", SEED_COLUMNS, seeds)
    curves = [row for arm in params.arms for row in curve_rows(arm, records[arm])]
    write_csv(METRICS / "curves.csv", CURVE_COLUMNS, curves)
    history = [row for arm in params.arms for row in _history(arm)]
    write_csv(METRICS / "search.csv", HISTORY_COLUMNS, history)
    write_studies(DATABASE, [study for study in studies.values() if study.trials])
    print(table)


def _history(arm: Arm) -> list[dict[str, Any]]:
    trials = pd.read_csv(arm.search_folder / TRIALS, dtype={"select_accuracy": float})
    best = trials.select_accuracy.where(trials.status == "finished", 0).cummax()
    return trials.assign(best_so_far=best, **arm._asdict()).round(6).to_dict("records")
