"""Write `photos/` and `clothes/`, the images of `small-photos` and `small-clothes`.

python results/small_images.py IMAGENETTE2_160_FOLDER FASHION_MNIST_FOLDER
"""

import gzip
import random
import shutil
from pathlib import Path

import numpy as np
import typer
from PIL import Image

SIZES = (380, 130, 60, 30)
PHOTOS = {
    "tench": "n01440764",
    "chain saw": "n03000684",
    "French horn": "n03394916",
    "gas pump": "n03425413",
}
CLOTHES = {"t-shirt": 0, "pullover": 2, "dress": 3, "coat": 4}


def main(imagenette: Path, fashion_mnist: Path) -> None:
    draws = random.Random(0)
    for (name, synset), size in zip(PHOTOS.items(), SIZES, strict=True):
        (folder := Path("photos", name)).mkdir(parents=True)
        for file in draws.sample(sorted((imagenette / "train" / synset).iterdir()), size):
            shutil.copy(file, folder)

    images = _idx(fashion_mnist / "t10k-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)
    labels = _idx(fashion_mnist / "t10k-labels-idx1-ubyte.gz", header=8)
    for (name, label), size in zip(CLOTHES.items(), SIZES, strict=True):
        (folder := Path("clothes", name)).mkdir(parents=True)
        for index in np.flatnonzero(labels == label)[:size]:
            Image.fromarray(images[index]).save(folder / f"{index}.png")


def _idx(file: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


if __name__ == "__main__":
    typer.run(main)
