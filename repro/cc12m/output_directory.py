"""Writes a command's results to an output directory without replacing any other file.

    .cc12m/NAME.json  the manifest: the digest of each file of the output called NAME
    .cc12m/NAME.lock  held while that output is staged and committed
    .cc12m/NAME.work  its staging directory
    .earlier/NAME-N   its archived versions

A file is replaced, archived or deleted only if its content matches the manifest. Outputs with
different names share a directory, and do not block each other.
"""

import glob
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cc12m.errors import DataError
from cc12m.files import (
    check_writable,
    read_content_sample,
    read_json,
    remove_path,
    sync_file,
    write_json,
)
from cc12m.progress import print_notice

STATE_DIRECTORY_NAME = ".cc12m"
ARCHIVE_DIRECTORY_NAME = ".earlier"

_DIGEST_SAMPLE_BYTES = 1 << 20

# The valid digests of each relative path. A path has two while a commit replaces it.
_Manifest = dict[str, list[str]]


class Output:
    """The files that one command writes to a directory, which may also hold other files.

    Call `check` before any long work, and write the files inside `stage`.

    Args:
        directory: The value of `--out`.
        name: Identifies these files in `directory`, such as "stats". It must be a valid file name.
        marker: The relative path of the file whose presence means that the output is complete.
            A commit deletes it first and writes it last.
        patterns: Glob patterns, relative to `directory`, for the other files that will be written.
        list_legacy_files: Called if there is no manifest, as in a directory of an earlier release.
            It returns the relative paths of the files that it recognizes as this output's.
        option: The option that sets `directory`, for error messages.
    """

    def __init__(
        self,
        directory: Path,
        name: str,
        *,
        marker: str,
        patterns: Iterable[str] = (),
        list_legacy_files: Callable[[], Iterable[str]] = tuple,
        option: str = "--out",
    ) -> None:
        self.directory = directory
        self._name = name
        self._option = option
        self._conflict_hint = f"Move it, or choose another directory with {option}"
        self._marker = marker
        self._patterns = list(patterns)
        self._list_legacy_files = list_legacy_files
        self._state_directory = directory / STATE_DIRECTORY_NAME
        self._manifest_path = self._state_directory / f"{name}.json"

    def check(self) -> None:
        """Create the directory, and check that the output can be written.

        Raises:
            DataError: The directory is not writable, or a path that matches `marker` or `patterns`
                holds something other than an unmodified file of this output.
        """
        check_writable(self.directory, self._option)
        try:
            self._check_patterns()
        except DataError:
            if not self._state_directory.is_dir():
                raise
            with self.lock():  # Another process may have been committing.
                self._check_patterns()

    @contextmanager
    def lock(self, *, blocking: bool = True) -> Iterator[Path]:
        """Hold this output's lock. It is not reentrant.

        Args:
            blocking: Wait for another process that holds the lock, instead of raising.

        Yields:
            The path of a work directory, which the caller creates and removes. Its content
            survives a kill, so a long job can resume from it.

        Raises:
            DataError: The directory is not writable or cannot be locked.
        """
        from filelock import FileLock  # Slow to import.

        check_writable(self._state_directory, self._option)
        file_lock = FileLock(self._state_directory / f"{self._name}.lock")
        hint = f"Choose another directory with {self._option}"
        try:
            file_lock.acquire(blocking=blocking)
        except TimeoutError as error:
            problem = "this directory is locked by another process"
            raise DataError(self.directory, problem, hint) from error
        except OSError as error:
            problem = f"cannot lock this directory ({error.strerror})"
            raise DataError(self.directory, problem, hint) from error
        try:
            for path in self._state_directory.glob(f".{glob.escape(self._name)}.json.*.partial"):
                path.unlink()  # A process was killed while it wrote the manifest.
            yield self._state_directory / f"{self._name}.work"
        finally:
            file_lock.release()

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Take the lock, yield an empty staging directory, and `commit` it if the block succeeds.

        If the block raises, the previous output is unchanged.
        """
        with self.lock() as staging_directory:
            remove_path(staging_directory)  # A killed process may have left it.
            staging_directory.mkdir()
            try:
                yield staging_directory
                self.commit(staging_directory)
            finally:
                remove_path(staging_directory)

    def commit(self, staging_directory: Path) -> None:
        """Replace the previous output by the files in `staging_directory`. Requires the lock.

        Raises:
            DataError: A staged file would replace something other than an unmodified file of this
                output. Nothing has changed in that case.
        """
        previous_files = self._find_previous_files()
        new_files = {}
        for path in sorted(filter(Path.is_file, staging_directory.rglob("*"))):
            sync_file(path)
            new_files[path.relative_to(staging_directory).as_posix()] = _compute_file_digest(path)
        self._check_paths(new_files, previous_files)

        # List both versions, so that the next run recognizes every file if this one is killed.
        manifest = {path: [digest] for path, digest in new_files.items()}
        combined_manifest = dict(manifest)
        for relative_path, digest in previous_files.items():
            combined_manifest[relative_path] = [*manifest.get(relative_path, []), digest]
        write_json(self._manifest_path, combined_manifest)

        if previous_files and self.should_archive(staging_directory):
            self._archive(previous_files)
        for relative_path in sorted(previous_files, key=lambda path: path != self._marker):
            (self.directory / relative_path).unlink(missing_ok=True)
            _remove_empty_parents(self.directory, relative_path)
        self._move_files(new_files, staging_directory, self.directory)
        write_json(self._manifest_path, manifest)

    def should_archive(self, staging_directory: Path) -> bool:
        """Return whether to archive the previous output instead of deleting it. For subclasses."""
        return False

    def _check_patterns(self) -> None:
        relative_paths = [self._marker]
        for pattern in self._patterns:
            relative_paths.append(pattern)  # A file may be in the way of a parent directory.
            matches = self.directory.glob(pattern)
            relative_paths += [path.relative_to(self.directory).as_posix() for path in matches]
        self._check_paths(relative_paths, self._find_previous_files())

    def _check_paths(self, relative_paths: Iterable[str], previous_files: dict[str, str]) -> None:
        for relative_path in relative_paths:
            path = self.directory / relative_path
            if os.path.lexists(path) and relative_path not in previous_files:
                problem = "cc12m did not write this, or it was modified, so it is not replaced"
                raise DataError(path, problem, self._conflict_hint)
            for parent in Path(relative_path).parents:
                parent_path = self.directory / parent
                if os.path.lexists(parent_path) and not parent_path.is_dir():
                    problem = "the output needs a directory at this path"
                    raise DataError(parent_path, problem, self._conflict_hint)

    def _find_previous_files(self) -> dict[str, str]:
        """Return the digest of each existing, unmodified file of this output, by relative path."""
        if not self._manifest_path.exists():
            return self._compute_digests(self._list_legacy_files())
        manifest = read_json(self._manifest_path, _Manifest, "Delete it")
        digests = self._compute_digests(manifest)
        return {path: digest for path, digest in digests.items() if digest in manifest[path]}

    def _compute_digests(self, relative_paths: Iterable[str]) -> dict[str, str]:
        """Hash those of `relative_paths` that are regular files inside the directory."""
        digests = {}
        for relative_path in relative_paths:
            path = self.directory / relative_path
            is_outside = Path(relative_path).is_absolute() or ".." in Path(relative_path).parts
            if not is_outside and path.is_file() and not path.is_symlink():
                digests[relative_path] = _compute_file_digest(path)
        return digests

    def _archive(self, relative_paths: Iterable[str]) -> None:
        archive_root = self.directory / ARCHIVE_DIRECTORY_NAME
        candidates = (archive_root / f"{self._name}-{number}" for number in itertools.count(1))
        archive_directory = next(path for path in candidates if not os.path.lexists(path))
        check_writable(archive_directory, self._option)
        self._move_files(relative_paths, self.directory, archive_directory)
        print_notice(
            f"{self.directory / self._marker} is from a different experiment. "
            f"Moved it to {archive_directory}"
        )

    def _move_files(self, relative_paths: Iterable[str], source: Path, destination: Path) -> None:
        """Move files between two directories, with the marker last."""
        for relative_path in sorted(relative_paths, key=lambda path: path == self._marker):
            (destination / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source / relative_path, destination / relative_path)


def _compute_file_digest(path: Path) -> str:
    """Hash the size, start and end of a file. Unlike its modification time, they survive a copy."""
    size = path.stat().st_size
    sample = read_content_sample(path, size, block_count=2, block_bytes=_DIGEST_SAMPLE_BYTES)
    return hashlib.sha256(f"{size}\n".encode() + sample).hexdigest()


def _remove_empty_parents(directory: Path, relative_path: str) -> None:
    with suppress(OSError):  # Raised at the first parent that is not empty.
        for parent in Path(relative_path).parents[:-1]:
            (directory / parent).rmdir()
