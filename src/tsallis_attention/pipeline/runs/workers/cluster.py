"""Workers on a Ray cluster that the user has started."""

import logging
import os
import re
import socket
import sys
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PACKED
from tsallis_attention.pipeline.runs.job import Job, OutOfMemory, Platform
from tsallis_attention.pipeline.runs.workers import OnEpoch, Stopped, out_of_memory_alone
from tsallis_attention.pipeline.runs.workers.capacity import requested_workers, runs_per_gpu
from tsallis_attention.training.files import replacing
from tsallis_attention.training.record import Run
from tsallis_attention.training.settings import Numerics

# The second keeps a call that comes after a shutdown from starting a cluster of its own.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_AUTO_CONNECT="0")
try:
    import ray
    from ray import exceptions
except ImportError:
    raise StudyError(
        'TSALLIS_RAY_ADDRESS needs Ray: pip install ".[ray]"'
        if sys.version_info < (3, 15)
        else "TSALLIS_RAY_ADDRESS needs Ray, which has no build for Python 3.15: use Python 3.14"
    ) from None

from tsallis_attention.pipeline.runs.workers import cluster_tasks

CONNECT_SECONDS = 10
MAX_IN_FLIGHT = 256
MAX_LOSSES = 5  # of one run's workers, with no checkpoint in between
LOST = (
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.ObjectLostError,
)


class RayWorkers:
    def __init__(self, address: str, code: Path, fingerprint: str) -> None:
        # Ray takes some other addresses as an order to start a cluster, open to the network.
        if not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", address):
            raise StudyError(f"TSALLIS_RAY_ADDRESS must be HOST:PORT or auto, not {address!r}")
        modules = [str(each) for each in code.parent.iterdir()]  # a user's model lies beside it
        try:
            if address != "auto":  # Ray itself would go on knocking for many minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
            ray.init(address, runtime_env={"py_modules": modules}, logging_level=logging.ERROR)
        except (OSError, exceptions.AuthenticationError) as error:
            raise StudyError(f"cannot join the Ray cluster at {address}: {error}") from None
        files = {file.name: np.asarray(np.memmap(file, mode="r")) for file in PACKED.glob("[!.]*")}
        self._parcel = cluster_tasks.Parcel(fingerprint, ray.put(files))
        # By default Ray ends a process after one GPU task, and its compiled code with it.
        self._resolve = ray.remote(max_calls=0)(cluster_tasks.resolve)
        self._train: Any = ray.remote(max_calls=0, max_retries=0)(cluster_tasks.train)
        self._gpus: list[int] = []
        self._streams: set[Any] = set()
        self._stopped = False
        self._lock = Lock()

    def resolve(self, device: str, precision: str, compile: bool, threads: int) -> Platform:
        if device == "auto":
            device = "cuda" if _most("GPU") else "cpu"
        if device == "cuda" and not _most("GPU"):
            raise StudyError("the Ray cluster has no GPU")
        if _most("CPU") < threads:
            raise StudyError(f"no node of the Ray cluster has {threads} CPUs (training.threads)")
        task = self._resolve.options(num_cpus=threads, num_gpus=int(device == "cuda"))
        platform, self._gpus = _get(task.remote(self._parcel, device, precision, compile, threads))
        return platform

    def open(self, numerics: Numerics, run_bytes: int) -> int:
        # What one run reserves, and what it reserves once any has run out of memory.
        cpus: dict[str, float] = {"num_cpus": numerics.threads}
        if numerics.device == "cuda":
            self._share = cpus | {"num_gpus": 1 / runs_per_gpu(self._gpus[0], run_bytes)}
            self._whole = cpus | {"num_gpus": 1}
        else:
            self._share = cpus | {"memory": min(run_bytes, int(_most("memory")))}
            self._whole = cpus | {"memory": int(_most("memory"))}
        return requested_workers() or MAX_IN_FLIGHT

    def train(self, job: Job, checkpoint: Path, on_epoch: OnEpoch) -> Run:
        losses = 0
        while True:
            resume_from = checkpoint.read_bytes() if checkpoint.exists() else None
            with self._lock:
                if self._stopped:
                    raise Stopped
                share = self._share
                stream = self._train.options(**share).remote(self._parcel, job, resume_from)
                self._streams.add(stream)
            try:
                while not isinstance(event := _get(next(stream)), Run):
                    if event.checkpoint:
                        with replacing(checkpoint) as file:
                            file.write(event.checkpoint)
                        losses = 0
                    on_epoch(event.epoch)
                self._streams.discard(stream)
                return event
            except (OutOfMemory, exceptions.OutOfMemoryError) as error:
                if share == self._whole:
                    raise out_of_memory_alone(job, error) from None
                self._share = self._whole
                print(f"{job.label} ran out of memory. Trying again with a device to itself.")
            except LOST as error:
                if (losses := losses + 1) == MAX_LOSSES:
                    raise StudyError(
                        f"{job.label} lost {losses} workers in a row: {error}"
                    ) from None
                print(f"{job.label} lost its worker. Trying again from its last checkpoint.")

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            while self._streams:
                ray.cancel(self._streams.pop(), force=True)

    def close(self) -> None:
        ray.shutdown()


def _most(resource: str) -> float:
    return max(node["Resources"].get(resource, 0) for node in ray.nodes() if node["Alive"])


def _get(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except exceptions.RayTaskError as error:
        if isinstance(error.cause, StudyError | OutOfMemory):
            raise error.cause from None
        raise
