"""Decides which inputs a path, glob or directory holds, and opens the reader for each format."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from braceexpand import braceexpand

from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.formats import shards
from cc12m.data.formats.cells import classify_column, is_image_name
from cc12m.data.formats.columns import ColumnResolver
from cc12m.data.formats.html_reader import PAGE_EXTENSIONS, HtmlReader
from cc12m.data.formats.reader import Reader
from cc12m.data.formats.sample_reader import SampleReader
from cc12m.data.formats.text.csv_reader import CsvReader
from cc12m.data.formats.text.json_lines_reader import JsonLinesReader
from cc12m.data.formats.text.json_reader import JsonReader
from cc12m.data.formats.text.text_file import COMPRESSION_EXTENSIONS, TextFile
from cc12m.errors import DataError
from cc12m.files import iter_relative_paths

_TABLE_EXTENSIONS = (".tsv", ".csv", ".jsonl", ".ndjson", ".parquet")
_SPREADSHEET_EXTENSIONS = (".xlsx", ".xls", ".ods", ".numbers")
# Beside a table, these are more likely notes than captions.
_FALLBACK_EXTENSIONS = (".json", ".txt", ".token", *_SPREADSHEET_EXTENSIONS)
_SPLIT_NAMES = frozenset(["train", "training", "validation", "valid", "val", "dev", "eval", "test"])
_FILES_INSPECTED = 2000
_TEXT_FILES_INSPECTED = 30
_SHARD_NUMBER_PATTERN = re.compile(r"0\d{4,}")  # As opposed to a year, for example.
_JSON_START_PATTERN = re.compile(rb'\s*(?:\{\s*"|\[\s*\{)')
_SECOND_OBJECT_PATTERN = re.compile(rb"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{")


def discover_inputs(*locations: Path) -> list[Path]:
    """Expand files, directories, globs and brace ranges into the paths that `open_reader` takes.

    Raises:
        DataError: A location does not exist, holds several splits, or is ambiguous.
    """
    paths = []
    for location in locations:
        matches = select_split(expand_pattern(location, "Check the path"))
        inputs = [path for match in matches for path in _discover_in_directory(match)]
        _check_single_split(location, inputs)
        paths += inputs
    # A glob over img2dataset's output also matches each shard's download log and statistics.
    logs = {
        path.parent / (path.stem + ending)
        for path in paths
        if path.stem.isdigit() and is_shard(path)
        for ending in (".parquet", "_stats.json")
    }
    return [path for path in paths if path not in logs]


def is_shard(path: Path) -> bool:
    """Return whether `path` is a tar, or a numbered directory as img2dataset writes."""
    if path.is_dir():
        return _SHARD_NUMBER_PATTERN.fullmatch(path.name) is not None
    return path.suffix.lower() == ".tar"


def find_shards(location: Path, validation: bool = False) -> list[Path]:
    """Return the shards at `location`. The parameters are those of `ShardedDataset`.

    Raises:
        DataError: There are none.
    """
    hint = "Put img2dataset's output or WebDataset shards (.tar) there"
    if not location.is_dir():
        return select_split(expand_pattern(location, hint), validation)
    if shards := list_shards(location, validation):
        return shards
    raise DataError(location, "this directory contains no shards", hint)


def list_shards(directory: Path, validation: bool = False) -> list[Path]:
    """Return the tars and numbered directories directly in `directory`, sorted by name.

    Args:
        validation: If there are both training and validation shards, select the latter.

    Raises:
        DataError: There are also shards that are compressed or in a subdirectory.
    """
    entries = [entry for entry in sorted(directory.iterdir()) if not entry.name.startswith(".")]
    shards = [e for e in entries if e.suffix.lower() == ".tar" or (e.name.isdigit() and e.is_dir())]
    # A tar that was unpacked in place would otherwise count twice.
    unpacked = {shard.with_suffix("") for shard in shards if shard.suffix}
    shards = [shard for shard in shards if shard not in unpacked]
    for entry in set(entries) - set(shards) - unpacked:
        if entry.name.lower().endswith((".tar.gz", ".tgz")) or any(entry.glob("*.tar")):
            hint = f"Put all shards directly in {directory}, uncompressed, or move this elsewhere"
            raise DataError(entry, "these shards would be ignored", hint)
    return select_split(shards, validation)


def select_split(paths: list[Path], validation: bool = False) -> list[Path]:
    """Return the training or the validation shards, or all `paths` if there are none of those.

    The Hugging Face copy of CC3M keeps its validation shards beside the training ones.
    """
    selected = [path for path in paths if is_validation_shard(path) == validation]
    return selected if selected else paths


def expand_pattern(location: Path, hint: str) -> list[Path]:
    """Expand a path, glob or brace range into existing paths, without duplicates.

    Raises:
        DataError: A pattern is malformed or matches nothing. `hint` ends the message.
    """
    if location.exists():
        return [location]
    try:
        patterns = braceexpand(str(location))
    except ValueError as error:
        raise DataError(location, "no such file, and its braces are unbalanced", hint) from error
    paths: list[Path] = []
    for pattern in patterns:
        matches = sorted(glob.glob(pattern))  # noqa: PTH207 (Path.glob refuses absolute patterns)
        if not matches:
            raise DataError(pattern, "no such file or directory", hint)
        paths += map(Path, matches)
    return list(dict.fromkeys(paths))


def is_validation_shard(shard: Path) -> bool:
    """Return whether the name of `shard` matches `*-validation-*`."""
    return "-validation-" in shard.name.lower()


def open_reader(path: Path, columns: ColumnNames) -> Reader:
    """Open one result of `discover_inputs`. The requested `columns` help to find a header.

    Raises:
        DataError: The input is unreadable, or in an unsupported format.
    """
    extension = _get_extension(path)
    if extension in PAGE_EXTENSIONS or (path.is_dir() and _has_only_pages(path)):
        return HtmlReader(path)
    if path.is_dir() or extension in (".tar", ".tgz"):
        return SampleReader(path)
    if extension in _SPREADSHEET_EXTENSIONS:
        raise DataError(path, "a spreadsheet cannot be read", "Save it as CSV, in UTF-8")
    if extension in (".parquet", ".pq"):
        from cc12m.data.formats.parquet_reader import ParquetReader  # This imports Arrow.

        return ParquetReader(path)
    file = TextFile(path)
    is_named_json_lines = extension in (".jsonl", ".ndjson") and file.start.lstrip()[:1] != b"["
    if is_named_json_lines or _SECOND_OBJECT_PATTERN.match(file.start):
        return JsonLinesReader(file)
    if extension in (".json", ".jsonl", ".ndjson") or _JSON_START_PATTERN.match(file.start):
        return JsonReader(file)
    user_names = [name for value in columns.to_dict().values() for name in value.split(",")]
    return CsvReader(file, user_names)


def get_relative_names(paths: Sequence[Path]) -> list[str]:
    """Return `paths` relative to the innermost directory that contains all of them."""
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return [str(path.absolute().relative_to(root)) for path in paths]


def _get_extension(path: Path) -> str:
    """Return the lower-case extension, ignoring a compression suffix such as `.gz`."""
    if path.suffix in COMPRESSION_EXTENSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


def _discover_in_directory(path: Path) -> list[Path]:
    """Return a directory's shards or tables, or else `path` itself."""
    if not path.is_dir():
        return [path]
    entries = sorted(path.glob("[!.]*"))
    kept = [entry for entry in entries if entry.name in ("kept", "kept.parquet")]
    if kept and any(entry.name.startswith(("rejected", "funnel.")) for entry in entries):
        return _discover_in_directory(kept[0])  # This is the output of `cc12m curate`.
    shard_paths = list_shards(path)
    if any(map(is_shard, shard_paths)) and not _has_other_images(entries, shard_paths):
        return shard_paths
    files = [entry for entry in entries if entry.is_file()]
    tables = [file for file in files if _get_extension(file) in _TABLE_EXTENSIONS]
    image_count = sum(map(is_image_name, _list_first_files(path)))
    sidecars = _find_sidecars(path)
    if 2 * len(sidecars) > image_count:
        if table := next(filter(_has_captions, tables), None):
            problem = f"either {table.name} or files such as {sidecars[0]} could hold the captions"
            raise DataError(path, problem, "Give the table's path, or move the table elsewhere")
        return [path]
    if len(set(map(_get_extension, tables))) > 1:
        problem = f"it contains tables in several formats ({', '.join(t.name for t in tables[:6])})"
        raise DataError(path, problem, "Give the files to read, or a glob")
    if tables:
        return tables
    others = [file for file in files if file.suffix.lower() in _FALLBACK_EXTENSIONS]
    if not image_count:  # Then a text file that is not a table holds the captions of one image.
        texts = [file for file in others if file.suffix.lower() == ".txt"]
        others = [file for file in others if file.suffix.lower() != ".txt"]
        others += filter(_is_keyed_table, texts[:_TEXT_FILES_INSPECTED])
    images = [file for file in files if is_image_name(file.name)]
    sidecar_stems = {stem for image in images for stem in (image.stem, image.name)}
    others = [file for file in others if file.stem not in sidecar_stems]
    if tables := list(filter(_has_captions, others)) or _find_nested_tables(path, image_count > 0):
        # Flickr8k has its captions twice, in Flickr8k.token.txt and Flickr8k.lemma.token.txt.
        if len(tables) > 1 and any(table.suffix.lower() == ".txt" for table in tables):
            problem = f"either {tables[0].name} or {tables[1].name} could hold the captions"
            raise DataError(path, problem, "Give one of them, or a glob to read both")
        return tables
    if others and not (sidecars or _has_only_pages(path)):
        return others[:1]  # Its reader reports what is wrong with it.
    return [path]


def _has_other_images(entries: Iterable[Path], shard_paths: Sequence[Path]) -> bool:
    """Return whether the shards are all directories, and other `entries` have images too."""
    if not all(map(Path.is_dir, shard_paths)):
        return False
    others = [entry for entry in set(entries) - set(shard_paths) if not entry.name.startswith("_")]
    names = (name for entry in others for name in [entry.name, *_list_first_files(entry)])
    return any(map(is_image_name, names))


def _list_first_files(directory: Path) -> list[str]:
    return list(itertools.islice(iter_relative_paths(directory), _FILES_INSPECTED))


def _find_sidecars(directory: Path) -> list[str]:
    """Return the name of the caption file of each of the first images that has one."""
    names = []
    for key, files in shards.iter_directory_samples(directory, _list_first_files(directory)):
        extension = next((name for name in shards.CAPTION_EXTENSIONS if name in files), "json")
        has_captions = extension != "json" or shards.read_sample_captions(files)
        if has_captions and shards.find_image_extension(files):
            names.append(f"{key}.{extension}")
    return names


def _has_only_pages(directory: Path) -> bool:
    """Return whether `directory` has HTML pages, and its first images have no sidecar files."""
    if _find_sidecars(directory):
        return False
    return any(name.lower().endswith(PAGE_EXTENSIONS) for name in iter_relative_paths(directory))


def _has_captions(table: Path) -> bool:
    try:
        ColumnResolver(open_reader(table, NO_COLUMNS), NO_COLUMNS).find_captions("caption")
    except DataError:
        return False
    return True


def _is_keyed_table(path: Path) -> bool:
    """Return whether a text file has several rows with an image name, a URL or a numeric id."""
    try:
        columns = open_reader(path, NO_COLUMNS).head.values()
    except DataError:
        return False
    return len(columns) > 1 and any(
        len(cells) > 1 and (classify_column(cells) in ("image", "url") or str(cells[0]).isdigit())
        for cells in columns
    )


def _find_nested_tables(directory: Path, has_images: bool) -> list[Path]:
    """Return an `imagefolder`'s metadata files or, without images, all nested Parquet files."""
    metadata = sorted(directory.glob("[!.]*/metadata.*"))
    tables = [file for file in metadata if file.suffix in _TABLE_EXTENSIONS]
    if tables or has_images:
        return tables
    names = list(iter_relative_paths(directory))
    if any("/rejected" in name for name in names):  # These are the pairs that `curate` dropped.
        return []
    return [directory / name for name in names if name.lower().endswith(".parquet")]


def _check_single_split(location: Path, paths: Sequence[Path]) -> None:
    names = map(str.lower, get_relative_names(paths))
    splits = {_SPLIT_NAMES.intersection(re.findall("[a-z]+", name)) for name in names}
    if len(splits) > 1 and set().union(*splits) - {"train", "training"}:
        hint = "Give one split, as its file, its directory or a glob such as train-*.parquet"
        raise DataError(location, "the files belong to several splits", hint)
