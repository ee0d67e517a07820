"""Imagenette and Imagewoof: ten classes of ImageNet each, assembled by Jeremy Howard (fast.ai)."""

from dataclasses import dataclass

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.listing import Counts, Sample, Source
from tsallis_attention.study.data.named.download import Archive, unpacked

HOST = "https://s3.amazonaws.com/fast-ai-imageclas"

# By WordNet id, which names a class's folder.
IMAGENETTE = {
    "n01440764": "tench",
    "n02102040": "English springer",
    "n02979186": "cassette player",
    "n03000684": "chain saw",
    "n03028079": "church",
    "n03394916": "French horn",
    "n03417042": "garbage truck",
    "n03425413": "gas pump",
    "n03445777": "golf ball",
    "n03888257": "parachute",
}
IMAGEWOOF = {
    "n02086240": "Shih-Tzu",
    "n02087394": "Rhodesian ridgeback",
    "n02088364": "beagle",
    "n02089973": "English foxhound",
    "n02093754": "Border terrier",
    "n02096294": "Australian terrier",
    "n02099601": "golden retriever",
    "n02105641": "Old English sheepdog",
    "n02111889": "Samoyed",
    "n02115641": "dingo",
}


@dataclass(frozen=True)
class Subset:
    archive: Archive
    classes: dict[str, str]
    counts: Counts

    def load(self) -> Source:
        root, splits = unpacked(self.archive), {}
        for split, folder in {"train": root / "train", "score": root / "val"}.items():
            splits[split] = samples = [
                Sample(name, str(folder / wordnet_id / name), label)
                for label, wordnet_id in enumerate(self.classes)
                for name in sorted(file.name for file in (folder / wordnet_id).glob("[!.]*.JPEG"))
            ]
            if len(samples) != (expected := getattr(self.counts, split)):
                raise StudyError(
                    f"{folder} holds {len(samples):,} images, and should hold {expected:,}. "
                    f"Remove {root} to fetch it afresh."
                )
        return Source(splits, list(self.classes.values()))


def imagenette(folder: str, md5: str) -> Subset:
    return Subset(Archive(f"{HOST}/{folder}.tgz", md5, folder), IMAGENETTE, Counts(9469, 3925, 10))


def imagewoof(folder: str, md5: str) -> Subset:
    return Subset(Archive(f"{HOST}/{folder}.tgz", md5, folder), IMAGEWOOF, Counts(9025, 3929, 10))


DATA_SETS = {
    "imagenette": imagenette("imagenette2-160", "e793b78cc4c9e9a4ccc0c1155377a412"),
    "imagenette-320": imagenette("imagenette2-320", "3df6f0d01a2c9592104656642f5e78a3"),
    "imagenette-full": imagenette("imagenette2", "fe2fc210e6bb7c5664d602c3cd71e612"),
    "imagewoof": imagewoof("imagewoof2-160", "3d200a7be99704a0d7509be2a9fbfe15"),
    "imagewoof-320": imagewoof("imagewoof2-320", "0f46d997ec2264e97609196c95897a44"),
    "imagewoof-full": imagewoof("imagewoof2", "9aafe18bcdb1632c4249a76c458465ba"),
}
