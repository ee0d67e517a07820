"""What a local worker imports before its first run. It must not touch CUDA, which a fork breaks."""

import atexit
import gc
import os
import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver, which ends its workers
gc.disable()  # importing torch makes a million objects, and next to no garbage
from tsallis_attention.study.runs import worker  # noqa: E402

gc.freeze()
gc.enable()
atexit.register(os._exit, 0)  # Triton would take the frozen objects for leaks, and say so
__all__ = ["worker"]
