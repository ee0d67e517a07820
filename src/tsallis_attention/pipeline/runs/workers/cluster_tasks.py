"""The tasks that run on a Ray cluster's nodes, which share no files with the driver."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import ray
from filelock import FileLock

from tsallis_attention.pipeline.runs.job import Job, Platform
from tsallis_attention.training.packed import PackedData
from tsallis_attention.training.record import Epoch, Run


class Parcel(NamedTuple):
    """Ray fetches a reference inside an argument only when asked."""

    fingerprint: str
    files: "ray.ObjectRef[Any]"


class Progress(NamedTuple):
    epoch: Epoch
    checkpoint: bytes | None  # if this epoch wrote one


def resolve(parcel: Parcel, *choices: Any) -> tuple[Platform, list[int]]:
    from tsallis_attention.pipeline.runs.workers import tasks  # the driver has no use for torch

    return tasks.resolve(_unpack(parcel), *choices), tasks.gpu_bytes()


def train(parcel: Parcel, job: Job, resume_from: bytes | None) -> Iterator[Progress | Run]:
    """Stream each checkpoint to the driver, where it outlives this node."""
    from tsallis_attention.pipeline.runs.workers import tasks

    data = _unpack(parcel)
    with TemporaryDirectory(dir=_node_folder()) as scratch, ThreadPoolExecutor(1) as thread:
        checkpoint = Path(scratch) / "checkpoint.npz"
        if resume_from:
            checkpoint.write_bytes(resume_from)
        events: SimpleQueue[Progress | None] = SimpleQueue()

        def on_epoch(epoch: Epoch) -> None:
            events.put(Progress(epoch, checkpoint.read_bytes() if checkpoint.exists() else None))
            checkpoint.unlink(missing_ok=True)

        # Ray shows a task only its own GPU.
        outcome = thread.submit(tasks.execute, data, job, 0, checkpoint, on_epoch)
        outcome.add_done_callback(lambda _: events.put(None))
        while event := events.get():
            yield event
        yield outcome.result()


def _unpack(parcel: Parcel) -> PackedData:
    """A node fetches the data once for all its workers and all later stages."""
    home = _node_folder()
    folder = home / parcel.fingerprint
    with FileLock(home / "lock"):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            partial.mkdir(exist_ok=True)
            for name, content in ray.get(parcel.files).items():
                content.tofile(partial / name)
            partial.rename(folder)
    return PackedData.open(folder)


def _node_folder() -> Path:
    context = ray.get_runtime_context()
    folder = Path(context.get_temp_dir()) / context.get_session_name() / "tsallis-attention"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
