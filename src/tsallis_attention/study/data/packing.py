"""From a source to packed arrays, by way of a file, so that memory does not grow with them."""

import hashlib
import shutil
from itertools import chain
from pathlib import Path

import numpy as np
from rich.filesize import decimal
from tqdm import tqdm

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.layout import work_folder
from tsallis_attention.study.common.packed import Split, new_images, write_packed
from tsallis_attention.study.data import sources
from tsallis_attention.study.data.decode import UnreadableImage, decode_all
from tsallis_attention.study.data.listing import Samples, Source
from tsallis_attention.study.data.splitting import final_splits
from tsallis_attention.study.params.data import Data


def pack(data: Data, folder: Path) -> Source:
    """Write the arrays, and return their samples in order. Callers hold the study's lock."""
    # Always the same one, so that what a killed stage left there does not pile up.
    scratch = work_folder() / "fetch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        source = sources.load(data, scratch)
        pixels = Pixels(data.image_size, scratch)
        pixels.decode(source)
        splits, notes = final_splits(source, data)
        packed = {name: pixels.pack(folder, name, samples) for name, samples in splits.items()}
        write_packed(folder, packed, source.classes)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return Source(splits, source.classes, [*source.notes, *notes])


class Pixels:
    """Splits can be made only once duplicates are known, so images wait here until then."""

    def __init__(self, size: int, scratch: Path) -> None:
        self._file, self._size, self._bytes = scratch / "pixels", size, 3 * size**2

    def decode(self, source: Source) -> None:
        """Store each different image once, and give each sample its number."""
        every = list(chain.from_iterable(source.splits.values()))
        self._check_space(len(every))
        decoded = decode_all((sample.picture for sample in every), self._size)
        # A bar only on a terminal, and only once there is something to wait for.
        shown = iter(tqdm(decoded, "Decoding", len(every), leave=False, delay=2, disable=None))
        numbers: dict[bytes, int] = {}
        broken = []
        with self._file.open("wb") as file:
            for samples in source.splits.values():
                for index, (sample, pixels) in enumerate(zip(samples, shown, strict=False)):
                    if isinstance(pixels, UnreadableImage):
                        where = str(sample.picture).removeprefix(f"{self._file.parent}/")
                        broken.append(f"{where}: {pixels}")
                        continue
                    if (digest := hashlib.sha256(pixels.data).digest()) not in numbers:
                        numbers[digest] = len(numbers)
                        file.write(pixels.data)
                    samples[index] = sample._replace(image=numbers[digest])
        if broken:
            raise StudyError(
                f"{len(broken):,} of {len(every):,} images cannot be read. Mend or remove them:"
                + "".join(f"\n  {line}" for line in sorted(broken))
            )

    def pack(self, folder: Path, split: str, samples: Samples) -> Split:
        images = new_images(folder, split, len(samples), self._size)
        # Through the file: pages written through the map would count as this process's memory.
        packed = Path(str(images.filename))
        with self._file.open("rb", buffering=0) as source, packed.open("r+b") as target:
            target.seek(images.offset)
            for sample in samples:
                assert sample.image is not None
                source.seek(sample.image * self._bytes)
                target.write(source.read(self._bytes))
        return Split(images, np.array([sample.label for sample in samples], np.int64))

    def _check_space(self, count: int) -> None:
        need, free = 2 * count * self._bytes, shutil.disk_usage(self._file.parent).free
        if need > free:
            raise StudyError(
                f"packing {count:,} images at {self._size} px needs {decimal(need)} of disk, and "
                f"{decimal(free)} is free: make room, or lower data.image_size"
            )
