"""The sample type and dataset interface that all readers share, with their helpers."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, get_args

from cc12m.limits import MAX_CAPTION_CHARACTERS, MAX_IMAGE_BYTES, MAX_LINE_BYTES

ImageId = int | str
Domain = Literal["in-domain", "near-domain", "out-domain"]
DOMAINS: tuple[Domain, ...] = get_args(Domain)
TEXT_SUFFIXES = (".txt", ".caption", ".json")
"""The suffixes of a sample's files that hold its captions or metadata."""


@dataclass(frozen=True)
class Sample:
    """One image and its captions."""

    id: ImageId
    image: bytes | None
    """The encoded image, or None if the dataset lists it but the file is missing."""
    captions: tuple[str, ...]


class Dataset(Protocol):
    """An iterable of samples. Constructors validate their files, to fail before any long job."""

    path: Path
    fingerprint: str
    """A cache key that changes when the dataset's files change."""
    sample_count: int
    """An estimate, if an exact count would require reading every sample."""

    def __iter__(self) -> Iterator[Sample]: ...


def normalize_image_id(value: object) -> ImageId:
    """Return `value` as an image id. A float such as `12.0` becomes an integer.

    Raises:
        ValueError: `value` is neither an integer nor a non-empty string.
    """
    if type(value) is int:  # The common case. `isinstance` would also accept a bool.
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value == "" or not isinstance(value, str):
        raise ValueError("an id should be an integer or a non-empty string")
    return value


def normalize_domain(value: object) -> str:
    """Convert a spelling such as `Out of Domain` to that of `DOMAINS`, without validating it."""
    return str(value).strip().lower().replace("_", "-").replace(" ", "-").replace("-of-", "-")


def normalize_caption(caption: str) -> str:
    """Return `caption` as models are trained on it: one stripped line of valid Unicode.

    pycocoevalcap misreads line breaks, and a lone surrogate cannot be tokenized. A caption over
    `MAX_CAPTION_CHARACTERS` becomes the empty string, which callers skip and count.
    """
    if len(caption) > MAX_CAPTION_CHARACTERS:
        return ""
    return " ".join(caption.encode(errors="replace").decode().splitlines()).strip()


def serialize_for_hash(image: bytes, captions: Sequence[str]) -> bytes:
    """Return the bytes that a sample contributes to its dataset's content hash.

    They exclude ids and paths, so that result records of equal data have equal hashes.
    """
    return image + json.dumps(captions).encode()


def get_read_size(file_name: str, file_size: int) -> int:
    """Return how many bytes to read from one of a sample's files.

    A text file is truncated to `MAX_LINE_BYTES`, and an image over `MAX_IMAGE_BYTES` is read as
    empty. The result then fails validation, so the sample is skipped and counted.
    """
    if file_name.lower().endswith(TEXT_SUFFIXES):
        return min(file_size, MAX_LINE_BYTES)
    return file_size if file_size <= MAX_IMAGE_BYTES else 0


def read_sample_file(path: Path) -> bytes:
    """Read an image, caption or metadata file, within the limits of `get_read_size`."""
    with path.open("rb") as file:
        return file.read(get_read_size(path.name, path.stat().st_size))


def read_sample_file_if_exists(path: Path) -> bytes | None:
    """Read `path` with `read_sample_file`, or return None if it is not a file."""
    return read_sample_file(path) if is_file(path) else None


def is_file(path: Path) -> bool:
    """Return whether `path` is a file. `Path.is_file` raises `OSError` if its name is too long."""
    return os.path.isfile(path)  # noqa: PTH113
