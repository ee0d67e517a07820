"""The files that this installation gives a study."""

import subprocess
from pathlib import Path

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.layout import PACKAGE, PACKAGE_COPY, PIPELINE
from tsallis_attention.study.train.identity import BUNDLED

PROJECT_FILES = (str(PIPELINE), ".dvc/.gitignore", ".dvcignore", ".gitattributes", ".gitignore")
COMMAND = f"python -P -m {PACKAGE.name}.study.stages"
PACKAGE_STAGE = f"""
stages:
  package:
    desc: Check the installed package against the pin, and notice which parts of it changed.
    cmd: {COMMAND} package
    always_changed: true
    outs:
      - {PACKAGE_COPY.parent.as_posix()}

"""


def shipped() -> dict[str, bytes]:
    """By their path in a study. Its dvc.yaml is the project's, turned to the installed package."""
    project = PACKAGE / BUNDLED if (PACKAGE / BUNDLED).is_dir() else PACKAGE.parents[1]
    files = {name: (project / name).read_bytes() for name in PROJECT_FILES}
    pipeline = (
        files[str(PIPELINE)]
        .decode()
        .replace("python src/stage.py", COMMAND)
        .replace(f"src/{PACKAGE.name}", PACKAGE_COPY.as_posix())
        .replace("\nstages:\n", PACKAGE_STAGE)
    )
    return files | {str(PIPELINE): pipeline.encode()}


def add_readme(study: Path) -> None:
    """From then on it is the user's."""
    if not (readme := study / "README.md").exists():
        readme.write_bytes(Path(__file__).with_name(readme.name).read_bytes())


def git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["git", "-C", str(folder), *arguments]
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except FileNotFoundError:
        raise StudyError("a study is a git repository, and git is not installed") from None
