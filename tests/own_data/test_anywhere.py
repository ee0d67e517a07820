"""`tsallis init` and `refresh`, and a study made from an installed package."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from own_data.photos import write_photos
from pipeline.studies import PACKAGE, PROJECT, Study, stages_run, tsallis

from tsallis_attention.pipeline.commands import study_files
from tsallis_attention.pipeline.harness.layout import Arm
from tsallis_attention.pipeline.params.load import load_params

SHIPPED = study_files.shipped()
ODD_FOLDER = "my 'photos' #1: $(x) é"


def install(tmp_path, requirement):
    """Into a new environment that borrows this one's libraries. Return a study that uses it."""
    venv.create(home := tmp_path / "env", symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    study = Study(tmp_path / "study")
    study.env["PATH"] = f"{home / 'bin'}:{study.env['PATH']}"
    del study.env["PYTHONPATH"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    study.run("python", "-m", "pip", "install", "--ignore-installed", *offline, requirement)
    return study


def assert_holds_the_projects_files(study):
    assert {name: (study.folder / name).read_bytes() for name in SHIPPED} == SHIPPED
    assert study.read(".dvc/config") == (PROJECT / ".dvc/config").read_text()
    assert study.run("git", "status", "--porcelain") == ""


def test_from_a_wheel_the_study_follows_its_images(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    study = install(tmp_path, str(*tmp_path.glob("dist/*.whl")))
    photos = write_photos(tmp_path / ODD_FOLDER, "cat", "dog")
    assert "20 images in 2 classes" in study.run(
        "tsallis", "init", ".", "--data", f"../{ODD_FOLDER}"
    )
    assert_holds_the_projects_files(study)

    assert "14 to train" in study.dvc("repro", "fetch")
    (photos / ".DS_Store").touch()
    assert stages_run(study.dvc("repro", "fetch")) == {"scan@images"}
    write_photos(photos, "bird")
    assert "21 to train" in study.dvc("repro", "fetch")
    shutil.rmtree(photos)
    assert stages_run(study.dvc("repro", "fetch")) == {"scan@images"}

    study.patch("pipeline/commands/check.py", "is valid", "passes the study's own code")
    assert "the study's own code" in study.run("tsallis", "check")
    assert "up to date" in study.run("tsallis", "refresh")


def test_from_a_git_url(tmp_path):
    source = Study(tmp_path / "source")
    for name in [*SHIPPED, "pyproject.toml", "README.md", "LICENSE"]:
        (source.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, source.folder / name)
    source.run("git", "init")
    source.commit()
    study = install(tmp_path, f"git+{source.folder.as_uri()}")
    shutil.rmtree(source.folder)
    study.run("tsallis", "init", ".")
    assert_holds_the_projects_files(study)
    assert study.read("params.yaml") == SHIPPED[f"{PACKAGE}/pipeline/presets/demo.yaml"].decode()


def test_own_data_gets_the_control_and_outlasts_a_change_of_preset(tmp_path):
    photos = write_photos(tmp_path / ODD_FOLDER, "cat", "dog", count=1)
    tsallis("init", ".", "--data", photos)
    Path(PACKAGE, "cli.py").unlink()  # or the next command would replace this process with it
    params = load_params()
    assert params.data.source == str(photos)
    assert params.parent(Arm("small", "control")) == Arm("small", "tsallis")
    assert "kept as" not in tsallis("preset", "ablation")
    assert load_params().data.source == str(photos) and len(load_params().arms) == 9


def test_a_study_starts_on_the_branch_that_the_manual_compares_with():
    tsallis("init", ".")
    assert Path(".git/HEAD").read_text() == "ref: refs/heads/main\n"


@pytest.mark.parametrize("name", ["params.yaml", ".gitignore", "src", "metrics/mine.txt"])
def test_init_overwrites_nothing(name):
    (file := Path(name)).parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert "overwrites nothing" in tsallis("init", ".", fails=True)
    assert [path for path in Path().rglob("*") if path.is_file()] == [file]
    assert file.read_text() == "mine"


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--data", "absent", "is no folder or file"),
        ("--data", "../one", "only the class cat"),
        ("--data", "../one/cat/0.png", "not a folder, a zip, a tar or a CSV"),
        ("--preset", "labtop", "did you mean laptop?"),
    ],
)
def test_a_refused_init_leaves_nothing(option, value, message):
    write_photos("../one", "cat", count=1)
    assert message in tsallis("init", "new", option, value, fails=True)
    assert not list(Path().iterdir())


def test_refresh_keeps_the_users_edits(monkeypatch):
    lines = b"1\n2\n3\n4\n5\n"
    old = dict.fromkeys(["plain", "edited", "both", "clash", "dropped"], lines)
    monkeypatch.setattr("tsallis_attention.pipeline.commands.init.shipped", lambda: old)
    tsallis("init", ".")
    for name in ("edited", "both", "clash", "mine"):
        Path(name).write_bytes(lines.replace(b"1", b"mine"))
    later = lines.replace(b"5", b"new")
    new = {"plain": later, "edited": lines, "both": later, "added": later}
    new["clash"] = lines.replace(b"1", b"new")
    monkeypatch.setattr(study_files, "shipped", lambda: new)

    def contents():
        return {file.name: file.read_bytes() for file in Path().glob("[!.]*") if file.is_file()}

    before = contents()
    assert "\n  clash\n" in tsallis("refresh", fails=True)
    assert contents() == before
    tsallis("refresh", "--replace")
    assert contents() == new | {
        "both": later.replace(b"1", b"mine"),
        "clash.1.bak": before["clash"],
        **{name: before[name] for name in ("edited", "mine", "params.yaml")},
    }
    assert "up to date" in tsallis("refresh")
