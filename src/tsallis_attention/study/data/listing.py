"""Labelled images before they are decoded."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.decode import Picture

MAX_IMAGES = 2_000_000
MAX_NAMED = 8
MAX_ROWS = 30


class Sample(NamedTuple):
    name: str  # within its source, and the same on every machine
    picture: Picture
    label: int
    subject: str | None = None  # its patient, video or the like, if the source says
    image: int | None = None  # once decoded, a number that only samples with equal pixels share
    group: int | None = None  # then, one that it shares with its subject's images and near-copies


Samples = list[Sample]


class Source(NamedTuple):
    splits: dict[str, Samples]  # `train`, and whichever of `select` and `score` the source has
    classes: list[str]
    notes: Sequence[str] = ()  # what the user should know, such as files that were left out
    reading: Sequence[str] = ()  # how the source was understood
    grouped_by: str = ""  # where the samples' subjects come from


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
    r"|(?P<test>test|testing)|(?P<eval>eval|evaluation))"
    r"(?:[ _-]?(?:set|data|images|imgs|split))?",
    re.IGNORECASE,
)


FOLD = re.compile(r"(?:k|cv)?[ _-]?fold[ _-]?(\d+)", re.IGNORECASE)
# What the images of one group have in common, the widest first.
SUBJECTS = (
    *("patient", "pt", "subject", "subj", "participant", "person", "individual", "donor"),
    *("animal", "case", "lesion", "specimen", "slide", "wsi", "study", "visit", "exam"),
    *("encounter", "session", "series", "scan", "video", "recording", "clip", "sequence", "seq"),
    *("burst", "group"),
)


class Entry(NamedTuple):
    name: str
    path: str
    label: str
    split: str  # `train`, `val`, `test` or `eval`
    subject: str | None = None


def split_named(word: str) -> str | None:
    match = _SPLIT.fullmatch(word.strip())
    return match.lastgroup if match else None


def last_fold_scores(numbers: Mapping[str, int]) -> dict[str, str]:
    """Each fold's split. A user's folds may keep groups apart, which pooling them would undo."""
    last = max(numbers.values())
    return {fold: "test" if number == last else "train" for fold, number in numbers.items()}


def source_of(entries: Sequence[Entry], notes: Sequence[str], where: str) -> Source:
    if len(entries) > MAX_IMAGES:
        raise StudyError(f"{where} is over the limit of {MAX_IMAGES:,} images")
    labels = {label: plain_name(label) for label in {entry.label for entry in entries}}
    classes = sorted(set(labels.values()))
    if len(classes) < 2:
        raise StudyError(f"{where} has only the class {some(classes)}, and a classifier needs two")
    numbers = {name: number for number, name in enumerate(classes)}
    given = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry[:4]):
        label = numbers[labels[entry.label]]
        given[entry.split].append(Sample(plain_name(entry.name), entry.path, label, entry.subject))
    if "eval" in given:  # it scores, unless `test` does
        if "test" in given and "val" in given:
            raise StudyError(
                f"{where} has val, eval and test, and a study uses two: merge or rename one"
            )
        given["val" if "test" in given else "test"] = given.pop("eval")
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


def counts_table(source: Source) -> str:
    """Images by class and split."""
    order = [split for split in ("train", "select", "score") if split in source.splits]
    counts = {split: Counter(sample.label for sample in source.splits[split]) for split in order}
    rows = [["class", *(order if len(order) > 1 else ["images"])]]
    for label, name in enumerate(source.classes[:MAX_ROWS]):
        shown = name if name.isprintable() else ascii(name)
        rows.append([shown, *(f"{counts[split][label]:,}" for split in order)])
    if len(source.classes) > MAX_ROWS:
        rows.append([f"and {len(source.classes) - MAX_ROWS:,} more"])
    rows.append(["all", *(f"{counts[split].total():,}" for split in order)])
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        f"  {name:{width}}" + "".join(f"{n:>10}" for n in cells) for name, *cells in rows
    )


def plain_name(name: str) -> str:
    """macOS spells accents apart from their letters, and a file name need not be UTF-8."""
    if name.isascii():
        return name
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)
