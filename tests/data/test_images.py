"""Decoding image files to pixel arrays."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from cc12m.data.images import CorruptImageError, check_images, load_pixels, name_sample_on_error
from cc12m.errors import DataError, UserError
from fixtures.sample_files import encode_image, make_image, make_jpeg

IMAGE = make_image(0, (64, 32))


def encode_with_exif_rotation():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise for display.
    return encode_image(IMAGE.rotate(90, expand=True), quality=95, exif=exif)


@pytest.mark.parametrize(
    "content",
    [
        encode_image(IMAGE.convert("CMYK"), quality=95),
        encode_image(IMAGE.convert("RGBA"), "PNG"),
        encode_image(IMAGE.quantize(16), "GIF"),
        encode_image(ImageOps.pad(IMAGE, (64, 64), color="white"), quality=95, subsampling=0),
        encode_with_exif_rotation(),
    ],
    ids=["cmyk", "alpha", "palette", "img2dataset-border", "exif-rotation"],
)
def test_every_encoding_gives_the_same_pixels(content):
    expected = np.asarray(IMAGE.resize((16, 16)), float)
    assert np.abs(load_pixels(content, 16) - expected).mean() < 4


@pytest.mark.parametrize(
    ("image", "expected_value"),
    [
        (Image.new("L", (5, 9), 100), 100),
        (Image.new("I;16", (5, 9), 100 << 8), 100),
        (Image.new("RGBA", (1, 1), (0, 0, 0, 0)), 255),
    ],
    ids=["grey", "16-bit", "transparent"],
)
def test_solid_images_give_the_expected_pixel_value(image, expected_value):
    pixels = load_pixels(encode_image(image, "PNG"), 4)
    np.testing.assert_array_equal(pixels, np.full((4, 4, 3), expected_value))


def test_white_border_is_cropped_with_python_integers(monkeypatch):
    content = encode_image(ImageOps.expand(Image.new("RGB", (9, 7)), (1, 2, 3, 4), "white"), "PNG")
    boxes, crop = [], Image.Image.crop

    def record_crop(image, box):
        boxes.append(box)
        return crop(image, box)

    monkeypatch.setattr(Image.Image, "crop", record_crop)
    assert not load_pixels(content, 8).any()
    assert boxes == [(1, 2, 10, 9)]
    assert {type(coordinate) for coordinate in boxes[0]} == {int}


@pytest.mark.parametrize(
    "content", [b"", b"<html>404</html>", make_jpeg(0)[:-200]], ids=["empty", "html", "truncated"]
)
def test_corrupt_image_is_rejected(content):
    with pytest.raises(CorruptImageError):
        load_pixels(content, 16)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, len(make_jpeg(0)) - 1), st.integers(0, 255))
def test_mutated_jpeg_decodes_or_raises_corrupt_image_error(offset, value):
    content = bytearray(make_jpeg(0))
    content[offset] = value
    try:
        pixels = load_pixels(bytes(content), 8)
    except CorruptImageError:
        return
    assert pixels.shape == (8, 8, 3)


def test_heic_error_suggests_exporting_as_jpeg():
    with pytest.raises(CorruptImageError, match="export it as JPEG"):
        load_pixels(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", 28)


def test_unexpected_exception_names_the_sample(tmp_path, monkeypatch):
    def raise_type_error(image, box):
        raise TypeError("first line\nsecond line")

    path = tmp_path / "photo.jpg"
    path.write_bytes(make_jpeg(0))
    monkeypatch.setattr(Image.Image, "crop", raise_type_error)
    with pytest.raises(UserError) as error:
        check_images(tmp_path, [path], [])
    assert f"while reading sample {path} (TypeError: first line)." in str(error.value)
    assert isinstance(error.value.__cause__, TypeError)


@pytest.mark.parametrize(
    "expected", [CorruptImageError("not an image"), DataError("a.jpg", "unreadable", "Fix it")]
)
def test_expected_exceptions_propagate_unchanged(expected):
    with pytest.raises(type(expected)) as error, name_sample_on_error("a.jpg"):
        raise expected
    assert error.value is expected


def test_usable_images_decode_without_pillow_warnings(tmp_path):
    Image.new("1", (9500, 9500)).save(tmp_path / "large.png")
    truncated_exif = b"Exif\0\0II*\0\x08\0\0\0\x05\0"
    make_image(0).save(tmp_path / "corrupt_exif.jpg", exif=truncated_exif)
    # A new process is needed because pytest replaces the warning filters.
    code = """
import pathlib, sys
from cc12m.data.images import load_pixels
for path in pathlib.Path(sys.argv[1]).iterdir():
    print(load_pixels(path.read_bytes(), 8).shape)
"""
    process = subprocess.run(
        [sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True
    )
    assert process.stdout == "(8, 8, 3)\n" * 2
    assert process.stderr == ""
