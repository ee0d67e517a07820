"""summary.json in words, for the Markdown table and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.train.record import RunRecord

HOLM = "after Holm's correction"

Records = Mapping[Arm, list[RunRecord]]
Summary = dict[str, Any]


class Comparison(NamedTuple):
    arm: Arm
    other: str
    test: dict[str, Any]


class Verdict(NamedTuple):
    arm: Arm
    word: str
    headline: str
    evidence: str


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
        headline = f"On the {arm.model} model, {arm.variant} {'is ' * bool(reason)}{word}:"
        evidence = " and ".join(gains) + (f"; {reason}." if reason else ".")
        found.append(Verdict(arm, word, headline, evidence))
    return found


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
                yield f"{arm.name} diverged on seed {run.settings.seed} ({run.reason}). {effect}"


def notes(params: Params, summary: Summary, records: Records) -> Iterator[str]:
    """What a verdict rests on."""
    judged = {verdict.arm: summary[verdict.arm.model] for verdict in verdicts(params, summary)}
    if judged:
        basis = (
            "one search for each tuned arm: another search would choose other settings"
            if any(map(params.trials, params.arms))
            else "one choice of settings, made outside this study: others may do otherwise"
        )
        yield f"A verdict's interval resamples both seeds and scoring images. It rests on {basis}."
    uncontrolled = [
        arm.name
        for arm, model in judged.items()
        if records[arm][0].settings.hyperparameters.regularisers
        and not model[arm.variant].get("control_matches")
    ]
    if uncontrolled:
        yield (
            f"No control has the settings of {' or '.join(uncontrolled)} with the penalty off, "
            "so a difference may come from the other settings."
        )
    if summary["protocol"]["selected_on"] == "holdout":
        yield "Held-out images stopped and tuned the runs. The scoring images chose nothing."
    for arm, other, test in comparisons(params, summary):
        if "reason" in test:
            yield f"No t-test of {arm.name} against {other}: {test['reason']}."


def level(params: Params) -> str:
    return f"{100 * (1 - params.statistics.alpha):g}%"


def show(value: float | None, style: str, scale: float = 1) -> str:
    return "n/a" if value is None else format(scale * value, style)


def span(low: float | None, high: float | None, style: str, scale: float = 1) -> str:
    return "n/a" if low is None else f"{show(low, style, scale)} to {show(high, style, scale)}"


def _gain(params: Params, comparison: Comparison) -> str:
    _, other, test = comparison
    if test["difference"] is None:
        return f"no score against {other}"
    words = f"{100 * test['difference']:+.2f} points of accuracy against {other}"
    if test["resampled_low"] is None:
        return words
    interval = span(test["resampled_low"], test["resampled_high"], "+.2f", 100)
    return f"{words} ({level(params)} interval {interval})"
