"""Reads CSV and TSV with Python's `csv`. For batches, Arrow parses the regular lines."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from cc12m.data.formats.cells import classify_cell
from cc12m.data.formats.columns import CAPTION_NAMES, find_column
from cc12m.data.formats.reader import HEAD_ROWS, ArrowRows, Reader, Row
from cc12m.data.formats.text.csv_dialect import detect_dialect
from cc12m.data.formats.text.text_file import NOT_UTF8_PROBLEM, UTF8_HINT, TextFile
from cc12m.errors import DataError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

_LINES_INSPECTED = 200
_UNDECODED_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
_MISSING_PIPE_PATTERN = re.compile(r"\s*(\d+)\s+(.*)")


class CsvReader(Reader):
    """Reads delimited text. Every cell is a string.

    Args:
        file: The text.
        user_names: Column names that the user gave, which help to find the header.
    """

    def __init__(self, file: TextFile, user_names: Collection[str]) -> None:
        self.path, self._file = file.path, file
        self.row_count = file.line_count
        if file.start[:100].count(b"\0") > 3:  # UTF-16 and archives have many NUL bytes.
            raise DataError(self.path, NOT_UTF8_PROBLEM, f"{UTF8_HINT}, and unpack any archive")
        lines = [
            line.decode(errors="replace") for line in file.start.splitlines()[:_LINES_INSPECTED]
        ]
        self._dialect = detect_dialect(self.path, lines, user_names)
        # Arrow either unquotes all cells or none, and the other lines take the slower path.
        self._arrow_unquotes = self._dialect.is_quoted or _has_mostly_writer_quotes(file.start)
        names = self._dialect.names
        # Only a caption that is last, or is one of two columns, can absorb unquoted separators.
        caption_column = find_column(names if len(names) == 2 else names[-1:], CAPTION_NAMES)
        self._caption_index = names.index(caption_column) if caption_column else None
        self._url_column = find_column(names, ["url", "imageurl"])
        first_rows = list(itertools.islice(self.iter_rows(names), HEAD_ROWS))
        self.head = {name: [row.cells.get(name) for row in first_rows] for name in names}

    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield every row with all of its columns, stripped of white space."""
        blocks, line_number = self._iter_data_blocks(), self._dialect.header_line_count + 1
        for block in blocks:
            lines = _decode_lines(block)
            for _, _, row in self._parse_rows(lines, range(len(lines)), blocks, line_number):
                if row:
                    yield row
            line_number += len(lines)

    def iter_batches(self, schema: "pa.Schema") -> Iterator[ArrowRows]:
        """Yield every row with all of its columns, regardless of `schema`."""
        import numpy as np
        import pyarrow as pa

        blocks, line_number = self._iter_data_blocks(), self._dialect.header_line_count + 1
        for block in blocks:
            is_regular = self._find_regular_lines(block)
            if is_regular.all():
                numbers = line_number + np.arange(len(is_regular))
                yield ArrowRows("line", numbers, self._parse_with_arrow(block))
                line_number += len(is_regular)
                continue
            lines, rows = _decode_lines(block), {}
            irregular_indices = np.flatnonzero(~is_regular).tolist()
            for start, end, row in self._parse_rows(lines, irregular_indices, blocks, line_number):
                is_regular[start:end] = False
                if row:
                    rows[start] = row
            regular_lines = itertools.compress(lines, is_regular.tolist())
            table = self._parse_with_arrow("\n".join([*regular_lines, "\n"]).encode())
            other_table = pa.Table.from_pylist([row.cells for row in rows.values()], table.schema)
            problems = [None] * len(table) + [row.problem for row in rows.values()]
            indices = np.concatenate([np.flatnonzero(is_regular), np.array(list(rows), int)])
            order = np.argsort(indices, kind="stable")
            table = pa.concat_tables([table, other_table]).take(order)
            numbers = line_number + indices[order]
            yield ArrowRows("line", numbers, table, pa.array(problems, pa.string()).take(order))
            line_number += len(lines)

    def _iter_data_blocks(self) -> Iterator[bytes]:
        """Yield the file's blocks without the title and header lines."""
        remaining_count = self._dialect.header_line_count
        for block in self._file.iter_blocks():
            *skipped_lines, data = block.split(b"\n", remaining_count)
            remaining_count -= len(skipped_lines)
            if data:
                yield data

    def _parse_rows(
        self, lines: list[str], indices: Iterable[int], blocks: Iterator[bytes], line_number: int
    ) -> Iterator[tuple[int, int, Row | None]]:
        """Parse the rows that start at `indices`, and yield each with the range of its lines.

        If a quoted cell continues in the next of `blocks`, that is appended to `lines` and parsed
        too. `line_number` is that of `lines[0]`.
        """
        end = 0
        for index in itertools.chain(indices, itertools.count(len(lines))):
            if index == len(lines):
                return
            if index >= end:
                location = f"line {line_number + index}"
                row, line_count = self._parse_row(lines, index, blocks, location)
                end = index + line_count
                yield index, end, row

    def _parse_row(
        self, lines: list[str], index: int, blocks: Iterator[bytes], location: str
    ) -> tuple[Row | None, int]:
        """Return the row that starts at `lines[index]`, or None if it is empty, and its length."""
        line, separator, names = lines[index], self._dialect.separator, self._dialect.names
        cells, line_count = line.split(separator), 1
        if '"' in line and any(cell.startswith('"') for cell in cells):
            remaining_lines = _iter_lines(lines, index, blocks)
            if self._dialect.has_escaped_quotes:
                remaining_lines = (text.replace('\\"', '""') for text in remaining_lines)
            reader = csv.reader(remaining_lines, delimiter=separator, strict=True)
            try:
                unquoted = next(reader)
                last_line = lines[index + reader.line_num - 1]
                if self._dialect.is_quoted or self._was_quoted_by_writer(unquoted, line, last_line):
                    cells, line_count = unquoted, reader.line_num
            except csv.Error as error:
                if self._dialect.is_quoted:
                    problem = f"a quote is not closed or not doubled in {line[:60]!r} ({error})"
                    return Row(location, {}, problem), 1
        text = "".join(cells)
        if not text.strip():
            return None, line_count
        if not text.isascii() and _UNDECODED_BYTE_PATTERN.search(text):
            return Row(location, {}, NOT_UTF8_PROBLEM), line_count
        if len(cells) != len(names):
            cells = self._fit_to_columns(cells)
        if len(cells) != len(names):
            problem = f"cannot read {line[:60]!r} as {len(names)} columns"
            return Row(location, {}, problem), line_count
        if len(names) > 1 and cells[0] == names[0] and cells[1].strip() == names[1]:
            return Row(location, {}, "the header is repeated"), line_count
        return Row(location, dict(zip(names, map(str.strip, cells), strict=True))), line_count

    def _was_quoted_by_writer(self, cells: list[str], first_line: str, last_line: str) -> bool:
        """Return whether a TSV row's quotes protect special characters, rather than being text."""
        separator, width = self._dialect.separator, len(self._dialect.names)
        if len(cells) < width or any(cells[width:]):
            return False
        if any("\n" in cell for cell in cells):
            # Two stray quotes enclose complete rows, whereas a line break leaves a partial one.
            return not (self._is_complete_row(first_line) and self._is_complete_row(last_line))
        return any('"' in cell or separator in cell for cell in cells) and (
            '""' in first_line or first_line.count(separator) >= width
        )

    def _is_complete_row(self, line: str) -> bool:
        cells = line.split(self._dialect.separator)
        has_url = self._url_column is None or "url" in map(classify_cell, cells)
        return has_url and len(cells) >= len(self._dialect.names)

    def _fit_to_columns(self, cells: list[str]) -> list[str]:
        """Drop empty cells after the last column, and rejoin a caption with unquoted separators."""
        separator, names, start = self._dialect.separator, self._dialect.names, self._caption_index
        while len(cells) > len(names) and not cells[-1].strip():
            cells.pop()
        if start is not None and len(cells) > len(names):
            end = start + len(cells) - len(names) + 1
            parts = cells[start:end]
            # Crawled alt-text contains tabs. In prose, a space follows a comma.
            is_alt_text = separator == "\t" and "url" in map(classify_cell, cells)
            is_prose = all(part.startswith(" ") for part in parts[1:])
            if separator == " ":
                is_prose = not self._dialect.has_escaped_quotes
            if (is_alt_text or is_prose) and not {"url", "image"} & set(map(classify_cell, parts)):
                cells[start:end] = [separator.join(parts)]
        is_kaggle_row = separator == "|" and len(names) == 3 and len(cells) == 2
        if is_kaggle_row and (match := _MISSING_PIPE_PATTERN.match(cells[1])):
            cells[1:] = match.groups()  # One row of Kaggle's Flickr30K lacks its second pipe.
        return cells

    def _find_regular_lines(self, block: bytes) -> "NDArray[np.bool_]":
        """Return a mask of the lines that are one valid row, for Arrow as for `_parse_row`."""
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        separator, names = re.escape(self._dialect.separator), self._dialect.names
        plain = rf'[^"{separator}\r][^{separator}\r]*'
        if self._dialect.is_quoted:
            quoted = r'"(?:[^"\r]|"")*"'
        elif self._arrow_unquotes:  # Only doubled quotes show that a writer quoted the cell.
            quoted = rf'"[^"{separator}\r]*(?:""[^"{separator}\r]*)+"'
        else:  # A quotation that closes within the cell is text.
            quoted = rf'"[^"{separator}\r]+"(?:{plain})?'
        row_pattern = separator.join([f"(?:{plain}|{quoted})?"] * len(names))
        # An empty row, a byte order mark, or a repeated header.
        header = f'"?{separator}"?'.join(map(re.escape, names[:2]))
        special_pattern = rf'^(?:[\s"{separator}]*$|\xef\xbb\xbf|"?{header})'
        content = np.frombuffer(block, np.uint8)
        offsets = np.append(0, np.flatnonzero(content == ord("\n")) + 1).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
        lines = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)

        def count_in_lines(character: str) -> "NDArray[np.intp]":
            return np.diff(np.flatnonzero(content == ord(character)).searchsorted(offsets))

        # Counting is several times as fast as `row_pattern`, and suffices for plain cells.
        is_regular: NDArray[np.bool_] = count_in_lines(self._dialect.separator) == len(names) - 1
        ends_with_crlf = content[offsets[1:] - 2] == ord("\r")
        is_complex = (count_in_lines('"') > 0) | (count_in_lines("\r") > ends_with_crlf)
        is_row = pc.match_substring_regex(lines.filter(is_complex), rf"^{row_pattern}\r?\n$")
        is_regular[is_complex] = is_row.to_numpy(zero_copy_only=False)
        is_special = pc.match_substring_regex(lines, special_pattern)
        is_regular &= ~is_special.to_numpy(zero_copy_only=False)
        try:
            lines.cast(pa.string())
        except pa.ArrowInvalid:
            is_regular &= [not _UNDECODED_BYTE_PATTERN.search(t) for t in _decode_lines(block)]
        return is_regular

    def _parse_with_arrow(self, text: bytes) -> "pa.Table":
        import pyarrow as pa
        import pyarrow.csv

        quote = '"' if self._arrow_unquotes else False
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self._dialect.names
            ),
            pyarrow.csv.ParseOptions(delimiter=self._dialect.separator, quote_char=quote),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=self.read_schema()),
        )


def _has_mostly_writer_quotes(text: bytes) -> bool:
    """Return whether most TSV cells that start with a quote also contain a doubled one."""
    quoted_cells = re.findall(rb'\t"([^\t\n]*)', text.replace(b"\n", b"\t"))
    return 2 * sum(b'""' in cell for cell in quoted_cells) > len(quoted_cells)


def _decode_lines(block: bytes) -> list[str]:
    """Split `block` into lines, without a byte order mark at the start of any.

    A byte that is not valid UTF-8 becomes a surrogate, so that its row can be reported.
    """
    text = "\n" + block.decode(errors="surrogateescape")
    return text.replace("\r\n", "\n").replace("\n\ufeff", "\n").split("\n")[1:-1]


def _iter_lines(lines: list[str], index: int, blocks: Iterator[bytes]) -> Iterator[str]:
    """Yield `lines` from `index`. If a quoted cell continues past them, append the next block."""
    while index < len(lines):
        yield lines[index] + "\n"
        index += 1
        if index == len(lines):
            lines += _decode_lines(next(blocks, b""))
