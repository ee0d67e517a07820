"""Images of more than 8 bits, and the one range of values that a data set shows as black to white.

Pillow reads only some of these, clips others, and keeps just the top byte of deep colour.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image

Ranges = Mapping[str, tuple[float, float]]  # by kind of number

NOMINAL: Ranges = {"integer": (0, 65535), "float": (0, 1)}
NO_DATA = (-9999, -32768)  # as maps and scanners mark a missing value
MAX_BANDS = 4
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2  # TIFF's photometric interpretations
ORIENTATION = 274


class Extent(NamedTuple):
    kind: str
    low: float
    high: float


class Deep(NamedTuple):
    values: np.ndarray  # [height, width, 1 or 3]
    alpha: np.ndarray | None = None  # from 0 to 1
    inverted: bool = False

    def extent(self) -> Extent:
        values = self.values
        if values.dtype.kind != "u":
            values = values[
                (abs(values) < np.float64(1e30)) & ~np.isin(values, NO_DATA)
            ]  # NaN fails too
        elif values.max() == 65535 and (rest := values[values < 65535]).size > 0.99 * values.size:
            values = rest  # a sensor's few hot pixels
        kind = "float" if values.dtype.kind == "f" else "integer"
        return Extent(kind, *map(float, (values.min(), values.max()) if values.size else (0, 0)))

    def shown(self, low: float, high: float) -> Image.Image:
        if (
            (low, high) == NOMINAL["integer"]
            and self.values.dtype.kind == "u"
            and self.values.shape[2] == 3
        ):
            levels = self.values.clip(0, high) // 256  # as Pillow shows it
        else:
            above = np.nan_to_num(self.values.astype(np.float32), nan=low).clip(low, high) - low
            levels = np.rint(above * np.float32(255 / (high - low)))
        levels = (255 - levels if self.inverted else levels).astype(np.uint8)
        image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        if self.alpha is not None:
            image.putalpha(Image.fromarray(np.rint(255 * self.alpha.clip(0, 1)).astype(np.uint8)))
        return image


def ranges_of(extents: Sequence[Extent]) -> dict[str, tuple[float, float]]:
    """From 0 to the top of the sensor's bits, or else from the lowest value to the highest."""
    ranges = {}
    for kind in sorted({extent.kind for extent in extents}):
        low = min(extent.low for extent in extents if extent.kind == kind)
        high = max(extent.high for extent in extents if extent.kind == kind)
        top = 2 ** max(8, int(high).bit_length()) - 1
        if kind == "float":
            top = 1 if high <= 1 else 255
        fills_it = 0 <= low <= high <= top <= 4 * (high - low)
        ranges[kind] = (0, top) if fills_it else (low, high) if low < high else NOMINAL[kind]
    return ranges


def of_image(image: Image.Image) -> Deep | None:
    """None for one of 8 bits."""
    if image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile):  # type: ignore[attr-defined]
        from imagecodecs import png_decode

        (file := image.fp).seek(0)  # type: ignore[attr-defined]
        values = np.atleast_3d(png_decode(file.read()))
        return _with_alpha(values, has_alpha=values.shape[2] in (2, 4))
    if image.mode == "F" or image.mode.startswith("I"):
        values, clear = np.asarray(image), image.info.get("transparency")
        return Deep(values[..., None], None if clear is None else 1.0 * (values != clear))
    return None


def of_tiff(path: str | os.PathLike[str], max_pixels: int) -> tuple[Deep, bytes, int] | None:
    """With its colour profile and orientation. None for one that Pillow reads rightly."""
    with tifffile.TiffFile(path) as file:
        page: Any = file.pages.first
        if (bands := page.samplesperpixel) > MAX_BANDS:
            raise ValueError(
                f"it has {bands} bands, and a model takes at most {MAX_BANDS}: choose three"
            )
        has_alpha = any(page.extrasamples[-1:])
        plain = page.dtype in (bool, np.uint8) and (
            page.photometric == RGB or bands - has_alpha == 1
        )
        if plain or page.photometric > RGB or page.imagelength * page.imagewidth > max_pixels:
            return None
        if bands - has_alpha == 2:
            raise ValueError("it has 2 bands, which make no colour: choose one, or give it three")
        values = page.asarray(squeeze=False)[:, 0]  # [planes, height, width, samples]
        values = np.moveaxis(values, 0, 2).reshape(*values.shape[1:3], bands)
        if values.dtype.kind == "u" and page.bitspersample < 16:  # it states its own white
            values = np.rint(values * (65535 / (2**page.bitspersample - 1))).astype(np.uint16)
        deep = _with_alpha(values, has_alpha)._replace(inverted=page.photometric == WHITE_IS_ZERO)
        return deep, page.iccprofile, int(page.tags.valueof(ORIENTATION, 1))


def _with_alpha(values: np.ndarray, has_alpha: bool) -> Deep:
    colour = values[..., : 3 if values.shape[2] > 2 else 1]
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return Deep(colour, values[..., -1] / opaque if has_alpha else None)
