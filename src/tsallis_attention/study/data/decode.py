"""An image file to the sRGB pixels that a viewer shows, resized to a square."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import numpy as np
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules

MAX_PIXELS = 120_000_000
# Pillow reads more, some of it by running another program on the file.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP"),
    *("GIF", "JPEG2000", "PPM", "TGA", "QOI"),
)
SUFFIXES = frozenset(
    suffix for suffix, kind in Image.registered_extensions().items() if kind in (*FORMATS, "MPO")
)
MAX_THREADS = 8  # each may hold a whole photograph
WINDOW = 256  # resized images held at once

# An array is uint8, and `[height, width]` or `[height, width, channels]`.
Picture = str | os.PathLike[str] | Image.Image | np.ndarray


class UnreadableImage(ValueError):
    """The message says why."""


def decode(picture: Picture, size: int) -> np.ndarray:
    """uint8 `[size, size, 3]`."""
    try:
        if isinstance(picture, np.ndarray):
            return _resized(Image.fromarray(picture), size)
        if isinstance(picture, Image.Image):
            return _resized(picture.copy(), size)
        if not os.path.isfile(picture):  # noqa: PTH113
            raise UnreadableImage("there is no such file")
        with Image.open(picture, formats=FORMATS) as image:
            return _resized(image, size)
    except Image.UnidentifiedImageError:
        raise UnreadableImage("it is empty, damaged or not an image") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can make a decoder raise nearly anything
        raise UnreadableImage(getattr(error, "strerror", None) or str(error).strip()) from None


def decode_all(pictures: Iterable[Picture], size: int) -> Iterator[np.ndarray | UnreadableImage]:
    """Each picture's pixels or its fault, in order. Memory does not grow with their number."""

    def attempt(group: list[Picture]) -> list[np.ndarray | UnreadableImage]:
        results: list[np.ndarray | UnreadableImage] = []
        for picture in group:
            try:
                results.append(decode(picture, size))
            except UnreadableImage as error:
                results.append(UnreadableImage(str(error)))  # without the frames that hold pixels
        return results

    remaining, threads = iter(pictures), min(MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        while window := list(islice(remaining, WINDOW)):
            # Handing a thread one small image costs as much as decoding it.
            step = -(-len(window) // (2 * threads))
            groups = (window[start : start + step] for start in range(0, len(window), step))
            for results in pool.map(attempt, groups):
                yield from results


def has_image_header(path: str) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=FORMATS):
        return True
    return False


def _resized(image: Image.Image, size: int) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    ImageOps.exif_transpose(image, in_place=True)
    # This is torchvision's Resize, without the seconds that importing torch takes.
    return np.asarray(_as_shown(image).resize((size, size), Image.Resampling.BILINEAR))


def _too_large() -> UnreadableImage:
    return UnreadableImage(f"it is over the limit of {MAX_PIXELS:,} pixels")


def _as_shown(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bits(image)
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


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise UnreadableImage(
            f"its values run from {values.min():g} to {values.max():g}, and only 0 to {white} "
            "has a defined brightness: rescale it"
        )
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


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
