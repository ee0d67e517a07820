"""The image files under a folder, without what operating systems leave there."""

import os
from collections.abc import Iterator
from pathlib import Path

from tsallis_attention.study.data.decode import SUFFIXES, has_image_header

LITTER = frozenset(
    {
        *("__macosx", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin"),
        *("system volume information", "@eadir", "#recycle", "lost+found", "__pycache__"),
    }
)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (a Path for each file is slow)


def is_image(path: str) -> bool:
    """By its suffix, so that a damaged image is reported and not skipped."""
    if suffix := suffix_of(path):
        return suffix in SUFFIXES
    return Path(path).is_file() and has_image_header(path)


def files_under(folder: Path) -> Iterator[tuple[str, str]]:
    """Each file's name below `folder`, with `/` between its parts, and its path. Sorted."""
    return _walk(str(folder), "", frozenset())


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, str]]:
    if (real := os.path.realpath(folder)) in above:
        return  # a link back to a folder that holds it
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name, entry.path
