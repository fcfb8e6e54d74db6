"""Splits the input into shards, and reads them with one schema."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.curation.rules.batch import PairBatch, format_row_location
from cc12m.data.images import CorruptImageError, load_image, name_sample_on_error, open_image
from cc12m.data.pairs import PairFile
from cc12m.errors import DataError, UserError

MAX_SHARD_ROWS = 50_000
MAX_SHARD_IMAGES = 10_000

BASE_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "file": pa.dictionary(pa.int8(), pa.string()),
        "place": pa.string(),
        "problem": pa.string(),
        "caption": pa.string(),
        "url": pa.string(),
        "image_path": pa.string(),
        "width": pa.int64(),
        "height": pa.int64(),
        "format": pa.string(),
        "sample": pa.string(),
        "image": pa.binary(),
    }
)
_OUTPUT_NAMES = {
    "sample": "sample",
    "url": "url",
    "image_path": "image_path",
    "caption": "caption",
    "width": "original_width",  # img2dataset's name for the size before resizing.
    "height": "original_height",
}
_IMAGE_METADATA_SCHEMA = pa.schema(
    [BASE_SCHEMA.field(name) for name in ("problem", "width", "height", "format")]
)


@dataclass(frozen=True)
class InputShard:
    """One unit of work: a whole file, or a chunk of a large one.

    Attributes:
        index: The shard's position among all shards.
        file: The input that it comes from.
        fingerprint: Changes when `file` or one of its images does.
        chunk_index: The shard's position within `file`.
        rows: The rows of a chunk. None for a whole file, which the worker reads itself.
    """

    index: int
    file: PairFile
    fingerprint: str
    chunk_index: int = 0
    rows: pa.RecordBatch | None = None

    @property
    def cache_key(self) -> list[object]:
        """The values that identify this shard's content across runs."""
        row_count = None if self.rows is None else len(self.rows)
        path = ascii(str(self.file.path))
        columns = self.file.columns.to_dict()
        return [path, self.fingerprint, columns, self.index, self.chunk_index, row_count]

    def __str__(self) -> str:
        if self.rows is None:
            return str(self.file.path)
        return f"{self.file.path}, from {self.rows['place'][0]}"


def iter_shards(files: Sequence[PairFile], read_extra_columns: bool) -> Iterator[InputShard]:
    """Yield the shards of `files`. They do not depend on the worker count, so the output does not.

    Args:
        files: The inputs, in order.
        read_extra_columns: Whether chunks include the columns that are not in `BASE_SCHEMA`.
    """
    shard_indices = itertools.count()
    for file in files:
        download_log = file.path.absolute().with_suffix(".parquet")  # Written by img2dataset.
        contents = sorted(file.path.rglob("*")) if file.path.is_dir() else file.iter_image_paths()
        paths = itertools.chain([file.path, download_log], contents)
        fingerprint = compute_fingerprint(filter(Path.is_file, paths))
        max_rows = MAX_SHARD_IMAGES if file.has_images else MAX_SHARD_ROWS
        if file.has_embedded_images or file.row_count <= max_rows:
            yield InputShard(next(shard_indices), file, fingerprint)
            continue
        chunks = _iter_chunks(file.batches(extra_columns=read_extra_columns), max_rows)
        for chunk_index, rows in enumerate(chunks):
            yield InputShard(next(shard_indices), file, fingerprint, chunk_index, rows)


def _iter_chunks(batches: Iterable[pa.RecordBatch], chunk_rows: int) -> Iterator[pa.RecordBatch]:
    """Regroup `batches` into chunks of `chunk_rows` rows. The last may be shorter.

    Each chunk is a copy, because pickling a slice would send its whole batch to the worker.
    """
    buffered: list[pa.RecordBatch] = []
    for batch in batches:
        while (missing_rows := chunk_rows - sum(map(len, buffered))) <= len(batch):
            yield pa.concat_batches([*buffered, batch[:missing_rows]])
            buffered, batch = [], batch[missing_rows:]
        buffered.append(batch)
    if any(map(len, buffered)):
        yield pa.concat_batches(buffered)


class InputSchema:
    """The columns of a run, unified over its input files. A column that a file lacks is null.

    Args:
        files: The inputs.
        carry: The names of extra input columns to copy to the output.

    Attributes:
        has_images: Whether the inputs have images.
        has_carried_columns: Whether `carry` names any column.
        arrow_schema: `BASE_SCHEMA` followed by the carried columns.
        output_names: Maps each column that is written for kept pairs to its name in the output.

    Raises:
        UserError: `files` is empty, only some of them have images, or a carried column is missing
            from a file or differs in type between files.
    """

    def __init__(self, files: Sequence[PairFile], carry: Sequence[str]) -> None:
        if not files:
            raise UserError("Specify at least one input.")
        self.has_images = files[0].has_images
        for file in files:
            if file.has_images != self.has_images:
                problem = f"only one of this input and {files[0].path} has images"
                raise DataError(file.path, problem, "Curate them in separate runs")
        carried_fields = [_get_carried_field(files, name) for name in dict.fromkeys(carry)]
        self.has_carried_columns = bool(carried_fields)
        self.arrow_schema = pa.schema([*BASE_SCHEMA, *carried_fields])
        available = {name for file in files for name in file.schema(extra_columns=False).names}
        if self.has_images:
            available = (available - {"image_path"}) | {"width", "height", "sample"}
        # The output has only known columns: any other, or a file name, may contain a masked name.
        self.output_names = {
            name: output_name for name, output_name in _OUTPUT_NAMES.items() if name in available
        }
        self.output_names["row"] = "row"
        self.output_names |= {field.name: field.name for field in carried_fields}

    @property
    def output_schema(self) -> pa.Schema:
        """The schema of kept.parquet."""
        names = self.output_names.items()
        return pa.schema([self.arrow_schema.field(old).with_name(new) for old, new in names])

    def read_shard(self, shard: InputShard) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `shard` with `arrow_schema`. `row` starts at 0 in each shard."""
        file_name = str(shard.file.path).encode(errors="backslashreplace").decode()
        if shard.rows is None:
            batches = shard.file.batches(images=True, extra_columns=self.has_carried_columns)
        else:
            batches = shard.file.attach_images(shard.rows)
        first_row = 0
        for batch in batches:
            row_count = len(batch)
            # `format` and `sample` are computed, so input columns with those names are ignored.
            names = [name for name in batch.schema.names if name not in ("format", "sample")]
            columns = {name: batch[name] for name in names}
            columns["row"] = pa.array(np.arange(first_row, first_row + row_count))
            columns["file"] = pa.DictionaryArray.from_arrays(
                np.zeros(row_count, np.int8), pa.array([file_name])
            )
            if self.has_images:
                rows = range(first_row, first_row + row_count)
                columns["sample"] = pa.array([f"{shard.index:05d}_{row:06d}" for row in rows])
            arrays = [
                columns[field.name] if field.name in columns else pa.nulls(row_count, field.type)
                for field in self.arrow_schema
            ]
            yield pa.record_batch(arrays, schema=self.arrow_schema)
            first_row += row_count

    def build_output_table(self, batch: PairBatch) -> pa.Table:
        """Return the pairs of `batch` with `output_schema` and their rewritten captions."""
        columns = {new: batch.get_column(old) for old, new in self.output_names.items()}
        return pa.table(columns | {"caption": batch.captions})


def _get_carried_field(files: Sequence[PairFile], name: str) -> pa.Field:
    fields = []
    for file in files:
        extra_fields = [field for field in file.schema() if field.name not in BASE_SCHEMA.names]
        extra_names = [field.name for field in extra_fields]
        if name not in extra_names:
            hint = f"The columns that --carry accepts are: {', '.join(extra_names) or 'none'}"
            raise DataError(file.path, f"no extra column is named {name!r}", hint)
        fields.append(extra_fields[extra_names.index(name)])
        actual, expected = fields[-1].type, fields[0].type
        if actual != expected:
            problem = f"column {name!r} has type {actual}, but {expected} in {files[0].path}"
            raise DataError(file.path, problem, "Use the same type in all inputs")
    return fields[0]


def add_image_metadata(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Decode each image, and fill the null values of `width`, `height`, `format` and `problem`.

    A size from the input takes precedence, because it is that of the original image.
    """
    if rows["image"].null_count == len(rows):
        return rows
    records = []
    for index, image in enumerate(rows["image"]):
        with name_sample_on_error(format_row_location(rows, index)):
            records.append(_read_image_metadata(image.as_py()) if image.is_valid else {})
    metadata = pa.RecordBatch.from_pylist(records, _IMAGE_METADATA_SCHEMA)
    for name in _IMAGE_METADATA_SCHEMA.names:
        column_index = rows.schema.get_field_index(name)
        rows = rows.set_column(column_index, name, pc.coalesce(rows[name], metadata[name]))
    return rows


def _read_image_metadata(content: bytes) -> dict[str, object]:
    try:
        load_image(content, min_size=1)
    except CorruptImageError as error:
        return {"problem": f"corrupt image ({error})"}
    image = open_image(content)
    extension = str(image.format).lower().replace("jpeg", "jpg")
    return {"width": image.width, "height": image.height, "format": extension}
