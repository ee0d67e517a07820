"""The content of summary.json: scalars only, since `dvc metrics diff` drops lists."""

from collections.abc import Mapping
from typing import Any

import optuna
from optuna.importance import FanovaImportanceEvaluator, get_param_importances
from optuna.trial import TrialState

from tsallis_attention.pipeline.harness.layout import Arm
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.runs.job import Platform
from tsallis_attention.pipeline.statistics.paired import compare, describe
from tsallis_attention.training.record import RunRecord

Records = Mapping[Arm, list[RunRecord]]


def summarise(
    params: Params, records: Records, studies: Mapping[Arm, optuna.Study]
) -> dict[str, Any]:
    options = params.statistics
    scores = {
        arm: {run.settings.seed: run.accuracy for run in runs if run.accuracy is not None}
        for arm, runs in records.items()
    }
    summary: dict[str, Any] = {"protocol": _protocol(params, records)}
    for arm in params.arms:
        entry = describe(scores[arm])
        entry["seeds"] = len(scores[arm])
        entry["diverged"] = sum(run.status == "diverged" for run in records[arm])
        if arm.variant != options.reference:
            entry |= compare(scores[arm], scores[Arm(arm.model, options.reference)], options.alpha)
        for first, second in options.pairs:
            if first == arm.variant:
                versus = entry.setdefault("versus", {})
                versus[second] = compare(scores[arm], scores[Arm(arm.model, second)], options.alpha)
        summary.setdefault(arm.model, {})[arm.variant] = entry | _search(studies[arm])
    return summary


def _protocol(params: Params, records: Records) -> dict[str, Any]:
    platforms = sorted({str(Platform.of(run)) for runs in records.values() for run in runs})
    return {
        "data": params.data.source,
        "image_size": params.data.image_size,
        "selected_on": "holdout" if params.data.holdout else "scoring split",
        "alpha": params.statistics.alpha,
        "platform": " and ".join(platforms),
        "platforms": len(platforms),
    }


def _search(study: optuna.Study) -> dict[str, Any]:
    if not study.trials:
        return {}
    result = {"best_trial_accuracy": study.best_value}
    scores = {trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}
    reason = "fewer than 2 trials completed with different scores"
    if len(scores) > 1:
        try:
            shares = get_param_importances(study, evaluator=FanovaImportanceEvaluator(seed=0))
            return result | {"importance": {name: float(shares[name]) for name in sorted(shares)}}
        except RuntimeError as error:
            if "zero total variance" not in str(error):
                raise
            reason = "no setting explains any of the variance"
    return result | {"importance": None, "importance_reason": reason}
