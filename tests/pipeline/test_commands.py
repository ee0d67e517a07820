"""The `tsallis` command."""

import json
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import timm
from pipeline.studies import TINY, edited, tsallis
from safetensors.torch import save_file

from tsallis_attention.study.common.layout import FEATURES, PARAMS
from tsallis_attention.study.data.preview import preview
from tsallis_attention.study.params.load import PRESETS, validate
from tsallis_attention.study.stages import fetch
from tsallis_attention.study.stats.outlook import outlook
from tsallis_attention.study.train.learner import Learner


def stored(name="record.json"):
    return sorted(Path().glob(f".runs/v2/*/{name}"))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tsallis_attention", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "estimate" in result.stdout and "typer" in imported
    assert not imported & {"torch", "numpy", "pydantic", "optuna", "dvc"}


def test_bench_gets_its_arguments():
    assert "--tokens" in tsallis("bench", "--help")


@pytest.mark.usefixtures("in_study_folder")
def test_a_preset_replaces_the_params_and_keeps_edited_ones():
    assert all(name in tsallis("preset") for name in ("demo", "laptop", "table2", "paper"))
    tsallis("preset", "demo")
    tsallis("preset", "paper")
    assert "4 arms, with 400 trials and 40 seeds" in tsallis("check")
    for edit in ("# first", "# second"):
        PARAMS.write_text(edit)
        tsallis("preset", "table2")
    assert [f.read_text() for f in sorted(Path().glob("*.bak"))] == ["# first", "# second"]
    assert "did you mean laptop?" in tsallis("preset", "labtop", fails=True)
    assert PARAMS.read_bytes() == PRESETS["table2"].read_bytes()


@pytest.mark.parametrize(
    "command", ["check", "status", "preset demo", "runs gc", "runs import", "runs fill"]
)
def test_a_command_outside_a_study_says_so_and_leaves_nothing(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "run this in the study's folder" in tsallis(*command.split(), fails=True)
    assert not list(tmp_path.iterdir())


def test_status_counts_the_runs(pretend):
    assert "0 runs are in the store, and 10 are to do" in tsallis("status")
    pretend.search()
    rows = {line.split()[0]: line.split() for line in tsallis("status").splitlines() if line}
    assert {"3/3", "0/2"} <= set(rows["small-tsallis"]) and "0/3" in rows["small-baseline"]


def test_estimate_needs_no_data(pretend):
    shutil.rmtree("data")
    output = tsallis("estimate")
    assert "small-tsallis" in output and "The whole study: 0:00:" in output
    assert "2 seeds and 450 scoring images" in output
    now = float(re.search(r"could detect is about (\S+) points of accuracy", output)[1])
    lower = dict(map(reversed, re.findall(r"  to (\S+) points: (\S+)", output)))
    assert set(lower) == {"reseed.seeds:", "data.folds:", "twice"}
    assert max(map(float, lower.values())) < now


@pytest.mark.usefixtures("in_study_folder")
def test_groups_and_a_rare_class_raise_the_detectable_gain():
    def detectable(changes):
        params = validate(edited(TINY, {"data.source": "photos", "reseed.seeds": 8} | changes))
        return float(
            re.search(r"about (\S+) points", next(outlook(params, preview(params.data))))[1]
        )

    for name, patients in {"cat": 36, "dog": 4}.items():
        for patient, image in product(range(patients), range(5)):
            (folder := Path(f"photos/{name}/patient_{100 * patients + patient}")).mkdir(
                0o777, True, True
            )
            (folder / f"{image}.png").touch()
    alone, folds = {"data.group_column": "none"}, {"data.folds": 4}
    balanced = {"training.metric": "balanced_accuracy"}
    gains = [detectable(each) for each in (folds | alone, folds, folds | balanced, balanced)]
    assert gains == sorted(set(gains))


def test_estimate_takes_an_own_model(pretend):
    options = {"patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2}
    pretend.set({"models.vit": {"timm": "vit_tiny_patch16_224", "options": options}})
    assert "vit-tsallis" in tsallis("estimate")


def test_estimate_reckons_with_cached_features(pretend, tmp_path, monkeypatch):
    monkeypatch.setenv("TSALLIS_DATA_DIR", str(tmp_path))
    (tmp_path / "pretrained").mkdir()
    save_file(timm.create_model("test_vit").state_dict(), "pretrained/timm-test_vit.safetensors")
    model = {"timm": "test_vit", "pretrained": True, "input_size": 32, "tuned_blocks": 1}
    variants = {"baseline": {}, "flipped": {"space": {"flip": True}}}
    pretend.set({"models.small": model, "variants": variants, "search.space.batch_size": 4})
    cached, step = {}, Learner.step

    def spy(learner, pixels, labels, features=None):
        cached[learner.augmentation.flip] = features is not None
        step(learner, pixels, labels, features)

    monkeypatch.setattr(Learner, "step", spy)
    assert "small-flipped" in tsallis("estimate")
    assert cached == {False: True, True: False}


def test_status_and_check_count_folds_and_go_by_the_metric(pretend):
    pretend.set({"data.folds": 2, "training.metric": "macro_f1", "search.trials": 1})
    fetch.run(pretend.params)
    assert "2 trials and 4 seeds in each of 2 folds" in tsallis("check")
    assert "12 are to do" in tsallis("status")
    pretend.repro()
    mean = json.loads(Path("metrics/summary.json").read_text())["small"]["tsallis"]["mean"]
    assert re.search(rf"small-tsallis +2/2 +\S+ +4/4 +{mean:.4f}", tsallis("status"))


@pytest.fixture
def packed(pretend):
    pretend.set({"variants.control": {"inherits": "tsallis", "space": {"penalty_weight": 0}}})
    return pretend


def test_fill_trains_the_runs_of_the_stages_and_no_others(packed):
    packed.set({"search.trials": 6, "search.parallel": 2, "search.pruning": "median"})
    packed.train()
    by_stages = {file.parent.name: file.read_bytes() for file in stored()}
    shutil.rmtree(".runs")
    packed.workers.count = 4
    assert "3 arms: trained 18 runs, reused 0" in tsallis("runs", "fill")
    assert {file.parent.name: file.read_bytes() for file in stored()} == by_stages
    assert packed.train() == 0
    assert "trained 0 runs, reused 18" in tsallis("runs", "fill")


def test_fill_trains_the_arms_at_once(packed):
    packed.set({"search.trials": 1, "reseed.seeds": 1})
    searches, seeds = Barrier(2, timeout=30), Barrier(3, timeout=30)
    packed.workers.count = 3
    packed.workers.before_run = lambda job: (searches if "trial" in job.label else seeds).wait()
    assert "trained 5 runs" in tsallis("runs", "fill")


def test_fill_reports_an_arm_that_fails(packed):
    packed.workers.diverges = lambda settings: settings.hyperparameters.penalty_weight
    assert "all 3 trials of small-tsallis diverged" in tsallis("runs", "fill", fails=True)


def test_gc_frees_only_what_is_unused(pretend):
    pretend.set({"reseed.seeds": 3})
    pretend.train()
    pretend.set({"reseed.seeds": 2})
    stored()[0].with_name("checkpoint.npz.partial").write_bytes(b"cut off")
    assert "2 finished runs and 3 other files" in tsallis("runs", "gc", input="n\n", fails=True)
    assert len(stored()) == 12
    tsallis("runs", "gc", "--yes")
    assert (len(stored()), len(stored("*"))) == (10, 14)
    assert pretend.train() == 0
    assert "nothing that is unused" in tsallis("runs", "gc")
    (cache := Path(".runs/v2", FEATURES)).mkdir()
    (cache / "0123-train").write_bytes(bytes(5000))
    assert "5.0 kB in all. Among those are cached features" in tsallis("runs", "gc", "--yes")
    assert not cache.exists() and len(stored()) == 10


def test_gc_keeps_the_checkpoint_of_an_unfinished_run(pretend):
    pretend.search()
    record = stored()[0]
    record.unlink()
    np.savez(record.with_name("checkpoint.npz"), header="whole")
    tsallis("runs", "gc", "--yes")
    assert len(stored("checkpoint.npz")) == 1


def test_import_restores_the_store_from_the_outputs(pretend):
    pretend.set({"reseed.seeds": 6})
    pretend.train()
    shutil.rmtree(".runs")
    assert "Imported 18 runs; 0 were" in tsallis("runs", "import")
    assert "Imported 0 runs; 18 were" in tsallis("runs", "import")
    assert pretend.train() == 0
    # Outputs hold one seed's weights, so a new best seed is trained again for its own.
    kept = [json.loads(f.with_name("record.json").read_text()) for f in stored("weights.npz")]
    pretend.set({"reseed.seeds": 1})
    assert pretend.train() == sum(record["settings"]["seed"] != 0 for record in kept) > 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:40], "line 1"),
        (lambda text: "[1]", "record.json"),
        (lambda text: "{}", "lacks 'format'"),
        (lambda text: text.replace('"format": 3', '"format": 9'), "has format 9"),
        (lambda text: text.replace('"finished"', '"great"'), "status: Input should be"),
    ],
)
def test_import_names_a_damaged_record_and_takes_the_rest(pretend, damage, cause):
    pretend.search()
    Path(".runs/v2").rename("out")
    broken = next(Path("out").glob("*/record.json"))
    broken.write_text(damage(broken.read_text()))
    output = tsallis("runs", "import", "out", fails=True)
    assert str(broken) in output and cause in output
    assert len(stored()) == 2


def test_import_says_when_runs_are_of_other_code(pretend):
    pretend.search()
    Path(".runs/v2").rename("out")
    for file in Path("out").glob("*/record.json"):
        file.write_text(file.read_text().replace('"code": "', '"code": "other'))
    output = tsallis("runs", "import", "out")
    assert "3 of them were made with other code, so this study will not use them" in output
    assert pretend.search() == 3


def test_import_does_not_write_off_runs_of_images_that_are_yet_to_be_packed(pretend):
    pretend.search()
    Path(".runs/v2").rename("out")
    pretend.set({"data.holdout": 0.2})
    fetch.run(pretend.params)
    pretend.set({"data.holdout": 0.1})
    output = tsallis("runs", "import", "out")
    assert "3 of them are of other images" in output and "will not use" not in output
    fetch.run(pretend.params)
    assert pretend.search() == 0


def test_runs_from_a_gpu_finish_the_study_on_a_machine_without_one(pretend):
    pretend.set({"training.precision": "auto"})
    tsallis("runs", "export", "settings.json")
    runs = json.loads(Path("settings.json").read_text())["runs"]
    assert len(runs) == 4  # the random trials: TPE's wait for their results
    assert {(r["numerics"]["device"], r["numerics"]["precision"]) for r in runs} == {
        ("cuda", "bf16")
    }

    pretend.workers.device = "cuda"
    pretend.repro()
    Path(".runs/v2").rename("out")
    pretend.workers.device, pretend.workers.torch = "cpu", "3.0"
    tsallis("runs", "import", "out")
    assert pretend.repro() == 0
    assert "cuda" in json.loads(Path("metrics/summary.json").read_text())["protocol"]["platform"]
    assert "Every run is in the store" in tsallis("runs", "export", "settings.json")
