"""Get a data set's folder: the one already unpacked, else from its archive, else downloaded."""

import hashlib
import os
import socket
import tarfile
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.error import URLError

from filelock import FileLock
from platformdirs import user_cache_path

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import study_folder

STALL_SECONDS = 30


class Archive(NamedTuple):
    url: str
    md5: str
    folder: str  # the one folder that it unpacks to


def data_dir() -> Path:
    if chosen := os.environ.get("TSALLIS_DATA_DIR"):
        # A relative path means the same folder in a queued experiment as in the study.
        return study_folder() / Path(chosen).expanduser()
    return user_cache_path("tsallis-attention")


def unpacked(archive: Archive) -> Path:
    home = data_dir()
    folder, file = home / archive.folder, home / archive.url.rpartition("/")[2]
    if folder.is_dir():
        return folder
    if home.is_file():
        raise StudyError(f"TSALLIS_DATA_DIR must name a folder, and {home} is a file")
    # Studies share this folder. Nothing takes its final name until it is whole.
    with FileLock(home / ".lock"), TemporaryDirectory(dir=home, prefix=".partial-") as scratch:
        if folder.is_dir():
            return folder
        if not file.exists():
            _download(archive, Path(scratch), file)
        elif (found := _md5(file)) != archive.md5:
            raise StudyError(
                f"{file} has MD5 {found}, not {archive.md5}. Remove it to download it afresh or, "
                f"if you trust this copy, unpack it as {folder}."
            )
        with tarfile.open(file) as tar:
            tar.extractall(scratch, filter="data")
        (Path(scratch) / archive.folder).rename(folder)
    return folder


def _download(archive: Archive, scratch: Path, file: Path) -> None:
    from torch.hub import download_url_to_file  # importing torch takes seconds

    advice = (
        f"Get it on another machine and put it at {file}, or set TSALLIS_DATA_DIR to its folder."
    )
    print(f"Downloading {archive.url}")
    socket.setdefaulttimeout(STALL_SECONDS)
    try:
        download_url_to_file(archive.url, str(partial := scratch / file.name))
    except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
        raise StudyError(f"cannot download {archive.url} ({error}). {advice}") from None
    if _md5(partial) != archive.md5:
        raise StudyError(f"{archive.url} arrived with the wrong checksum. {advice}")
    partial.rename(file)


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
