"""The hyperparameter search of one arm.

A search is never resumed, only replayed: it is a function of params.yaml and of the runs' results,
and the store supplies the runs that are finished. So a search that was killed, extended or spread
over more workers has the trials of one that was not.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.params.space import Range, searched
from tsallis_attention.study.runs.catalog import Catalog, Promise
from tsallis_attention.study.runs.job import Job, Pruner, pruned_at
from tsallis_attention.study.train.record import RunRecord
from tsallis_attention.study.train.settings import Hyperparameters


class AllDiverged(StudyError):
    """No trial gave settings that can be reseeded."""


@dataclass(frozen=True)
class Trial:
    number: int
    values: dict[str, Any]  # fixed settings too
    record: RunRecord
    status: str
    reason: str
    curve: list[float]  # selection accuracy by epoch

    @property
    def score(self) -> float:
        """Settings that diverge score 0, whatever they reached before."""
        return 0.0 if self.status == "diverged" else max(self.curve)


class Search:
    def __init__(self, runs: Catalog, arm: Arm) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(direction="maximize", study_name=arm.name)
        self.jobs: list[Job] = []
        self.trials: list[Trial] = []
        self._runs, self._arm = runs, arm
        self._options = runs.params.search
        self._space = runs.params.space(arm)
        self._asked: list[tuple[optuna.Trial, Promise]] = []

    def run(self) -> Trial | None:
        """Return the best trial, or None for an arm with nothing to tune."""
        total = self._runs.params.trials(self._arm)
        startup, parallel = self._options.startup_trials, self._options.parallel
        for number in range(total):
            # A proposal sees these results and no later one, even if that has already come in.
            if number >= startup:
                self._collect(max(startup, number - parallel + 1))
            self._propose(number)
        self._collect(total)

        finished = [trial for trial in self.trials if trial.status == "finished"]
        if total and not finished:
            raise AllDiverged(
                f"all {total} trials of {self._arm.name} diverged ({self.trials[0].reason}): "
                "lower lr or penalty_weight in its space"
            )
        return max(finished, key=lambda trial: trial.score, default=None)

    def seeds(self) -> dict[Arm, list[Job]]:
        """Run the search, and name the seeds of this arm and of those that inherit from it."""
        params, best = self._runs.params, self.run()
        tuned = best.values if best else self._space
        heirs = [arm for arm in params.arms if params.lineage(arm)[0] == self._arm]
        return {arm: self._runs.seeds(arm, params.settled(arm, tuned)) for arm in heirs}

    def _propose(self, number: int) -> None:
        self.study.sampler = self._sampler(number)
        asked = self.study.ask({k: _distribution(v) for k, v in searched(self._space).items()})
        values = Hyperparameters(**self._space | asked.params)
        pruner = None
        if self._options.pruning == "median" and self.trials:
            curves = [trial.curve for trial in self.trials if trial.status == "finished"]
            pruner = Pruner(curves, self._options.pruning_warmup)
        self.jobs.append(self._runs.trial(self._arm, number, values, pruner))
        self._asked.append((asked, self._runs.submit(self.jobs[-1])))

    def _sampler(self, number: int) -> BaseSampler:
        seed = int(np.random.SeedSequence([self._options.seed, number]).generate_state(1)[0])
        if number < self._options.startup_trials:
            return RandomSampler(seed)
        # The liar keeps a proposal away from those that are still running.
        return TPESampler(seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True)

    def _collect(self, count: int) -> None:
        """Wait until the first `count` trials are told to the study."""
        for asked, promise in self._asked[len(self.trials) : count]:
            record = promise()
            cut = pruned_at(self.jobs[asked.number].pruner, record)
            trial = Trial(
                number=asked.number,
                values=self._space | asked.params,
                record=record,
                status="pruned" if cut else record.status,
                reason=f"below the median at epoch {cut}" if cut else record.reason,
                curve=[epoch.select_accuracy for epoch in record.epochs[:cut]],
            )
            for epoch, accuracy in enumerate(trial.curve, 1):
                asked.report(accuracy, epoch)
            asked.set_user_attr("status", trial.status)
            asked.set_user_attr("reason", trial.reason)
            if cut:
                self.study.tell(asked, state=TrialState.PRUNED)
            else:
                self.study.tell(asked, trial.score)
            self.trials.append(trial)


def _distribution(setting: Range[Any] | list[Any]) -> BaseDistribution:
    if isinstance(setting, list):
        return CategoricalDistribution(setting)
    kind = IntDistribution if isinstance(setting.low, int) else FloatDistribution
    return kind(setting.low, setting.high, log=setting.log)
