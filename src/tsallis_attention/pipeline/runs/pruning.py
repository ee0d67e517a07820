"""Optuna's median pruning, against a fixed set of earlier trials."""

from collections.abc import Sequence
from dataclasses import dataclass

from tsallis_attention.training.record import Epoch, RunRecord

# A median of fewer trials than this is too noisy to stop a run on.
MIN_TRIALS = 3


@dataclass(frozen=True)
class Pruner:
    """Travels with a trial, so that its fate does not depend on which others finish first."""

    curves: Sequence[Sequence[float]]  # selection accuracy by epoch, of completed trials
    warmup: int

    def stops_at(self, epochs: Sequence[Epoch]) -> int | None:
        """The first of these epochs after which the run is pruned."""
        import optuna  # only a study that prunes needs it on its workers

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.MedianPruner(
            n_startup_trials=MIN_TRIALS, n_warmup_steps=self.warmup, n_min_trials=MIN_TRIALS
        )
        study = optuna.create_study(direction="maximize", pruner=pruner)
        for curve in self.curves:
            steps = dict(enumerate(curve, 1))
            study.add_trial(optuna.trial.create_trial(value=max(curve), intermediate_values=steps))
        trial = study.ask()
        for epoch in epochs:
            trial.report(epoch.select_accuracy, epoch.epoch)
            if trial.should_prune():
                return epoch.epoch
        return None


def pruned_at(pruner: Pruner | None, record: RunRecord) -> int | None:
    """Where this pruner would have stopped a run that may have gone on for longer."""
    if pruner is None:
        return None
    # An epoch that ends the run anyway is not put to the pruner.
    return pruner.stops_at(record.epochs[:-1] if record.status == "finished" else record.epochs)
