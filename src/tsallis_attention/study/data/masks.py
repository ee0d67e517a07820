"""Telling segmentation masks from the photos beside them, and from a class of face masks."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

import numpy as np

from tsallis_attention.study.data.decode import UnreadableImage, read

_WORDS = r"(?:masks?|segmentations?|segs?|annotations?|ground[ _-]?truths?|gt|labels?|trimaps?)"
MASK_FOLDER = re.compile(rf"(?:.*[ _-])?{_WORDS}", re.IGNORECASE)
PHOTO_FOLDER = re.compile(r"(?:.*[ _-])?(?:(?:jpeg)?images?|imgs?|photos?|originals?|rgb)", re.I)
_MASK_AFFIX = re.compile(rf"[ _.-]{_WORDS}(?:[ _-]?\d+)?$|^{_WORDS}[ _-]", re.IGNORECASE)
_PHOTO_AFFIX = re.compile(r"[ _.-](?:image|img|sat)$|^(?:image|img)[ _-]", re.IGNORECASE)


def find_masks(images: Mapping[str, str]) -> set[str]:
    """Among the paths of images, by their names."""
    stems: dict[str, dict[str, str]] = defaultdict(dict)  # by folder, then by name
    for name in images:
        folder, _, file = name.rpartition("/")
        stems[folder][name] = file.rpartition(".")[0] or file
    masks = set()
    for of_folder in stems.values():  # such as a_mask.png beside a.png
        if marked := {name for name, stem in of_folder.items() if _MASK_AFFIX.search(stem)}:
            photos = {_bare(stem) for name, stem in of_folder.items() if name not in marked}
            masks |= {name for name in marked if _bare(of_folder[name]) in photos}

    within: dict[PurePosixPath, list[str]] = defaultdict(list)  # each folder, and all below it
    children = defaultdict(set)
    for folder in stems:
        for each in (path := PurePosixPath(folder), *path.parents):
            within[each].append(folder)
            children[each.parent].add(each.name)
    for path in (each for each in within if MASK_FOLDER.fullmatch(each.name)):
        own = {name: stem for folder in within[path] for name, stem in stems[folder].items()}
        others = set(within[path.parent]).difference(within[path])
        photos = {_bare(stem) for folder in others for stem in stems[folder].values()}
        paired = sum(_bare(stem) in photos for stem in own.values()) > len(own) / 2
        beside_photos = any(map(PHOTO_FOLDER.fullmatch, children[path.parent]))
        # Any one sign may be chance: a class may be called `photo`, or number its files alike.
        signs = paired + beside_photos
        if signs == 2 or (signs and all(_is_flat(images[name]) for name in list(own)[:3])):
            masks.update(own)
    return masks


def _bare(stem: str) -> str:
    return _PHOTO_AFFIX.sub("", _MASK_AFFIX.sub("", stem))


def _is_flat(path: str) -> bool:
    """Whether nearly all of it is in a few shades, even if it was saved as a JPEG."""
    try:
        counts = np.reshape(read(path, {})[0].convert("L").histogram(), (-1, 4)).sum(1)
    except UnreadableImage:
        return False
    return bool(np.sort(counts)[-6:].sum() > 0.9 * counts.sum())
