"""What `data.source` stands for: a data set's name, or a user's folder, archive or CSV."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tsallis_attention.images.find import files_under
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import study_folder
from tsallis_attention.pipeline.params.data import Data
from tsallis_attention.pipeline.sources import archives, folders, table
from tsallis_attention.pipeline.sources.cifar import CIFAR10, CIFAR100, Cifar
from tsallis_attention.pipeline.sources.digits import Digits
from tsallis_attention.pipeline.sources.fastai import Subset, imagenette, imagewoof
from tsallis_attention.pipeline.sources.source import Source

NAMED: dict[str, Digits | Subset | Cifar] = {
    "digits": Digits(),
    "imagenette": imagenette("imagenette2-160", "e793b78cc4c9e9a4ccc0c1155377a412"),
    "imagenette-320": imagenette("imagenette2-320", "3df6f0d01a2c9592104656642f5e78a3"),
    "imagenette-full": imagenette("imagenette2", "fe2fc210e6bb7c5664d602c3cd71e612"),
    "imagewoof": imagewoof("imagewoof2-160", "3d200a7be99704a0d7509be2a9fbfe15"),
    "imagewoof-320": imagewoof("imagewoof2-320", "0f46d997ec2264e97609196c95897a44"),
    "imagewoof-full": imagewoof("imagewoof2", "9aafe18bcdb1632c4249a76c458465ba"),
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
}


def load(data: Data, scratch: Path) -> Source:
    """An archive is unpacked under `scratch`, which must last as long as the source is read."""
    if data.is_named:
        return NAMED[data.source].load()
    path = own_path(data, study_folder())
    if path.is_file() and archives.is_archive(path):
        (folder := scratch / path.name).mkdir()
        archives.unpack(path, folder)
        return folders.load(folder, str(path))
    return list_in_place(path, data)


def own_path(data: Data, study: Path) -> Path:
    """Where the user's data is, having checked that it is of a kind that can be read."""
    path = data.path(study)
    if path.is_dir():
        if study.resolve().is_relative_to(path.resolve()):
            raise StudyError(
                f"the study would lie inside its images, {path}, and pass for a class: "
                "keep it in a folder beside them"
            )
    elif not path.is_file():
        raise StudyError(f"data.source: there is no folder or file {path}")
    elif not archives.is_archive(path) and path.suffix.lower() not in table.SUFFIXES:
        raise StudyError(f"data.source: {path} is not a folder, a zip, a tar or a CSV file")
    return path


def list_in_place(path: Path, data: Data) -> Source:
    """A folder or a CSV."""
    return folders.load(path, str(path)) if path.is_dir() else table.load(path, data)


def stamp(data: Data) -> str:
    """Changes when any of a user's files is added, removed or rewritten. It reads no image."""
    path = own_path(data, study_folder())
    digest = hashlib.sha256()
    for name, file in _files(path, data):
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path for each file is slow)
            state = f"{status.st_size} {status.st_mtime_ns}"
        except (OSError, ValueError):
            state = "absent"
        digest.update(f"{name!a} {state}\n".encode())
    return digest.hexdigest()


def _files(path: Path, data: Data) -> Iterator[tuple[str, str]]:
    if path.is_dir():
        yield from files_under(path)
        return
    yield path.name, str(path)
    if not archives.is_archive(path):
        for samples in table.load(path, data).splits.values():
            yield from ((sample.name, str(sample.picture)) for sample in samples)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Always the same one, so that what a killed stage left there does not pile up."""
    folder = parent / "fetch"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
