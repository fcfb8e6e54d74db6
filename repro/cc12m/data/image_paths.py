"""Matches a table's image names to files, by one rule for the whole table."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from cc12m.data.dataset import is_file
from cc12m.data.formats.cells import is_image_name, remove_id_suffix
from cc12m.errors import DataError
from cc12m.files import iter_relative_paths

AMBIGUOUS_NAME_HINT = "Give each image's path relative to this file"

_SEARCH_DEPTH = 3
_NAMES_INSPECTED = 100
_COCO_STEM_PATTERN = re.compile(r"(?:coco_[a-z]+\d+_)?(\d{12})")
_ROOT = "."  # Stands for the directory itself. No normalized path has this component.


class _MatchRule(NamedTuple):
    """How a name may differ from a file's relative path, besides in letter case."""

    ignore_directory: bool
    """Whether one path may have leading directories that the other lacks."""
    ignore_extension: bool


_RULES_BY_STRICTNESS = [
    _MatchRule(ignore_directory=False, ignore_extension=False),
    _MatchRule(ignore_directory=False, ignore_extension=True),
    _MatchRule(ignore_directory=True, ignore_extension=False),
    _MatchRule(ignore_directory=True, ignore_extension=True),
]


def iter_image_files(directory: Path, max_depth: int | None = None) -> Iterator[Path]:
    """Yield the images under `directory` in name order, skipping hidden files and directories.

    Args:
        max_depth: How many levels of subdirectories to search. None searches all.
    """
    relative_paths = iter_relative_paths(directory, max_depth)
    return (directory / name for name in relative_paths if is_image_name(name))


class ImagePathResolver:
    """Locates images by the strictest rule that finds at least half of a table's first names.

    Args:
        directory: The directory that names are relative to. If it is the table's directory and
            has none of them, they may be relative to the working directory, as in open_clip.
        names: The table's first image names.
        table_path: The file that has the names.
    """

    def __init__(self, directory: Path, names: Sequence[str], table_path: Path) -> None:
        self._table_path = table_path
        self._first_names = list(dict.fromkeys(names))[:_NAMES_INSPECTED]
        self.directory = directory
        if (
            directory.resolve() == table_path.parent.resolve()
            and not self._count_exact_matches(directory)
            and self._count_exact_matches(Path.cwd())
        ):
            self.directory = Path.cwd()
        self.has_exact_matches = self._count_exact_matches(self.directory) > 0

    def resolve(self, name: str) -> Path | None:
        """Return the file that `name` refers to, or None. Several matches raise `DataError`."""
        name = remove_id_suffix(name.strip())
        if is_file(self.directory / name):
            return self.directory / name
        matches = self._find_matches(name, self._rule)
        if len(matches) > 1:
            problem = f"{name!r} could be {matches[0]} or {matches[1]}"
            raise DataError(self._table_path, problem, AMBIGUOUS_NAME_HINT)
        return matches[0] if matches else None

    def has_matches(self) -> bool:
        """Return whether any of the table's first names refers to a file."""
        return self.has_exact_matches or any(map(self.resolve, self._first_names))

    def matches_most_names(self) -> bool:
        """Return whether over half of the table's first names refer to a file."""
        return 2 * self._count_matches(self._rule) > len(self._first_names)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the index, which would be copied to a worker with every chunk of the table."""
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def _count_exact_matches(self, directory: Path) -> int:
        return sum(is_file(directory / remove_id_suffix(n.strip())) for n in self._first_names)

    def _count_matches(self, rule: _MatchRule) -> int:
        return sum(bool(self._find_matches(name, rule)) for name in self._first_names)

    @cached_property
    def _rule(self) -> _MatchRule:
        half = len(self._first_names) / 2
        if self._count_exact_matches(self.directory) >= half:
            return _RULES_BY_STRICTNESS[0]
        return max(_RULES_BY_STRICTNESS, key=lambda rule: min(self._count_matches(rule), half))

    def _find_matches(self, name: str, rule: _MatchRule) -> list[Path]:
        name = remove_id_suffix(name.strip()).removeprefix(f"{self.directory}/")
        parts = _split_path(name)
        keys = [(_ROOT, *parts)]
        if rule.ignore_directory:
            # `name` may lack the file's directories, or have those of another machine.
            keys = [parts, *((_ROOT, *parts[start:]) for start in range(1, len(parts)))]
        matches = [file for key in keys for file in self._index.get(key, ())]
        same_extension = [file for file in matches if name.lower().endswith(file.suffix.lower())]
        return matches if rule.ignore_extension and not same_extension else same_extension

    @cached_property
    def _index(self) -> dict[tuple[str, ...], list[Path]]:
        """The image files, by every suffix of `_ROOT` and their normalized relative path."""
        index = defaultdict(list)
        for file in iter_image_files(self.directory, _SEARCH_DEPTH):
            *parents, stem = _ROOT, *_split_path(str(file.relative_to(self.directory)))
            names = {stem}
            if coco_match := _COCO_STEM_PATTERN.fullmatch(stem):
                names.add(str(int(coco_match[1])))
            for name, start in itertools.product(names, range(len(parents) + 1)):
                index[(*parents[start:], name)].append(file)
        return index


def may_name_same_file(first: str, second: str) -> bool:
    """Return whether one normalized path ends with the other, as `a.jpg` and `photos/A.JPG` do."""
    parts = zip(reversed(_split_path(first)), reversed(_split_path(second)), strict=False)
    return all(first_part == second_part for first_part, second_part in parts)


def _split_path(name: str) -> tuple[str, ...]:
    """Split a POSIX or Windows path into lower-case components, without the image extension."""
    # macOS stores file names in NFD, whereas tables are usually in NFC.
    path = PureWindowsPath(unicodedata.normalize("NFC", name.strip().lower()))
    if is_image_name(path.name):
        path = path.with_suffix("")
    return path.parts
