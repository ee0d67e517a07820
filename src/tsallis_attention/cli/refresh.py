"""`tsallis refresh`: move a study to the installed version."""

import difflib
import shutil
from contextlib import suppress
from pathlib import Path

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.files import read_json, replacing, set_aside, write_text
from tsallis_attention.study.common.layout import PACKAGE, study_lock
from tsallis_attention.study.scaffold.files import add_readme, git, shipped
from tsallis_attention.study.scaffold.pin import FORMAT, RECORD, REQUIREMENTS, write_pin
from tsallis_attention.study.train.identity import git_id

FORK = Path("src", PACKAGE.name)  # where a study of format 1 holds its copy of the package
KEPT = Path("kept-edits")
ADVICE = """The study no longer uses them. A .diff beside each shows your edit.
- For dvc.yaml and the like, make the edit again in the new file.
- A model of your own can be a `factory` in params.yaml: see docs/models.md.
- For any other edit to the package, clone it, make the edit there (docs/extending.md has the
  layout), `pip install --editable` the clone, and run `tsallis refresh` again.
Runs that edited code made are kept, but do not count as the unedited code's."""


def main(replace: bool) -> None:
    if not RECORD.exists():
        raise StudyError(f"there is no {RECORD} here: run this in a study made by `tsallis init`")
    if PACKAGE.resolve() == FORK.resolve():
        raise StudyError("this is the study's own code running: use an installed `tsallis`")
    with study_lock():
        record = read_json(RECORD, FORMAT)
        changes, edited = _plan(record["files"], replace)
        for name in edited:  # all of them first, so that a failure further on loses none
            _keep(name, record["files"].get(name))
        for name, content in changes.items():
            _change(Path(name), content)
        shutil.rmtree(FORK, ignore_errors=True)  # only bytecode is left
        with suppress(OSError):
            FORK.parent.rmdir()
        add_readme(Path())
        pin = write_pin(Path())
    if not changes and read_json(RECORD, FORMAT) == record:
        print("The study is up to date.")
        return
    print(f"{REQUIREMENTS} pins {pin}\nReview the change with `git status`, and commit it.")
    print("`dvc repro` reruns the stages that it affects, and reuses runs that would be the same.")
    if edited:
        print(f"\nYou had edited or added these files. They are kept in {KEPT}/:")
        print(*(f"  {name}" for name in edited), ADVICE, sep="\n")


def _plan(taken: dict[str, str], replace: bool) -> tuple[dict[str, bytes | None], list[str]]:
    """Each file's new content (None removes it), and those of them that hold a user's edit."""
    new, changes, edited = shipped(), {}, []
    forked = {
        file.as_posix() for file in FORK.rglob("*") if file.is_file() and file.suffix != ".pyc"
    }
    for name in sorted(taken.keys() | new.keys() | forked):
        if not (file := Path(name)).resolve().is_relative_to(Path.cwd().resolve()):
            raise StudyError(f"{name} lies outside the study, so nothing was changed")
        ours, theirs = file.read_bytes() if file.is_file() else None, new.get(name)
        is_edited = ours is not None and git_id(ours) != taken.get(name)
        may_stay = theirs is not None and git_id(theirs) == taken.get(name) and not replace
        if ours != theirs and not (is_edited and may_stay):
            changes[name] = theirs
            edited += [name] * is_edited
    return changes, edited


def _keep(name: str, base_id: str | None) -> None:
    if (kept := KEPT / name).exists():
        set_aside(kept)
    with replacing(kept) as file:
        file.write(content := Path(name).read_bytes())
    base = git(Path(), "cat-file", "blob", "--end-of-options", base_id or "none")
    if not base.returncode:
        before, after = (
            text.splitlines(True) for text in (base.stdout, content.decode(errors="replace"))
        )
        diff = difflib.unified_diff(before, after, f"a/{name}", f"b/{name}")
        write_text(kept.with_name(f"{kept.name}.diff"), "".join(diff))


def _change(file: Path, content: bytes | None) -> None:
    if content is not None:
        with replacing(file) as stream:
            stream.write(content)
        return
    file.unlink(missing_ok=True)
    with suppress(OSError):  # unless it holds more
        file.parent.rmdir()
