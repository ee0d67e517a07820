"""Which of a CSV's columns hold the path, the label, the split and the group."""

import re
from collections import Counter
from typing import NamedTuple

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.listing import SUBJECTS, some, split_named
from tsallis_attention.study.data.sheet import LABEL_TITLES, PATH_TITLES, Sheet, key_of
from tsallis_attention.study.params.data import NONE, Data

TRUTH = dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y", "x"], True)
TRUTH |= dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n"], False)
# All of these match a title's key.
FLAG = re.compile(
    r"(?:is|in|for|used?(?:for|in))?(?:(?P<train>train(?:ing)?)|(?P<val>val|valid|validation|dev)"
    r"|(?P<test>test(?:ing)?|holdout|heldout)|(?P<eval>eval))(?:set|image|img|data|split|flag)?"
)
SPLIT = re.compile(r".*(?:split|partition).*|(?:sub)?set(?:id)?")
MAYBE_SPLIT = re.compile(r".*(?:fold|train|test|valid).*|phase|stage|mode|usage|dataset")
_ID = r"(?:instance)?(?:u?u?id|no|nr|num|number|code|key|name|index|idx|hash|barcode)"
GROUP = re.compile(rf"(?:anon|unique|source|{_ID})?({'|'.join(SUBJECTS)})(?:{_ID})?|(pid|mrn)")
MAYBE_GROUP = re.compile(
    rf".*id|(?:site|hospital|cent(?:er|re)|scanner|camera|device|location|source|batch|plate|well"
    rf"|scene|author|writer|owner|user|photographer|sample|object|product)(?:{_ID})?"
)


class Columns(NamedTuple):
    path: int
    labels: list[int]  # several if they are one-hot
    splits: list[int]  # several if they are flags
    group: int | None
    doubts: list[str]  # of columns that were not used


def choose_columns(sheet: Sheet, data: Data) -> Columns:
    def given(what: str) -> list[int]:
        title = getattr(data, f"{what}_column")
        if title is None or (title == NONE and what in ("split", "group")):
            return []
        found = [c for c, each in enumerate(sheet.titles) if each == title]
        found = found or [c for c, key in enumerate(sheet.keys) if key == key_of(title)]
        return [_only(sheet, found, what, f"it has no one column {title}.")]

    label, split, group = given("label"), given("split"), given("group")
    (path,) = given("path") or [_path_column(sheet)]
    # A column with no title is the index that pandas and R write.
    free = [c for c, title in enumerate(sheet.titles) if title and sheet.values[c] and c != path]
    titled = [c for c, key in enumerate(sheet.keys) if key in LABEL_TITLES and c != path]
    label = label or (titled and [_only(sheet, titled, "label")]) or _one_hot(sheet, free)
    free = [c for c in free if c not in (*label, *split, *group)]
    if not data.split_column:
        split = _split_columns(sheet, free)
        free = [c for c in free if c not in split]
    subjects = sorted(
        (c for c in free if GROUP.fullmatch(sheet.keys[c])), key=lambda c: _width(sheet, c)
    )
    if not label:
        others = [c for c in free if c not in subjects] or free
        label = [_only(sheet, others, "label", _why_no_label(sheet, others))]
    subjects = [c for c in subjects if c not in label]
    if not data.group_column:
        group = subjects[:1]
    unused = [c for c in free if c not in (*label, *group)]
    doubts = _doubts(sheet, unused, data, [*group, *label[:1]])
    return Columns(path, label, split, next(iter(group), None), doubts)


def is_binary(values: Counter[str]) -> bool:
    return all(value.lower() in TRUTH for value in values)


def _only(sheet: Sheet, found: list[int], what: str, problem: str = "") -> int:
    if len(found) != 1:
        titles = [title or "(no title)" for title in sheet.titles]
        raise StudyError(
            f"{sheet.file}: {problem or f'which column is the {what}?'} Set data.{what}_column in "
            f"params.yaml (for init, --{what}-column) to one of {some(titles)}."
        )
    return found[0]


def _path_column(sheet: Sheet) -> int:
    # A class called 7 may be an image's id too, but a path's column names the most.
    counts = [sum(map(sheet.names_an_image, values)) for values in sheet.values]
    images = [c for c, count in enumerate(counts) if count > max(counts) / 2]
    titled = [c for c in images if sheet.keys[c] in PATH_TITLES]
    photos = [c for c in images if sheet.keys[c] and "mask" not in sheet.keys[c]]
    return _only(sheet, titled or photos or images, "path")


def _one_hot(sheet: Sheet, free: list[int]) -> list[int]:
    binary = [c for c in free if is_binary(sheet.values[c])]
    classes = [c for c in binary if not FLAG.fullmatch(sheet.keys[c])]
    # `train` may be a class, beside `bus` and `plane`.
    for found in (classes, binary) if classes else ():
        if len(found) > 1 and all(
            _marked(sheet, found, row) == 1 for row in range(len(sheet.rows))
        ):
            return found
    return []


def _marked(sheet: Sheet, columns: list[int], row: int) -> int:
    return sum(TRUTH.get(sheet.rows[row].at(c).lower(), False) for c in columns)


def _why_no_label(sheet: Sheet, others: list[int]) -> str:
    if len(binary := [c for c in others if is_binary(sheet.values[c])]) < 2:
        return ""
    counts = ((row.line, _marked(sheet, binary, index)) for index, row in enumerate(sheet.rows))
    line, count = next(((line, count) for line, count in counts if count != 1), (0, 1))
    has = "several labels" if count else "no label"
    return f"its columns are not one-hot: line {line} has {has}, and a study takes one an image."


def _split_columns(sheet: Sheet, free: list[int]) -> list[int]:
    def has_words(column: int) -> bool:
        named = Counter[str | None]()
        for value, count in sheet.values[column].items():
            named[split_named(value)] += count
        strays, key = named.pop(None, 0), sheet.keys[column]
        likely = len(named) > 1 or SPLIT.fullmatch(key) or MAYBE_SPLIT.fullmatch(key)
        return not strays or (bool(likely) and named.total() >= strays)

    # `valid` alone may as well say that an image is sound.
    flags = [c for c in free if FLAG.fullmatch(sheet.keys[c]) and sheet.keys[c] != "valid"]
    numbered = [
        c
        for c in free
        if SPLIT.fullmatch(sheet.keys[c])
        and (sheet.keys[c] == "split" or {*sheet.values[c]} <= {*"0123", "0.0", "1.0", "2.0"})
    ]
    words = sorted(filter(has_words, free), key=lambda c: sheet.keys[c] != "split")
    return words[:1] or [c for c in flags if is_binary(sheet.values[c])] or numbered[:1]


def _width(sheet: Sheet, column: int) -> tuple[bool, int]:
    """Sorts first the column whose groups hold the others'."""
    match = GROUP.fullmatch(sheet.keys[column])
    assert match
    return max(sheet.values[column].values()) == 1, SUBJECTS.index(match[1] or "patient")


def _doubts(sheet: Sheet, unused: list[int], data: Data, used: list[int]) -> list[str]:
    def says_more(column: int) -> bool:
        """Whether it joins rows, and is not the label or part of the group by another name."""
        pairs = [{(row.at(column), row.at(other)) for row in sheet.rows} for other in used]
        own = len({value for value, _ in pairs[0]})
        is_label = len(pairs[-1]) == own == len({value for _, value in pairs[-1]})
        is_nested = len(pairs) > 1 and len(pairs[0]) == own
        return own < len(sheet.rows) and not is_label and not is_nested

    doubts = []
    for column in unused:
        key, what = sheet.keys[column], None
        if SPLIT.fullmatch(key) or MAYBE_SPLIT.fullmatch(key) or FLAG.fullmatch(key):
            what = "split"
        elif (GROUP.fullmatch(key) or MAYBE_GROUP.fullmatch(key)) and says_more(column):
            what = "group"
        if what and not getattr(data, f"{what}_column"):
            doubts.append(
                f"The column {sheet.titles[column]} may hold a {what}, and was not used. "
                f"data.{what}_column can name it."
            )
    return doubts
