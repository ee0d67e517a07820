"""Long-lived worker processes on this machine's cores and GPUs."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Condition, Thread
from typing import Any

from tsallis_attention.pipeline.harness.layout import PACKED
from tsallis_attention.pipeline.runs.job import Job, OutOfMemory, Platform
from tsallis_attention.pipeline.runs.workers import OnEpoch, Stopped, out_of_memory_alone
from tsallis_attention.pipeline.runs.workers.capacity import (
    physical_cores,
    requested_workers,
    seats,
)
from tsallis_attention.training.record import Run
from tsallis_attention.training.settings import Numerics

KILLED = -9  # how Linux ends a process when memory runs out


class Process:
    def __init__(self, code: Path, device: int) -> None:
        self.device = device
        path = filter(None, [str(code.parent), os.environ.get("PYTHONPATH")])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.serve", str(PACKED.resolve())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        )

    def call(self, name: str, *arguments: Any, on_epoch: OnEpoch = lambda _: None) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            requests.write(pickle.dumps((name, arguments)))
            requests.flush()
            while (reply := pickle.load(replies))[0] == "epoch":
                on_epoch(reply[1])
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            if (status := self._process.wait()) == KILLED:
                raise OutOfMemory("its worker was killed") from None
            raise RuntimeError(f"a worker ended with status {status}") from None
        if reply[0] == "error":
            raise reply[1]
        return reply[1]

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(BrokenPipeError):
                pipe.close()


class LocalWorkers:
    """Past the first two, a process starts only when a run is waiting."""

    def __init__(self, code: Path) -> None:
        self._code = code
        several = (requested_workers() or physical_cores()) > 1
        self._first = Process(code, device=0)
        self._live = [self._first]
        self._idle = [self._first]
        self._seats: list[int] = []  # devices with room for another process
        self._last_chances: set[int] = set()
        self._waiting = self._starting = 0
        self._stopped = False
        self._changed = Condition()
        # Only torch can say how many workers fit, so a second imports it alongside the first.
        if several:
            self._live.append(Process(code, device=0))

    def resolve(self, device: str, precision: str, compile: bool, threads: int) -> Platform:
        return self._first.call("resolve", device, precision, compile, threads)

    def open(self, numerics: Numerics, run_bytes: int) -> int:
        gpus = self._first.call("gpu_bytes") if numerics.device == "cuda" else []
        devices = seats(numerics, run_bytes, gpus)
        self._seats = devices[1:]
        for second in self._live[1:]:
            if self._seats:
                second.device = self._seats.pop(0)
                self._await(second)
            else:
                self._live.pop().close()
        return len(devices)

    def train(self, job: Job, checkpoint: Path, on_epoch: OnEpoch) -> Run:
        while True:
            process = self._take()
            try:
                outcome = process.call(
                    "execute", job, process.device, checkpoint, on_epoch=on_epoch
                )
            except OutOfMemory as error:
                self._retire(process, job, error)
            else:
                with self._changed:
                    self._idle.append(process)
                    self._changed.notify_all()
                return outcome

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            for process in self._live:
                process.kill()
            self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        for process in self._live:
            process.close()

    def _take(self) -> Process:
        with self._changed:
            self._waiting += 1
            while not self._idle and not self._stopped:
                if self._seats and self._starting < self._waiting:
                    self._live.append(Process(self._code, self._seats.pop(0)))
                    self._await(self._live[-1])
                self._changed.wait()
            self._waiting -= 1
            if self._stopped:
                raise Stopped
            return self._idle.pop()

    def _await(self, process: Process) -> None:
        """A process gets work only once it is ready, so that no run waits on a slow start."""
        self._starting += 1
        Thread(target=self._admit, args=(process,), daemon=True).start()

    def _admit(self, process: Process) -> None:
        with suppress(Exception):  # a process that died starting will say so to its first run
            process.call("ready")
        with self._changed:
            self._starting -= 1
            self._idle.append(process)
            self._changed.notify_all()

    def _retire(self, process: Process, job: Job, error: OutOfMemory) -> None:
        """Leave a device with one worker fewer. Its last gets one more try, in a fresh process."""
        with self._changed:
            if self._stopped:
                raise Stopped
            process.close()
            self._live.remove(process)
            device = process.device
            self._seats = [seat for seat in self._seats if seat != device]
            if all(other.device != device for other in self._live):
                if device in self._last_chances:
                    raise out_of_memory_alone(job, error)
                self._last_chances.add(device)
                self._seats.append(device)
            print(f"{job.label} ran out of memory ({error}). Trying again with fewer runs at once.")
            self._changed.notify_all()
