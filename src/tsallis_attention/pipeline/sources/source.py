"""Labelled images before they are decoded."""

from collections.abc import Sequence
from typing import NamedTuple

from tsallis_attention.images.decode import Picture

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
