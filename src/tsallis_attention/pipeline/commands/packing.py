"""The `fetch` stage, for the commands that train outside `dvc repro`."""

import subprocess
import sys

from tsallis_attention.pipeline.harness.errors import StudyError


def pack_images() -> None:
    """Only DVC knows whether the packed images are those that the params ask for."""
    if subprocess.run([sys.executable, "-m", "dvc", "repro", "fetch"]).returncode:
        raise StudyError("the images could not be packed, so nothing was trained")
