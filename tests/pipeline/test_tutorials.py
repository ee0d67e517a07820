"""Each step of docs/tutorials.md, on a study that is made tiny once it exists."""

import re
import shlex

import pandas as pd
import pytest
import torch
import yaml
from own_data.photos import write_photos
from pipeline.studies import PROJECT, REMOVE, Study, stages_run

# Groups start first. Left to the end, these keep one core busy while the other waits.
pytestmark = pytest.mark.xdist_group("long")

MODEL = {"width": 32, "blocks": 1, "heads": 2}
QUICK = {"data.image_size": 8, "training.max_epochs": 1, "training.compile": False}
QUICK |= {"reseed.seeds": 2, "search.trials": 1}


def follow(title, home, shrinking):
    """The study, and what each command printed when it last ran."""
    page = (PROJECT / "docs/tutorials.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {title}")[1].split("\n## ")[0]
    study, printed = Study(home), {}
    study.env |= {"PYTHONPATH": str(PROJECT / "src")}
    study.env["DVC_SITE_CACHE_DIR"] = str(home / "dvc-site-cache")
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", section):
        if language == "python":
            (study.folder / block.split()[1]).write_text(block)
        elif language == "yaml":
            study.set({f"variants.{k}": v for k, v in yaml.safe_load(block)["variants"].items()})
        for line in block.splitlines() if language == "sh" else []:
            command = shlex.split(line.replace("~", str(home)), comments=True)
            if command[0] == "cd":
                study.folder /= command[1]
                study.set(QUICK | shrinking)
            else:
                printed[" ".join(command[:2])] = study.run(*command)
    return study, printed


def test_ones_own_idea(tmp_path):
    write_photos(tmp_path / "photos", "cat", count=30)
    write_photos(tmp_path / "photos", "dog", count=15)
    others = dict.fromkeys(["variants.tsallis", "variants.control", "statistics.pairs"], REMOVE)
    study, printed = follow("Test your own idea", tmp_path, {"models": {"tiny": MODEL}} | others)

    assert "The preset is `finetune`" in printed["tsallis init"]
    mine = study.summary()["tiny"]["mine"]
    assert (mine["control"], mine["control_matches"]) == ("mine/control", True)
    assert f"mine is {mine['verdict']}" in study.read("report/index.html")
    penalties = pd.read_csv(study.folder / "metrics/curves.csv").groupby("variant").train_penalty
    assert penalties.min()["mine"] > penalties.max()["mine/control"] == 0
    best = torch.export.load(study.folder / "best.pt2").module()
    assert best(torch.zeros(3, 8, 8, 3, dtype=torch.uint8)).shape == (3, 2)
    assert "and 0 are to do" in study.tsallis("status")


def test_the_paper_on_two_branches(tmp_path):
    small = {f"models.small.{key}": value for key, value in MODEL.items()}
    shrinking = {"data.source": "digits", "data.image_size": 16, "models.large": REMOVE} | small
    _, printed = follow("Reproduce the paper", tmp_path, shrinking)
    training = {stage for stage in stages_run(printed["dvc repro"]) if "reseed" in stage}
    assert training == {"reseed@small-tsallis"}
    assert "tsallis" in printed["dvc metrics"] and "baseline." not in printed["dvc metrics"]
