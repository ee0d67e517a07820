"""Near-copies and look-alikes. To measure both errors: python -m own_data.copies IMAGENETTE."""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from sklearn.datasets import load_digits

from tsallis_attention.study.data.near_copies import SIDE, near_copies, thumbnail


def jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def crop(image, before, after):
    size = np.array(image.size)
    return image.crop(np.rint([*(size * before), *(size * (1 - after))]).tolist())


def brighter(image, factor):
    return ImageEnhance.Brightness(image).enhance(factor)


LIGHT = {
    "JPEG at quality 30": lambda image: jpeg(image, 30),
    "half the size": lambda image: jpeg(image.reduce(2), 75),
    "5% off each edge": lambda image: crop(image, 0.05, 0.05),
    "20% brighter": lambda image: brighter(image, 1.2),
    "30% darker": lambda image: brighter(image, 0.7),
    "several at once": lambda image: jpeg(brighter(crop(image, 0.02, 0.04), 1.1).reduce(2), 60),
}
HEAVY = {
    "5% off two edges": lambda image: crop(image, 0.05, 0),
    "10% off each edge": lambda image: crop(image, 0.1, 0.1),
    "10% off two edges": lambda image: crop(image, 0.1, 0),
    "40% brighter": lambda image: brighter(image, 1.4),
}


def scene(seed, side=96):
    """Smooth colours with finer detail, as a photo has."""
    generator = np.random.default_rng(seed)
    coarse, fine = (
        Image.fromarray(generator.integers(0, 220, (n, n, 3), np.uint8)).resize((side, side))
        for n in (5, 14)
    )
    return Image.blend(coarse, fine, 0.3)


def product(seed, background):
    shot = background.copy()
    shot.paste(scene(seed, 20), (38, 38))
    return jpeg(shot, 85)


def scan(seed):
    """One skull with a few small spots in it."""
    generator, image = np.random.default_rng(seed), Image.new("L", (128, 128))
    draw = ImageDraw.Draw(image)
    draw.ellipse(list(generator.integers(-4, 5, 4) + np.array([14, 8, 114, 120])), 120, 220, 5)
    for x, y, size, shade in generator.integers([35, 35, 5, 40], [85, 85, 14, 200], (3, 4)):
        draw.ellipse([x, y, x + size, y + size], int(shade))
    return jpeg(image.filter(ImageFilter.GaussianBlur(1)), 85)


def digits():
    return [
        Image.fromarray((each * 255 / 16).round().astype("u1")) for each in load_digits().images
    ]


def groups_of(images):
    joined = b"".join(thumbnail(image.convert("RGB")) for image in images)
    small = np.frombuffer(joined, np.uint8).reshape(-1, SIDE, SIDE, 3)
    return near_copies(small.__getitem__, len(small))


def measure(images, edits, each):
    """By edit, the share of copies found; then the originals that were joined with another."""
    chosen = (
        np.random.default_rng(1).permutation(len(images))[: each * len(edits)].reshape(-1, each)
    )
    copies = [
        edit(images[index].convert("RGB"))
        for edit, some in zip(edits.values(), chosen, strict=True)
        for index in some
    ]
    groups = groups_of([*images, *copies])
    found = groups[len(images) :].reshape(chosen.shape) == groups[chosen]
    sizes = np.unique(groups[: len(images)], return_counts=True)[1]
    return (
        dict(zip(edits, found.mean(1), strict=True)),
        int(sizes[sizes > 1].sum()),
        int(sizes.max()),
    )


if __name__ == "__main__":
    photos = [
        Image.open(io.BytesIO(f.read_bytes())) for f in sorted(Path(sys.argv[1]).rglob("*.JPEG"))
    ]
    enlarged = [image.resize((64, 64)) for image in digits()]
    for name, images, each in [("Imagenette", photos, 300), ("digits", enlarged, 50)]:
        found, joined, largest = measure(images, LIGHT | HEAVY, each)
        print(f"{name}: {joined} of {len(images)} wrongly joined, at most {largest} together")
        print(*(f"  {edit}: {share:.1%} found" for edit, share in found.items()), sep="\n")
