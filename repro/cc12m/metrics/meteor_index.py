"""Compile the tables of pycocoevalcap's Meteor into a cached index file, and memory-map it.

Modules that only a build needs are imported inside functions, to keep start-up fast.
"""

import hashlib
import importlib.util
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cc12m.errors import DataError, UserError
from cc12m.files import remove_temporary_files, write_bytes
from cc12m.metrics._scorer import meteor as native
from cc12m.metrics.captions import count_available_cores

_JAR_FILE = "meteor-1.5.jar"
_PARAPHRASE_FILE = "data/paraphrase-en.gz"
_JAR_MEMBERS = (
    "function/english.words",
    "nonbreaking/english.prefixes",
    "synonym/english.synsets",
    "synonym/english.exceptions",
)
_INSTALL_COMMAND = "`pip install --force-reinstall --no-deps pycocoevalcap==1.2`"
# Zip and gzip files end with checksums of their contents, so hashing the end of each file is enough
# to identify it. The jar's checksums are in its last 9 kB.
_HASHED_TAIL_BYTES = 1 << 15
_READ_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class _MeteorTables:
    """The directory of Meteor's data files, and a digest of their contents."""

    directory: Path
    digest: int


def load_index() -> native.Index:
    """Return the index of the installed tables, and build it if the cache has no valid one.

    Raises:
        UserError: If pycocoevalcap's data files are missing or corrupt.
    """
    from cc12m.cache import Cache

    tables = _find_tables()
    path = Cache().root / "meteor" / f"english-{native.INDEX_VERSION}-{tables.digest:016x}.index"
    return _open_or_build_index(path, tables, _get_file_identity(path))


def _find_tables_directory() -> Path:
    """Search every copy of pycocoevalcap, because vendored ones often omit the paraphrase file."""
    package_paths = [Path(entry, "pycocoevalcap") for entry in sys.path]
    # `find_spec` locates an editable install. It raises ValueError for a stub in `sys.modules`.
    with suppress(ValueError):
        if spec := importlib.util.find_spec("pycocoevalcap"):
            package_paths += map(Path, spec.submodule_search_locations or ())
    for package_path in package_paths:
        directory = package_path / "meteor"
        if all(os.access(directory / name, os.F_OK) for name in (_JAR_FILE, _PARAPHRASE_FILE)):
            return directory
    raise UserError(
        f"METEOR needs two data files from pycocoevalcap, meteor/{_JAR_FILE} and "
        f"meteor/{_PARAPHRASE_FILE}. It does not need Java. Install them with {_INSTALL_COMMAND}, "
        "or omit METEOR from the metrics."
    )


def _find_tables() -> _MeteorTables:
    directory = _find_tables_directory()
    hasher = hashlib.blake2b(digest_size=8)
    for path in (directory / _JAR_FILE, directory / _PARAPHRASE_FILE):
        with _wrap_read_errors(path, (OSError,)), path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _HASHED_TAIL_BYTES))
            hasher.update(size.to_bytes(8) + file.read())
    return _MeteorTables(directory, int.from_bytes(hasher.digest()))


def _get_file_identity(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


# `file_identity` is only part of the cache key, so that a changed file is validated again.
@lru_cache(maxsize=1)
def _open_or_build_index(path: Path, tables: _MeteorTables, file_identity: object) -> native.Index:
    if index := _open_index(path, tables):
        return index
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError):  # Without working file locks, each process builds the index.
            stack.enter_context(FileLock(path.with_name("lock"), fallback_to_soft=False))
        # Another process may have built the index while this one waited for the lock.
        return _open_index(path, tables) or _build_index(path, tables)


def _open_index(path: Path, tables: _MeteorTables) -> native.Index | None:
    """Memory-map the index at `path`. Return None if it is missing or invalid."""
    try:
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        index_data = np.frombuffer(mapping, np.uint32)
        return native.Index(index_data, tables.digest, count_available_cores())
    # ValueError: the file is empty, or its size is not a multiple of four bytes.
    except (OSError, ValueError, native.InvalidIndexError):
        return None


def _build_index(path: Path, tables: _MeteorTables) -> native.Index:
    """Build the index and write it to `path`. If writing fails, keep it in memory."""
    from cc12m.progress import print_notice

    print_notice(f"Compiling METEOR's tables into {path}. This takes a few seconds, once.")
    index_data = _compile_tables(tables)
    try:
        remove_temporary_files(path.parent, recursive=False)
        write_bytes(path, index_data.tobytes())
    except OSError as error:
        print_notice(
            f"Cannot write {path}: {str(error.strerror).lower()}. Every run will compile the "
            "tables again until CC12M_CACHE is set to a writable directory."
        )
    return _open_index(path, tables) or native.Index(
        index_data, tables.digest, count_available_cores()
    )


def _compile_tables(tables: _MeteorTables) -> NDArray[np.uint32]:
    import gzip
    import zipfile
    import zlib

    error_types = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)
    jar_path = tables.directory / _JAR_FILE
    with _wrap_read_errors(jar_path, error_types), zipfile.ZipFile(jar_path) as jar:
        function_words, prefixes, synsets, exceptions = map(jar.read, _JAR_MEMBERS)
    paraphrase_path = tables.directory / _PARAPHRASE_FILE
    with _wrap_read_errors(paraphrase_path, error_types), gzip.open(paraphrase_path) as file:
        return native.build_index(
            function_words,
            prefixes,
            synsets,
            exceptions,
            lambda: file.read(_READ_CHUNK_BYTES),
            tables.digest,
        )


@contextmanager
def _wrap_read_errors(path: Path, error_types: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except error_types as error:
        problem = getattr(error, "strerror", None) or f"corrupt ({error})"
        raise DataError(path, problem.lower(), f"Restore it with {_INSTALL_COMMAND}") from error
