"""Opens any input as rows with resolved columns. Every command reads its inputs through this."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.dataset import read_sample_file_if_exists
from cc12m.data.formats.cells import extract_captions
from cc12m.data.formats.columns import CaptionRole, ColumnResolver
from cc12m.data.formats.discovery import discover_inputs, open_reader
from cc12m.data.formats.reader import Row


class InputTable:
    """One table, shard, image directory or set of pages, and the roles of its columns.

    Args:
        path: A result of `discover_inputs`.
        requested: The columns that the user named.
        role: Which captions to read from a table that has both references and predictions.

    Attributes:
        directory: The directory that image paths are relative to.
        caption_columns: One column, or a series such as `caption_1`, `caption_2`.
        image_columns: Maps `image` (encoded), `image_path` and `url` to the columns that exist.

    Raises:
        DataError: The input is unreadable, or a column is missing or ambiguous.
    """

    def __init__(self, path: Path, requested: ColumnNames, role: CaptionRole = "caption") -> None:
        self.path = path
        self.directory = path if path.is_dir() else path.parent
        self.reader = open_reader(path, requested)
        self.resolver = ColumnResolver(self.reader, requested)
        self.caption_columns = self.resolver.find_captions(role)
        self.image_columns = self.resolver.find_images(self.caption_columns)
        self.requested_id_column = (
            requested.id_column if requested.id_column in self.reader.head else None
        )

    @cached_property
    def id_column(self) -> str | None:
        """The column of image ids, if any. Raises `DataError` if there are two candidates."""
        columns = self.image_columns
        return self.resolver.find_id(columns.get("image_path", columns.get("url")))

    def get_column_names(self, include_id: bool) -> ColumnNames:
        """Return the columns that are read, for reports. Only a table has any.

        Args:
            include_id: Whether the caller reads ids. A requested id column is always included.
        """
        if not self.reader.has_column_names:
            return NO_COLUMNS
        id_column = self.id_column if include_id else self.requested_id_column
        roles = [role for role in ("image", "image_path", "url") if role in self.image_columns]
        image_column = self.image_columns[roles[0]] if roles else None
        return ColumnNames(id_column, image_column, ",".join(self.caption_columns))

    def iter_rows(self, *extra_columns: str | None) -> Iterator[Row]:
        """Yield every row, with at least its captions and the `extra_columns` that exist."""
        names = dict.fromkeys([*self.caption_columns, *extra_columns])
        return self.reader.iter_rows([name for name in self.reader.head if name in names])

    def get_captions(self, cells: Mapping[str, Any]) -> list[str]:
        """Return a row's captions, without the unused columns of a series.

        Raises:
            ValueError: A cell is not a caption. The message describes its value.
        """
        if len(self.caption_columns) == 1:
            return extract_captions(cells.get(self.caption_columns[0]))
        values = (cells.get(name) for name in self.caption_columns)
        return [text for value in values if value for text in extract_captions(value)]

    def get_split(self, cells: Mapping[str, Any]) -> str | None:
        """Return a row's split in a Karpathy file, and otherwise None."""
        if self.reader.split_column is None or not cells.get(self.reader.split_column):
            return None
        split = str(cells[self.reader.split_column]).strip().lower()
        return "train" if split == "restval" else split

    @cached_property
    def corpus_split(self) -> str | None:
        """The only split that belongs to a corpus: `train` if there is one, or else the first."""
        if self.reader.split_column is None:
            return None
        splits = [self.get_split(row.cells) for row in self.iter_rows()]
        return next((split for split in ("train", "test") if split in splits), splits[0])

    def read_image_cell(self, cell: bytes | dict[str, Any] | None) -> bytes | None:
        """Return an embedded image. A Hugging Face cell has either `bytes` or only a `path`."""
        if not isinstance(cell, dict):
            return cell
        if cell["bytes"] is None and cell.get("path"):
            return read_sample_file_if_exists(self.path.parent / cell["path"])
        content: bytes | None = cell["bytes"]
        return content


def open_tables(
    location: Path, requested: ColumnNames, role: CaptionRole = "caption"
) -> list[InputTable]:
    """Open every input at a file, directory, glob or brace range, as `InputTable` does."""
    return [InputTable(path, requested, role) for path in discover_inputs(location)]
