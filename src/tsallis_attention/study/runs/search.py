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
from tsallis_attention.study.params.space import Range, quantile, searched
from tsallis_attention.study.runs.catalog import Catalog, Promise
from tsallis_attention.study.runs.job import Job, Pruner, pruned_at
from tsallis_attention.study.train.metrics import METRICS
from tsallis_attention.study.train.record import Epoch, RunRecord, merit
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
    epochs: list[Epoch]  # up to where it was pruned

    @property
    def curve(self) -> list[float]:
        return [epoch.select_score for epoch in self.epochs]

    @property
    def score(self) -> float:
        """Settings that diverge score the worst, whatever they reached before."""
        metric = METRICS[self.record.settings.metric]
        return metric.sign * metric.worst if self.status == "diverged" else max(self.curve)

    @property
    def select_accuracy(self) -> float:
        if self.status == "diverged":
            return 0.0
        return max(self.epochs, key=lambda e: merit([e], self.record.settings)).select_accuracy


class Search:
    """Each fold is searched apart, as the images that tune one fold score in another."""

    def __init__(self, runs: Catalog, arm: Arm) -> None:
        self._runs, self._arm = runs, arm
        self.folds = [FoldSearch(runs, arm, fold) for fold in runs.params.data.fold_numbers]

    @property
    def jobs(self) -> list[Job]:
        return [job for fold in self.folds for job in fold.jobs]

    def run(self) -> list[Trial | None]:
        """Return each fold's best trial, or None for an arm with nothing to tune."""
        for number in range(self._runs.params.trials(self._arm)):
            for fold in self.folds:  # in step, so that workers have every fold's runs to do
                fold.advance(number)
        return [fold.finish() for fold in self.folds]

    def seeds(self) -> dict[Arm, list[Job]]:
        """Run the search, and name the seeds of this arm and of those that inherit from it."""
        params = self._runs.params
        tuned = [best.values if best else params.space(self._arm) for best in self.run()]
        heirs = [arm for arm in params.arms if params.lineage(arm)[0] == self._arm]
        return {
            arm: self._runs.seeds(arm, [params.settled(arm, values) for values in tuned])
            for arm in heirs
        }


class FoldSearch:
    def __init__(self, runs: Catalog, arm: Arm, fold: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.name = f"{arm.name} fold {fold}" if runs.params.data.folds else arm.name
        self.study = optuna.create_study(direction="maximize", study_name=self.name)
        self.jobs: list[Job] = []
        self.trials: list[Trial] = []
        self._runs, self._arm, self._fold = runs, arm, fold
        self._options = runs.params.search
        self._space = runs.params.space(arm)
        self._asked: list[tuple[optuna.Trial, Promise]] = []

    def advance(self, number: int) -> None:
        # A proposal sees these results and no later one, even if that has already come in.
        if number >= (startup := self._options.startup_trials):
            self._collect(max(startup, number - self._options.parallel + 1))
        self._propose(number)

    def finish(self) -> Trial | None:
        self._collect(len(self.jobs))
        finished = [trial for trial in self.trials if trial.status == "finished"]
        if self.trials and not finished:
            raise AllDiverged(
                f"all {len(self.trials)} trials of {self.name} diverged ({self.trials[0].reason}): "
                "lower lr or penalty_weight in its space"
            )
        return max(finished, key=lambda trial: trial.record.merit, default=None)

    def _propose(self, number: int) -> None:
        self.study.sampler = self._sampler(number)
        options, settings = self._options, searched(self._space)
        if options.paired and number < options.startup_trials:
            self.study.enqueue_trial(
                {k: quantile(v, paired_share(options.seed, k, number)) for k, v in settings.items()}
            )
        asked = self.study.ask({k: _distribution(v) for k, v in settings.items()})
        values = Hyperparameters.of(self._space | asked.params)
        pruner = None
        if options.pruning == "median" and self.trials:
            curves = [trial.curve for trial in self.trials if trial.status == "finished"]
            pruner = Pruner(curves, options.pruning_warmup)
        self.jobs.append(self._runs.trial(self._arm, number, values, pruner, self._fold))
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
                epochs=record.epochs[:cut],
            )
            for epoch, score in enumerate(trial.curve, 1):
                asked.report(score, epoch)
            asked.set_user_attr("status", trial.status)
            asked.set_user_attr("reason", trial.reason)
            if cut:
                self.study.tell(asked, state=TrialState.PRUNED)
            else:
                self.study.tell(asked, trial.score)
            self.trials.append(trial)


def paired_share(seed: int, setting: str, number: int) -> float:
    """Where in its range a start-up trial takes a setting: the same in every arm that has it.

    Each is uniform, and the first 2, 4, 8, ... lie one in each half, quarter, eighth, ...
    """
    generator = np.random.default_rng([seed, *setting.encode()])
    shares = generator.random(1)
    while len(shares) <= number:
        cells = 2 * len(shares)
        empty = generator.permutation((shares * cells).astype(int) ^ 1)
        shares = np.append(shares, (empty + generator.random(len(empty))) / cells)
    return float(shares[number])


def _distribution(setting: Range[Any] | list[Any]) -> BaseDistribution:
    if isinstance(setting, list):
        return CategoricalDistribution(setting)
    kind = IntDistribution if isinstance(setting.low, int) else FloatDistribution
    return kind(setting.low, setting.high, log=setting.log)
