"""`tsallis refresh`: bring a study's copy of the code up to the installed version."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tsallis_attention.pipeline.commands import study_files
from tsallis_attention.pipeline.commands.study_files import RECORD, blob_id, git
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.files import read_json
from tsallis_attention.pipeline.harness.lock import study_lock
from tsallis_attention.training.files import replacing
from tsallis_attention.training.identity import TRAINER_FOLDERS

TRAINER = tuple(f"src/tsallis_attention/{folder}/" for folder in TRAINER_FOLDERS)


def main(replace: bool) -> None:
    if not RECORD.exists():
        raise StudyError(f"there is no {RECORD} here: run this in a study made by `tsallis init`")
    if study_files.PACKAGE.resolve() == Path("src/tsallis_attention").resolve():
        raise StudyError("this is the study's own code running: use an installed `tsallis`")
    with study_lock():
        taken, new = read_json(RECORD)["files"], study_files.shipped()
        changes, merged, conflicts = _plan(taken, new)
        if conflicts and not replace:
            raise StudyError(
                "nothing was changed, since your edits to these files clash with the new version:"
                + "".join(f"\n  {name}" for name in conflicts)
                + "\n`tsallis refresh --replace` takes the new ones and keeps yours as *.bak."
            )
        for name in conflicts:
            print(f"Your {name} is kept as {study_files.set_aside(Path(name))}.")
        for name, content in changes.items():
            if content is None:
                Path(name).unlink(missing_ok=True)
            else:
                with replacing(Path(name)) as file:
                    file.write(content)
        study_files.write_record(Path(), new)
    for name in merged:
        print(f"Your edits to {name} are merged with the new version.")
    if not changes:
        print("The study's code is up to date.")
        return
    print(f"Updated {len(changes)} files. Review them with `git diff`, and commit.")
    if any(name.startswith(TRAINER) for name in changes):
        print("The trainer changed, so `dvc repro` may train every run again.")


def _plan(
    taken: dict[str, str], new: dict[str, bytes]
) -> tuple[dict[str, bytes | None], list[str], list[str]]:
    """Each file's new content (None removes it), those that were merged, and those that clash."""
    changes: dict[str, bytes | None] = {}
    merged, conflicts = [], []
    for name in sorted(taken.keys() | new.keys()):
        if not (file := Path(name)).resolve().is_relative_to(Path.cwd().resolve()):
            raise StudyError(f"{name}, which {RECORD} lists, lies outside the study")
        ours = file.read_bytes() if file.is_file() else None
        theirs, base = new.get(name), taken.get(name)
        if ours == theirs or (ours is not None and theirs is not None and blob_id(theirs) == base):
            continue
        changes[name] = theirs
        if ours is None or blob_id(ours) == base:
            continue
        if base and theirs is not None and (both := _merge(ours, base, theirs)) is not None:
            changes[name] = both
            merged.append(name)
        else:
            conflicts.append(name)
    return changes, merged, conflicts


def _merge(ours: bytes, base_id: str, theirs: bytes) -> bytes | None:
    """None if the edits overlap, or git no longer has the version that both started from."""
    if (base := git(Path(), "cat-file", "blob", "--end-of-options", base_id)).returncode:
        return None
    with TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("ours", "base", "theirs")]
        for file, content in zip(files, (ours, base.stdout, theirs), strict=True):
            file.write_bytes(content)
        result = git(Path(), "merge-file", "--stdout", *map(str, files))
    return None if result.returncode else result.stdout
