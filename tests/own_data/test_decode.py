"""Every ordinary image gives the pixels that a viewer shows."""

import struct
import zlib
from itertools import product

import numpy as np
import pytest
from PIL import Image, ImageCms

from tsallis_attention.study.data.decode import UnreadableImage, decode, decode_all
from tsallis_attention.study.data.find import files_under, is_image

SIDE = 32
COLOURS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [120, 120, 120]]], np.uint8)
SHOWN = COLOURS.repeat(SIDE // 2, 0).repeat(SIDE // 2, 1)
GREY = SHOWN[..., 0]


def saved(image, file, **options):
    image.save(file, **options)
    return decode(file, SIDE)


def error(pixels, expected):
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize(
    "name", ["a.JPG", "a.jfif", "a.Png", "a.webp", "a.avif", "a.HEIC", "a.tif", "a.bmp", "a.gif"]
)
def test_formats(name, tmp_path):
    assert error(saved(Image.fromarray(SHOWN), tmp_path / name, quality=95), SHOWN) < 5
    assert is_image(str(tmp_path / name))


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "LAB"])
def test_colour_modes(mode, tmp_path):
    image = Image.fromarray(SHOWN).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert error(saved(image, tmp_path / "a.tif"), SHOWN) < 2


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", GREY.astype("<u2") * 257),
        ("a.tif", (GREY.astype("<u2") * 257).astype(">u2")),
        ("a.pgm", GREY.astype("<u2") * 257),
        ("a.tif", GREY.astype("f4") / 255),
        ("a.png", GREY),
    ],
)
def test_depths(name, values, tmp_path):
    assert error(saved(Image.fromarray(values), tmp_path / name), GREY[..., None]) == 0


def test_values_with_no_defined_brightness_are_refused(tmp_path):
    with pytest.raises(UnreadableImage, match="from 40 to 200"):
        saved(Image.fromarray(GREY.astype("f4")), tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.avif", "a.heic"])
@pytest.mark.parametrize(("orientation", "stored"), [(2, "FLIP_LEFT_RIGHT"), (6, "ROTATE_90")])
def test_orientation(name, orientation, stored, tmp_path):
    (exif := Image.Exif())[274] = orientation
    image = Image.fromarray(SHOWN).transpose(Image.Transpose[stored])
    assert error(saved(image, tmp_path / name, exif=exif.tobytes(), quality=95), SHOWN) < 5


def test_what_is_transparent_is_white_whatever_hides_there(tmp_path):
    visible = GREY != 200
    expected = np.where(visible[..., None], SHOWN, 255)
    rgba = Image.fromarray(np.dstack([SHOWN, visible * np.uint8(255)]))
    assert error(saved(rgba, tmp_path / "a.png"), expected) == 0
    palette = Image.fromarray(SHOWN).quantize(4)
    clear = palette.getpixel((0, 0))
    assert error(saved(palette, tmp_path / "a.gif", transparency=clear), expected) == 0
    deep = Image.fromarray(GREY.astype("<u2") * 257)
    expected = np.where(visible, GREY, 255)[..., None]
    assert error(saved(deep, tmp_path / "b.png", transparency=200 * 257), expected) == 0


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    stored = Image.fromarray(SHOWN[..., ::-1])
    assert error(saved(stored, tmp_path / "a.png", icc_profile=swapped), SHOWN) < 1
    assert error(saved(Image.fromarray(SHOWN), tmp_path / "a.png", icc_profile=b"?"), SHOWN) == 0


@pytest.mark.filterwarnings("ignore:Image size")
def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("L", (1, 1)).save(file := tmp_path / "a.png")
    png = file.read_bytes()
    for side in (11_000, 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        file.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
        with pytest.raises(UnreadableImage, match="over the limit of 120,000,000 pixels"):
            decode(file, SIDE)


def test_many_images_keep_their_order_and_faults_their_place():
    pictures = [np.full((3, 5), index % 256, np.uint8) for index in range(600)]
    pictures[300] = "absent.png"
    results = list(decode_all(pictures, 8))
    assert str(results.pop(300)) == "there is no such file"
    assert [pixels[0, 0, 0] for pixels in results] == [i % 256 for i in range(600) if i != 300]


def test_a_walk_skips_litter_and_follows_links_without_looping(tmp_path):
    tmp_path = tmp_path / "photos"
    for name in ("cat/a.png", "cat/._a.png", "cat/Thumbs.db", ".git/a.png", "__MACOSX/cat/a.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cat/up").symlink_to(tmp_path)
    (tmp_path / "dog").symlink_to(tmp_path / "cat")
    assert [name for name, _ in files_under(tmp_path)] == ["cat/a.png", "dog/a.png"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_no_malformed_exif_entry_costs_a_photo_its_orientation(name, tmp_path):
    image = Image.fromarray(SHOWN).transpose(Image.Transpose.ROTATE_90)
    upright = struct.pack("<HHI4s", 274, 3, 1, b"\6")
    # The resolution, its unit, the date, and the places of two more directories.
    for tag, kind, count in product(
        [282, 296, 306, 34665, 34853], [1, 2, 3, 5, 7, 11, 99], [0, 1, 3, 99]
    ):
        entries = upright + struct.pack("<HHI4s", tag, kind, count, b"7")
        unit = struct.pack("<HHI4s", 296, 3, 1, b"\2") * (tag == 282)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2 + bool(unit)) + entries + unit + bytes(4)
        assert error(saved(image, tmp_path / name, exif=exif, quality=95), SHOWN) < 5, (
            tag,
            kind,
            count,
        )
    assert saved(image, tmp_path / name, exif=b"Exif\0\0no TIFF here").shape == SHOWN.shape


def test_a_colour_profile_may_be_large(tmp_path):
    srgb = (
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes().ljust(3 * 10**6, b"\0")
    )
    assert error(saved(Image.fromarray(SHOWN), tmp_path / "a.png", icc_profile=srgb), SHOWN) < 1
