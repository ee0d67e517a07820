"""Train the runs that the store lacks."""

import os
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Self

import tsallis_attention
from tsallis_attention.pipeline import own_models
from tsallis_attention.pipeline.harness import watched
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PACKED, Arm, work_folder
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.runs.activity import Activity
from tsallis_attention.pipeline.runs.catalog import Catalog, Pending, chosen_device
from tsallis_attention.pipeline.runs.job import Job, Platform
from tsallis_attention.pipeline.runs.workers import Workers
from tsallis_attention.pipeline.runs.workers.capacity import run_bytes
from tsallis_attention.pipeline.runs.workers.local import LocalWorkers
from tsallis_attention.training.progress import epoch_printer
from tsallis_attention.training.record import Epoch, RunRecord


class Runner(Catalog):
    """Serves these arms. Workers start at the first run that is missing, if there is one."""

    def __init__(self, params: Params, *arms: Arm) -> None:
        super().__init__(params)
        watched.record("models", own_models.stamp(params))
        self._arms = arms
        self._resources = ExitStack()
        self._failure: BaseException | None = None
        self._key_locks: dict[str, Lock] = defaultdict(Lock)
        self._asking, self._storing = Lock(), Lock()
        self._trained = self._asked = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._failure = self._failure or error
        with self._asking:  # so that no other thread starts workers after this
            self._resources.close()
        if self._asked and not error:
            name = self._arms[0].name if len(self._arms) == 1 else f"{len(self._arms)} arms"
            print(f"{name}: trained {self._trained} runs, reused {self._asked - self._trained}.")

    @cached_property
    def platform(self) -> Platform:
        """A study stays on the platform that it began on, unless TSALLIS_DEVICE is set."""
        earlier = self.earlier_platforms()
        if earlier and not chosen_device():
            return earlier[0]
        here = self._resolve(chosen_device() or "auto", self.params.training.precision)
        for platform in earlier:
            if (platform.numerics.device, platform.origin) == (here.numerics.device, here.origin):
                return platform
        return here

    def submit(self, job: Job) -> Pending:
        with self._asking:
            if self._failure:
                raise self._failure
            self._asked += 1
            if record := self.find(job):
                return lambda: record
            return self._threads.submit(self._train, job, self._key_locks[job.key], False).result

    def train_again(self, job: Job) -> RunRecord:
        """For a run whose record was imported without its weights."""
        return self._threads.submit(self._train, job, self._key_locks[job.key], True).result()

    @cached_property
    def _workers(self) -> Workers:
        code = _snapshot_code()
        for model in {arm.model for arm in self._arms}:
            own_models.copy_code(self.params, model, code.parent)
        workers: Workers
        if address := os.environ.get("TSALLIS_RAY_ADDRESS"):
            from tsallis_attention.pipeline.runs.workers.cluster import RayWorkers

            workers = RayWorkers(address, code, self.data.fingerprint)
        else:
            workers = LocalWorkers(code)
        self._resources.callback(workers.close)
        return workers

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        """One thread for each run that can be in progress."""
        self._check_platform()
        image_bytes = sum(file.stat().st_size for file in PACKED.iterdir())
        numerics = self.platform.numerics
        need = max(run_bytes(self.params, arm, numerics, image_bytes) for arm in self._arms)
        print(f"Training on {self.platform}.")
        threads = ThreadPoolExecutor(self._workers.open(numerics, need))
        self._activity = Activity()
        self._resources.callback(self._activity.close)
        self._resources.callback(threads.shutdown, cancel_futures=True)
        self._resources.callback(self._workers.stop)  # first, since the threads wait on them
        return threads

    def _resolve(self, device: str, precision: str) -> Platform:
        training = self.params.training
        platform = self._workers.resolve(device, precision, training.compile, training.threads)
        if (platform.origin.data, platform.origin.code) != (self.data.fingerprint, self.code):
            raise StudyError("the code or the data changed as the stage began: run it again")
        return platform

    def _check_platform(self) -> None:
        numerics = self.platform.numerics
        try:
            here = self._resolve(numerics.device, numerics.precision)
            obstacle = None if here == self.platform else f"the workers have {here}"
        except StudyError as error:
            obstacle = str(error)
        if obstacle:
            raise StudyError(
                f"this study's runs were made on {self.platform}, but {obstacle}. Go on where they "
                "were made, or train all of them again here: TSALLIS_DEVICE=auto dvc repro --force"
            )

    def _train(self, job: Job, key_lock: Lock, again: bool) -> RunRecord:
        try:
            with key_lock:  # a search may propose the same settings twice
                return (not again and self.find(job)) or self._make(job)
        except BaseException as error:
            # Stop at once, and let whichever run the stage is waiting for raise the first cause.
            self._failure = self._failure or error
            self._workers.stop()
            raise self._failure from None

    def _make(self, job: Job) -> RunRecord:
        print_epoch = epoch_printer(job.label, job.settings)

        def on_epoch(epoch: Epoch) -> None:
            print_epoch(epoch)
            count = f"epoch {epoch.epoch} of at most {job.settings.max_epochs}"
            self._activity.set(job.label, f"{count}, accuracy {epoch.select_accuracy:.4f}")

        self._activity.set(job.label, "starting")
        run = self._workers.train(job, self.store.checkpoint(job.key), on_epoch)
        with self._storing:
            self.store.put(run)
            self._trained += 1
        self._activity.set(job.label, None)
        if (record := run.record).status != "finished":
            print(f"{job.label} {record.status}: {record.reason}")
        return record


def _snapshot_code() -> Path:
    """Workers import this copy, so that an edit cannot reach a run that is already labelled."""
    folder = work_folder() / "code"
    shutil.rmtree(folder, ignore_errors=True)
    package = Path(tsallis_attention.__file__).parent
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns(".*"))
    return folder / package.name
