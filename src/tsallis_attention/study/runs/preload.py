"""What a local worker imports before its first run. It must not touch CUDA, which a fork breaks."""

import atexit
import gc
import os
import signal
from contextlib import suppress
from threading import RLock

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver, which ends its workers
gc.disable()  # importing torch makes a million objects, and next to no garbage
from tsallis_attention.study.runs import worker  # noqa: E402

# The compiler's progress bars would take a semaphore, which is reported as leaked when workers end.
with suppress(ImportError):
    from tqdm import tqdm

    tqdm.set_lock(RLock())
gc.freeze()
gc.enable()
atexit.register(os._exit, 0)  # Triton would take the frozen objects for leaks, and say so
__all__ = ["worker"]
