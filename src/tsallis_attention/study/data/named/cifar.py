"""CIFAR-10 and CIFAR-100 (Alex Krizhevsky), in the binary version, which holds no pickles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.listing import Counts, Sample, Samples, Source
from tsallis_attention.study.data.named.download import Archive, unpacked

HOST = "https://www.cs.toronto.edu/~kriz"
SHAPE = (3, 32, 32)


@dataclass(frozen=True)
class Cifar:
    archive: Archive
    files: dict[str, list[str]]  # by split
    names_file: str
    label_bytes: int  # before each image; the last of them is its class
    counts: Counts

    def load(self) -> Source:
        root = unpacked(self.archive)
        names = root / self.names_file
        classes = names.read_text(encoding="utf-8").split() if names.is_file() else []
        if len(classes) != self.counts.classes:
            raise _incomplete(names)
        splits = {}
        for split, files in self.files.items():
            each = getattr(self.counts, split) // len(files)
            splits[split] = [sample for file in files for sample in self._read(root / file, each)]
        return Source(splits, classes)

    def _read(self, file: Path, count: int) -> Samples:
        record = np.dtype([("labels", "u1", (self.label_bytes,)), ("pixels", "u1", SHAPE)])
        if not file.is_file() or file.stat().st_size != count * record.itemsize:
            raise _incomplete(file)
        records = np.fromfile(file, record)
        labels, images = records["labels"][:, -1], records["pixels"].transpose(0, 2, 3, 1)
        if labels.max() >= self.counts.classes:
            raise _incomplete(file)
        return [Sample(f"{file.stem}/{i}", images[i], int(labels[i])) for i in range(count)]


def _incomplete(file: Path) -> StudyError:
    return StudyError(f"{file} is missing or damaged. Remove {file.parent} to fetch it afresh.")


CIFAR10 = Cifar(
    Archive(
        f"{HOST}/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", "cifar-10-batches-bin"
    ),
    files={"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "score": ["test_batch.bin"]},
    names_file="batches.meta.txt",
    label_bytes=1,
    counts=Counts(50_000, 10_000, 10),
)
CIFAR100 = Cifar(
    Archive(
        f"{HOST}/cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8", "cifar-100-binary"
    ),
    files={"train": ["train.bin"], "score": ["test.bin"]},
    names_file="fine_label_names.txt",
    label_bytes=2,
    counts=Counts(50_000, 10_000, 100),
)
DATA_SETS = {"cifar10": CIFAR10, "cifar100": CIFAR100}
