"""Lists and prunes cache entries. Unrecognized files in the cache directory are ignored."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cc12m.cache.locks import LockRegistry
from cc12m.files import remove_path

_KEY_PATTERN = "[0-9a-f]{16}"
# These entries are single files, which are written without a lock or a label.
_FILE_ENTRY_PATTERNS = {
    "fingerprints": rf"{_KEY_PATTERN}\.txt",
    "meteor": rf"english-\d+-{_KEY_PATTERN}\.index",
    "search": rf"{_KEY_PATTERN}\.safetensors",
}
_UNFINISHED_SUFFIX_PATTERN = r"\.unfinished|\.scratch|\.pruned|\.[0-9a-f]{8}\.partial"
# No lock guards a `.partial` file, so it counts as in use until it is this old.
_PARTIAL_FILE_TIMEOUT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class CacheEntry:
    """The finished directory of a stage, or all its unfinished work."""

    name: str
    key: str
    finished: bool
    label: str
    size_bytes: int
    last_used: float
    """The Unix time of the last use or write."""
    in_use: bool
    paths: tuple[Path, ...]

    @property
    def stage(self) -> str:
        """The stage's id, `NAME/KEY`."""
        return f"{self.name}/{self.key}"


def list_entries(root: Path) -> list[CacheEntry]:
    """Return the entries of the cache at `root`, sorted by name and then by last use."""
    locks = LockRegistry(root)
    stages_in_use = locks.get_stages_in_use()
    entries = []
    for (name, key, finished), paths in _group_paths(root, locks).items():
        stage_id = f"{name}/{key}"
        with suppress(FileNotFoundError):  # A run renamed it after it was listed.
            stats = [stat for path in paths for stat in _iter_stats(path)]
            last_used, label = max(stat.st_mtime for stat in stats), ""
            is_being_written = (
                any(path.suffix == ".partial" for path in paths)
                and time.time() - last_used < _PARTIAL_FILE_TIMEOUT_SECONDS
            )
            if (label_path := locks.get_label_path(stage_id)).exists():
                last_used = max(last_used, label_path.stat().st_mtime)
                label = label_path.read_text("utf-8")
            size_bytes = sum(stat.st_size for stat in stats)
            in_use = stage_id in stages_in_use or is_being_written
            entries.append(
                CacheEntry(name, key, finished, label, size_bytes, last_used, in_use, tuple(paths))
            )
    return sorted(entries, key=lambda entry: (entry.name, entry.last_used))


def prune_entry(root: Path, entry: CacheEntry) -> bool:
    """Remove `entry` unless a run is using it, and return whether it was removed."""
    if entry.in_use:
        return False
    with LockRegistry(root).try_lock_unused_stage(entry.stage) as is_unused:
        if not is_unused:
            return False
        pruned_path = root / entry.name / f".{entry.key}.pruned"
        for path in entry.paths:
            remove_path(pruned_path)
            if path.exists():
                # Renamed first, so that an interrupted removal leaves nothing that looks valid.
                remove_path(path.rename(pruned_path))
    return True


def _group_paths(root: Path, locks: LockRegistry) -> dict[tuple[str, str, bool], list[Path]]:
    """Group the cache's paths by `(name, key, finished)`."""
    groups: dict[tuple[str, str, bool], list[Path]] = {}
    for name in {*_FILE_ENTRY_PATTERNS, *locks.list_stage_names()}:
        is_file_entry = name in _FILE_ENTRY_PATTERNS
        key_pattern = _FILE_ENTRY_PATTERNS.get(name, _KEY_PATTERN)
        pattern = rf"({key_pattern})|\.({key_pattern})(?:{_UNFINISHED_SUFFIX_PATTERN})"
        # Sorted, so that `.scratch` is pruned before `.unfinished`, whose progress it records.
        for path in sorted((root / name).glob("*")):
            match = re.fullmatch(pattern, path.name)
            if not match or path.is_symlink() or path.is_dir() == is_file_entry:
                continue
            finished_key, unfinished_key = match.groups()
            if unfinished_key:
                groups.setdefault((name, unfinished_key, False), []).append(path)
            elif is_file_entry or locks.get_label_path(f"{name}/{finished_key}").exists():
                finished = name != "shards"  # Shards are intermediate files of a feature store.
                groups.setdefault((name, finished_key, finished), []).append(path)
    return groups


def _iter_stats(path: Path) -> Iterator[os.stat_result]:
    """Yield the `lstat` of `path` and of everything under it."""
    yield path.lstat()
    for parent, subdirectories, file_names in os.walk(path):
        for name in (*subdirectories, *file_names):
            with suppress(FileNotFoundError):
                yield Path(parent, name).lstat()
