"""The studies in results/ can be repeated from their params, and report every seed."""

import json
from itertools import product

import pandas as pd
import pytest
from pipeline.studies import PROJECT

from tsallis_attention.study.params.load import load_params

PLANS = sorted(PROJECT.glob("results/*/params.yaml"))
FINISHED = [plan for plan in PLANS if plan.with_name("seeds.csv").exists()]


@pytest.fixture(autouse=True)
def beside_own_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "clothes"):
        (tmp_path / name).mkdir()


@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: plan.parent.name)
def test_a_plan_is_valid_and_the_manual_names_it(plan):
    assert load_params(plan).arms
    assert plan.parent.name in (PROJECT / "docs/results.md").read_text("utf-8")


@pytest.mark.parametrize("plan", FINISHED, ids=lambda plan: plan.parent.name)
def test_the_means_are_of_every_seed_of_every_arm(plan):
    params, seeds = load_params(plan), pd.read_csv(plan.with_name("seeds.csv"))
    found = [((row.model, row.variant), row.seed) for row in seeds.itertuples()]
    assert sorted(found) == sorted(product(params.arms, range(params.reseed.seeds)))
    summary = json.loads(plan.with_name("summary.json").read_text("utf-8"))
    for (model, variant), runs in seeds.groupby(["model", "variant"]):
        assert summary[model][variant]["mean"] == pytest.approx(runs[params.training.metric].mean())
