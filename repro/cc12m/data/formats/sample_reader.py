"""Reads samples whose files share a stem: a shard, or images with sidecar text files."""

import itertools
import json
import tarfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cc12m.data.chunking import iter_chunks
from cc12m.data.column_names import ColumnNames
from cc12m.data.dataset import TEXT_SUFFIXES
from cc12m.data.formats import shards
from cc12m.data.formats.cells import is_image_name
from cc12m.data.formats.reader import IMAGE_BATCH_ROWS, Reader, Row
from cc12m.data.formats.shards import SampleFiles
from cc12m.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

NO_IMAGE_PROBLEM = "no image"

_FILES_INSPECTED = 30


class SampleReader(Reader):
    """Reads a tar, or a directory of images or of text files alone.

    The `metadata` column is a sample's KEY.json, or else its row in img2dataset's download log,
    which is the Parquet file beside the shard.
    """

    is_table = False
    has_column_names = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._download_log = _open_download_log(path)
        self.head = {}
        if path.is_dir():
            names = shards.list_sample_files(path)
            image_names = list(filter(is_image_name, names))
            text_names = list(itertools.filterfalse(is_image_name, names))
            samples = list(shards.iter_directory_samples(path, text_names[:_FILES_INSPECTED]))
            self.row_count = len(image_names or text_names)
            if image_names or self._download_log:
                self.head["image_path"] = image_names[:_FILES_INSPECTED]
        else:
            samples, self.row_count = _inspect_tar(path)
            self.head["image"] = [b""]
        image_column = next(iter(self.head), None)
        self.default_columns = ColumnNames("sample_id", image_column, "caption")
        rows = [self._build_row(key, files, {}) for key, files in samples]
        if self._download_log:
            self.row_count = self._download_log.row_count
            log_rows = itertools.islice(self._iter_log_rows(), _FILES_INSPECTED)
            rows += [self._build_row(key, {}, cells) for key, cells in log_rows]
        elif not any(row.cells["caption"] for row in rows):
            cause = f" ({rows[0].location}: {rows[0].problem})" if rows else ""
            hint = "Give each image a KEY.txt, add a table, or run img2dataset with --caption_col"
            raise DataError(path, f"found no captions{cause}", hint)
        self.head |= {name: cells for name, cells in self._build_head(rows).items() if any(cells)}
        self.head.setdefault("caption", [])

    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield one row for each sample, then one for each logged download that has no files."""
        log = dict(self._iter_log_rows())
        with shards.open_shard(self.path) as samples:
            for key, files in samples:
                yield self._build_row(key, files, log.pop(key, {}), "image" in names)
        for key, log_cells in log.items():
            yield self._build_row(key, {}, log_cells)

    def iter_batches(self, schema: "pa.Schema") -> Iterator[list[Row]]:
        """Yield batches whose images and text have a bounded size."""
        return iter_chunks(self.iter_rows(schema.names), IMAGE_BATCH_ROWS, _get_row_size)

    def _iter_log_rows(self) -> Iterator[tuple[str, dict[str, Any]]]:
        if self._download_log:
            for row in self._download_log.iter_rows(self._download_log.head):
                yield str(row.cells["key"]), row.cells

    def _build_row(
        self, key: str, files: SampleFiles, log_cells: dict[str, Any], read_image: bool = False
    ) -> Row:
        metadata = shards.read_sample_metadata(files) or log_cells
        extension, captions = shards.find_image_extension(files), shards.read_sample_captions(files)
        has_text_file = not files.keys().isdisjoint(shards.CAPTION_EXTENSIONS)
        if not (captions or has_text_file) and isinstance(metadata.get("caption"), str):
            captions = (metadata["caption"],)
        problem = None
        if not extension and metadata.get("status", "success") != "success":
            problem = f"not downloaded ({metadata.get('error_message')})"
        elif not captions and has_text_file:
            problem = "the caption is not UTF-8 text"
        elif not captions and "json" in files and not metadata:
            problem = "the .json file is malformed or empty"
        elif not captions:
            problem = "no caption"
        elif not extension and self.default_columns.image_column:
            problem = NO_IMAGE_PROBLEM
        # Prefer the original size: img2dataset's `width` is measured after resizing and padding.
        prefix = "original_" if "original_width" in metadata else ""
        cells = {
            "caption": list(captions),
            "url": metadata.get("url"),
            "width": metadata.get(f"{prefix}width"),
            "height": metadata.get(f"{prefix}height"),
            "key": key,
            "sample_id": key,
            "metadata": json.dumps(metadata, default=str) if metadata else None,
        }
        file = files[extension] if extension else None
        if isinstance(file, shards.DiskFileReader):
            cells["image_path"] = file.name
        elif file and read_image:
            cells["image"] = file()
        if self.path.suffix == ".tar" or self.path.name.isdigit():  # Keys repeat across shards.
            cells["sample_id"] = f"{self.path.name}/{key}"
        return Row(f"sample {key}", cells, problem)


def _inspect_tar(path: Path) -> tuple[list[tuple[str, SampleFiles]], int]:
    """Return the text files of the first samples, and an estimate of the number of samples."""
    shards.check_tar(path)
    texts: dict[str, Callable[[], bytes]] = {}
    # A corrupt member is reported when the shard is read.
    with tarfile.open(path, "r:") as tar, suppress(tarfile.TarError):
        members = (m for m in tar if m.isfile() and m.name.lower().endswith(TEXT_SUFFIXES))
        for member in itertools.islice(members, _FILES_INSPECTED):
            texts[member.name] = partial(bytes, shards.read_member(tar, member))
    fraction_read = tar.offset / path.stat().st_size if len(texts) == _FILES_INSPECTED else 1
    samples = list(shards.group_by_sample(texts.items()))
    return samples, round(len(samples) / fraction_read)


def _open_download_log(shard: Path) -> Reader | None:
    path = shard.absolute().with_suffix(".parquet")
    if not path.is_file():
        return None
    from cc12m.data.formats.parquet_reader import ParquetReader

    reader = ParquetReader(path)
    return reader if {"key", "status"} <= reader.head.keys() else None


def _get_row_size(row: Row) -> int:
    values = [row.cells.get("image"), row.cells["metadata"], *row.cells["caption"]]
    return sum(len(value) for value in values if value)
