"""Train the runs of a settings file, on a machine that has only PyTorch and NumPy."""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch

from tsallis_attention.training.folder import CHECKPOINT, RECORD, write_run
from tsallis_attention.training.identity import current_origin, run_key
from tsallis_attention.training.numerics import check_device
from tsallis_attention.training.packed import PackedData
from tsallis_attention.training.progress import epoch_printer
from tsallis_attention.training.run import train
from tsallis_attention.training.settings import RunSettings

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


def train_into(folder: Path, label: str, settings: RunSettings, data: Path) -> str:
    run = train(
        settings, PackedData.open(data), folder / CHECKPOINT, epoch_printer(label, settings)
    )
    write_run(folder, run)
    record = run.record
    score = "no accuracy" if record.accuracy is None else f"accuracy {record.accuracy:.4f}"
    return (
        f"{label}: {score}, {len(record.epochs)} epochs, {record.seconds:.0f} s ({record.reason})"
    )


def _take_gpu(numbers: "SimpleQueue[int]") -> None:
    if count := torch.cuda.device_count():
        torch.cuda.set_device(numbers.get() % count)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tsallis_attention.training", description=__doc__)
    parser.add_argument("settings", type=Path, help="a JSON file of resolved runs")
    parser.add_argument("data", type=Path, help="a folder of packed images")
    parser.add_argument("out", type=Path, help="gets one folder a run; finished runs are skipped")
    parser.add_argument("--workers", type=int, default=1, help="runs at once, over all GPUs")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        runs = read_settings(arguments.settings)
        origin = current_origin(PackedData.open(arguments.data))
        for device in {run.numerics.device for run in runs}:
            check_device(device)
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    folders = {arguments.out / run_key(run, origin): run for run in runs}
    context = multiprocessing.get_context("spawn")
    numbers = context.SimpleQueue()
    for number in range(arguments.workers):
        numbers.put(number)
    with ProcessPoolExecutor(arguments.workers, context, _take_gpu, (numbers,)) as pool:
        pending = [
            pool.submit(train_into, folder, f"run {index}/{len(folders)}", run, arguments.data)
            for index, (folder, run) in enumerate(folders.items(), 1)
            if not (folder / RECORD).exists()
        ]
        print(
            f"{len(pending)} runs to train, {len(folders) - len(pending)} done before", flush=True
        )
        try:
            for finished in as_completed(pending):
                print(finished.result(), flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
