"""A CSV's titles and rows, as people and spreadsheets save it, and the images that it names."""

import csv
import io
import os
import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import chardet

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.decode import SUFFIXES
from tsallis_attention.study.data.find import files_under, is_image, suffix_of
from tsallis_attention.study.data.listing import MAX_IMAGES
from tsallis_attention.study.data.masks import find_masks

MAX_BYTES = 500 * 10**6
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251")
SEPARATORS = "\t;,|"  # where several would do, a cell is likelier to hold the later ones
SNIFFED_LINES = 40
# Titles, in lower case and without spaces or punctuation.
PATH_TITLES = ("path", "filepath", "imagepath", "file", "filename", "image", "imageid", "id")
LABEL_TITLES = ("label", "labels", "labelname", "class", "classname", "category", "target")
NO_VALUE = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "-", "?")
_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet:
    """With no header, the columns' titles are their numbers."""

    def __init__(self, file: Path) -> None:
        self.file = file
        rows = _read(file)
        self.has_suffixes = any(suffix_of(cell) in SUFFIXES for row in rows for cell in row.cells)
        first = next((i for i, row in enumerate(rows) if self._lists_an_image(row)), None)
        if first is None:
            raise StudyError(
                f"{file} has no row with an image's path (or the name of an image below its "
                "folder) and a label, apart by commas, semicolons or tabs"
            )

        # The header is the widest line above the first image. Others there are a title.
        def fitness(index: int) -> tuple[bool, int, int]:
            keys = [key_of(cell) for cell in rows[index].cells if cell]
            return any(key in PATH_TITLES + LABEL_TITLES for key in keys), len(keys), index

        index = max(range(first), key=fitness, default=None)
        if index is None or len(rows[index].cells) < 2:
            self.titles = [str(number + 1) for number in range(len(rows[first].cells))]
            self.rows = rows[first:]
        else:
            self.titles = rows[index].cells
            # Joined files repeat their header.
            self.rows = [row for row in rows[index + 1 :] if row.cells != self.titles]
        self.keys = [key_of(title) for title in self.titles]
        # How often each column has each value.
        self.values = [
            Counter(cell for row in self.rows if (cell := row.at(column)) not in NO_VALUE)
            for column in range(len(self.titles))
        ]

    def names_an_image(self, cell: str) -> bool:
        return suffix_of(cell) in SUFFIXES if self.has_suffixes else bool(self.search(cell))

    def path_of(self, name: str) -> str:
        return os.path.join(self.file.parent, os.path.expanduser(name))  # noqa: PTH111, PTH118 (speed)

    def search(self, name: str) -> list[str]:
        """The images below the file's folder whose path ends so, with or without its suffix."""
        tail = "/" + name.replace("\\", "/").removeprefix("./")
        found = self._images.get(tail.rpartition("/")[2], [])
        return [each for each in found if tail in f"/{each}"[-len(tail) - len(suffix_of(each)) :]]

    @cached_property
    def _images(self) -> dict[str, list[str]]:
        files = islice(files_under(self.file.parent), 2 * MAX_IMAGES)
        images = {name: path for name, path in files if is_image(path)}
        index = defaultdict(list)
        for name in sorted(images.keys() - find_masks(images)):
            file = name.rpartition("/")[2]
            for key in {file, file.rpartition(".")[0] or file}:
                index[key].append(name)
        return index

    def _lists_an_image(self, row: Row) -> bool:
        return len(row.cells) > 1 and any(map(self.names_an_image, row.cells))


def key_of(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())


def _read(file: Path) -> list[Row]:
    """The rows that are not blank or comments, with their cells trimmed."""
    if file.stat().st_size > MAX_BYTES:
        raise StudyError(f"{file} is over the limit of {MAX_BYTES // 10**6} MB")
    content = file.read_bytes()
    encoding = chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"]
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        raise StudyError(f"{file} is not text: save it as CSV in UTF-8") from None
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=_separator(text), skipinitialspace=True
    )
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise StudyError(f"{file} is not a sound CSV file: {error}") from None
    return [row for row in rows if any(row.cells) and not _is_comment(row)]


def _separator(text: str) -> str:
    """From the rows of images, since a title or a footer would mislead the sniffer."""
    lines = [line[:1000] for line in text[:100_000].splitlines() if line.strip()]
    rows = list(filter(_SUFFIX.search, lines)) or lines[len(lines) // 2 :]
    (sniffer := csv.Sniffer()).preferred = list(SEPARATORS)
    try:
        return sniffer.sniff("\n".join(rows[:SNIFFED_LINES]), SEPARATORS).delimiter
    except csv.Error:
        return ","  # its rows are uneven, and each will be named


def _is_comment(row: Row) -> bool:
    first, *rest = row.cells
    return first.startswith(("#", "```")) and suffix_of(first) not in SUFFIXES and not any(rest)
