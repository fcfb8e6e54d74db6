"""Identifies files in cache keys by name, size, modification time and a sample of the content.

Opening millions of files takes far longer than calling `stat` on them. The fingerprints of a large
batch of files are therefore memoized in the user's cache, under a key that includes each file's
path, inode number and ctime. Any write changes the ctime, even if the mtime is restored afterwards.
"""

import hashlib
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cc12m.cache.stages import Cache
from cc12m.files import IMAGE_EXTENSIONS, read_content_sample, write_text

_FINGERPRINT_DIGITS = 16
# `(block count, bytes per block)`. An edit changes a compressed image throughout, but two shards
# may differ only in their captions, which are a small fraction of the bytes.
_IMAGE_SAMPLE_SHAPE = 3, 1 << 12
_DEFAULT_SAMPLE_SHAPE = 16, 1 << 16
_MAX_BATCH_FILES = 10_000
_MIN_MEMOIZED_FILES = 64
# On some file systems, a second write within this interval leaves the ctime unchanged.
_CTIME_RESOLUTION_SECONDS = 2


def compute_fingerprint(paths: Iterable[Path]) -> str:
    """Return one 16-digit hex digest for all of `paths`, in order.

    It does not change when the files move to another directory and keep their modification times.

    Raises:
        OSError: A path does not exist.
    """
    hasher = hashlib.sha256()
    for fingerprint in iter_fingerprints(paths):
        hasher.update(fingerprint.encode())
    return hasher.hexdigest()[:_FINGERPRINT_DIGITS]


def iter_fingerprints(paths: Iterable[Path]) -> Iterator[str]:
    """Yield a 16-digit hex digest for each of `paths`. Raises `OSError` if one does not exist."""
    remaining_paths = iter(paths)
    while batch := list(itertools.islice(remaining_paths, _MAX_BATCH_FILES)):
        yield from _fingerprint_batch(batch)


def _fingerprint_batch(paths: Sequence[Path]) -> list[str]:
    start_time = time.time()
    file_stats = [path.stat() for path in paths]
    if len(paths) < _MIN_MEMOIZED_FILES:
        return list(map(_fingerprint_file, paths, file_stats))
    memo_path = _get_memo_path(paths, file_stats)
    with suppress(OSError, UnicodeDecodeError):
        fingerprints = memo_path.read_text("ascii").split()
        if sum(map(len, fingerprints)) == _FINGERPRINT_DIGITS * len(paths):
            return fingerprints
    fingerprints = list(map(_fingerprint_file, paths, file_stats))
    last_change_time = max(file_stat.st_ctime for file_stat in file_stats)
    if start_time - last_change_time > _CTIME_RESOLUTION_SECONDS:
        with suppress(OSError):  # The user's cache may be read-only or full.
            write_text(memo_path, "\n".join(fingerprints))
    return fingerprints


def _get_memo_path(paths: Sequence[Path], file_stats: Sequence[os.stat_result]) -> Path:
    hasher = hashlib.sha256(f"{_IMAGE_SAMPLE_SHAPE} {_DEFAULT_SAMPLE_SHAPE}".encode())
    for path, file_stat in zip(paths, file_stats, strict=True):
        version = f"{file_stat.st_ino} {file_stat.st_ctime_ns} {file_stat.st_mtime_ns}"
        hasher.update(f"{str(path.absolute())!a} {file_stat.st_size} {version}\n".encode())
    return Cache().root / "fingerprints" / f"{hasher.hexdigest()[:_FINGERPRINT_DIGITS]}.txt"


def _fingerprint_file(path: Path, file_stat: os.stat_result) -> str:
    hasher = hashlib.sha256(f"{path.name!a} {file_stat.st_size} {file_stat.st_mtime_ns}\n".encode())
    if stat.S_ISREG(file_stat.st_mode):
        is_image = path.suffix[1:].lower() in IMAGE_EXTENSIONS
        shape = _IMAGE_SAMPLE_SHAPE if is_image else _DEFAULT_SAMPLE_SHAPE
        with suppress(PermissionError):  # The code that reads the file reports this.
            hasher.update(read_content_sample(path, file_stat.st_size, *shape))
    return hasher.hexdigest()[:_FINGERPRINT_DIGITS]
