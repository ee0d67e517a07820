"""One process at a time works on a study."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from tsallis_attention.pipeline.harness.layout import work_folder


@contextmanager
def study_lock() -> Iterator[None]:
    """DVC's own lock is not enough: a stage outlives a killed `dvc`. The OS frees this one."""
    lock = FileLock(work_folder() / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Another process holds {lock.lock_file}. Waiting for it to finish.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
