"""Labelled images before they are decoded."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from PIL import Image


class Sample(NamedTuple):
    name: str  # unique within its source, and the same on every machine
    picture: Path | Image.Image
    label: int


Samples = list[Sample]


class Source(NamedTuple):
    train: Samples
    score: Samples
    classes: list[str]


class Counts(NamedTuple):
    train: int
    score: int
    classes: int


def split_off(samples: Samples, share: float) -> tuple[Samples, Samples]:
    """Return the rest, and `share` of each class.

    Samples are drawn by a hash of their names, which no library's next version can change.
    """
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.label].append(sample.name)
    taken = set()
    for names in by_class.values():
        names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
        taken.update(names[: round(share * len(names))])
    return [s for s in samples if s.name not in taken], [s for s in samples if s.name in taken]
