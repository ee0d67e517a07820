import json
from dataclasses import replace

import numpy as np
import optuna
import pytest
from pipeline.studies import REMOVE
from report.made_up import PENALTY, make_runs, params_with
from statsmodels.stats.multitest import multipletests

from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.common.packed import PackedData, Split
from tsallis_attention.study.stats.markdown import markdown
from tsallis_attention.study.stats.summary import summarise
from tsallis_attention.study.stats.verdict import judge

LABELS = np.arange(600) % 3
DATA = PackedData(*(Split(None, LABELS) for _ in range(3)), ["a", "b", "c"], "", {}, {})


def summary_of(accuracy, changes=None, **options):
    params = params_with(changes)
    return analysed(params, make_runs(params, accuracy, LABELS, 3, **options))


def analysed(params, runs):
    """The small model's part of summary.json, and under `markdown` the table."""
    summary = summarise(params, runs, dict.fromkeys(runs, optuna.create_study()), DATA)
    assert "[" not in json.dumps(summary, allow_nan=False), "dvc metrics diff drops lists"
    return summary["small"] | {"markdown": markdown(params, summary, runs)}


@pytest.mark.parametrize(
    ("control", "tsallis", "verdict", "reason"),
    [
        (0.7, 0.8, "helps", None),
        (0.7, 0.6, "hurts", None),
        (0.8, 0.8, "inconclusive", "it cannot be told from control"),
        (0.6, 0.7, "inconclusive", "it cannot be told from baseline"),
        (0.9, 0.8, "inconclusive", "it lies between baseline and control"),
    ],
)
def test_helping_means_beating_the_baseline_and_the_control(control, tsallis, verdict, reason):
    small = summary_of({"baseline": 0.7, "control": control, "tsallis": tsallis})
    entry = small["tsallis"]
    assert (entry["verdict"], entry["verdict_reason"]) == (verdict, reason)
    assert entry["versus"]["control"]["difference"] == pytest.approx(
        entry["mean"] - small["control"]["mean"]
    )
    assert entry["resampled_low"] <= entry["ci_low"] + 1e-12 < entry["resampled_high"]
    assert "verdict" not in small["control"] and "verdict" not in small["baseline"]
    assert f"tsallis {'is ' * bool(reason)}{verdict}:" in small["markdown"]


def test_without_a_control_the_verdict_says_so():
    small = summary_of({"tsallis": 0.8}, {"variants.control": REMOVE})
    entry = small["tsallis"]
    assert entry["verdict"] == "helps" and "control" not in entry
    assert "No control has the settings of small-tsallis" in small["markdown"]


def test_controls_are_known_by_their_settings():
    variants = {
        "variants.row": {"inherits": "tsallis", "space": {"reduction": "row"}},
        "variants.apart": {"space": PENALTY | {"dropout": 0.3}},
        "variants.own": {"space": PENALTY | {"dropout": 0.4}},
        "variants.own_off": {"inherits": "own", "space": {"penalty_weight": 0}},
        "variants.bare": {"space": PENALTY | {"dropout": 0}},
        "variants.rival": {"inherits": "baseline", "space": {"weight_decay": 0.1}},
    }
    small = summary_of({}, variants)
    del small["markdown"]
    judged = {
        k: (v.get("control"), v.get("control_matches")) for k, v in small.items() if "verdict" in v
    }
    assert judged == {
        "tsallis": ("control", True),
        "row": ("control", True),
        "apart": ("control", False),
        "own": ("own_off", True),
        "bare": ("baseline", True),
        "rival": (None, None),
    }


def test_holm_spans_the_study_and_counts_a_pair_once():
    pairs = [["control", "tsallis"], ["tsallis", "baseline"]]
    small = summary_of({"tsallis": 0.72, "control": 0.71}, {"statistics.pairs": pairs})
    tests = [small["tsallis"], small["control"], small["tsallis"]["versus"]["control"]]
    for raw, adjusted in [("p_value", "p_holm"), ("resampled_p", "resampled_p_holm")]:
        expected = multipletests([test[raw] for test in tests], method="holm")[1]
        assert [test[adjusted] for test in tests] == pytest.approx(expected)
        assert small["control"]["versus"]["tsallis"][adjusted] == tests[2][adjusted]


def test_a_gain_has_to_survive_holm():
    test = {"difference": 0.01, "pairs": 5, "resampled_p": 0.03, "resampled_p_holm": 0.06}
    assert judge({"baseline": test}, 5, {"baseline": 5}, 0.05) == {
        "verdict": "inconclusive",
        "verdict_reason": "after Holm's correction it cannot be told from baseline",
    }


@pytest.mark.parametrize(
    ("tsallis", "diverged", "verdict"),
    [
        (0.8, "tsallis", "inconclusive"),
        (0.8, "control", "helps"),
        (0.6, "baseline", "inconclusive"),
        (0.6, "tsallis", "hurts"),
    ],
)
def test_no_arm_wins_by_losing_its_worst_seeds(tsallis, diverged, verdict):
    entry = summary_of({"tsallis": tsallis}, no_score=[(diverged, 2)])["tsallis"]
    assert entry["verdict"] == verdict


@pytest.mark.parametrize(("seeds", "no_score"), [(1, []), (2, [("tsallis", 0), ("tsallis", 1)])])
def test_too_few_seeds_are_inconclusive(seeds, no_score):
    entry = summary_of({"tsallis": 0.9}, {"reseed.seeds": seeds}, no_score=no_score)["tsallis"]
    assert entry["verdict"] == "inconclusive" and "fewer than 2 seeds" in entry["verdict_reason"]
    assert entry["resampled_low"] is entry["permutation_p"] is entry["seeds_needed"] is None


def test_arms_that_answer_alike_are_inconclusive():
    params = params_with({"variants.control": REMOVE})
    runs = make_runs(params, {}, LABELS, 3)
    tsallis, baseline = Arm("small", "tsallis"), Arm("small", "baseline")
    same = [
        replace(b, settings=t.settings) for t, b in zip(runs[tsallis], runs[baseline], strict=True)
    ]
    entry = analysed(params, runs | {tsallis: same})["tsallis"]
    assert (entry["verdict"], entry["permutation_p"]) == ("inconclusive", 1)


def test_a_smaller_gain_needs_more_seeds():
    needed = [
        summary_of({}, {"statistics.gain": g})["tsallis"]["seeds_needed"] for g in (0.002, 0.02)
    ]
    assert needed[0] > 20 * needed[1]


def test_an_interval_ends_where_accuracy_does():
    entry = summary_of({}, {"reseed.seeds": 2, "statistics.alpha": 1e-6})["tsallis"]
    assert (entry["resampled_low"], entry["resampled_high"]) == (-1, 1)
