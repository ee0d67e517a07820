"""The runs in progress, for another process to read."""

import json
from threading import Lock

from filelock import FileLock, Timeout

from tsallis_attention.pipeline.harness.layout import work_folder
from tsallis_attention.training.files import replacing

FILE = "running.json"
LOCK = "running.lock"


class Activity:
    """The list counts only while its lock is held, so a killed stage leaves none behind."""

    def __init__(self) -> None:
        self._running: dict[str, str] = {}
        self._writing = Lock()
        self._alive = FileLock(work_folder() / LOCK, thread_local=False)
        self._alive.acquire()
        self._write()

    def set(self, label: str, state: str | None) -> None:
        with self._writing:
            if state:
                self._running[label] = state
            else:
                self._running.pop(label, None)
            self._write()

    def close(self) -> None:
        self._alive.release()

    def _write(self) -> None:
        with replacing(work_folder() / FILE) as file:
            file.write(json.dumps(self._running).encode())


def running() -> dict[str, str]:
    """Each running job's label, and how far it has come."""
    if not (file := work_folder() / FILE).exists():
        return {}
    try:
        with FileLock(work_folder() / LOCK, blocking=False):
            return {}
    except Timeout:
        return json.loads(file.read_bytes())
