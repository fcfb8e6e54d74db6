"""Reads JSON Lines with Python's `json`. Arrow parses the blocks that have only regular rows."""

import codecs
import json
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from cc12m.data.formats.reader import ArrowRows, Reader, Row
from cc12m.data.formats.text.text_file import NOT_UTF8_PROBLEM, TextFile
from cc12m.files import decode_json

if TYPE_CHECKING:
    import pyarrow as pa


class JsonLinesReader(Reader):
    """Streams a file that has one JSON object on each line."""

    def __init__(self, file: TextFile) -> None:
        self.path, self._file = file.path, file
        self.row_count = file.line_count
        self.head = self._build_head(self.iter_rows(()))

    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield a row with all fields for each non-empty line."""
        for block, line_number in self._iter_numbered_blocks():
            yield from _parse_lines(block, line_number)

    def iter_batches(self, schema: "pa.Schema") -> Iterator[list[Row] | ArrowRows]:
        """Yield a batch for each block of lines."""
        for block, line_number in self._iter_numbered_blocks():
            arrow_rows = _parse_with_arrow(block, line_number, schema)
            yield arrow_rows or list(_parse_lines(block, line_number))

    def read_schema(self) -> "pa.Schema":
        """Infer the type of every field. A field may appear or change type on any line."""
        from cc12m.data.arrow_columns import infer_schema

        return infer_schema(self.iter_rows(()))

    def _iter_numbered_blocks(self) -> Iterator[tuple[bytes, int]]:
        line_number = 1
        for block in self._file.iter_blocks():
            yield block, line_number
            line_number += len(block) - len(block.replace(b"\n", b""))  # Faster than `count`.


def _parse_lines(block: bytes, first_line_number: int) -> Iterator[Row]:
    for line_number, line in enumerate(block.split(b"\n"), start=first_line_number):
        if content := line.removeprefix(codecs.BOM_UTF8).strip():
            yield _parse_line(content, f"line {line_number}")


def _parse_line(line: bytes, location: str) -> Row:
    try:
        record = decode_json(line.decode())
    except UnicodeError:
        return Row(location, {}, NOT_UTF8_PROBLEM)
    except json.JSONDecodeError as error:
        return Row(location, {}, f"not valid JSON ({error.msg})")
    except ValueError as error:
        return Row(location, {}, str(error))
    if not isinstance(record, dict):
        return Row(location, {}, "not a JSON object")
    return Row(location, record)


def _parse_with_arrow(block: bytes, line_number: int, schema: "pa.Schema") -> ArrowRows | None:
    """Parse `block`, or return None unless each line is one object that fits `schema`."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.json

    content = np.frombuffer(block, np.uint8)
    line_ends = np.flatnonzero(content == ord("\n"))
    line_count = len(line_ends)
    if not block.startswith(b"{") or (content[line_ends[:-1] + 1] != ord("{")).any():
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    # Arrow reads a missing field as null, which would hide that a row has no caption field.
    lacks_caption = table[schema.names[0]].null_count > 0
    if len(table) != line_count or lacks_caption:
        return None
    return ArrowRows("line", line_number + np.arange(line_count), table)
