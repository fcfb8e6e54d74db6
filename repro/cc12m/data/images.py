"""Decodes image files to RGB images, and to the square pixel arrays that a backbone takes."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from cc12m.data.dataset import read_sample_file
from cc12m.errors import DataError, UserError
from cc12m.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE, MAX_JPEG_PIXELS

_MAX_IMAGES_CHECKED = 20
_JPEG_SIGNATURE = b"\xff\xd8\xff"
# Larger images are subsampled before the conversion to RGB.
_SUBSAMPLING_TARGET_PIXELS = 1 << 23
# Image processors scale up the short side, so a 1 x 5,000 spacer image would take gigabytes.
_MAX_ASPECT_RATIO = 20
# Our choice. After JPEG compression, a white border's rows have at least this mean grey level.
_MIN_WHITE_LEVEL = 248

# Pillow warns at half of `MAX_IMAGE_PIXELS`, and about corrupt metadata in images that it can still
# decode. The filters are process-wide because `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


class CorruptImageError(Exception):
    """An image cannot be decoded, or exceeds a size limit. The message gives the reason."""


@contextmanager
def name_sample_on_error(name: object) -> Iterator[None]:
    """Add the sample's name to an unexpected exception raised while reading that sample.

    `CorruptImageError` and `UserError` are expected, and propagate unchanged.

    Args:
        name: The sample's path or id.

    Raises:
        UserError: Replaces any other exception, which becomes its `__cause__`.
    """
    try:
        yield
    except (CorruptImageError, UserError):
        raise
    except Exception as error:
        cause = type(error).__name__
        if first_line := str(error).strip().partition("\n")[0]:
            cause += f": {first_line}"
        raise UserError(
            f"Unexpected error while reading sample {name} ({cause}). Report this as a bug, and "
            "remove the sample to continue."
        ) from error


def load_pixels(content: bytes, image_size: int) -> NDArray[np.uint8]:
    """Decode an image file's `content`, remove white borders, and resize it without cropping.

    Returns:
        RGB pixels, `[image_size, image_size, 3]`. The aspect ratio is not preserved.

    Raises:
        CorruptImageError: The image cannot be decoded, or exceeds a size limit.
    """
    image = _trim_white_borders(load_image(content, min_size=2 * image_size))
    return np.asarray(image.resize((image_size, image_size), Image.Resampling.BICUBIC))


def open_image(content: bytes) -> Image.Image:
    """Parse the header of an image file's `content`, without decoding the pixels.

    Raises:
        CorruptImageError: The header is invalid, or the image exceeds a size limit.
    """
    if not content:
        raise CorruptImageError(f"the file is empty, or over {MAX_IMAGE_BYTES >> 30} GB")
    is_jpeg = content.startswith(_JPEG_SIGNATURE)
    max_pixels = MAX_JPEG_PIXELS if is_jpeg else MAX_IMAGE_PIXELS
    pixel_limit_message = f"the image has over {max_pixels:,} pixels"
    try:
        # `Image.open` would apply Pillow's global pixel limit, which is below our JPEG limit.
        image = JpegImageFile(io.BytesIO(content)) if is_jpeg else Image.open(io.BytesIO(content))
    except UnidentifiedImageError as error:
        is_heic = content[4:12].startswith((b"ftyphei", b"ftypmif1"))
        problem = "HEIC is not supported, so export it as JPEG" if is_heic else "not an image"
        raise CorruptImageError(problem) from error
    except Image.DecompressionBombError as error:
        raise CorruptImageError(pixel_limit_message) from error
    except Exception as error:  # Pillow raises many unrelated exception types for invalid data.
        raise CorruptImageError(str(error)) from error
    if image.width * image.height > max_pixels:
        raise CorruptImageError(pixel_limit_message)
    if max(image.size) > MAX_IMAGE_SIDE:
        raise CorruptImageError(f"a side has over {MAX_IMAGE_SIDE:,} pixels")
    return image


def load_image(content: bytes, min_size: int) -> Image.Image:
    """Decode an image to RGB, and apply its EXIF orientation.

    Args:
        content: The bytes of an image file.
        min_size: A large image may be downscaled, but neither side below this many pixels.

    Raises:
        CorruptImageError: The image cannot be decoded, or exceeds a size limit.
    """
    image = open_image(content)
    try:
        image.draft("RGB", (min_size, min_size))
        ImageOps.exif_transpose(image, in_place=True)
        return _downscale_to_rgb(image, min_size)
    except Exception as error:
        raise CorruptImageError(str(error) or type(error).__name__) from error


def _downscale_to_rgb(image: Image.Image, min_size: int) -> Image.Image:
    """Convert to RGB, and downscale so that a queued batch of images uses little memory."""
    factor = min(image.size) // (2 * min_size)
    # Mode conversion copies the full image, but nearest-neighbour subsampling does not. It leaves
    # enough pixels for the averaging in `reduce`.
    stride = min(factor, math.isqrt(image.width * image.height // _SUBSAMPLING_TARGET_PIXELS))
    if stride > 1:
        size = image.width // stride, image.height // stride
        image = image.resize(size, Image.Resampling.NEAREST)
        factor //= stride
    image = _convert_to_rgb(image)
    if factor > 1:
        image = image.reduce(factor)
    max_side = _MAX_ASPECT_RATIO * min(image.size)
    if max(image.size) > max_side:
        image = image.resize((min(image.width, max_side), min(image.height, max_side)))
    return image


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # convert() would clip 16-bit values to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _trim_white_borders(image: Image.Image) -> Image.Image:
    """Crop white borders. img2dataset adds them, which would defeat duplicate detection."""
    grey = np.asarray(image.convert("L"))
    # `crop` requires Python numbers: Pillow 13.1 raises TypeError for NumPy integers.
    columns = np.flatnonzero(grey.mean(axis=0) < _MIN_WHITE_LEVEL).tolist()
    rows = np.flatnonzero(grey.mean(axis=1) < _MIN_WHITE_LEVEL).tolist()
    if not (columns and rows):
        return image
    return image.crop((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))


def check_images(
    directory: Path, existing_files: Sequence[Path], missing_names: Sequence[str]
) -> None:
    """Reject an incomplete or corrupt download early. Smaller losses are counted when reading.

    Args:
        directory: The dataset's image directory, for error messages.
        existing_files: The listed images that exist.
        missing_names: The listed images that do not exist.

    Raises:
        DataError: No image is listed, most are missing, or none of up to 20 evenly spaced images
            can be decoded.
    """
    if len(missing_names) > len(existing_files):
        total = len(existing_files) + len(missing_names)
        problem = (
            f"{len(missing_names):,} of {total:,} images are missing, such as {missing_names[0]}"
        )
        raise DataError(directory, problem, "Put them in this directory")
    if not existing_files:
        problem = "no image is listed for this directory"
        raise DataError(directory, problem, "Check its captions file")
    stride = len(existing_files) // _MAX_IMAGES_CHECKED + 1
    for path in existing_files[::stride]:
        with suppress(CorruptImageError), name_sample_on_error(path):
            load_pixels(read_sample_file(path), image_size=1)
            return
    problem = f"none of the sampled images can be read, such as {existing_files[0].name}"
    raise DataError(directory, problem, "Download them again")
