"""Class folders, with or without folders for the splits."""

import re
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.find import files_under, is_image, suffix_of
from tsallis_attention.study.data.listing import (
    FOLD,
    SUBJECTS,
    Entry,
    Source,
    last_fold_scores,
    some,
    source_of,
    split_named,
)
from tsallis_attention.study.data.masks import PHOTO_FOLDER, find_masks

LAYOUTS = "CLASS/image.jpg, or train/CLASS/image.jpg beside val/ or test/"
SUBJECT = re.compile(rf"(?:{'|'.join(SUBJECTS)}|sub)[ _-]?(?:id)?[ _-]?[a-z]?\d+", re.IGNORECASE)


def load(root: Path, where: str, use_groups: bool = True) -> Source:
    """`where` names the source in messages."""
    images, others = {}, Counter[str]()
    for name, path in files_under(root):
        if is_image(path):
            images[name] = path
        else:
            others[suffix_of(name) or "with no suffix"] += 1
    kinds = some([f"{count:,} {suffix}" for suffix, count in others.most_common()])
    notes = [f"Files that are not images were left out: {kinds}."] if others else []

    if masks := find_masks(images):
        notes.append(f"Masks were left out ({len(masks):,}): {some(sorted(masks))}.")

    names, unlabelled = _below_wrappers([name for name in images if name not in masks])
    if not names:
        found = "has no images in class folders" if images else "holds no images"
        raise StudyError(
            f"{where} {found}. Lay them out as {LAYOUTS}, or name a CSV of paths and labels as "
            "the source." + (f" It has these other files: {kinds}." if others else "")
        )
    levels = _without_padding({name.rpartition("/")[0] for name in names.values()})
    class_at, split_at = _levels(set(levels.values()), where)
    splits = _splits(
        {each[split_at] for each in levels.values()} if split_at is not None else set()
    )
    entries, subfolders = [], set[str]()
    for whole, name in names.items():
        folders = levels[name.rpartition("/")[0]]
        split = "train" if split_at is None else splits.get(folders[split_at])
        below = folders[max(class_at, split_at or 0) + 1 :]
        if split is None or len(folders) <= class_at:
            unlabelled.append(whole)
            continue
        subject = next((each.casefold() for each in below if SUBJECT.fullmatch(each)), None)
        subfolders.update(below[:1])
        entries.append(Entry(name, images[whole], folders[class_at], split, subject))
    if unlabelled:
        count = len(unlabelled)
        notes.append(f"Images in no class folder were left out ({count:,}): {some(unlabelled)}.")
    if folds := sorted(name for name in splits if FOLD.fullmatch(name) and splits[name] == "test"):
        notes.append(f"The folders are folds: {some(folds)} scores, and the others train.")
    subjects = sorted({entry.subject for entry in entries if entry.subject}) if use_groups else []
    if subjects:
        notes.append(f"Each of these folders is a group, and stays in one split: {some(subjects)}.")
    elif use_groups and len(subfolders) > 1:
        notes.append(
            f"Folders within a class were not taken for groups: {some(sorted(subfolders))}. If "
            "each is one patient or video, name them like patient_1, or list them in a CSV."
        )
    if not subjects:
        entries = [entry._replace(subject=None) if entry.subject else entry for entry in entries]
    layout = ["CLASS"] if split_at is None else ["SPLIT", "CLASS"][:: 1 if class_at else -1]
    reading = [f"Read {where} as {'/'.join(layout)}/image."]
    grouped_by = "the folders within each class" if subjects else ""
    return source_of(entries, notes, where)._replace(reading=reading, grouped_by=grouped_by)


def _below_wrappers(wholes: list[str]) -> tuple[dict[str, str], list[str]]:
    """Go down while there is only one folder, as in most archives.

    Return each image's name from there on, and the images that are in no folder below it.
    """
    names, loose = {whole: whole for whole in wholes}, []
    while True:
        loose += [whole for whole, name in names.items() if "/" not in name]
        names = {whole: name for whole, name in names.items() if "/" in name}
        only_one = len({name.partition("/")[0] for name in names.values()}) == 1
        if not only_one or all(name.count("/") == 1 for name in names.values()):
            return names, loose
        names = {whole: name.partition("/")[2] for whole, name in names.items()}


def _without_padding(folders: set[str]) -> dict[str, tuple[str, ...]]:
    """Each folder's levels, less those that say nothing, as in train/train/ and train/images/."""
    paths = {folder: tuple(each for each, _ in groupby(folder.split("/"))) for folder in folders}
    children: dict[str, set[str]] = defaultdict(set)
    for path in paths.values():
        children[path[0]].update(path[1:2])
    for folder, (top, *below) in paths.items():
        if not (below and _is_split(top)):
            continue
        again = split_named(top) and split_named(top) == split_named(below[0])
        wraps = len(children[top]) == 1 and (again or PHOTO_FOLDER.fullmatch(below[0]))
        if wraps or FOLD.fullmatch(below[0]):
            paths[folder] = (top, *below[1:])
    return paths


def _is_split(name: str) -> bool:
    return bool(split_named(name) or FOLD.fullmatch(name))


def _splits(names: set[str]) -> dict[str, str]:
    folds = {name: int(match[1]) for name in names if (match := FOLD.fullmatch(name))}
    named = {name: split for name in names if (split := split_named(name))}
    if len(folds) > 1 and "test" not in named.values():
        return last_fold_scores(folds) | named
    return dict.fromkeys(folds, "train") | named


def _levels(paths: set[tuple[str, ...]], where: str) -> tuple[int, int | None]:
    """Which of an image's folders is its class, and which its split."""
    for path in paths:
        if len(path) > 2 and FOLD.fullmatch(path[0]) and split_named(path[1]):
            raise StudyError(
                f"{where} has folds that are each split, as in {'/'.join(path[:2])}, so an image "
                "would train in one and score in another: give one fold as the source"
            )
    folders = {path[:2] for path in paths}
    tops = sorted({folder[0] for folder in folders})
    splits = [top for top in tops if _is_split(top)]
    # `train` may also be a class, beside `bus` and `plane`.
    nested = {folder[0] for folder in folders if len(folder) == 2}
    if splits == tops or (len(splits) > 1 and nested.intersection(splits)):
        # One with no folders in it holds unlabelled images, which are left out.
        if strays := [top for top in tops if top not in splits and top in nested]:
            raise StudyError(
                f"{where} has {some(strays)} beside its splits, {some(splits)}. Move those images "
                "into a split, or hide their folder with a leading dot."
            )
        if not nested:
            raise StudyError(f"{where} has no class folders in {some(tops)}: use {LAYOUTS}")
        return 1, 0
    if all(len(folder) == 2 and _is_split(folder[1]) for folder in folders):
        return 0, 1
    # Otherwise `train` and `unlabelled` would pass for the classes.
    inner = Counter(folder[1] for folder in folders if len(folder) == 2)
    for top in splits:
        shared = [f[1] for f in folders if f[0] == top and len(f) == 2]
        if len(shared) > 1 and any(inner[name] < len(tops) or len(tops) == 2 for name in shared):
            strays = [other for other in tops if other != top]
            raise StudyError(
                f"in {where}, {top} looks like a split and {some(strays)} like classes. Name the "
                f"other split val or test, give {top} itself as the source, or flatten {top} if "
                "it is a class."
            )
    return 0, None
