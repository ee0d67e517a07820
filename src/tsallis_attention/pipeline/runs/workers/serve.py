"""A local worker process: answer the driver's calls until the driver is gone."""

import os
import pickle
import signal
import sys
import traceback
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any


def main(data_folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides when to stop
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not reach the replies

    def reply(kind: str, value: Any) -> None:
        try:
            replies.write(pickle.dumps((kind, value)))
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

    from tsallis_attention.pipeline.harness.errors import StudyError
    from tsallis_attention.pipeline.runs.job import OutOfMemory
    from tsallis_attention.pipeline.runs.workers import tasks
    from tsallis_attention.training.packed import PackedData

    data = PackedData.open(data_folder)
    handlers: dict[str, Any] = {
        "ready": lambda: None,
        "gpu_bytes": tasks.gpu_bytes,
        "resolve": lambda *choices: tasks.resolve(data, *choices),
        "execute": partial(tasks.execute, data, on_epoch=partial(reply, "epoch")),
    }
    calls: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()
    Thread(target=_listen, args=(calls,), daemon=True).start()
    while True:
        name, arguments = calls.get()
        try:
            reply("result", handlers[name](*arguments))
        except (StudyError, OutOfMemory, OSError) as error:
            reply("error", error)
        except Exception:
            reply("error", RuntimeError(f"a worker crashed:\n{traceback.format_exc()}"))


def _listen(calls: SimpleQueue[Any]) -> None:
    """The pipe closes however the driver dies, so no worker trains on without the study's lock."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
