"""The row type and the interface that the readers of all formats share.

Readers import Arrow only when they use it, because the import takes longer than scoring.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cc12m.data.chunking import iter_chunks
from cc12m.data.column_names import NO_COLUMNS
from cc12m.data.dataset import ImageId
from cc12m.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

FORMATS_HINT = "Give a table, shards, captioned images or HTML pages, as docs/formats.md describes"
HEAD_ROWS = 100
IMAGE_BATCH_ROWS = 256
TEXT_BATCH_ROWS = 1 << 13


class Row(NamedTuple):
    """One row of any input."""

    location: str
    """The row's position for messages, such as `line 7` or `sample 000000007`."""
    cells: dict[str, Any]
    """The values, under the input's column names."""
    problem: str | None = None
    """The reason that the row is unusable, or None."""


class ArrowRows(NamedTuple):
    """Consecutive rows as an Arrow table. The location of each is `unit` and its number."""

    unit: str
    numbers: Any
    table: "pa.Table"
    problems: "pa.Array | None" = None
    """The `problem` of each row. None if every row is valid."""


class Reader(ABC):
    """Reads one file or directory. Constructors raise `DataError` if it is unreadable."""

    path: Path
    row_count: int
    """An estimate of the number of rows."""
    head: dict[str, list[Any]]
    """The first cells of each column, from which the columns' roles are detected."""
    default_columns = NO_COLUMNS
    """The columns that the format itself defines."""
    is_table = True
    """False for shards, image directories and pages, in which incomplete rows are normal."""
    has_column_names = True
    """False if the input has no columns, so that the reader chooses their names."""
    split_column: str | None = None
    """The column that names each row's split, in a format that defines splits."""
    listed_ids: Sequence[ImageId] = ()
    """The images that a COCO file lists, including those without a row."""

    @abstractmethod
    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield every row. Columns that are not in `names` may be omitted."""

    def iter_batches(self, schema: "pa.Schema") -> Iterator[list[Row] | ArrowRows]:
        """Yield the same rows as `iter_rows`, in batches.

        Args:
            schema: The required columns and their likely types. The caption column is first.
        """
        return iter_chunks(self.iter_rows(schema.names), TEXT_BATCH_ROWS, lambda row: 0)

    def read_schema(self) -> "pa.Schema":
        """Return the name and type of every column. This may read the whole input."""
        import pyarrow as pa

        return pa.schema(dict.fromkeys(self.head, pa.string()))

    def _build_head(self, rows: Iterable[Row]) -> dict[str, list[Any]]:
        """Return the columns of the first rows. Raises `DataError` if none of them has cells."""
        first_rows = list(itertools.islice(rows, HEAD_ROWS))
        if not first_rows:
            raise DataError(self.path, "there are no captions", FORMATS_HINT)
        names = dict.fromkeys(name for row in first_rows for name in row.cells)
        if not names:
            location, _, problem = first_rows[0]
            raise DataError(self.path, problem or "the row is empty", FORMATS_HINT, location)
        return {name: [row.cells.get(name) for row in first_rows] for name in names}
