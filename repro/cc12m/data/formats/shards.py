"""Groups the files of a WebDataset tar, or of a directory, into samples."""

import io
import itertools
import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cc12m.data.dataset import TEXT_SUFFIXES, get_read_size, read_sample_file
from cc12m.data.formats.cells import RECOGNIZED_IMAGE_EXTENSIONS, is_image_name
from cc12m.errors import DataError
from cc12m.files import decode_json, iter_relative_paths

CAPTION_EXTENSIONS = ("txt", "caption")
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)
_REDOWNLOAD_HINT = "Download this shard again, or remove it"

SampleFiles = dict[str, Callable[[], bytes]]
"""Maps the extension of each of a sample's files to a function that reads that file."""


@dataclass(slots=True)
class DiskFileReader:
    """Reads the file `name` under `directory`, as opposed to a member of a tar."""

    directory: Path
    name: str

    def __call__(self) -> bytes:
        return read_sample_file(self.directory / self.name)


class _Member(NamedTuple):
    key: str
    suffix: str
    read: Callable[[], bytes]


class CorruptShardError(DataError):
    """A tar header or member in the middle of a shard cannot be read."""


def check_tar(shard: Path) -> None:
    """Detect an interrupted download by reading only the start and the end of `shard`.

    Raises:
        DataError: `shard` is truncated, or is not an uncompressed tar.
    """
    try:
        tarfile.open(shard, "r:").close()
    except tarfile.TarError as error:
        raise DataError(
            shard, "not an uncompressed tar file", _REDOWNLOAD_HINT, "byte 0"
        ) from error
    size = shard.stat().st_size
    with shard.open("rb") as file:
        file.seek(max(size - len(_END_OF_TAR), 0))
        if file.read() != _END_OF_TAR:
            raise DataError(shard, "the shard is truncated", _REDOWNLOAD_HINT, f"byte {size:,}")


@contextmanager
def open_shard(shard: Path) -> Iterator[Iterator[tuple[str, SampleFiles]]]:
    """Open a tar or a directory, and yield an iterator of `(key, files)`.

    The files are readable until the context exits.

    Raises:
        CorruptShardError: A tar header or member cannot be read.
    """
    if shard.is_dir():
        yield iter_directory_samples(shard, list_sample_files(shard))
        return
    with shard.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
        try:
            members = [m for m in tar if m.isfile() or m.islnk() or m.issym()]
            # tarfile treats a corrupt header as the end of the archive, and drops the rest.
            file.seek(tar.offset)
            if any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b"")):
                raise tarfile.ReadError("bad header")
            yield group_by_sample((m.name, partial(read_member, tar, m)) for m in members)
        except tarfile.TarError as error:
            problem, location = f"the shard is corrupt ({error})", f"byte {tar.offset:,}"
            raise CorruptShardError(shard, problem, _REDOWNLOAD_HINT, location) from error


def read_member(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    """Read a file or link within the limits of `get_read_size`, or raise `tarfile.TarError`."""
    try:
        file = tar.extractfile(member) or io.BytesIO()
    except KeyError as error:  # The link's target is missing.
        raise tarfile.ReadError(error) from error
    size = file.seek(0, io.SEEK_END)  # For a link, `member.size` is 0.
    file.seek(0)
    return file.read(get_read_size(member.name, size))


def list_sample_files(directory: Path) -> list[str]:
    """Return the relative paths of the images and text files under `directory`."""
    names = iter_relative_paths(directory)
    return [name for name in names if name.lower().endswith(TEXT_SUFFIXES) or is_image_name(name)]


def iter_directory_samples(
    directory: Path, names: Iterable[str]
) -> Iterator[tuple[str, SampleFiles]]:
    """Group the files `names`, which are relative to `directory`, into `(key, files)`."""
    return group_by_sample((name, DiskFileReader(directory, name)) for name in names)


def group_by_sample(
    named_files: Iterable[tuple[str, Callable[[], bytes]]],
) -> Iterator[tuple[str, SampleFiles]]:
    """Group `(name, read_function)` pairs with one stem into `(key, files)`, except hidden files.

    `a.jpg` has the key `a.jpg` if there is `a.jpg.txt` and no `a.txt`.
    """
    members = [
        _Member(*posixpath.splitext(posixpath.normpath(name)), read)
        for name, read in named_files
        if not posixpath.basename(name).startswith(".")
    ]
    text_keys = {key for key, suffix, _ in members if suffix.lower() in TEXT_SUFFIXES}
    for index, (key, suffix, read) in enumerate(members):
        if key not in text_keys and key + suffix in text_keys:
            members[index] = _Member(key + suffix, suffix, read)
    for key, group in itertools.groupby(_sort_members(members), lambda member: member.key):
        files = SampleFiles()
        for _, suffix, read in group:
            if (extension := suffix[1:].lower()) in files:
                yield key, files
                files = {}
            files[extension] = read
        yield key, files


def _sort_members(members: list[_Member]) -> list[_Member]:
    """Order `members` so that the files of each sample are adjacent.

    `tar c` may interleave the files of different samples. A name repeats after `tar r`, where the
    last copy replaces the others, and after `tar A`, where each copy belongs to a new sample.
    The latter is assumed if both the image and a text file of some key repeat.
    """
    last_members = {member[:2]: member for member in members}
    replaced = (member for member in members if last_members[member[:2]] is not member)
    repeated_keys = {key for key, suffix, _ in replaced if suffix.lower() in TEXT_SUFFIXES}
    image_keys = [
        key for key, suffix, _ in members if key in repeated_keys and is_image_name(key + suffix)
    ]
    if len(set(image_keys)) == len(image_keys):
        return sorted(last_members.values())
    # If samples are already contiguous, keep their order: it is correct even if a file is missing.
    run_count = sum(1 for _ in itertools.groupby(member.key for member in members))
    counts = Counter(member[:2] for member in members)
    key_counts = {(key, count) for (key, _), count in counts.items()}
    is_interleaved = 3 * run_count > 2 * len(members)
    is_complete = len(key_counts) == len(dict(key_counts))
    return sorted(members, key=lambda m: m.key) if is_interleaved and is_complete else members


def find_image_extension(files: SampleFiles) -> str | None:
    """Return the extension of the sample's image, or None if it has no image."""
    return next((name for name in RECOGNIZED_IMAGE_EXTENSIONS if name in files), None)


def read_sample_metadata(files: SampleFiles) -> dict[str, Any]:
    """Return the object in KEY.json, or an empty dict if that is missing or malformed."""
    try:
        metadata = decode_json(files["json"]()) if "json" in files else {}
    except ValueError:
        return {}
    return metadata if isinstance(metadata, dict) else {}


def read_sample_captions(files: SampleFiles) -> tuple[str, ...]:
    """Return the lines of KEY.txt or KEY.caption, or else the captions in KEY.json.

    img2dataset's KEY.txt is one caption even with line breaks, and its KEY.json has `caption`.

    Returns:
        The captions, or `()` if there is no readable one.
    """
    if extension := next((name for name in CAPTION_EXTENSIONS if name in files), None):
        try:
            text = files[extension]().decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            return ()
        lines = tuple(filter(None, map(str.strip, re.split("[\r\n]", text))))
        if len(lines) > 1 and not isinstance(read_sample_metadata(files).get("caption"), str):
            return lines
        return (text,)
    match read_sample_metadata(files):
        case {"captions": [*captions]} | {"caption": [*captions]}:
            return tuple(text if isinstance(text, str) else "" for text in captions)
        case {"caption": str(caption)}:
            return (caption,)
    return ()
