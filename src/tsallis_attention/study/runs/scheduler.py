"""Hands runs to workers, local or on Ray, and stores what comes back.

Nothing here may change a run's numbers. It needs only NumPy.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import Protocol

from tsallis_attention.study.common.errors import OutOfMemory, StudyError, WorkerLost
from tsallis_attention.study.runs.job import Job, Platform
from tsallis_attention.study.runs.progress import Progress
from tsallis_attention.study.runs.store import RunStore
from tsallis_attention.study.train.record import Epoch, Run, RunRecord
from tsallis_attention.study.train.settings import Numerics

OnEpoch = Callable[[Epoch], None]

MAX_LOSSES = 5  # of one run's workers, with no checkpoint in between
TRIES_ALONE = 2  # the second is in a fresh process


class Workers(Protocol):
    sharing: int  # how many runs may share a device; the scheduler lowers it

    def resolve(self, device: str, precision: str, compile: bool, threads: int) -> Platform:
        """What a worker makes of these choices. The driver itself never imports torch."""

    def open(self, numerics: Numerics, run_bytes: int) -> int:
        """Get ready for runs that need this much memory. Return how many may be handed over."""

    def train(self, job: Job, checkpoint: Path, on_epoch: OnEpoch) -> Run:
        """Try one run, once. Called from many threads."""

    def stop(self) -> None:
        """Make every `train` raise, now and from now on."""

    def close(self) -> None:
        """Let go of everything."""


class Scheduler:
    def __init__(self, workers: Workers, at_once: int, store: RunStore) -> None:
        self.trained = 0
        self._workers, self._store = workers, store
        self._threads = ThreadPoolExecutor(at_once)
        self._failure: BaseException | None = None
        self._key_locks: dict[str, Lock] = defaultdict(Lock)
        self._changing = Lock()
        shutil.rmtree(store.running, ignore_errors=True)
        store.running.mkdir(parents=True)

    def submit(self, job: Job) -> Future[RunRecord]:
        if self._failure:
            raise self._failure
        return self._threads.submit(self._find_or_train, job, self._key_locks[job.key])

    def close(self) -> None:
        self._workers.stop()  # first, since the threads wait on them
        self._threads.shutdown(cancel_futures=True)
        shutil.rmtree(self._store.running, ignore_errors=True)

    def _find_or_train(self, job: Job, key_lock: Lock) -> RunRecord:
        try:
            with key_lock:  # a search may propose the same settings twice
                return self._store.find(job) or self._train(job)
        except BaseException as error:
            # Stop at once, and let whichever run the stage is waiting for raise the first cause.
            self._failure = self._failure or error
            self._workers.stop()
            raise self._failure from None

    def _train(self, job: Job) -> RunRecord:
        line = self._store.running / job.key
        run = self._persist(job, Progress(job.label, job.settings, line))
        with self._changing:
            self._store.put(run)
            self.trained += 1
        line.unlink()
        if (record := run.record).status != "finished":
            print(f"{job.label} {record.status}: {record.reason}")
        return record

    def _persist(self, job: Job, progress: Progress) -> Run:
        workers, tries_alone = self._workers, 0
        losses: dict[int, int] = defaultdict(int)  # by the time of the checkpoint that was left
        while True:
            sharing, checkpoint = workers.sharing, self._store.checkpoint(job)
            try:
                return workers.train(job, checkpoint, progress)
            except OutOfMemory as error:
                if (tries_alone := tries_alone + (sharing == 1)) == TRIES_ALONE:
                    raise StudyError(
                        f"{job.label} ran out of memory with a device to itself ({error}), at "
                        f"batch size {job.settings.hyperparameters.batch_size}. Nothing was "
                        "scored. Use a machine with more memory, or smaller batches in params.yaml."
                    ) from None
                with self._changing:
                    workers.sharing = max(1, min(workers.sharing, 2 * sharing // 3))
                print(f"{job.label} ran out of memory ({error}). Trying with fewer runs at once.")
            except WorkerLost as error:
                saved = checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0
                losses[saved] += 1
                if losses[saved] == MAX_LOSSES:
                    raise StudyError(
                        f"{job.label} lost {MAX_LOSSES} workers in a row: {error}"
                    ) from None
                print(f"{job.label} lost its worker. Trying again from its last checkpoint.")
