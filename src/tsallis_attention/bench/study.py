"""Whole runs on the pipeline's own workers: what a device gives with several runs at once."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tsallis_attention.bench.training import CLASSES, Case
from tsallis_attention.study.common.packed import PackedData, Split, write_packed
from tsallis_attention.study.runs.job import Job
from tsallis_attention.study.runs.local import LocalWorkers
from tsallis_attention.study.train.identity import current_origin

EPOCHS = 3
BATCHES = {"cpu": 5, "cuda": 150}  # of an epoch. A tenth as many images are evaluated.


def study_rows(case: Case, counts: Sequence[int]) -> Iterator[dict[str, object]]:
    """Training images a second, over runs that also start, evaluate and are scored."""
    images = case.batch * BATCHES[case.numerics.device]
    with TemporaryDirectory() as name:
        folder, settings = Path(name), replace(case.settings, max_epochs=EPOCHS, patience=EPOCHS)
        splits = {"train": _noise(images, case), "score": _noise(max(1, images // 10), case)}
        write_packed(folder, splits, list(map(str, range(CLASSES))))
        job = Job("bench", settings, current_origin(PackedData.open(folder).fingerprint, settings))
        with closing(LocalWorkers(folder, lambda *_: [0] * max(counts))) as workers:
            workers.open(case.numerics, run_bytes=0)
            _seconds(workers, job, max(counts))  # each worker starts and compiles
            for count in sorted(counts, reverse=True):
                rate = count * EPOCHS * images / _seconds(workers, job, count)
                yield case.labels | {"runs at once": count, "images/s": f"{rate:,.0f}"}


def _ignore(epoch: object) -> None:
    """A worker reports each epoch."""


def _noise(count: int, case: Case) -> Split:
    random, shape = np.random.default_rng(0), (count, case.image_size, case.image_size, 3)
    return Split(
        random.integers(256, size=shape, dtype=np.uint8), random.integers(CLASSES, size=count)
    )


def _seconds(workers: LocalWorkers, job: Job, count: int) -> float:
    with TemporaryDirectory() as folder, ThreadPoolExecutor(count) as threads:
        checkpoints = [Path(folder, f"{run}.npz") for run in range(count)]
        start = time.perf_counter()
        list(threads.map(lambda file: workers.train(job, file, _ignore), checkpoints))
        return time.perf_counter() - start
