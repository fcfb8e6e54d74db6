"""Opens a user's corpus of images and captions as a `Dataset`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.captioned_images import CaptionedImageDataset
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.dataset import Dataset, ImageId, Sample
from cc12m.data.formats.caption_files import ReferenceSet, group_references
from cc12m.data.formats.columns import check_no_columns_requested
from cc12m.data.formats.discovery import discover_inputs, get_relative_names, is_shard
from cc12m.data.formats.reader import FORMATS_HINT
from cc12m.data.sharded_dataset import ShardedDataset
from cc12m.data.table import InputTable
from cc12m.errors import DataError
from cc12m.files import compute_digest
from cc12m.progress import print_notice

_DOWNLOAD_HINT = "Download them with img2dataset, and give its output"


def open_corpus(path: Path | str, columns: ColumnNames = NO_COLUMNS) -> Dataset:
    """Open a corpus in any format that docs/formats.md lists.

    Args:
        path: A file, directory, glob or brace range.
        columns: The columns to read from a table. Unspecified columns are detected.

    Returns:
        An iterable of `Sample`s, each with an `id`, an encoded `image` and its `captions`.

    Raises:
        DataError: `path` does not exist, or its contents are malformed or ambiguous.
    """
    path = Path(path)
    inputs = discover_inputs(path)
    if all(map(is_shard, inputs)) and not (path.is_dir() and inputs == [path]):
        check_no_columns_requested(path, columns)
        return ShardedDataset(path, shards=inputs)
    tables = [InputTable(file, columns) for file in inputs]
    if all("image" in table.image_columns for table in tables):
        return _EmbeddedImageDataset(path, tables)
    datasets = list(map(_open_image_files, tables))
    return datasets[0] if len(datasets) == 1 else _ConcatenatedDataset(path, datasets)


def get_columns(dataset: Dataset) -> ColumnNames:
    """Return the columns that `dataset` was read from. Other formats than tables give none."""
    return getattr(dataset, "columns", NO_COLUMNS)


def check_not_url_list(path: Path, references: ReferenceSet) -> None:
    """Raise `DataError` if the file at `path` identifies its images only by URL."""
    if references.is_url_list and not references.file_names:
        raise DataError(path, "this file lists URLs, not images on disk", _DOWNLOAD_HINT)


def _open_image_files(table: InputTable) -> CaptionedImageDataset:
    references = _read_table(table) if table.reader.is_table else _read_local_images(table)
    return CaptionedImageDataset(table.path, references, table.directory)


def _read_table(table: InputTable) -> ReferenceSet:
    if table.id_column is None:
        raise table.resolver.make_missing_error("image column", "image")
    reference_sets = group_references([table], table.id_column)
    references = next(r for r in reference_sets if r.split == table.corpus_split)
    check_not_url_list(table.path, references)
    if count := references.flagged_caption_count:
        print_notice(f"note: {table.path}: skipped {count:,} precanned or rejected captions.")
    return references


def _read_local_images(table: InputTable) -> ReferenceSet:
    """Return the captions of the image files from sidecar text files or HTML pages."""
    captions: dict[ImageId, list[str]] = {}
    skipped_count = 0
    for _, cells, problem in table.iter_rows():
        if name := cells.get("image_path"):
            captions[name] = [] if problem else table.get_captions(cells)
        else:
            skipped_count += 1
    if not captions:
        hint = _DOWNLOAD_HINT if "page" in table.reader.head else FORMATS_HINT
        raise DataError(table.path, "found no images on disk", hint)
    if skipped_count:
        print_notice(f"note: {table.path}: skipped {skipped_count:,} rows without a local image.")
    return ReferenceSet(captions)


class _ConcatenatedDataset:
    """Several tables of image paths. Two tables in a directory must not caption the same image."""

    def __init__(self, path: Path, datasets: Sequence[CaptionedImageDataset]) -> None:
        self.path, self.columns = path, datasets[0].columns
        names = get_relative_names([dataset.path for dataset in datasets])
        self._datasets = dict(zip(names, datasets, strict=True))
        self.fingerprint = compute_digest([dataset.fingerprint for dataset in datasets])
        self.sample_count = sum(dataset.sample_count for dataset in datasets)
        table_by_image: dict[Path, str] = {}
        for name, dataset in self._datasets.items():
            for file in filter(None, dataset.files.values()):
                if path.is_dir() and table_by_image.setdefault(file, name) != name:
                    problem = f"both {table_by_image[file]} and {name} describe {file.name}"
                    raise DataError(path, problem, "Give one of them, or a glob to read both")

    def __iter__(self) -> Iterator[Sample]:
        for name, dataset in self._datasets.items():
            yield from (replace(sample, id=f"{name}, {sample.id}") for sample in dataset)


class _EmbeddedImageDataset:
    """Parquet files that contain the encoded images, as Hugging Face and img2dataset write."""

    def __init__(self, path: Path, tables: Sequence[InputTable]) -> None:
        self.path, self.columns = path, tables[0].get_column_names(include_id=False)
        paths = [table.path for table in tables]
        self._tables = dict(zip(get_relative_names(paths), tables, strict=True))
        self.fingerprint = compute_digest([compute_fingerprint(paths), self.columns.to_dict()])
        self.sample_count = sum(table.reader.row_count for table in tables)

    def __iter__(self) -> Iterator[Sample]:
        for name, table in self._tables.items():
            image_column = table.image_columns["image"]
            for location, cells, _ in table.iter_rows(image_column):
                try:
                    captions = tuple(table.get_captions(cells))
                except ValueError:
                    captions = ()
                image = table.read_image_cell(cells.get(image_column))
                yield Sample(f"{name}, {location}", image, captions)
