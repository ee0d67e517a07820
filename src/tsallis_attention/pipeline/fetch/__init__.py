"""The `fetch` stage: decode and resize the images once, and pack them as arrays."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from tsallis_attention.pipeline.fetch import digits, imagenette
from tsallis_attention.pipeline.fetch.source import Samples, split_off
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PACKED
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.training.packed import Split, write_packed

SOURCES = {"digits": digits, "imagenette": imagenette}


def run(params: Params) -> None:
    data = params.data
    source = SOURCES[data.source].load()
    samples = {"train": source.train, "score": source.score}
    if data.holdout:
        samples["train"], samples["select"] = split_off(source.train, data.holdout)
        if not samples["train"] or not samples["select"]:
            raise StudyError(f"params.yaml: data.holdout: {data.holdout} leaves a split empty")

    broken: list[str] = []
    splits = {name: _decode(part, data.image_size, broken) for name, part in samples.items()}
    if broken:
        raise StudyError("these images cannot be read:\n  " + "\n  ".join(sorted(broken)))
    write_packed(PACKED, splits, source.classes)

    counts = ", ".join(f"{len(part):,} to {name}" for name, part in samples.items())
    print(f"Packed {data.source} at {data.image_size} px: {counts}.")
    if not data.holdout:
        print("data.holdout is 0: the scoring images also stop training and tune the settings.")


def _decode(samples: Samples, size: int, broken: list[str]) -> Split:
    images = np.zeros((len(samples), size, size, 3), np.uint8)

    def fill(index: int) -> None:
        picture = samples[index].picture
        try:
            with Image.open(picture) if isinstance(picture, Path) else picture as image:
                # This is torchvision's Resize, without the seconds that importing torch takes.
                resized = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
            images[index] = np.asarray(resized)
        except (OSError, Image.DecompressionBombError) as error:
            broken.append(f"{picture}: {error}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(len(samples))))
    return Split(images, np.array([sample.label for sample in samples], np.int64))
