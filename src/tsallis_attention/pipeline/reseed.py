"""The `reseed` stage: train one arm's final settings on fresh seeds."""

from tsallis_attention.inference.model_file import write_model
from tsallis_attention.pipeline.harness.files import read_json, write_csv
from tsallis_attention.pipeline.harness.layout import CURVES, RECORDS, SEEDS, WEIGHTS, Arm
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.runs.outputs import write_records
from tsallis_attention.pipeline.runs.runner import Runner
from tsallis_attention.pipeline.tables import CURVE_COLUMNS, SEED_COLUMNS, curve_rows, seed_row
from tsallis_attention.training.record import RunRecord
from tsallis_attention.training.settings import Hyperparameters


def run(params: Params, model: str, variant: str) -> None:
    arm = Arm(model, variant)
    values = Hyperparameters(**read_json(arm.settings_file)["settings"])
    with Runner(params, arm) as runner:
        jobs = runner.seeds(arm, values)
        records = [pending() for pending in [runner.submit(job) for job in jobs]]
        # An imported record may have come without its weights.
        while (best := _best(records)) is not None and not runner.store.has_weights(jobs[best].key):
            records[best] = runner.train_again(jobs[best])

    folder = arm.reseed_folder
    write_csv(folder / SEEDS, SEED_COLUMNS, [seed_row(arm, record) for record in records])
    write_csv(folder / CURVES, CURVE_COLUMNS, curve_rows(arm, records))
    write_records(folder / RECORDS, records)
    if best is not None:
        weights = runner.store.weights(jobs[best].key)
        write_model(folder / WEIGHTS, weights, records[best], runner.data)


def _best(records: list[RunRecord]) -> int | None:
    """By the selection split: the scoring split chooses nothing."""
    scores = {i: r.select_accuracy for i, r in enumerate(records) if r.select_accuracy is not None}
    return max(scores, key=scores.__getitem__, default=None)
