"""Long-lived worker processes on this machine's cores and GPUs. This needs only NumPy."""

import faulthandler
import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Condition, Thread
from typing import Any

from tsallis_attention.study.common.errors import OutOfMemory, Stopped
from tsallis_attention.study.runs.job import Job, Platform
from tsallis_attention.study.runs.scheduler import OnEpoch
from tsallis_attention.study.train.record import Run
from tsallis_attention.study.train.settings import Numerics

# A fork server imports torch once for all workers. macOS's libraries do not survive a fork.
CONTEXT: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
WORKER = f"{__package__}.preload"


class Process:
    """A pool of one, so that its death costs no other run."""

    def __init__(self, device: int) -> None:
        self.device = device
        self._theirs, self._lifeline = CONTEXT.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(1, CONTEXT, _live_while, (self._theirs,))

    def call(self, name: str, *arguments: Any) -> Any:
        try:
            return self._pool.submit(_call, name, *arguments).result()
        except BrokenExecutor:
            # That is how Linux ends a process when memory runs out. A crash prints its own trace.
            raise OutOfMemory("its worker was killed or crashed") from None

    def kill(self) -> None:
        self._lifeline.close()

    def close(self) -> None:
        self.kill()
        self._pool.shutdown()
        self._theirs.close()


def _live_while(lifeline: Connection) -> None:
    """The pipe also closes if the driver is killed, so no worker outlives it."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(0)

    faulthandler.enable()
    Thread(target=watch, daemon=True).start()


def _call(name: str, *arguments: Any) -> Any:
    return getattr(import_module(WORKER).worker, name)(*arguments)


class LocalWorkers:
    """A process starts only when a run is waiting for it."""

    def __init__(self, data: Path, seats: Callable[[Numerics, int, list[int]], list[int]]) -> None:
        """`seats` gives the device of each worker: see `capacity.seats`."""
        CONTEXT.set_forkserver_preload([WORKER])
        self.sharing = 1
        self._data, self._choose_seats = data.resolve(), seats
        self._idle, self._busy = [Process(device=0)], list[Process]()
        self._stopped = False
        self._changed = Condition()

    def resolve(self, device: str, precision: str, compile: bool, threads: int) -> Platform:
        return self._idle[0].call("resolve", self._data, device, precision, compile, threads)

    def open(self, numerics: Numerics, run_bytes: int) -> int:
        gpus = self._idle[0].call("gpu_bytes") if numerics.device == "cuda" else []
        self._seats = Counter(self._choose_seats(numerics, run_bytes, gpus))
        self.sharing = max(self._seats.values())
        return self._seats.total()

    def train(self, job: Job, checkpoint: Path, on_epoch: OnEpoch) -> Run:
        process, run = self._take(), None
        try:
            run = process.call("execute", self._data, job, process.device, checkpoint, on_epoch)
            return run
        finally:
            with self._changed:
                self._busy.remove(process)
                if run:
                    self._idle.append(process)
                else:
                    process.close()
                self._changed.notify_all()
                if self._stopped:
                    raise Stopped

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            for process in self._busy:
                process.kill()
            self._changed.notify_all()

    def close(self) -> None:
        for process in self._idle:
            process.close()

    def _take(self) -> Process:
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or self._free_devices())
            if self._stopped:
                raise Stopped
            device = self._free_devices()[0]
            idle = [each for each in self._idle if each.device == device]
            room = self.sharing - sum(each.device == device for each in self._busy)
            for process in idle[room:] + idle[:1]:
                self._idle.remove(process)
            for process in idle[room:]:  # an idle process keeps its memory
                process.close()
            self._busy.append(idle[0] if idle else Process(device))
            return self._busy[-1]

    def _free_devices(self) -> list[int]:
        """The least busy first."""
        busy = Counter(process.device for process in self._busy)
        free = [
            each for each, seats in self._seats.items() if busy[each] < min(seats, self.sharing)
        ]
        return sorted(free, key=busy.__getitem__)
