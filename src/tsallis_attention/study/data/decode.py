"""An image file to the sRGB pixels that a viewer shows, resized to a square."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, PngImagePlugin
from PIL.JpegImagePlugin import JpegImageFile
from pillow_heif import register_heif_opener

from tsallis_attention.study.data import deep
from tsallis_attention.study.data.deep import Deep, Extent, Ranges

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of faults in EXIF
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a fault that matters is raised
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # a colour profile may pass 1 MB

MAX_PIXELS = 120_000_000
# Pillow reads more, some of it by running another program on the file.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP"),
    *("GIF", "JPEG2000", "PPM", "TGA", "QOI"),
)
SUFFIXES = frozenset(
    suffix for suffix, kind in Image.registered_extensions().items() if kind in (*FORMATS, "MPO")
)
JPEG_MARK = b"\xff\xd8\xff"
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# By EXIF orientation, from 2. Pillow's `exif_transpose` fails on entries that it cannot write back.
TURNS = {
    number: Image.Transpose[name]
    for number, name in enumerate(
        [
            "FLIP_LEFT_RIGHT",
            "ROTATE_180",
            "FLIP_TOP_BOTTOM",
            "TRANSPOSE",
            "ROTATE_270",
            "TRANSVERSE",
            "ROTATE_90",
        ],
        2,
    )
}
THREADS = min(8, os.cpu_count() or 1)  # each may hold a whole photograph
TINY_BYTES = 3200
WINDOW = 256  # resized images held at once

# An array is uint8, and `[height, width]` or `[height, width, channels]`.
Picture = str | os.PathLike[str] | Image.Image | np.ndarray


class UnreadableImage(ValueError):
    """The message says why."""


class _Jpeg(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Pillow would take a file with a malformed resolution for no image."""


def decode(picture: Picture, size: int, ranges: Ranges | None = None) -> np.ndarray:
    """uint8 `[size, size, 3]`."""
    return resized(read(picture, ranges or {})[0], size)


def decode_all(
    pictures: Iterable[Picture], size: int, ranges: Ranges | None = None
) -> Iterator[np.ndarray | UnreadableImage]:
    return for_each(pictures, lambda picture: decode(picture, size, ranges))


def resized(image: Image.Image, size: int) -> np.ndarray:
    # This is torchvision's Resize, without the seconds that importing torch takes.
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def read(picture: Picture, ranges: Ranges) -> tuple[Image.Image, Extent | None]:
    """In sRGB and upright, with the extent of its values if it is deep."""
    try:
        if isinstance(picture, np.ndarray):
            return _of_image(Image.fromarray(picture), ranges)
        if isinstance(picture, Image.Image):
            return _of_image(picture.copy(), ranges)
        if not os.path.isfile(picture):  # noqa: PTH113
            raise UnreadableImage("there is no such file")
        with open(picture, "rb") as file:  # noqa: PTH123 (a Path for each file is slow)
            mark = file.peek(4)[:4]
            if mark.startswith(JPEG_MARK):
                return _of_image(_Jpeg(file), ranges)
            if mark in TIFF_MARKS and (tiff := deep.of_tiff(picture, MAX_PIXELS)):
                image, extent = _eight_bits(tiff[0], ranges)
                return _as_shown(image, *tiff[1:]), extent
            return _of_image(Image.open(file, formats=FORMATS), ranges)
    except Image.UnidentifiedImageError:
        raise UnreadableImage("it is empty, damaged or not an image") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can make a decoder raise nearly anything
        raise UnreadableImage(getattr(error, "strerror", None) or str(error).strip()) from None


def for_each[T](
    pictures: Iterable[Picture], work: Callable[[Picture], T]
) -> Iterator[T | UnreadableImage]:
    """Each picture's result or its fault, in order. Memory does not grow with their number."""

    def attempt(group: list[Picture]) -> list[T | UnreadableImage]:
        results: list[T | UnreadableImage] = []
        for picture in group:
            try:
                results.append(work(picture))
            except UnreadableImage as error:
                results.append(UnreadableImage(str(error)))  # without the frames that hold pixels
        return results

    remaining = iter(pictures)
    with ThreadPoolExecutor(THREADS) as pool:
        while window := list(islice(remaining, WINDOW)):
            # Tiny images spend their time in Python, where threads only get in each other's way.
            step = WINDOW if _is_tiny(window[0]) else -(-len(window) // (2 * THREADS))
            groups = (window[start : start + step] for start in range(0, len(window), step))
            for results in pool.map(attempt, groups):
                yield from results


def _is_tiny(picture: Picture) -> bool:
    if isinstance(picture, str):
        with suppress(OSError, ValueError):
            return Path(picture).stat().st_size < TINY_BYTES
    return isinstance(picture, np.ndarray) and picture.nbytes < TINY_BYTES


def has_image_header(path: str) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=FORMATS):
        return True
    return False


def _of_image(image: Image.Image, ranges: Ranges) -> tuple[Image.Image, Extent | None]:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    values = deep.of_image(image)
    image.load()
    profile, orientation, extent = image.info.get("icc_profile"), None, None
    with suppress(Exception):  # a viewer shows a photo whatever is wrong with its EXIF
        orientation = int(image.getexif()[deep.ORIENTATION])
    if values:
        image, extent = _eight_bits(values, ranges)
    return _as_shown(image, profile, orientation), extent


def _too_large() -> UnreadableImage:
    return UnreadableImage(f"it is over the limit of {MAX_PIXELS:,} pixels")


def _as_shown(image: Image.Image, profile: bytes | None, orientation: int | None) -> Image.Image:
    if orientation in TURNS:
        image = image.transpose(TURNS[orientation])
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.mode != mode:
        image = image.convert(mode)
    if profile and (transform := _to_srgb(profile, mode)):
        image = transform.apply(image)
    elif mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def _eight_bits(values: Deep, ranges: Ranges) -> tuple[Image.Image, Extent]:
    extent = values.extent()
    low, high = ranges.get(extent.kind) or deep.NOMINAL[extent.kind]
    if extent.kind not in ranges and not low <= extent.low <= extent.high <= high:
        raise UnreadableImage(
            f"its values run from {extent.low:g} to {extent.high:g}, and only 0 to {high} has a "
            "defined brightness for this model: rescale it"
        )
    return values.shown(low, high), extent


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or for another colour mode, which viewers ignore."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        # Threads share the transform, so it must not keep its last pixel.
        return ImageCms.buildTransform(
            io.BytesIO(profile), srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
