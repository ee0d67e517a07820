"""The search and the reuse of runs, with pretend workers."""

import json
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.params.space import Range, allows, quantile
from tsallis_attention.study.predict.weights import read_model
from tsallis_attention.study.runs import search
from tsallis_attention.study.runs.store import read_records
from tsallis_attention.study.stages import fetch

TRIALS = Path("data/optimize/small/tsallis/trials.csv")
PRUNING = {"training.max_epochs": 6, "search.pruning": "median", "search.pruning_warmup": 2}
PAIRED = {"search.paired": True}
TWELVE = {"search.trials": 12, "search.startup_trials": 4, "search.parallel": 3}


def afresh(pretend):
    shutil.rmtree(".runs")
    pretend.search()
    return TRIALS.read_text()


@pytest.mark.parametrize("options", [{}, PRUNING, PAIRED], ids=["plain", "pruning", "paired"])
def test_trials_depend_on_neither_workers_nor_interruptions(pretend, options):
    pretend.set(TWELVE | options)
    assert pretend.search() == 12
    serial = TRIALS.read_text()
    assert pd.read_csv(TRIALS).lr.is_unique

    pretend.workers.count = 5
    assert afresh(pretend) == serial

    def crash(job):
        if job.label.endswith("trial 7"):
            raise ZeroDivisionError

    shutil.rmtree(".runs")
    pretend.workers.before_run = crash
    with pytest.raises(ZeroDivisionError):
        pretend.search()
    pretend.workers.before_run = lambda job: None
    assert 1 <= pretend.search() <= 7
    assert TRIALS.read_text() == serial


def test_more_trials_and_seeds_train_only_the_new_ones(pretend):
    pretend.set(TWELVE)
    pretend.search()
    pretend.set({"search.trials": 18})
    assert pretend.search() == 6
    assert TRIALS.read_text() == afresh(pretend)
    pretend.train()
    pretend.set({"reseed.seeds": 5})
    assert pretend.train() == 2 * 3


def test_paired_arms_try_the_same_values_of_what_they_share(pretend):
    # The variant's own settings sort before and between the shared ones, and it fixes one of those.
    own = {"batch_size": 32, "label_smoothing": {"low": 0, "high": 0.2}}
    pretend.set({f"variants.tsallis.space.{name}": value for name, value in own.items()})
    pretend.set(PAIRED | {"search.trials": 4, "search.startup_trials": 4})
    pretend.set({"search.space.weight_decay": [0, 0.001, 0.01, 0.1]})
    assert pretend.search("baseline") == pretend.search("tsallis") == 4
    ours, theirs = pd.read_csv(TRIALS), pd.read_csv("data/optimize/small/baseline/trials.csv")
    assert ours[["lr", "weight_decay"]].equals(theirs[["lr", "weight_decay"]])
    assert sorted(ours.weight_decay) == [0, 0.001, 0.01, 0.1]

    pretend.set({"search.trials": 7, "search.startup_trials": 7})
    assert pretend.search() == 3


@given(st.integers(0, 2**31 - 1), st.text(min_size=1), st.integers(0, 6))
def test_paired_draws_leave_no_part_of_a_range_untried(search_seed, name, doublings):
    count = 2**doublings
    shares = [search.paired_share(search_seed, name, number) for number in range(count)]
    assert sorted(int(share * count) for share in shares) == list(range(count))


def test_paired_draws_of_two_settings_are_unrelated():
    lr, q = ([search.paired_share(0, name, n) for n in range(512)] for name in ("lr", "tsallis_q"))
    counts, *_ = np.histogram2d(lr, q, bins=2, range=[(0, 1)] * 2)
    assert abs(counts - 128).max() < 23  # four standard deviations


@pytest.mark.parametrize(
    ("setting", "values"),
    [
        (["a", "b"], ["a", "a", "b", "b"]),
        (Range[int](low=1, high=4), [1, 2, 3, 4]),
        (Range[int](low=1, high=40, log=True), [1, 3, 8, 23]),
        (Range[float](low=-4, high=4), pytest.approx([-3, -1, 1, 3])),
        (Range[float](low=1, high=256, log=True), pytest.approx([2, 8, 32, 128])),
    ],
)
def test_even_shares_are_even_over_a_setting(setting, values):
    assert [quantile(setting, eighths / 8) for eighths in (1, 3, 5, 7)] == values
    assert all(allows(setting, quantile(setting, share)) for share in (0, 1 - 2**-53))


def test_the_order_of_keys_changes_nothing(pretend):
    pretend.search()
    space = pretend.tree["variants"]["tsallis"]["space"]
    pretend.set({"variants.tsallis.space": dict(reversed(space.items()))})
    assert pretend.search() == 0


@pytest.mark.parametrize(
    "change",
    [
        {"search.space.lr.high": 0.02},
        {"search.seed": 1},
        {"training.patience": 5},
        {"training.precision": "bf16"},
        {"training.threads": 2},
        {"models.small.stem": "stride"},
        {"data.holdout": 0.2},
    ],
    ids=str,
)
def test_a_run_under_other_conditions_is_not_reused(pretend, change):
    pretend.search()
    pretend.set(change)
    fetch.run(pretend.params)
    assert pretend.search() == 3


def test_tpe_is_multivariate_and_closes_in(pretend, monkeypatch):
    options = []

    def sampler(**given):
        options.append(given)
        return optuna.samplers.TPESampler(**given)

    monkeypatch.setattr(search, "TPESampler", sampler)
    pretend.set({"search.trials": 30, "search.startup_trials": 10, "search.space.lr.low": 1e-5})
    pretend.search("baseline")
    assert len(options) == 20 and all(each["multivariate"] for each in options)
    scores = pd.read_csv("data/optimize/small/baseline/trials.csv").select_accuracy
    assert scores[20:].mean() > scores[:10].mean() + 0.05


def test_a_range_takes_its_settings_type_however_its_ends_are_written(pretend):
    pretend.set({"search.space.batch_size": {"low": 8.0, "high": 64.0, "log": True}})
    pretend.search()
    trials = pd.read_csv(TRIALS)
    assert trials.batch_size.dtype == int
    assert (trials.penalty_weight % 1 != 0).all()  # from 1 to 5


def test_settings_proposed_twice_are_trained_once(pretend):
    pretend.workers.count = 4
    pretend.set({"search.trials": 8, "search.startup_trials": 8, "search.space.lr": 0.01})
    assert pretend.search("baseline") == 2


def test_pruning_saves_epochs_and_is_the_same_from_stored_full_runs(pretend):
    pretend.set(TWELVE | PRUNING)
    pretend.search()
    pruned_text, trials = TRIALS.read_text(), pd.read_csv(TRIALS)
    cut = trials[trials.status == "pruned"]
    assert len(cut) and cut.epochs.between(2, 5).all() and cut.trial.min() >= 4
    assert sum(len(run.epochs) for run in pretend.workers.trained) == trials.epochs.sum()
    assert json.loads(TRIALS.with_name("best.json").read_text())["trial"] not in set(cut.trial)

    pretend.set({"search.pruning": "none"})
    pretend.search()
    assert (pd.read_csv(TRIALS).epochs == 6).all(), "a pruned run was taken for a whole one"
    pretend.set({"search.pruning": "median"})
    assert pretend.search() == 0
    assert TRIALS.read_text() == pruned_text


def test_a_diverged_trial_is_recorded_and_the_search_goes_on(pretend):
    pretend.set(TWELVE)
    pretend.workers.diverges = lambda settings: settings.hyperparameters.lr > 3e-3
    assert pretend.search() == 12
    trials = pd.read_csv(TRIALS)
    diverged = trials[trials.status == "diverged"]
    assert len(diverged) and (diverged.select_accuracy == 0).all()
    assert json.loads(TRIALS.with_name("best.json").read_text())["settings"]["lr"] <= 3e-3
    assert pretend.search() == 0


def test_a_search_in_which_all_diverged_says_so(pretend):
    pretend.workers.diverges = lambda settings: True
    with pytest.raises(StudyError, match="all 3 trials of small-tsallis diverged"):
        pretend.search()


def test_a_diverged_seed_is_reported(pretend):
    pretend.set({"reseed.seeds": 4})
    pretend.workers.diverges = lambda s: s.seed == 1 and s.hyperparameters.penalty_weight > 0
    pretend.repro()
    tsallis = json.loads(Path("metrics/summary.json").read_text())["small"]["tsallis"]
    assert (tsallis["seeds"], tsallis["diverged"], tsallis["pairs"]) == (3, 1, 3)
    assert list(pd.read_csv("metrics/seeds.csv").status).count("diverged") == 1
    assert "small-tsallis diverged on seed 1" in Path("metrics/table2.md").read_text("utf-8")


def test_the_kept_weights_are_the_best_on_the_selection_split(pretend):
    pretend.set({"reseed.seeds": 6})
    pretend.train()
    seeds = pd.read_csv("data/reseed/small/tsallis/seeds.csv")
    _, weights = read_model(Path("data/reseed/small/tsallis/weights.safetensors"))
    assert weights["seed"] == seeds.select_accuracy.idxmax() != seeds.accuracy.idxmax()


def test_selecting_on_the_scoring_split_is_said(pretend):
    pretend.set({"data.holdout": 0, "reseed.seeds": 1})
    fetch.run(pretend.params)
    pretend.repro()
    summary = json.loads(Path("metrics/summary.json").read_text())
    assert summary["protocol"]["selected_on"] == "scoring split"
    assert summary["small"]["tsallis"]["p_value"] is None
    table = Path("metrics/table2.md").read_text("utf-8")
    assert "flatters every arm" in table and "fewer than 2 seeds" in table


def test_a_study_stays_on_its_platform_until_told_to_move(pretend, monkeypatch):
    pretend.search()
    pretend.workers.torch = "3.0"
    assert pretend.search() == 0
    with pytest.raises(StudyError, match=r"made on cpu .*torch 2\.0.* have cpu .*torch 3\.0"):
        pretend.search("baseline")
    monkeypatch.setenv("TSALLIS_DEVICE", "auto")
    assert pretend.search() == 3
    monkeypatch.delenv("TSALLIS_DEVICE")
    assert pretend.search("baseline") == 3


def test_each_fold_is_tuned_apart_and_a_seed_scores_every_image_once(pretend):
    pretend.set({"data.folds": 3})
    fetch.run(pretend.params)
    assert pretend.repro() == 2 * 3 * (3 + 2) and pretend.repro() == 0
    trials = pd.read_csv(TRIALS)
    tuned = trials.loc[trials.groupby("fold").select_score.idxmax()].lr
    runs = read_records(Path("data/reseed/small/tsallis/runs.jsonl"))
    for run in runs:
        assert run.settings.hyperparameters.lr == pytest.approx(tuned.iloc[run.settings.fold])
    seeds = pd.read_csv("metrics/seeds.csv").set_index(["variant", "seed"])
    right = sum(run.accuracy * len(run.predictions) for run in runs if run.settings.seed == 1)
    assert len(seeds) == 4 and seeds.accuracy["tsallis", 1] == pytest.approx(right / 1797)
