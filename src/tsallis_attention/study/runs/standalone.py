"""Train the runs of a settings file, on a machine that has only PyTorch and NumPy."""

import argparse
import json
from contextlib import closing
from pathlib import Path

from tsallis_attention.study.common.errors import StudyError, reported
from tsallis_attention.study.common.packed import PackedData
from tsallis_attention.study.runs.job import Job
from tsallis_attention.study.runs.local import LocalWorkers
from tsallis_attention.study.runs.scheduler import Scheduler
from tsallis_attention.study.runs.store import RunStore
from tsallis_attention.study.train.identity import current_origin
from tsallis_attention.study.train.settings import RunSettings

FORMAT = 1


def read_settings(path: Path) -> list[RunSettings]:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"it has format {stored['format']}, and this version reads {FORMAT}")
        return [RunSettings.from_dict(run) for run in stored["runs"]]
    except KeyError as error:
        raise ValueError(f"{path} is not a settings file: it lacks {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a settings file: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser("python -m tsallis_attention.training", description=__doc__)
    parser.add_argument("settings", type=Path, help="a JSON file of resolved runs")
    parser.add_argument("data", type=Path, help="a folder of packed images")
    parser.add_argument("out", type=Path, help="gets one folder a run; finished runs are skipped")
    parser.add_argument("--workers", type=int, default=1, help="runs at once, over all GPUs")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    with reported():
        try:
            runs = read_settings(arguments.settings)
            fingerprint = PackedData.open(arguments.data).fingerprint
            arguments.out.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError) as error:
            raise StudyError(error) from None
        store = RunStore(arguments.out.resolve())
        jobs = [
            Job(
                f"run {index}/{len(runs)}", run, current_origin(fingerprint, run), keep_weights=True
            )
            for index, run in enumerate(runs, 1)
        ]
        missing = [job for job in jobs if not store.find(job)]
        print(f"{len(missing)} runs to train, {len(jobs) - len(missing)} done before", flush=True)
        if missing:
            _train(missing, arguments.data, store, arguments.workers)


def _train(jobs: list[Job], data: Path, store: RunStore, count: int) -> None:
    def seats(_: object, __: object, gpus: list[int]) -> list[int]:
        return [worker % max(1, len(gpus)) for worker in range(count)]

    numerics = jobs[0].settings.numerics
    with closing(LocalWorkers(data, seats)) as workers:
        workers.resolve(numerics.device, numerics.precision, numerics.compile, numerics.threads)
        with closing(Scheduler(workers, workers.open(numerics, 0), store)) as scheduler:
            for job, future in [(job, scheduler.submit(job)) for job in jobs]:
                run = future.result()
                score = "no accuracy" if run.accuracy is None else f"accuracy {run.accuracy:.4f}"
                length = f"{len(run.epochs)} epochs, {run.seconds:.0f} s ({run.reason})"
                print(f"{job.label}: {score}, {length}", flush=True)
