"""What decides a run's key, and what its record says of the code."""

import ast
import json
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pytest
from training import golden
from training.test_own_model import FACTORY, TIMM
from training.tiny import SETTINGS, pack_stripes, settings_with

from tsallis_attention.study.train import identity
from tsallis_attention.study.train.record import Origin, run_key
from tsallis_attention.study.train.run import train
from tsallis_attention.study.train.settings import Hyperparameters

GOLDEN = json.loads(golden.CURVES.read_bytes())
ORIGIN = Origin(data="data", code="code", torch="2.16.0")
RUNS = {
    "plain": settings_with(penalty_weight=0),
    "penalty": SETTINGS,
    "timm": replace(settings_with(penalty_weight=0), architecture=TIMM),
    "factory": replace(SETTINGS, architecture=FACTORY),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_stripes(tmp_path_factory.mktemp("packed"))


@pytest.mark.xdist_group("compiler")
@pytest.mark.parametrize("name", golden.CASES)
def test_the_trainer_gives_the_golden_curves(name, data):
    assert golden.same(name, golden.curves(name, data), GOLDEN["curves"][name]), "`make golden`"


def test_the_curves_show_one_percent_in_the_learning_rate(data, monkeypatch):
    monkeypatch.setitem(golden.CASES, "penalty", golden.case(lr=2.02e-3))
    assert not golden.same("penalty", golden.curves("penalty", data), GOLDEN["curves"]["penalty"])


def test_the_seal_is_that_of_this_code_and_these_curves():
    seal = {"results": GOLDEN["results"], "files": golden.sealed_files()}
    assert json.loads(identity.SEAL.read_bytes()) == seal, "run `make golden`"
    assert golden.defaults() == GOLDEN["defaults"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    copy = shutil.copytree(identity.PACKAGE, tmp_path / "package")
    monkeypatch.setattr(identity, "PACKAGE", copy)
    monkeypatch.setattr(identity, "_edits", identity._edits.__wrapped__)
    return copy


@pytest.mark.parametrize(
    ("file", "retrained"),
    [
        ("study/train/learner.py", set(RUNS)),
        ("library/ops/cpu/passes.py", set(RUNS)),
        ("study/train/a_new_file.py", set(RUNS)),
        ("study/models/hybrid.py", {"plain", "penalty", "factory"}),
        ("library/penalty.py", {"penalty", "factory"}),
        ("study/train/regularisers/tsallis.py", {"penalty", "factory"}),
        ("library/attach/padding.py", {"timm", "factory"}),
        ("library/ops/kernels/forward.py", set()),
        ("study/report/tables.py", set()),
    ],
)
def test_an_edit_retrains_the_runs_that_execute_it(package, file, retrained):
    before = {name: identity.code_key(run) for name, run in RUNS.items()}
    with (package / file).open("a") as source:
        source.write("EDITED = True\n")
    assert {name for name in RUNS if identity.code_key(RUNS[name]) != before[name]} == retrained


def test_prose_is_no_edit_but_the_record_names_it_all_the_same(package):
    file, before = package / "study/models/hybrid.py", identity.code_key(SETTINGS)
    file.write_text('"""A note."""\n# Another.\n' + file.read_text())
    assert identity.code_key(SETTINGS) == before
    assert identity.source_id(package) != identity.source_id()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_executes_no_file_that_its_key_leaves_out(name, data):
    settings, called = replace(RUNS[name], max_epochs=1), set()
    train(settings, data)  # so that what is only imported is not taken for executed
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    try:
        train(settings, data)
    finally:
        sys.setprofile(None)
    ours = [file for file in map(Path, called) if file.is_relative_to(identity.PACKAGE)]
    files = {file.relative_to(identity.PACKAGE).as_posix() for file in ours}
    assert "study/train/learner.py" in files
    files -= {"study/common/files.py"}  # it lists the source, and writes checkpoints
    assert files == {
        f for f in identity.trainer_files() if f in files and identity.executes(settings, f)
    }


def test_a_record_names_its_source_as_git_does(data, package):
    (made_by,) = train(settings_with(max_epochs=1), data).record.made_by
    (package / ".gitignore").write_text("__pycache__\n.*\n")
    for command in (["init"], ["add", "."], ["write-tree"]):
        tree = subprocess.run(["git", *command], cwd=package, capture_output=True, text=True).stdout
    assert made_by == f"source {tree.strip()}"


def test_a_key_tells_settings_apart_but_not_their_spelling():
    keys = [run_key(settings_with(penalty_weight=w), ORIGIN) for w in (10, 10.0, 11)]
    assert keys[0] == keys[1] != keys[2]
    assert run_key(SETTINGS, replace(ORIGIN, torch="2.0")) != keys[0]


def test_a_new_setting_changes_no_key_at_its_default():
    @dataclass(frozen=True, kw_only=True)
    class Later(Hyperparameters):
        warm_up: int = 0

    keys = [
        run_key(
            replace(SETTINGS, hyperparameters=Later(**asdict(SETTINGS.hyperparameters), warm_up=n)),
            ORIGIN,
        )
        for n in (0, 1)
    ]
    assert run_key(SETTINGS, ORIGIN) == keys[0] != keys[1]


def test_syntax_ignores_what_pythons_parse_differently():
    plain, padded = (ast.parse('line = f"{name:{width}}"') for _ in range(2))
    padded.body[0].value.values[0].format_spec.values.append(ast.Constant(""))
    assert list(identity.syntax_words(padded)) == list(identity.syntax_words(plain))

    class Import(ast.AST):  # as Python 3.15 has it
        _fields = ("names", "is_lazy")

    ours = ast.parse("import json").body[0]
    eager, lazy = (list(identity.syntax_words(Import(ours.names, flag))) for flag in (0, 1))
    assert list(identity.syntax_words(ours)) == eager != lazy
