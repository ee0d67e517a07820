"""Imagenette2-160: ten classes of ImageNet, assembled by Jeremy Howard (fast.ai)."""

from pathlib import Path

from tsallis_attention.pipeline.fetch.download import Archive, unpacked
from tsallis_attention.pipeline.fetch.source import Counts, Sample, Samples, Source
from tsallis_attention.pipeline.harness.errors import StudyError

ARCHIVE = Archive(
    url="https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz",
    md5="e793b78cc4c9e9a4ccc0c1155377a412",
    folder="imagenette2-160",
)

# By WordNet id: the class's name, and its number of images in each split.
CLASSES = {
    "n01440764": ("tench", {"train": 963, "val": 387}),
    "n02102040": ("English springer", {"train": 955, "val": 395}),
    "n02979186": ("cassette player", {"train": 993, "val": 357}),
    "n03000684": ("chain saw", {"train": 858, "val": 386}),
    "n03028079": ("church", {"train": 941, "val": 409}),
    "n03394916": ("French horn", {"train": 956, "val": 394}),
    "n03417042": ("garbage truck", {"train": 961, "val": 389}),
    "n03425413": ("gas pump", {"train": 931, "val": 419}),
    "n03445777": ("golf ball", {"train": 951, "val": 399}),
    "n03888257": ("parachute", {"train": 960, "val": 390}),
}


def counts() -> Counts:
    """Known without the download."""
    train, score = (sum(sizes[s] for _, sizes in CLASSES.values()) for s in ("train", "val"))
    return Counts(train, score, len(CLASSES))


def load() -> Source:
    root = unpacked(ARCHIVE)
    return Source(_list(root, "train"), _list(root, "val"), [name for name, _ in CLASSES.values()])


def _list(root: Path, split: str) -> Samples:
    samples = []
    for label, (wordnet_id, (_, sizes)) in enumerate(CLASSES.items()):
        folder = root / split / wordnet_id
        names = sorted(file.name for file in folder.glob("[!.]*.JPEG"))
        if len(names) != sizes[split]:
            raise StudyError(
                f"{folder} holds {len(names)} images, and Imagenette has {sizes[split]} there. "
                f"Remove {root} to fetch it afresh."
            )
        samples += [Sample(name, folder / name, label) for name in names]
    return samples
