"""The `statistics` stage: compare the arms, and write all that git keeps under metrics/."""

import csv
from collections.abc import Iterator
from typing import Any

from tsallis_attention.study.common.files import read_json, write_csv, write_json, write_text
from tsallis_attention.study.common.layout import (
    DATABASE,
    METRICS,
    NOTES,
    PACKED,
    RECORDS,
    STUDY,
    TRIALS,
    Arm,
)
from tsallis_attention.study.common.packed import PackedData
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.runs.database import read_study, write_studies
from tsallis_attention.study.runs.rows import CURVE_COLUMNS, SEED_COLUMNS, curve_rows, seed_row
from tsallis_attention.study.runs.store import read_records
from tsallis_attention.study.stats.markdown import markdown
from tsallis_attention.study.stats.summary import summarise

HISTORY_COLUMNS = ["model", "variant", "trial", "select_accuracy", "best_so_far", "status"]


def run(params: Params) -> None:
    # Arms come from the params and never from a glob: a removed arm's files stay on disk.
    records = {arm: read_records(arm.reseed_folder / RECORDS) for arm in params.arms}
    studies = {arm: read_study(arm.search_folder / STUDY) for arm in params.arms}

    summary = summarise(params, records, studies, PackedData.open(PACKED))
    if caveats := read_json(NOTES).get("caveats"):
        summary["protocol"]["data_caveat"] = " ".join(caveats)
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


def _history(arm: Arm) -> Iterator[dict[str, Any]]:
    best = 0.0
    for row in csv.DictReader((arm.search_folder / TRIALS).read_text("utf-8").splitlines()):
        accuracy = round(float(row["select_accuracy"]), 6)
        best = max(best, accuracy) if row["status"] == "finished" else best
        yield row | arm._asdict() | {"select_accuracy": accuracy, "best_so_far": best}
