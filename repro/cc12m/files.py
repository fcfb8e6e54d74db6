"""File I/O: reads that raise `DataError` with a location, and atomic writes.

A `hint` parameter is the suggested fix that the `DataError` shows.
"""

import errno
import gc
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

from cc12m.errors import DataError, UserError
from cc12m.limits import MAX_LINE_BYTES, MAX_NESTING_DEPTH, TOO_DEEP_MESSAGE

T = TypeVar("T")

IMAGE_EXTENSIONS = ("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff")
_TEMPORARY_FILE_GLOB = f".*.{'[0-9a-f]' * 8}.partial"
_DISK_FULL_THRESHOLD_BYTES = 1 << 16


@contextmanager
def _open_text(path: Path, hint: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise DataError(path, str(error.strerror).lower(), hint) from error
    except UnicodeDecodeError as error:
        context = error.object[max(0, error.start - 20) : error.end].rpartition(b"\n")[2]
        hint = "Save it as UTF-8 text, neither compressed nor pickled"
        raise DataError(path, "not UTF-8 text", hint, f"near {context!r}") from error


def read_text(path: Path, hint: str) -> str:
    """Read a UTF-8 file. Raises `DataError` if it cannot be opened or decoded."""
    with _open_text(path, hint) as file:
        return file.read()


def read_lines(path: Path, hint: str) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with their line endings.

    Raises:
        DataError: The file cannot be opened or decoded, or a line exceeds `MAX_LINE_BYTES`.
    """
    with _open_text(path, hint) as file:
        while line := file.readline(MAX_LINE_BYTES + 2):
            if len(line) > MAX_LINE_BYTES + 1:
                raise make_long_line_error(path)
            yield line


def make_long_line_error(path: Path) -> DataError:
    """Return the error for a line of `path` that exceeds `MAX_LINE_BYTES`."""
    problem = f"a line is over {MAX_LINE_BYTES >> 20} MB long"
    return DataError(path, problem, "End each row with a line feed")


def is_too_deep(value: object) -> bool:
    """Return whether the lists and dicts in `value` are nested over `MAX_NESTING_DEPTH` deep."""
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        level = gc.get_referents(*level)  # Ten times as fast as a Python loop over the children.
        if not level:
            return False
    return True


def decode_json(text: str | bytes) -> Any:
    """Call `json.loads`. Raises `ValueError` if `text` is malformed or nested too deeply."""
    with suppress(RecursionError):
        if not is_too_deep(value := json.loads(text)):
            return value
    raise ValueError(TOO_DEEP_MESSAGE)


def parse_json(text: str, path: Path, hint: str, first_line: int = 1) -> Any:
    """Parse `text`, which starts at line `first_line` of `path`.

    Raises:
        DataError: `text` is malformed or nested too deeply.
    """
    try:
        return decode_json(text)
    except json.JSONDecodeError as error:
        location = f"line {first_line - 1 + error.lineno}, column {error.colno}"
        raise DataError(path, f"not valid JSON ({error.msg})", hint, location) from error
    except ValueError as error:
        location = f"from line {first_line}"
        raise DataError(path, str(error).partition(":")[0].lower(), hint, location) from error


def read_json(path: Path, schema: type[T], hint: str) -> T:
    """Read a JSON file and validate it against `schema`, any type that pydantic supports.

    Raises:
        DataError: The file is unreadable or invalid. The message names the line or the entry.
    """
    from pydantic import TypeAdapter, ValidationError  # Slow to import, and unused in scoring.

    content = parse_json(read_text(path, hint), path, hint)
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        keys = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in first_error["loc"])
        location = "".join(keys).lstrip(".") or "top level"
        problem = format_validation_message(first_error["msg"])
        raise DataError(path, problem, hint, location) from error


def format_validation_message(message: str) -> str:
    """Convert a pydantic error message to the `problem` of a `DataError`."""
    message = message.removeprefix("Value error, ")
    return message[0].lower() + message[1:]


def iter_relative_paths(directory: Path, max_depth: int | None = None) -> Iterator[str]:
    """Yield the relative path of each non-hidden file under `directory`, sorted by name.

    Args:
        directory: The root. Symbolic links are followed, and each directory is visited once.
        max_depth: The number of subdirectory levels to enter, or None for all.

    Raises:
        DataError: Directories are nested over `MAX_NESTING_DEPTH` deep.
    """
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        parts = Path(parent).relative_to(directory).parts
        if len(parts) > MAX_NESTING_DEPTH:
            problem = f"its directories are {TOO_DEEP_MESSAGE}"
            raise DataError(directory / parts[0], problem, "Move it elsewhere")
        if len(parts) == max_depth:
            subdirectories.clear()
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != ".")
        prefix = "".join(f"{part}/" for part in parts)
        yield from (prefix + name for name in sorted(file_names) if name[0] != ".")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    The caller creates a file or a directory at the temporary path. It is removed if the block
    raises. A file replaces an existing one. If a non-empty directory exists at `path`, another
    process finished the same work first, and its result is kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Next to `path`, so that it is on the same file system. `tempfile` would ignore the umask.
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary_path
        try:
            commit_path(temporary_path, path)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
    finally:
        remove_path(temporary_path)


def commit_path(temporary_path: Path, path: Path) -> None:
    """Atomically rename a finished file or directory to `path`.

    A directory's files are synced to disk first, because its name alone marks it as complete.
    """
    if temporary_path.is_dir():
        for file_path in filter(Path.is_file, temporary_path.rglob("*")):
            sync_file(file_path)
    temporary_path.replace(path)


def sync_file(path: Path) -> None:
    """Call `fsync` on `path`, so that its content survives a system crash."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def refresh_lookups(path: Path) -> None:
    """Make this machine see `path` if another node of a network file system has just created it.

    An NFS client caches the result of each name lookup, including "not found", for up to a minute.
    Opening a directory revalidates the cached lookups in it, so this opens each parent of `path`.
    """
    for parent in reversed(path.absolute().parents):
        with suppress(OSError):
            os.scandir(parent).close()


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` atomically, creating the parent directories."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    write_bytes(path, text.encode())


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    """Write `value` atomically as JSON. It may contain pydantic models and dataclasses."""
    write_text(path, json.dumps(value, indent=indent, default=_to_jsonable) + "\n")


def _to_jsonable(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def link_or_copy(source: Path | str, destination: Path | str) -> None:
    """Create `destination` as a hard link to `source`, or as a copy if that is not possible."""
    try:
        os.link(source, destination)
    except OSError:  # The destination is on another file system, or on one without hard links.
        shutil.copy2(source, destination)


def check_writable(directory: Path, option: str) -> None:
    """Create `directory`. Raises a `DataError` that names `option` if it is not writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        problem = f"cannot write here ({error.strerror})"
        raise DataError(directory, problem, f"Choose another directory with {option}") from error


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, if it exists. Symbolic links are not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_temporary_files(
    directory: Path, modified_before: float = math.inf, recursive: bool = True
) -> None:
    """Remove what `atomic_path` left in `directory` when its process was killed.

    Args:
        directory: The directory to clean.
        modified_before: A Unix time. Newer files may belong to a live process, and are kept.
        recursive: Also clean subdirectories.
    """
    glob = directory.rglob if recursive else directory.glob
    for path in list(glob(_TEMPORARY_FILE_GLOB)):
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < modified_before:
                remove_path(path)


@contextmanager
def handle_disk_full(directory: Path, hint: str) -> Iterator[None]:
    """Convert an exception to a `DataError` if the file system of `directory` is full."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        has_errno = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        # Some libraries raise their own exception types, without the errno.
        if has_errno or (
            directory.is_dir() and shutil.disk_usage(directory).free < _DISK_FULL_THRESHOLD_BYTES
        ):
            raise DataError(directory, "the disk or your quota is full", hint) from error
        raise


def compute_digest(value: object) -> str:
    """Return a stable 16-digit hex digest of settings or any other JSON-serializable value."""
    text = json.dumps(value, sort_keys=True, default=_to_jsonable)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def read_content_sample(path: Path, file_size: int, block_count: int, block_bytes: int) -> bytes:
    """Read evenly spaced blocks, including the first and the last. A small file is read whole."""
    with path.open("rb", buffering=0) as file:
        if file_size <= block_count * block_bytes:
            return file.readall()
        last_offset = file_size - block_bytes
        offsets = (last_offset * index // (block_count - 1) for index in range(block_count))
        return b"".join(os.pread(file.fileno(), block_bytes, offset) for offset in offsets)


def slugify(text: str, *, keep_underscores: bool = False) -> str:
    """Convert `text` to lower-case words joined by hyphens. The result may be empty."""
    separators = r"\W+" if keep_underscores else r"[\W_]+"
    return re.sub(separators, "-", text.lower()).strip("-")
