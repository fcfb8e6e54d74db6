"""Builds each stage exactly once, across concurrent and interrupted runs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs

from cc12m.cache.locks import LockRegistry
from cc12m.files import (
    commit_path,
    compute_digest,
    handle_disk_full,
    refresh_lookups,
    remove_path,
    remove_temporary_files,
)

_DISK_FULL_HINT = (
    "Free some disk space (`cc12m cache` lists the cache) and run the same command again: "
    "finished work is kept"
)


def _get_default_root() -> Path:
    return Path(os.environ.get("CC12M_CACHE") or platformdirs.user_cache_path("cc12m")).expanduser()


@dataclass(frozen=True)
class Cache:
    """A cache directory. The stages that it returns cannot be pruned while this object exists.

    Attributes:
        root: Defaults to `CC12M_CACHE`, or else to the user's cache directory.
    """

    root: Path = field(default_factory=_get_default_root)

    @cached_property
    def _locks(self) -> LockRegistry:
        return LockRegistry(self.root)

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path]]:
        """Pickle only `root`, because each process acquires its own locks."""
        return Cache, (self.root,)

    def get_stage_directory(self, name: str, version: int, inputs: object) -> Path:
        """Return the directory of a stage, whether or not it has been built."""
        return self.root / name / compute_digest([version, inputs])

    def reserve_stage(self, directory: Path) -> None:
        """Protect a stage from pruning, before another process builds it for this one."""
        self._locks.reserve(self._get_stage_id(directory))

    def build_stage(
        self,
        name: str,
        version: int,
        inputs: object,
        build: Callable[[Path], object],
        label: str = "",
    ) -> Path:
        """Return the directory of a stage, building it first on a cache miss.

        Args:
            name: The kind of stage, such as `features`.
            version: Increase it whenever a code change alters what `build` writes.
            inputs: Every JSON-serializable value that determines the result.
            build: Writes the stage into the empty directory that it is given.
            label: Describes the stage in `cc12m cache`.

        Raises:
            DataError: The disk is full, or its file system has no locks.
        """

        def build_from_empty(staging_directory: Path, scratch_directory: Path) -> None:
            remove_path(scratch_directory)
            remove_path(staging_directory)
            staging_directory.mkdir()
            try:
                # Checked before the cleanup below, which frees space and so hides the cause.
                with handle_disk_full(self.root, _DISK_FULL_HINT):
                    build(staging_directory)
            except BaseException:
                remove_path(staging_directory)
                raise

        return self._build_once(
            self.get_stage_directory(name, version, inputs), build_from_empty, label
        )

    def build_resumable_stage(
        self,
        name: str,
        version: int,
        inputs: object,
        build: Callable[[Path, Path], object],
        label: str = "",
    ) -> Path:
        """Like `build_stage`, but keep the partial results of an interrupted build.

        `build(staging_directory, scratch_directory)` receives both directories as the previous
        attempt left them. The staging directory becomes the stage, and the scratch directory is
        then removed.
        """
        return self._build_once(self.get_stage_directory(name, version, inputs), build, label)

    def _get_stage_id(self, directory: Path) -> str:
        return directory.relative_to(self.root).as_posix()

    def _build_once(
        self, directory: Path, build: Callable[[Path, Path], object], label: str
    ) -> Path:
        staging_directory = directory.with_name(f".{directory.name}.unfinished")
        scratch_directory = staging_directory.with_suffix(".scratch")
        refresh_lookups(self._locks.get_label_path(self._get_stage_id(directory)))
        with (
            handle_disk_full(self.root, _DISK_FULL_HINT),
            self._locks.lock_stage(self._get_stage_id(directory), label),
        ):
            refresh_lookups(directory)
            if not directory.is_dir():
                for work_directory in (staging_directory, scratch_directory):
                    work_directory.mkdir(parents=True, exist_ok=True)
                    remove_temporary_files(work_directory)
                build(staging_directory, scratch_directory)
                commit_path(staging_directory, directory)
            remove_path(scratch_directory)
        return directory
