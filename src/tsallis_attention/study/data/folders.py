"""Class folders, with or without folders for the splits."""

from collections import Counter
from pathlib import Path

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.find import files_under, is_image, suffix_of
from tsallis_attention.study.data.listing import Entry, Source, some, source_of, split_named

LAYOUTS = "CLASS/image.jpg, or train/CLASS/image.jpg beside val/ or test/"


def load(root: Path, where: str) -> Source:
    """`where` names the source in messages."""
    images, others = {}, Counter[str]()
    for name, path in files_under(root):
        if is_image(path):
            images[name] = path
        else:
            others[suffix_of(name) or "with no suffix"] += 1
    kinds = some([f"{count:,} {suffix}" for suffix, count in others.most_common()])
    notes = [f"Files that are not images were left out: {kinds}."] if others else []

    names, unlabelled = _below_wrappers(list(images))
    if not names:
        found = "has no images in class folders" if images else "holds no images"
        raise StudyError(
            f"{where} {found}. Lay them out as {LAYOUTS}, or name a CSV of paths and labels as "
            "the source." + (f" It has these other files: {kinds}." if others else "")
        )
    class_at, split_at = _levels(list(names.values()), where)
    entries = []
    for whole, name in names.items():
        folders = name.split("/")[:-1]
        if len(folders) <= max(class_at, split_at or 0):
            unlabelled.append(whole)
            continue
        split = "train" if split_at is None else split_named(folders[split_at])
        entries.append(Entry(name, images[whole], folders[class_at], split or "train"))
    if unlabelled:
        count = len(unlabelled)
        notes.append(f"Images in no class folder were left out ({count:,}): {some(unlabelled)}.")
    return source_of(entries, notes, where)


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


def _levels(names: list[str], where: str) -> tuple[int, int | None]:
    """Which of an image's folders is its class, and which its split."""
    folders = {tuple(name.split("/")[:-1][:2]) for name in names}
    tops = sorted({folder[0] for folder in folders})
    splits = [top for top in tops if split_named(top)]
    # `train` may also be a class, beside `bus` and `plane`.
    nested = {folder[0] for folder in folders if len(folder) == 2}
    if splits == tops or (len(splits) > 1 and nested.intersection(splits)):
        if strays := [top for top in tops if top not in splits]:
            raise StudyError(
                f"{where} has {some(strays)} beside its splits, {some(splits)}. Move those images "
                "into a split, or hide their folder with a leading dot."
            )
        if not nested:
            raise StudyError(f"{where} has no class folders in {some(tops)}: use {LAYOUTS}")
        return 1, 0
    if all(len(folder) == 2 and split_named(folder[1]) for folder in folders):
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
