"""The `optimize` stage: search one arm's space."""

from tsallis_attention.study.common.files import write_csv, write_json
from tsallis_attention.study.common.layout import BEST, RECORDS, STUDY, TRIALS, Arm
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.runs.database import write_studies
from tsallis_attention.study.runs.rows import TRIAL_COLUMNS, setting_row
from tsallis_attention.study.runs.runner import Runner
from tsallis_attention.study.runs.search import Search
from tsallis_attention.study.runs.store import write_records


def run(params: Params, model: str, variant: str) -> None:
    arm = Arm(model, variant)
    with Runner(params, arm) as runner:
        search = Search(runner, arm)
        best = search.run()

    folder = arm.search_folder
    rows = [
        {
            "trial": trial.number,
            "select_accuracy": trial.score,
            **setting_row(trial.record.settings, params.data.image_size),
            "epochs": len(trial.curve),
            "status": trial.status,
            "reason": trial.reason,
        }
        for trial in search.trials
    ]
    write_csv(folder / TRIALS, TRIAL_COLUMNS, rows)
    write_records(folder / RECORDS, [trial.record for trial in search.trials])
    write_studies(folder / STUDY, [search.study])
    write_json(
        folder / BEST,
        {
            "trial": best and best.number,
            "select_accuracy": best and best.score,
            "settings": best.values if best else params.space(arm),
        },
    )
    if best:
        print(f"{arm.name}: trial {best.number} is best (selection accuracy {best.score:.4f}).")
    else:
        print(f"{arm.name} has nothing to tune.")
