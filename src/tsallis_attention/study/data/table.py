"""A CSV of paths and labels, with or without splits and groups."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from unicodedata import normalize

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.columns import FLAG, TRUTH, Columns, choose_columns, is_binary
from tsallis_attention.study.data.decode import SUFFIXES as IMAGE_SUFFIXES
from tsallis_attention.study.data.find import suffix_of
from tsallis_attention.study.data.listing import (
    Entry,
    Source,
    last_fold_scores,
    plain_name,
    some,
    source_of,
    split_named,
)
from tsallis_attention.study.data.sheet import NO_VALUE, Row, Sheet
from tsallis_attention.study.params.data import Data

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_FAULTS = 50
WHOLE = re.compile(r"(-?\d+)(?:[.,]00?)?")  # a spreadsheet may write the class 3 as 3.0
BETWEEN_LABELS = re.compile(r"\s*[|;,/+&]\s*|\s+and\s+")
SPLIT_HINT = re.compile("train|val|test", re.IGNORECASE)


class Fault(Exception):
    """Of one row. The message follows its line number."""


def load(file: Path, data: Data) -> Source:
    """Relative paths start from the file's folder."""
    sheet = Sheet(file)
    columns = choose_columns(sheet, data)
    notes = list(columns.doubts)
    name_of, label_of = _names(sheet, columns.path), _labels(sheet, columns.labels, notes)
    split_of = _splits(sheet, columns.splits, notes)
    entries: dict[tuple[str, str], Entry] = {}
    faults = []
    for row in sheet.rows:
        try:
            name = name_of(row, split := split_of(row))
            if any(row.cells[len(sheet.titles) :]):
                raise Fault("has too many cells: quote any that holds a separator")
            if (label := label_of(row)) in NO_VALUE:
                raise Fault(f"has no label for {name}")
            entry = Entry(name, sheet.path_of(name), label, split, _subject(row, columns.group))
            if (earlier := entries.setdefault((name, split), entry)).label != label:
                raise Fault(f"labels {name} {label}, and one above {earlier.label}: several labels")
        except Fault as fault:
            faults.append(f"line {row.line} {fault}")
    if faults:
        more = [f"and {len(faults) - MAX_FAULTS:,} more"] * (len(faults) > MAX_FAULTS)
        raise StudyError(f"{file}: " + "\n  ".join(faults[:MAX_FAULTS] + more))
    if repeats := len(sheet.rows) - len(entries):
        notes.append(f"Repeated rows were left out ({repeats:,}).")
    grouped_by = "" if columns.group is None else f"the column {sheet.titles[columns.group]}"
    if grouped_by and not data.group_column:
        notes.append(
            f"Images with one value in {grouped_by} stay in one split. "
            "`data.group_column: none` turns that off."
        )
    if grouped_by and (alone := sum(entry.subject is None for entry in entries.values())):
        notes.append(f"Images with no value in {grouped_by} are each taken alone ({alone:,}).")
    source = source_of(list(entries.values()), notes, str(file))
    return source._replace(reading=[_reading(sheet, columns)], grouped_by=grouped_by)


def _reading(sheet: Sheet, columns: Columns) -> str:
    roles = {
        "path": [columns.path],
        "label" if len(columns.labels) == 1 else "one-hot label": columns.labels,
        "split": columns.splits,
        "group": [] if columns.group is None else [columns.group],
    }
    used = {column for each in roles.values() for column in each}
    roles["ignored"] = [c for c, values in enumerate(sheet.values) if values and c not in used]
    titles = ([sheet.titles[c] or "(no title)" for c in each] for each in roles.values())
    parts = (
        f"\n  {role}: {', '.join(each) or 'none'}" for role, each in zip(roles, titles, strict=True)
    )
    return f"Columns of {sheet.file.name}:" + "".join(parts)


def _names(sheet: Sheet, column: int) -> Callable[[Row, str], str]:
    def as_written(cell: str) -> str:
        return cell.replace("\\", "/").removeprefix("./")

    def exists(name: str) -> bool:
        return os.path.isfile(sheet.path_of(name))  # noqa: PTH113

    # Where the paths lead anywhere, a missing image must not be replaced by a namesake.
    are_paths = any(exists(as_written(cell)) for cell in sheet.values[column])
    own_split = (SPLIT_HINT.findall(sheet.file.stem) or ["train"])[-1].lower()
    hinted = {
        hint.lower()
        for cell in ([] if are_paths else sheet.values[column])
        for each in sheet.search(cell)
        for hint in SPLIT_HINT.findall(each.rpartition("/")[0])
    }

    def name_of(row: Row, split: str) -> str:
        name = as_written(row.at(column))
        has_suffix = suffix_of(name) in IMAGE_SUFFIXES
        if are_paths and (has_suffix or exists(name)):
            return name
        found = sheet.search(name)
        # train/7.jpg and test/7.jpg are two images.
        if hint := next((each for each in (split, own_split) if each in hinted), None):
            hints = [SPLIT_HINT.findall(each.lower().rpartition("/")[0]) for each in found]
            found = [each for each, own in zip(found, hints, strict=True) if hint in own or not own]
        if len(found) > 1:
            raise Fault(f"has {name!r}, which may be {' or '.join(found[:3])}: write its path")
        if not (found or has_suffix):
            raise Fault(f"has {name!r} where an image's path should be")
        return found[0] if found else name

    return name_of


def _labels(sheet: Sheet, columns: list[int], notes: list[str]) -> Callable[[Row], str]:
    if len(columns) > 1:
        return lambda row: next(sheet.titles[c] for c in columns if TRUTH.get(row.at(c).lower()))
    (column,), file = columns, sheet.file
    cells = sheet.values[column]
    whole = {cell: match[1] for cell in cells if (match := WHOLE.fullmatch(cell))}
    labels = whole if len(whole) == len(cells) else {}
    spellings = defaultdict(list)
    if len(set(labels.values())) < len(labels):
        notes.append("Labels that differ only by a decimal zero, as 3 and 3.0 do, are one class.")
    for cell in sorted(set(map(plain_name, cells))):
        if len(cell) > 1:  # `a` and `A` may well be two classes
            plain = "".join(filter(str.isprintable, normalize("NFKC", " ".join(cell.split()))))
            spellings[plain.casefold().removesuffix(".")].append(cell)
    if clashes := [" and ".join(map(repr, each)) for each in spellings.values() if len(each) > 1]:
        raise StudyError(
            f"{file} has labels that differ only in case or spacing: "
            f"{some(clashes)}. Spell each class one way."
        )
    if several := _with_several_labels(cells, is_tags=sheet.keys[column] == "tags"):
        raise StudyError(
            f"{file} has cells with several labels: {some([*map(repr, several)])}. A study takes "
            "one class an image. If each of these is a class of its own, join its words with _."
        )
    return lambda row: labels.get(row.at(column), row.at(column))


def _with_several_labels(cells: Collection[str], is_tags: bool) -> list[str]:
    """`cat dog` is two labels beside `cat` and `dog`, but `hot dog` is one beside `dog`."""
    lists = {cell: BETWEEN_LABELS.split(re.sub(r"""[][{}()'"]""", "", cell)) for cell in cells}
    alone = {parts[0] for parts in lists.values() if len(parts) == 1}
    places = defaultdict(set)
    for cell, parts in lists.items():
        for place, part in enumerate(parts if re.search(r"[|;]|^\[", cell) else []):
            places[part].add(place)

    def is_list(cell: str, parts: list[str]) -> bool:
        if all(part in alone for part in parts) or re.match(r"""\[['"\d]""", cell):
            return True
        return bool(re.search("[|;]", cell)) and any(
            p in alone or len(places[p]) > 1 for p in parts
        )

    def is_words(cell: str) -> bool:
        words = cell.split()
        halves = ((words[:at], words[at:]) for at in range(1, len(words)))
        joined = any(" ".join(first) in cells and " ".join(rest) in cells for first, rest in halves)
        return len(words) > 1 and (is_tags or joined or all(word in alone for word in words))

    return sorted(
        c for c, parts in lists.items() if (len(parts) > 1 and is_list(c, parts)) or is_words(c)
    )


def _splits(sheet: Sheet, columns: list[int], notes: list[str]) -> Callable[[Row], str]:
    if not columns:
        return lambda row: "train"
    column, title = columns[0], sheet.titles[columns[0]]
    values = sheet.values[column]
    flags = {c: match.lastgroup for c in columns if (match := FLAG.fullmatch(sheet.keys[c]))}
    if flags and is_binary(values):
        return _flagged(sheet, flags, notes)
    if blank := len(sheet.rows) - values.total():
        notes.append(f"Images with no value in the column {title} train ({blank:,}).")
    words = {value: split_named(value) for value in values}
    numbers = {value: int(match[1]) for value in values if (match := WHOLE.fullmatch(value))}
    if values and len(numbers) == len(values):
        if "fold" in sheet.keys[column]:
            words |= last_fold_scores(numbers)
        elif max(numbers.values()) <= 2 and numbers[values.most_common(1)[0][0]] == 0 == min(
            numbers.values()
        ):
            order = ("train", "val", "test") if 2 in numbers.values() else ("train", "test")
            words |= {value: order[number] for value, number in numbers.items()}
        else:
            raise StudyError(
                f"{sheet.file}: the column {title} has {some(sorted(values))}, and which of them "
                "trains is not plain. Write train, val and test, or set `data.split_column: none`."
            )
        notes.append(
            f"In the column {title}, "
            + ", ".join(f"{v} is {words[v]}" for v in sorted(words))
            + "."
        )

    def split_of(row: Row) -> str:
        if (split := words.get(cell := row.at(column), "train")) is None:
            raise Fault(f"has the split {cell!r} in the column {title}, not train, val or test")
        return split

    return split_of


def _flagged(sheet: Sheet, flags: dict[int, str | None], notes: list[str]) -> Callable[[Row], str]:
    # With is_train and is_valid, say, a row with neither is the test's.
    unmarked = (
        "train" if "train" not in flags.values() else "val" if "test" in flags.values() else "test"
    )
    # Where no cell says false, a blank one does.
    has_false = any(not TRUTH[value.lower()] for c in flags for value in sheet.values[c])
    blank = {row.line for row in sheet.rows if all(row.at(c) in NO_VALUE for c in flags)}
    titles = " and ".join(sheet.titles[c] for c in flags)
    if blank and has_false:
        notes.append(f"Images with no value in {titles} train ({len(blank):,}).")

    def split_of(row: Row) -> str:
        marked = [split for c, split in flags.items() if split and TRUTH.get(row.at(c).lower())]
        if len(marked) > 1:
            raise Fault(f"is in two splits by {titles}")
        return marked[0] if marked else "train" if has_false and row.line in blank else unmarked

    return split_of


def _subject(row: Row, column: int | None) -> str | None:
    """Spellings are merged freely: joining two groups cannot leak, and parting one does."""
    if column is None or (cell := row.at(column)) in NO_VALUE:
        return None
    return (match[1].lstrip("0") or "0") if (match := WHOLE.fullmatch(cell)) else cell.casefold()
