"""summary.json in words, for the Markdown table and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.runs.rows import setting_row
from tsallis_attention.study.stats.verdict import NO_GAIN
from tsallis_attention.study.train.metrics import METRICS, Metric
from tsallis_attention.study.train.record import RunRecord

Records = Mapping[Arm, list[RunRecord]]
Summary = dict[str, Any]


class Comparison(NamedTuple):
    arm: Arm
    other: str
    test: dict[str, Any]


class Verdict(NamedTuple):
    arm: Arm
    word: str  # helps, hurts, inconclusive or small
    headline: str
    evidence: str


class Units(NamedTuple):
    """How a metric is shown: a share in percent, and a loss as it is."""

    metric: Metric

    @property
    def scale(self) -> int:
        return 1 if self.metric.is_loss else 100

    @property
    def heading(self) -> str:
        return self.metric.title[0].upper() + self.metric.title[1:]

    @property
    def label(self) -> str:
        return self.metric.title + ("" if self.metric.is_loss else ", %")

    @property
    def noun(self) -> str:
        return "nats" if self.metric.is_loss else "points"

    def score(self, value: float | None, sign: str = "") -> str:
        return show(value, f"{sign}.{4 if self.metric.is_loss else 2}f", self.scale)

    def gain(self, value: float | None) -> str:
        return self.score(value, "+")

    def interval(self, test: Mapping[str, Any]) -> str:
        low, high = test["resampled_low"], test["resampled_high"]
        return "n/a" if low is None else f"{self.gain(low)} to {self.gain(high)}"

    def amount(self, value: float) -> str:
        number = f"{self.scale * value:g}"
        return f"{number} {self.noun[:-1] if number == '1' else self.noun}"


def comparisons(params: Params, summary: Summary) -> Iterator[Comparison]:
    reference = params.statistics.reference
    for arm in params.arms:
        entry = summary[arm.model][arm.variant]
        tests = ({} if arm.variant == reference else {reference: entry}) | entry.get("versus", {})
        for other, test in tests.items():
            yield Comparison(arm, other, test)


def verdicts(params: Params, summary: Summary) -> list[Verdict]:
    found = []
    for arm in params.arms:
        entry = summary[arm.model][arm.variant]
        if "verdict" not in entry:
            continue
        word, reason = entry["verdict"], entry["verdict_reason"]
        gains = [
            _gain(params, each)
            for each in comparisons(params, summary)
            if each.arm == arm and each.other in (params.statistics.reference, entry.get("control"))
        ]
        claim = "is inconclusive" if word == "inconclusive" else word
        if word.startswith(NO_GAIN):
            margin = Units(params.metric).amount(summary["protocol"]["margin"])
            word, claim = "small", f"has {NO_GAIN} {margin}"
        headline = f"On the {arm.model} model, {arm.variant} {claim}:"
        evidence = " and ".join(gains) + (f"; {reason}." if reason else ".")
        found.append(Verdict(arm, word, headline, evidence))
    return found


def cautions(params: Params, summary: Summary) -> Iterator[str]:
    """What a reader must know before any verdict."""
    majority = summary["protocol"]["majority"]
    names = dict.fromkeys([params.training.metric, "balanced_accuracy"])
    for model in sorted(params.models):
        entries = summary[model]
        if near := [variant for variant, entry in entries.items() if entry["near_majority"]]:
            best = max(near, key=lambda variant: params.metric.sign * entries[variant]["mean"])
            figures = " and ".join(
                f"{METRICS[name].title} {_in_words(name, entries[best]['scores'][name])} "
                f"against {_in_words(name, majority[name])}"
                for name in names
            )
            yield (
                f"The {model} model ({', '.join(near)}) scores close to always naming the "
                f"majority class: {best} has {figures}. A verdict on it says little. "
                "A pretrained model, training.class_weights or more epochs may help."
            )
        if late := [variant for variant, entry in entries.items() if entry["still_improving"]]:
            yield (
                f"The {model} model ({', '.join(late)}) was still improving when it stopped. "
                "A difference may be one of speed alone: raise training.max_epochs."
            )


def warnings(summary: Summary, records: Records) -> Iterator[str]:
    """What makes the numbers less than they seem."""
    if caveat := summary["protocol"].get("data_caveat"):
        yield caveat
    if summary["protocol"]["selected_on"] != "holdout":
        yield (
            "The scoring images also stopped and tuned the runs, as in the paper "
            "(data.holdout is 0). This flatters every arm."
        )
    if summary["protocol"]["platforms"] > 1:
        yield (
            "The arms were not all trained alike. "
            "To train them again on one platform, run: dvc repro --force"
        )
    for arm, runs in records.items():
        for run in runs:
            if run.status == "diverged":
                effect = (
                    "It has no score, so it is missing from the mean and from the pairs."
                    if run.accuracy is None
                    else f"It is scored at epoch {run.best_epoch}, its best before that."
                )
                fold = "" if run.settings.fold is None else f" in fold {run.settings.fold}"
                where = f"seed {run.settings.seed}{fold}"
                yield f"{arm.name} diverged on {where} ({run.reason}). {effect}"


def notes(params: Params, summary: Summary, records: Records) -> Iterator[str]:
    """What a verdict rests on."""
    judged = {verdict.arm: summary[verdict.arm.model] for verdict in verdicts(params, summary)}
    if judged:
        basis = (
            "one search for each tuned arm: another search would choose other settings"
            if any(map(params.trials, params.arms))
            else "one choice of settings, made outside this study: others may do otherwise"
        )
        images, groups = (summary["protocol"][key] for key in ("images", "groups"))
        drawn = "scoring images" if groups == images else f"the {groups:,} groups of scoring images"
        yield f"A verdict's interval resamples both seeds and {drawn}. It rests on {basis}."
    if judged and params.metric.is_loss:
        yield f"Lower {params.metric.title} is better, so a gain is a negative difference."
    if folds := params.data.folds:
        yield f"Each image scores once a seed, in one of {folds} folds, which are tuned apart."
    uncontrolled = [
        arm.name
        for arm, model in judged.items()
        if records[arm][0].settings.hyperparameters.regularisers
        and not model[arm.variant].get("control_matches")
    ]
    if uncontrolled:
        yield (
            f"No control has the settings of {' or '.join(uncontrolled)} with the regulariser off, "
            "so a difference may come from the other settings."
        )
    if summary["protocol"]["selected_on"] == "holdout":
        yield "Held-out images stopped and tuned the runs. A run's scoring images chose nothing."
    for arm, other, test in comparisons(params, summary):
        if "reason" in test:
            yield f"No t-test of {arm.name} against {other}: {test['reason']}."


def final_settings(params: Params, records: Records) -> list[tuple[Arm, dict[str, Any]]]:
    """A row an arm, or one a fold, with its number, where the folds chose differently."""
    rows = []
    for arm, runs in records.items():
        size = params.data.image_size
        by_fold = {run.settings.fold: setting_row(run.settings, size) for run in runs}
        first = by_fold[runs[0].settings.fold]
        if all(row == first for row in by_fold.values()):
            rows.append((arm, first))
        else:
            rows += [(arm, row | {"fold": str(fold)}) for fold, row in by_fold.items()]
    return rows


def search_method(params: Params) -> str:
    trials, drawn = params.search.trials, params.search.startup_trials
    random = "paired random" if params.search.paired else "random"
    if trials <= drawn:
        return f"{trials} {random} trial{'s' * (trials > 1)}"
    return f"{trials} trials ({drawn} {random}, then {trials - drawn} of multivariate TPE)"


def level(params: Params) -> str:
    return f"{100 * (1 - params.statistics.alpha):g}%"


def show(value: float | None, style: str, scale: float = 1) -> str:
    return "n/a" if value is None else format(scale * value, style)


def _in_words(name: str, score: float | None) -> str:
    return show(score, ".3f" if METRICS[name].is_loss else ".1%")


def _gain(params: Params, comparison: Comparison) -> str:
    (_, other, test), units = comparison, Units(params.metric)
    if test["difference"] is None:
        return f"no score against {other}"
    words = f"{units.gain(test['difference'])} {units.noun} of {units.metric.title} against {other}"
    if test["resampled_low"] is None:
        return words
    return f"{words} ({level(params)} interval {units.interval(test)})"
