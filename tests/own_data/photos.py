"""Small made-up data sets, and packing them."""

import shutil
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from pipeline.studies import ONE_MODEL, TINY, edited

from tsallis_attention.study.common.files import read_json
from tsallis_attention.study.common.layout import NOTES, PACKED
from tsallis_attention.study.common.packed import PackedData
from tsallis_attention.study.params.load import validate
from tsallis_attention.study.stages import fetch


def write_photos(root, *folders, count=10):
    """Noise that depends on each file's name, and is red in a folder for cats."""
    for folder in folders:
        (Path(root) / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            name = f"{folder}/{index}.png"
            generator = np.random.default_rng(zlib.crc32(name.encode()))
            pixels = generator.integers(0, 150, (9, 12, 3), np.uint8)
            pixels[..., 0] += 100 * ("cat" in folder)
            Image.fromarray(pixels).save(Path(root) / name)
    return Path(root)


def pack(source, **data):
    shutil.rmtree(PACKED, ignore_errors=True)
    changes = {f"data.{key}": value for key, value in (data | {"source": str(source)}).items()}
    fetch.run(validate(edited(TINY, ONE_MODEL | changes)))
    return PackedData.open(PACKED)


def counts(data):
    """By class, in the training, selection and scoring splits."""
    return [np.bincount(split.labels).tolist() for split in (data.train, data.select, data.score)]


def notes():
    return " ".join(read_json(NOTES)["notes"])
