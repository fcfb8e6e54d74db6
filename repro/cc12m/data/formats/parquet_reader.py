"""Reads Parquet files, including those of Hugging Face and img2dataset that embed images."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from cc12m.data.chunking import MAX_CHUNK_BYTES
from cc12m.data.formats.reader import HEAD_ROWS, IMAGE_BATCH_ROWS, ArrowRows, Reader, Row
from cc12m.errors import DataError

_BATCH_ROWS = 1 << 15


class ParquetReader(Reader):
    """Reads only the requested columns. In `head`, binary cells are empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_file() as file:
            self._schema = file.schema_arrow.remove_metadata()
            self.row_count = file.metadata.num_rows
            self.head = {f.name: [b""] if _is_binary_type(f.type) else [] for f in self._schema}
            text_columns = [name for name, cells in self.head.items() if not cells]
            if first_batch := next(file.iter_batches(HEAD_ROWS, columns=text_columns), None):
                first_batch.validate(full=True)
                self.head |= first_batch.to_pydict()

    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield every row, with the columns `names`."""
        for rows in self.iter_batches(pa.schema(map(self._schema.field, names))):
            for number, cells in zip(rows.numbers, rows.table.to_pylist(), strict=True):
                yield Row(f"row {number}", cells)

    def iter_batches(self, schema: pa.Schema) -> Iterator[ArrowRows]:
        """Yield the columns of `schema`, in smaller batches if they include images."""
        batch_size = _BATCH_ROWS
        if any(_is_binary_type(self._schema.field(name).type) for name in schema.names):
            rows_per_chunk = MAX_CHUNK_BYTES * self.row_count // self.path.stat().st_size
            batch_size = min(IMAGE_BATCH_ROWS, rows_per_chunk + 1)
        row_number = 1
        with self._open_file() as file:
            for batch in file.iter_batches(batch_size, columns=schema.names):
                batch.validate(full=True)
                yield ArrowRows("row", row_number + np.arange(len(batch)), pa.table(batch))
                row_number += len(batch)

    def read_schema(self) -> pa.Schema:
        """Return the schema that the file stores."""
        return self._schema

    @contextmanager
    def _open_file(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            # Without `buffer_size`, Arrow loads a whole row group, including all of its images.
            with pyarrow.parquet.ParquetFile(
                self.path, buffer_size=1 << 20, pre_buffer=False
            ) as file:
                yield file
        except (OSError, pa.ArrowException) as error:
            problem = f"cannot be read as Parquet ({str(error).strip()})"
            raise DataError(self.path, problem, "Download or write it again") from error


def _is_binary_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is binary, or a Hugging Face struct with a `bytes` field."""
    if pa.types.is_struct(data_type):
        return bool(data_type.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))
