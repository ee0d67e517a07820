"""A CSV of paths and labels, as people and spreadsheets save it."""

import csv
import io
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.decode import SUFFIXES as IMAGE_SUFFIXES
from tsallis_attention.study.data.find import suffix_of
from tsallis_attention.study.data.listing import Entry, Source, some, source_of, split_named
from tsallis_attention.study.params.data import Data

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 500 * 10**6
ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251"]
DELIMITERS = ",;\t|"
PREVIEW_CHARACTERS = 20_000
# Headers, in lower case and without spaces or punctuation.
PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image")
LABEL_HEADERS = ("label", "labels", "labelname", "class", "classname", "category", "target")
SPLIT_HEADERS = ("split", "set", "subset", "partition", "dataset", "usage", "isvalid")
FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}  # fast.ai's is_valid
NO_VALUE = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "-", "?")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Columns(NamedTuple):
    path: int
    label: int
    split: int | None


def load(file: Path, data: Data) -> Source:
    """Relative paths start from the file's folder."""
    header, rows = _header_and_rows(_read(file), file)
    columns = _columns(header, rows, file, data)
    width = len((header or rows[0]).cells)
    entries: dict[tuple[str, str], Entry] = {}
    faults = []
    as_flag = header and columns.split is not None and _key(header.at(columns.split)) == "isvalid"
    for row in rows:
        name = row.at(columns.path).replace("\\", "/").removeprefix("./")
        # A spreadsheet may write the class 3 as 3.0.
        label = re.sub(r"^(-?\d+)[.,]0+$", r"\1", row.at(columns.label))
        word = "train" if columns.split is None else row.at(columns.split)
        split = FLAGS.get(word.lower()) if as_flag else split_named(word)
        path = os.path.join(file.parent, os.path.expanduser(name))  # noqa: PTH111, PTH118 (speed)
        if suffix_of(name) not in IMAGE_SUFFIXES and not os.path.isfile(path):  # noqa: PTH113
            faults.append(f"line {row.line} has {name!r} where an image's path should be")
        elif any(row.cells[width:]):
            faults.append(f"line {row.line} has too many cells: quote any that holds a separator")
        elif label in NO_VALUE:
            faults.append(f"line {row.line} has no label for {name}")
        elif split is None:
            faults.append(f"line {row.line} has the split {word!r}, not train, val or test")
        else:
            entry = Entry(name, path, label, split)
            if (earlier := entries.setdefault((name, split), entry)).label != label:
                faults.append(
                    f"line {row.line} labels {name} {label}, and one above {earlier.label}"
                )
    if faults:
        raise StudyError(f"{file}: " + "\n  ".join(faults))
    _check_spelling({entry.label for entry in entries.values()}, file)
    repeats = len(rows) - len(entries)
    notes = [f"Repeated rows were left out ({repeats:,})."] if repeats else []
    return source_of(list(entries.values()), notes, str(file))


def _read(file: Path) -> list[Row]:
    """The rows that are not blank or comments, with their cells trimmed."""
    if file.stat().st_size > MAX_BYTES:
        raise StudyError(f"{file} is over the limit of {MAX_BYTES // 10**6} MB")
    matches = from_bytes(file.read_bytes(), threshold=1, cp_isolation=ENCODINGS)
    # They come best first, but text that is valid as UTF-8 is never anything else.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise StudyError(f"{file} is not text: save it as CSV in UTF-8")
    text = str(match)

    def parse(part: str, delimiter: str) -> list[Row]:
        reader = csv.reader(
            io.StringIO(part, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells) and not _is_comment(row)]

    def fitness(delimiter: str) -> int:
        rows = parse(text[:PREVIEW_CHARACTERS], delimiter)
        return sum(len(row.cells) > 1 and _has_image(row) for row in rows)

    try:
        return parse(text, max(DELIMITERS, key=fitness))
    except csv.Error as error:
        raise StudyError(f"{file} is not a sound CSV file: {error}") from None


def _header_and_rows(rows: list[Row], file: Path) -> tuple[Row | None, list[Row]]:
    """The header is the widest line above the first image. Others there are a title."""
    first = next((i for i, row in enumerate(rows) if len(row.cells) > 1 and _has_image(row)), None)
    if first is None:
        raise StudyError(
            f"{file} has no row with an image's path (with its suffix, such as .jpg) and a label, "
            "apart by commas, semicolons or tabs"
        )

    def fitness(index: int) -> tuple[bool, int, int]:
        keys = [_key(cell) for cell in rows[index].cells if cell]
        return any(key in PATH_HEADERS + LABEL_HEADERS for key in keys), len(keys), index

    index = max(range(first), key=fitness, default=None)
    if index is None or len(rows[index].cells) < 2:
        return None, rows[first:]
    header = rows[index]
    # Joined files repeat their header.
    return header, [row for row in rows[index + 1 :] if row.cells != header.cells]


def _columns(header: Row | None, rows: list[Row], file: Path, data: Data) -> Columns:
    first = next(filter(_has_image, rows))
    titles = header.cells if header else [str(n + 1) for n in range(len(first.cells))]
    used = [column for column in range(len(titles)) if any(row.at(column) for row in rows)]

    def titled(keys: tuple[str, ...]) -> list[int]:
        return [column for column, title in enumerate(titles) if _key(title) in keys]

    def choose(what: str, chosen: str | None, *guesses: list[int]) -> int:
        found = titled((_key(chosen),)) if chosen else next(filter(None, guesses), [])
        if len(found) != 1:
            problem = f"it has no one column {chosen}" if chosen else f"which column is the {what}?"
            raise StudyError(
                f"{file}: {problem} Set data.{what}_column in params.yaml to one of "
                f"{some([titles[column] or '(no title)' for column in used])}."
            )
        return found[0]

    images = [column for column in used if suffix_of(first.at(column)) in IMAGE_SUFFIXES]
    path = choose(
        "path", data.path_column, [c for c in titled(PATH_HEADERS) if c in images], images
    )
    # A column with no title is the index that pandas and R write.
    others = [column for column in used if column != path and titles[column]]
    labels = [column for column in titled(LABEL_HEADERS) if column != path]
    splits = [
        column
        for column in others
        if column not in labels
        and (
            _key(titles[column]) in ("split", "isvalid")
            or (column in titled(SPLIT_HEADERS) and split_named(first.at(column)))
            or all(split_named(row.at(column)) for row in rows)
        )
    ]
    label = choose("label", data.label_column, labels, [c for c in others if c not in splits])
    return Columns(path, label, next((column for column in splits if column != label), None))


def _check_spelling(labels: set[str], file: Path) -> None:
    spellings = defaultdict(list)
    for label in sorted(labels):
        if len(label) > 1:  # `a` and `A` may well be two classes
            spellings[" ".join(label.casefold().split())].append(label)
    if clashes := [" and ".join(map(repr, each)) for each in spellings.values() if len(each) > 1]:
        raise StudyError(
            f"{file} has labels that differ only in case or spacing: {some(clashes)}. "
            "Spell each class one way."
        )


def _has_image(row: Row) -> bool:
    return any(suffix_of(cell) in IMAGE_SUFFIXES for cell in row.cells)


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith(("#", "```")) and not _has_image(row) and not any(row.cells[1:])


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
