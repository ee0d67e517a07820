"""A line of progress for each epoch. Importing this does not import torch."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta

from tsallis_attention.training.record import Epoch
from tsallis_attention.training.settings import RunSettings

QUIET_SECONDS = 5


def epoch_printer(label: str, settings: RunSettings) -> Callable[[Epoch], None]:
    """Prints at most one line in a few seconds.

    The ETA runs from the earliest stop that the patience allows to the last epoch.
    """
    printed_at, best_accuracy, best_epoch = time.monotonic(), -1.0, 0

    def report(epoch: Epoch) -> None:
        nonlocal printed_at, best_accuracy, best_epoch
        if epoch.select_accuracy > best_accuracy:
            best_accuracy, best_epoch = epoch.select_accuracy, epoch.epoch
        if time.monotonic() - printed_at < QUIET_SECONDS:
            return
        printed_at = time.monotonic()
        ends = sorted(
            {min(best_epoch + settings.patience, settings.max_epochs), settings.max_epochs}
        )
        eta = (timedelta(seconds=round((end - epoch.epoch) * epoch.seconds)) for end in ends)
        print(
            f"{label}: epoch {epoch.epoch}/{settings.max_epochs}, loss {epoch.train_loss:.3f}, "
            f"selection accuracy {epoch.select_accuracy:.4f}, ETA {' to '.join(map(str, eta))}",
            file=sys.stderr,
            flush=True,
        )

    return report
