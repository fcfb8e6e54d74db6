"""Finds records, curation funnels and corpus statistics in the paths that the user gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from cc12m.errors import DataError, UserError
from cc12m.files import parse_json, read_text
from cc12m.limits import MAX_NESTING_DEPTH, TOO_DEEP_MESSAGE
from cc12m.results import Record

_FileKind = Literal["record", "funnel", "statistics", "other"]


@dataclass(frozen=True, eq=False)
class RecordFile:
    """A record and the path that it was loaded from."""

    path: Path
    record: Record

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the record at `path`. Raises `DataError` if it is unreadable or invalid."""
        return cls(path, Record.load(path))

    @property
    def label(self) -> str:
        """The last two path components, which identify a run without exposing a home directory."""
        return f"{self.path.absolute().parent.name}/{self.path.name}"

    @cached_property
    def caveat(self) -> str:
        """The record's caveat, followed by the text of any caveat.txt in its directory."""
        path = self.path.with_name("caveat.txt")
        if not path.is_file():
            return self.record.caveat
        return " ".join([self.record.caveat, *read_text(path, "Save it as UTF-8").split()])

    def resolve_path(self, relative_path: str) -> Path:
        """Return the path of a file that the record refers to.

        Raises:
            DataError: If `relative_path` leads outside the record's directory. Otherwise an
                untrusted record could copy any local file into the site.
        """
        directory = self.path.parent.resolve()
        if "\0" in relative_path or not (
            (directory / relative_path).resolve().is_relative_to(directory)
        ):
            problem = f"the path {relative_path!r} is outside the record's directory"
            raise DataError(self.path, problem, "Keep a record's files in its directory")
        return self.path.parent / relative_path


@dataclass
class DiscoveredResults:
    """The JSON files that `discover_results` found, by kind."""

    records: list[RecordFile] = field(default_factory=list)
    funnels: list[Path] = field(default_factory=list)
    statistics: list[Path] = field(default_factory=list)
    ignored_files: list[Path] = field(default_factory=list)
    """The JSON files of any other kind."""


def discover_results(locations: Sequence[Path]) -> DiscoveredResults:
    """Find the result files in `locations`, keeping their order and dropping duplicates.

    Args:
        locations: Result files, or directories to search recursively.

    Raises:
        DataError: If a location does not exist, a JSON file does not parse, or a record is invalid.
            A file of unknown kind that is listed in `locations` counts as an invalid record.
        UserError: If there are no results.
    """
    results = DiscoveredResults()
    seen_paths = set()
    for location in locations:
        if not location.exists():
            hint = "Pass a record, or the --out directory of a command"
            raise DataError(location, "no such file or directory", hint)
        json_files = (
            _iter_json_files(location)
            if location.is_dir()
            else [(location, _detect_file_kind(location))]
        )
        for path, kind in json_files:
            real_path = path.resolve()
            if real_path in seen_paths:
                continue
            seen_paths.add(real_path)
            if kind == "funnel":
                results.funnels.append(path)
            elif kind == "statistics":
                results.statistics.append(path)
            elif kind == "record" or path == location:
                results.records.append(RecordFile.load(path))
            else:
                results.ignored_files.append(path)
    if not (results.records or results.funnels or results.statistics):
        raise UserError(
            f"There are no records in {', '.join(map(str, locations))}. "
            "Pass the --out directory of cc12m reproduce, compare, ablate, score or recall."
        )
    return results


def _iter_json_files(directory: Path, depth: int = 0) -> Iterator[tuple[Path, _FileKind]]:
    """Search recursively, skipping each record's data directory and each funnel's kept corpus."""
    if depth > MAX_NESTING_DEPTH:
        raise DataError(
            directory.parents[MAX_NESTING_DEPTH - 1],
            f"its directories are {TOO_DEEP_MESSAGE}",
            "Move it out of the results directory",
        )
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    kinds = {
        entry: _detect_file_kind(entry)
        for entry in entries
        if entry.suffix == ".json" and entry.is_file()
    }
    yield from kinds.items()
    skipped_names = {path.stem for path, kind in kinds.items() if kind == "record"}
    if "funnel" in kinds.values():
        skipped_names.add("kept")
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink() and entry.name not in skipped_names:
            yield from _iter_json_files(entry, depth + 1)


def _detect_file_kind(path: Path) -> _FileKind:
    hint = "Restore the complete file, or move it out of the results directory"
    match parse_json(read_text(path, hint), path, hint):
        case {"preset": _, "stages": _}:
            return "funnel"
        case {"corpora": _, "long_tail": _}:
            return "statistics"
        case {"format_version": _} | {"rows": _, "provenance": _}:
            return "record"
    return "other"
