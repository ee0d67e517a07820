"""The files that this installation gives a study, and the study's record of having taken them."""

import hashlib
import subprocess
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import tsallis_attention
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.files import write_json

PACKAGE = Path(tsallis_attention.__file__).parent
BUNDLED = PACKAGE / "_project"  # a wheel's copy of the files below
PROJECT_FILES = (
    *("dvc.yaml", "src/stage.py", "data/README.md", "docs"),
    *(".dvc/.gitignore", ".dvcignore", ".gitattributes", ".gitignore"),
)
RECORD = Path(".tsallis.json")


def shipped() -> dict[str, bytes]:
    """By their path in a study."""
    project = BUNDLED if BUNDLED.is_dir() else PACKAGE.parents[1]
    roots = {name: project / name for name in PROJECT_FILES} | {f"src/{PACKAGE.name}": PACKAGE}
    files = {}
    for name, root in roots.items():
        if root.is_file():
            files[name] = root.read_bytes()
        for file in sorted(root.rglob("*")):
            below = file.relative_to(root)
            hidden = any(
                p.startswith(".") or p in ("__pycache__", BUNDLED.name) for p in below.parts
            )
            if file.is_file() and not hidden and not file.name.endswith(("~", ".bak")):
                files[f"{name}/{below.as_posix()}"] = file.read_bytes()
    return files


def blob_id(content: bytes) -> str:
    """Git's name for this content, by which a refresh finds what the user's edit started from."""
    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest()


def write_record(study: Path, files: Mapping[str, bytes]) -> None:
    write_json(study / RECORD, {"files": {name: blob_id(files[name]) for name in sorted(files)}})


def set_aside(file: Path) -> Path:
    """Rename a user's file to the first free backup name."""
    backups = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    return file.rename(next(path for path in backups if not path.exists()))


def git(study: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", "-C", str(study), *arguments], capture_output=True)
    except FileNotFoundError:
        raise StudyError("a study is a git repository, and git is not installed") from None
