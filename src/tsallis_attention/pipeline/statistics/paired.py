"""Accuracy over seeds. What cannot be computed is None, with the reason beside it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

# Accuracies are ratios of counts, so differences this close are equal but for rounding.
ROUNDING = 1e-12
TEST_KEYS = ("difference", "ci_low", "ci_high", "p_value", "log10_p", "cohens_d")

BySeed = Mapping[int, float]


def describe(accuracies: BySeed) -> dict[str, Any]:
    values = np.array(list(accuracies.values()))
    result: dict[str, Any] = {"mean": float(values.mean()) if len(values) else None}
    if len(values) < 2:
        return result | {"std": None, "std_reason": "fewer than 2 seeds have a score"}
    return result | {"std": float(values.std(ddof=1)) if np.ptp(values) else 0.0}


def compare(variant: BySeed, reference: BySeed, alpha: float) -> dict[str, Any]:
    """The two-sided paired t-test of variant minus reference, its interval, and Cohen's d_z."""
    differences = np.array([variant[s] - reference[s] for s in sorted(variant) if s in reference])
    count = len(differences)
    result: dict[str, Any] = dict.fromkeys(TEST_KEYS) | {"pairs": count}
    if count:
        result["difference"] = float(differences.mean())
    if count < 2:
        return result | {"reason": "fewer than 2 seeds have a score in both arms"}
    if np.ptp(differences) < ROUNDING:
        return result | {"reason": "the difference is the same on every seed"}

    test = stats.ttest_1samp(differences, 0)
    interval = test.confidence_interval(1 - alpha)
    log10_p = float(math.log(2) + stats.t.logsf(abs(test.statistic), test.df)) / math.log(10)
    return result | {
        "ci_low": float(interval.low),
        "ci_high": float(interval.high),
        "p_value": float(test.pvalue),
        # `dvc metrics diff` rounds to five places, which would show a small p as 0.
        "log10_p": max(log10_p, math.log10(math.ulp(0))),
        "cohens_d": float(test.statistic) / math.sqrt(count),
    }
