"""Labelled images before they are decoded."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.decode import Picture

MAX_IMAGES = 2_000_000
MAX_NAMED = 8


class Sample(NamedTuple):
    name: str  # within its source, and the same on every machine
    picture: Picture
    label: int
    image: int | None = None  # once decoded, a number that only samples with equal pixels share


Samples = list[Sample]


class Source(NamedTuple):
    splits: dict[str, Samples]  # `train`, and whichever of `select` and `score` the source has
    classes: list[str]
    notes: Sequence[str] = ()  # what the user should know, such as files that were left out


class Counts(NamedTuple):
    train: int
    score: int
    classes: int


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


# Such as `Train`, `valid`, `test_set` and `seg_test`.
_SPLIT = re.compile(
    r"(?:.*[ _-])?(?:(?P<train>train|training)|(?P<val>val|valid|validation|dev)"
    r"|(?P<test>test|testing|eval|evaluation))(?:[ _-]?(?:set|data|images|imgs|split))?",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    name: str
    path: str
    label: str
    split: str  # `train`, `val` or `test`


def split_named(word: str) -> str | None:
    match = _SPLIT.fullmatch(word.strip())
    return match.lastgroup if match else None


def source_of(entries: Sequence[Entry], notes: Sequence[str], where: str) -> Source:
    if len(entries) > MAX_IMAGES:
        raise StudyError(f"{where} is over the limit of {MAX_IMAGES:,} images")
    labels = {label: plain_name(label) for label in {entry.label for entry in entries}}
    classes = sorted(set(labels.values()))
    if len(classes) < 2:
        raise StudyError(f"{where} has only the class {some(classes)}, and a classifier needs two")
    numbers = {name: number for number, name in enumerate(classes)}
    given = defaultdict(list)
    for entry in sorted(entries):
        label = numbers[labels[entry.label]]
        given[entry.split].append(Sample(plain_name(entry.name), entry.path, label))
    if "train" not in given:
        raise StudyError(f"{where} has no training split, only {' and '.join(given)}")
    trained = {sample.label for sample in given["train"]}
    for split, samples in given.items():
        present = {sample.label for sample in samples}
        if untrained := [classes[label] for label in sorted(present - trained)]:
            unseen = [classes[label] for label in sorted(trained - present)]
            raise StudyError(
                f"the classes of {where} differ between its splits: {split} has {some(untrained)}, "
                "which train lacks" + (f"; only train has {some(unseen)}" if unseen else "")
            )
    held = [given[split] for split in ("test", "val") if split in given]
    splits = {"train": given["train"], **dict(zip(("score", "select"), held, strict=False))}
    return Source(splits, classes, [plain_name(note) for note in notes])


def plain_name(name: str) -> str:
    """macOS spells accents apart from their letters, and a file name need not be UTF-8."""
    if name.isascii():
        return name
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)
