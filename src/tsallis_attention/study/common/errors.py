"""Faults that the user can mend, reported as a message and not as a traceback."""

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ENVIRONMENT_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


class StudyError(Exception):
    """The message names the cause and what to do."""


class OutOfMemory(Exception):
    """A worker ran out of memory or was killed. This says nothing of the run's settings."""


class WorkerLost(Exception):
    """A cluster's node went away."""


class Stopped(Exception):
    """The stage is ending, and has stopped its workers."""


@contextmanager
def reported() -> Iterator[None]:
    """Exit with a message on a user's fault. A fault in our own code keeps its traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Keep a batch job's log current, whatever its encoding makes of a user's names.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        yield
    except StudyError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if error.errno not in _ENVIRONMENT_FAULTS:
            raise
        sys.exit(f"error: {error}. Finished runs are kept: mend this and run the command again.")
    except KeyboardInterrupt:
        print("\nInterrupted. Run the command again to go on.", file=sys.stderr)
        sys.exit(130)
