"""The paper's Table 2 in Markdown, with what is needed to read it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tsallis_attention.pipeline.harness.layout import Arm
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.statistics.summary import Records
from tsallis_attention.pipeline.tables import SETTING_COLUMNS, setting_row


def markdown(params: Params, summary: dict[str, Any], records: Records) -> str:
    level = f"{100 * (1 - params.statistics.alpha):g}%"
    header = ["model", "variant", "accuracy", "against", "accuracy", "difference"]
    header += [f"{level} interval", "p", "d_z"]
    rows, notes = [], []
    for arm, other, test in _comparisons(params, summary):
        arms = summary[arm.model]
        interval = f"{_show(test.get('ci_low'), '+.4f')} to {_show(test.get('ci_high'), '+.4f')}"
        rows.append(
            [
                *(*arm, _accuracy(arms[arm.variant])),
                *((other, _accuracy(arms[other])) if other else ("n/a", "n/a")),
                _show(test.get("difference"), "+.4f"),
                "n/a" if test.get("ci_low") is None else interval,
                _show(test.get("p_value"), ".3g"),
                _show(test.get("cohens_d"), ".2f"),
            ]
        )
        if "reason" in test:
            notes.append(f"No test of {arm.name} against {other}: {test['reason']}.")
    notes = [*_protocol(params, summary["protocol"]), *notes, *_divergences(records)]

    settings = []
    for arm, runs in records.items():
        row = setting_row(runs[0].settings, params.data.image_size)
        cells = [row.get(name, "") for name in SETTING_COLUMNS]
        settings.append([*arm, *(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells)])
    sections = [
        f"# Accuracy on {params.data.source} at {params.data.image_size} px",
        _table(header, rows),
        "\n".join(f"- {note}" for note in notes),
        "## Settings",
        _table(["model", "variant", *SETTING_COLUMNS], settings),
        "`target_keys` is the target as an effective number of keys.",
    ]
    return "\n\n".join(sections) + "\n"


def _comparisons(
    params: Params, summary: dict[str, Any]
) -> Iterator[tuple[Arm, str | None, dict[str, Any]]]:
    reference = params.statistics.reference
    for arm in params.arms:
        entry = summary[arm.model][arm.variant]
        tests = ({} if arm.variant == reference else {reference: entry}) | entry.get("versus", {})
        for other, test in tests.items():
            yield arm, other, test
        if len(params.variants) == 1:
            yield arm, None, {}


def _protocol(params: Params, protocol: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Mean ± standard deviation over {params.reseed.seeds} seeds that all arms share. "
        "p is from a two-sided paired t-test, with no correction for several comparisons."
    )
    if params.data.holdout:
        yield (
            f"{100 * params.data.holdout:g}% of the training images were held out to stop and "
            "tune the runs. The scoring images chose nothing."
        )
    else:
        yield (
            "**The scoring images also stopped and tuned the runs**, as in the paper "
            "(`data.holdout` is 0). This flatters every arm."
        )
    yield f"Trained on {protocol['platform']}."
    if protocol["platforms"] > 1:
        yield (
            "**The arms were not all trained alike.** "
            "`dvc repro --force` trains them again on one platform."
        )


def _divergences(records: Records) -> Iterator[str]:
    for arm, runs in records.items():
        for run in runs:
            if run.status == "diverged":
                effect = (
                    "It has no score, so it is missing from the mean and from the pairs."
                    if run.accuracy is None
                    else f"It is scored at epoch {run.best_epoch}, its best before that."
                )
                seed = run.settings.seed
                yield f"**{arm.name} diverged on seed {seed}** ({run.reason}). {effect}"


def _accuracy(entry: dict[str, Any]) -> str:
    spread = "" if entry["std"] is None else f" ± {entry['std']:.4f}"
    return _show(entry["mean"], ".4f") + spread


def _show(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it also reads in a terminal."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
