"""Make the training, selection and scoring splits, with no image on two sides."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.listing import Samples, Source, some
from tsallis_attention.study.params.data import Data


def final_splits(source: Source, data: Data) -> tuple[dict[str, Samples], list[str]]:
    """The splits of a decoded source, and notes on what was found in making them."""
    splits, notes = dict(source.splits), _copies(source)
    if "select" in splits and not data.holdout:
        raise StudyError(
            "params.yaml: data.holdout: 0 lets the scoring images tune the runs, but this data "
            "has a validation split for that. Remove the line."
        )
    notes += _separate(splits, keep=data.is_named)
    if "score" not in splits:
        splits["train"], splits["score"] = split_off(splits["train"], data.score_share, data.seed)
    if data.holdout and "select" not in splits:
        splits["train"], splits["select"] = split_off(splits["train"], data.holdout, data.seed)
    return splits, notes + _check_classes(splits, source.classes)


def split_off(samples: Samples, share: float, seed: int = 0) -> tuple[Samples, Samples]:
    """Return the rest, and `share` of each class: at least one image, and never the last.

    Samples are drawn by a hash of their names, which no library's next version can change.
    Copies of an image go by the name of the first, so they stay together.
    """
    first: dict[int, str] = {}
    groups = [s.name if s.image is None else first.setdefault(s.image, s.name) for s in samples]
    by_class = defaultdict(set)
    for sample, group in zip(samples, groups, strict=True):
        by_class[sample.label].add(group)

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{seed or ''}{name}".encode()).digest()

    taken = set()
    for names in by_class.values():
        count = min(max(1, round(share * len(names))), len(names) - 1)
        taken.update(sorted(names, key=rank)[:count])
    rest: Samples = []
    chosen: Samples = []
    for sample, group in zip(samples, groups, strict=True):
        (chosen if group in taken else rest).append(sample)
    return rest, chosen


def _copies(source: Source) -> list[str]:
    every = list(chain.from_iterable(source.splits.values()))
    counts, groups = Counter(sample.image for sample in every), defaultdict(list)
    for sample in every:
        if counts[sample.image] > 1:
            groups[sample.image].append(sample)
    found = {"in another class": [g for g in groups.values() if len({s.label for s in g}) > 1]}
    if len(source.splits) == 1:
        found["which stay in one split with them"] = list(groups.values())
    return [
        f"Some images have duplicates {where} ({len(each):,}): "
        f"{some([' = '.join(sample.name for sample in group[:3]) for group in each])}."
        for where, each in found.items()
        if each
    ]


def _separate(splits: dict[str, Samples], keep: bool) -> list[str]:
    """Take an image that is in several of the source's own splits out of all but the last."""
    later: dict[int | None, str] = {}
    pairs = []
    for name in filter(splits.__contains__, ("score", "select", "train")):
        samples = splits[name]
        pairs += [f"{s.name} = {later[s.image]}" for s in samples if s.image in later]
        if not keep:
            splits[name] = [sample for sample in samples if sample.image not in later]
        if name != "train":
            later |= {sample.image: sample.name for sample in samples}
    if not pairs:
        return []
    action = "stay, as the split is the official one" if keep else "were left out"
    return [
        f"Some images have duplicates in another split ({len(pairs):,}). The copies that would "
        f"train or tune {action}: {some(pairs)}."
    ]


def _check_classes(splits: Mapping[str, Samples], classes: list[str]) -> list[str]:
    def absent(split: str) -> list[str]:
        present = {sample.label for sample in splits[split]}
        return [name for label, name in enumerate(classes) if label not in present]

    if untrained := absent("train"):
        raise StudyError(
            f"no image of {some(untrained)} is left to train on: each is a duplicate of one in "
            "another split"
        )
    for name, samples in splits.items():
        if not samples:
            raise StudyError(
                f"there are too few different images to make the {name} split: "
                "give each class at least three"
            )
    if unscored := absent("score"):
        return [f"The scoring split has no image of these classes: {some(unscored)}."]
    return []
