"""A study that the first release made and stored, taken up by this version."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from pipeline.studies import ONE_ARM, PROJECT, TINY, Study, edited, runs_trained, tsallis

pytestmark = pytest.mark.xdist_group("long")

RELEASE = "f04378f"
RESEED, OUTPUT = "reseed@small-tsallis", "data/reseed/small/tsallis"
# Leaves the third seed with a checkpoint and no record, and is no edit to the trainer.
STOP_AFTER_AN_EPOCH = """
import json, pathlib, sys
from tsallis_attention.training import identity, packed, run, settings
given = json.loads(pathlib.Path(sys.argv[1]).read_text().splitlines()[0])["settings"]
third = settings.RunSettings.from_dict(given | {"seed": 2})
data = packed.PackedData.open(pathlib.Path("data/packed"))
folder = pathlib.Path(".runs/v1", identity.run_key(third, identity.current_origin(data)))
folder.mkdir()
run.CHECKPOINT_SECONDS = 0
run.train(third, data, folder / "checkpoint.npz", lambda _: sys.exit())
"""


def test_it_is_refreshed_trains_nothing_resumes_and_predicts(tmp_path, monkeypatch):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history has {RELEASE}")
    (old := tmp_path / "old").mkdir()
    subprocess.run(["tar", "x"], cwd=old, input=archive.stdout, check=True)
    (study := Study(tmp_path / "study")).folder.mkdir()
    study.tsallis("init", ".", env={"PYTHONPATH": str(old / "src")})
    changes = ONE_ARM | {"search.trials": 1, "training.max_epochs": 2}
    (study.folder / "params.yaml").write_text(yaml.safe_dump(edited(TINY, changes)))
    assert runs_trained(study.dvc("repro", RESEED)) == 3
    study.run("python", "-c", STOP_AFTER_AN_EPOCH, f"{OUTPUT}/runs.jsonl")
    seeds = study.read(f"{OUTPUT}/seeds.csv")
    best = max(
        map(json.loads, study.read(f"{OUTPUT}/runs.jsonl").splitlines()),
        key=lambda r: r["select_accuracy"],
    )
    study.append("pipeline/report/tables.py", "# mine\n")
    study.append("pipeline/mine.py", "# added\n")

    monkeypatch.chdir(study.folder)
    assert f"Accuracy {best['accuracy']:.4f}" in tsallis(
        "predict", f"{OUTPUT}/weights.safetensors", "--split", "score"
    )
    assert "pipeline/mine.py" in tsallis("refresh") and not Path("src").exists()
    kept = sorted(file.name for file in Path("kept-edits").rglob("*.*"))
    assert kept == ["mine.py", "tables.py", "tables.py.diff"]
    study.env["PYTHONPATH"] = str(PROJECT / "src")
    output = study.dvc("repro", RESEED)
    assert "trained 0 runs, reused 2" in output and runs_trained(output) == 0
    for then, now in zip(
        seeds.split("\n"), study.read(f"{OUTPUT}/seeds.csv").split("\n"), strict=True
    ):
        assert now.startswith(then)
    study.commit()
    assert len(study.run("git", "ls-files", ":!kept-edits").split()) == 13

    study.set({"reseed.seeds": 3})
    assert runs_trained(study.run("python", "-m", "tsallis_attention.study.stages", RESEED)) == 1
    makers = [
        json.loads(line)["made_by"] for line in study.read(f"{OUTPUT}/runs.jsonl").splitlines()
    ]
    assert [[maker.split()[0] for maker in each] for each in makers[1:]] == [
        ["trainer"],
        ["trainer", "source"],
    ]
