"""Give each decoded sample its group: equal images, near-copies and one subject's images."""

from itertools import chain

import numpy as np

from tsallis_attention.study.data.listing import Source, some
from tsallis_attention.study.data.near_copies import components


def assign_groups(source: Source, pictures: np.ndarray) -> list[str]:
    """`pictures` numbers each image as `near_copies` does. Return notes on what was found."""
    every = list(chain.from_iterable(source.splits.values()))
    # Each sample is linked to the first that has the same key.
    first: dict[object, int] = {}
    links = []
    names: dict[int, list[str]] = {}
    for index, sample in enumerate(every):
        picture = int(pictures[sample.image])
        # A blank slice is in every patient's scan, and must not make them all one.
        key = picture if picture >= 0 else None if sample.subject else ("blank", sample.image)
        for each in (key, sample.subject):
            if each is not None and first.setdefault(each, index) != index:
                links.append((index, first[each]))
        if picture >= 0 and every[first[key]].image != sample.image:
            names.setdefault(picture, [every[first[key]].name]).append(sample.name)
    groups = iter(components(len(every), np.array(links, int).reshape(-1, 2)).tolist())
    del every
    for samples in source.splits.values():
        for index, sample in enumerate(samples):
            samples[index] = sample._replace(group=next(groups))
    if not names:
        return []
    examples = some([" ~ ".join(each[:3]) for each in names.values()])
    return [
        f"{sum(map(len, names.values())):,} images are near-copies of {len(names):,} pictures, "
        f"and each picture is one group: {examples}."
    ]
