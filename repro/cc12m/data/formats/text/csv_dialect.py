"""Detects the separator, the header and the column names of a delimited text file."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cc12m.data.formats.cells import classify_cell, classify_column
from cc12m.data.formats.columns import CAPTION_NAMES, KEY_NAMES, find_column, normalize_name
from cc12m.errors import DataError

# In order of priority, from the rarest in captions to the most frequent.
_SEPARATORS = "\t|;, "
_MAX_TITLE_LINES = 20
_ROWS_INSPECTED = 10
_ID_PATTERN = re.compile(r"[^\s\d,;|]*\d[^\s,;|]*|\d+(?:,\d{3})+")
_COLUMN_NAME_PATTERN = re.compile(r"(?:[^\W\d]|[-_()#]){0,30}(?: [\w()#-]{1,30}){0,2}")
_R_CELL = r'(?:"(?:[^"\\]|\\.)*"|[-+.\de]+|[A-Z]+)'
_R_LINE_PATTERN = re.compile(rf'(?="){_R_CELL}(?: {_R_CELL})+')  # From `write.table`, by default.
_ROW_NAMES = "row names"
_HEADER_HINT = "Put a header above the rows, such as image,caption or url,caption"


@dataclass(frozen=True)
class CsvDialect:
    """The format of one delimited file."""

    separator: str
    names: list[str]
    header_line_count: int
    """The number of title and header lines before the first data row."""
    is_quoted: bool
    """Whether every row follows RFC 4180. Otherwise quotes may be text, as in CC12M's TSV."""
    has_escaped_quotes: bool
    """Whether a backslash precedes each quote inside a cell, as R's `write.table` writes."""


def detect_dialect(path: Path, lines: Sequence[str], user_names: Collection[str]) -> CsvDialect:
    """Infer the dialect of the file at `path` from its first `lines`.

    Args:
        user_names: Column names that the user gave. They identify a header as known names do.

    Raises:
        DataError: The file has neither a header nor rows of an id and a caption.
    """
    known_names = [*CAPTION_NAMES, *map(normalize_name, user_names)]
    rows_by_separator = {s: [_split_line(line, s) for line in lines] for s in _SEPARATORS}
    for index in range(min(len(lines), _MAX_TITLE_LINES)):
        for separator, rows in rows_by_separator.items():
            cells = rows[index]
            if len(cells) > 1 and _is_header(cells, known_names) and find_column(cells, KEY_NAMES):
                if _has_row_names(cells, rows[index + 1 :], lines[index].startswith('"')):
                    cells = [_ROW_NAMES, *cells]
                return _build_dialect(separator, cells, lines, index + 1)

    separator = max(_SEPARATORS, key=lambda name: _rate_separator(rows_by_separator[name]))
    rows = rows_by_separator[separator]
    is_frequent, data_row_count = _rate_separator(rows)
    first_row = next((cells for cells in rows if cells), [""])
    has_caption_name = _is_header(first_row, known_names)
    if has_caption_name and len(first_row) == 1 and 2 * data_row_count < len(rows) - 1:
        separator = "," if ".csv" in path.name.lower() else "\t"  # A single column of captions.
        return _build_dialect(separator, first_row, lines, rows.index(first_row) + 1)
    has_ids = separator == "\t" or all(" " not in cells[0] for cells in rows if len(cells) > 1)
    if not (is_frequent and (data_row_count or has_caption_name or has_ids)):
        problem = "found neither a caption column nor rows of an image and a caption"
        raise DataError(path, problem, _HEADER_HINT, location=f"line 1 ({lines[0][:60]!r})")
    names, header_line_count = _infer_names(path, rows, [*known_names, *KEY_NAMES])
    return _build_dialect(separator, names, lines, header_line_count)


def _has_row_names(header: list[str], rows: list[list[str]], is_header_quoted: bool) -> bool:
    """Return whether `rows` start with the row numbers that R writes without a header cell."""
    rows = list(filter(None, rows))[:_ROWS_INSPECTED]
    if not rows or any(len(cells) != len(header) + 1 or not cells[0].isdigit() for cells in rows):
        return False
    # Without R's quotes, the unnamed column may be the last one. The captions' position decides.
    kinds = map(classify_column, zip(*rows, strict=True))
    return is_header_quoted or any(
        find_column([name], CAPTION_NAMES) and unshifted != "text" and shifted == "text"
        for name, (unshifted, shifted) in zip(header, itertools.pairwise(kinds), strict=True)
    )


def _rate_separator(rows: list[list[str]]) -> tuple[bool, int]:
    """Return whether a separator split over a third of the lines, and how many into data rows."""
    is_frequent = 3 * sum(len(cells) > 1 for cells in rows) > sum(map(bool, rows))
    return is_frequent, sum(map(_is_data_row, rows))


def _infer_names(
    path: Path, rows: list[list[str]], known_names: list[str]
) -> tuple[list[str], int]:
    """Return the column names and the header's line count, without a fully recognized header."""
    table_indices = [index for index, cells in enumerate(rows) if len(cells) > 1]
    header_index = table_indices[0]
    if len(table_indices) > 1 and _is_default_header(rows[header_index]):
        columns = itertools.zip_longest(*(rows[index] for index in table_indices[1:]))
        kinds = list(map(classify_column, columns))
        if rows[header_index] == ["V1", "V2"] and len(rows[table_indices[1]]) == 3:
            return [_ROW_NAMES, *_name_columns(kinds[1:3])], header_index + 1
        kinds = kinds[: len(rows[header_index])]
        has_row_index = not rows[header_index][0] and len(kinds) == 3 and kinds[1] != kinds[2]
        names = ["index", *_name_columns(kinds[1:])] if has_row_index else _name_columns(kinds)
        return names, header_index + 1
    body = list(filter(_is_data_row, rows))
    has_data_rows = 2 * len(body) >= len(table_indices)
    if has_data_rows:  # A header is the line above the first data row, and any earlier is a title.
        first_data_index = rows.index(body[0])
        header_index = max([i for i in table_indices if i < first_data_index], default=header_index)
    else:
        body = [rows[index] for index in table_indices]
    header = rows[header_index]
    if _is_header(header, known_names):
        return header, header_index + 1
    ((width, _),) = Counter(map(len, body)).most_common(1)
    kinds = [classify_column(cells) for cells in itertools.zip_longest(*body)][:width]
    if has_data_rows and len(header) == width and all(map(_COLUMN_NAME_PATTERN.fullmatch, header)):
        if "url" in kinds or "image" in kinds:
            return header, header_index + 1
        problem = f"{', '.join(header)!r} may be a header or a row"
        raise DataError(path, problem, _HEADER_HINT, location=f"line {header_index + 1}")
    return _name_columns(kinds), table_indices[0]


def _is_default_header(cells: list[str]) -> bool:
    """Return whether `cells` are pandas' `0,1` or R's `V1,V2`, after any unnamed row index."""
    names = cells if cells[0] else cells[1:]
    indices = range(len(names))
    return names in ([str(index) for index in indices], [f"V{index + 1}" for index in indices])


def _name_columns(kinds: list[str | None]) -> list[str]:
    """Name the columns of a file without a header. CC3M has the caption first, and CC12M last."""
    match kinds:
        case [_, "url" as key] | ["text", "image" as key]:
            return ["caption", key]
        case ["url" | "image" as key, _]:
            return [key, "caption"]
        case [_, _]:
            return ["id", "caption"]
    return [f"column_{number}" for number in range(1, len(kinds) + 1)]


def _build_dialect(
    separator: str, names: list[str], lines: Sequence[str], header_line_count: int
) -> CsvDialect:
    # A repeated name, as in caption,caption, must not hide a column.
    first_indices = {name: index for index, name in reversed(list(enumerate(names)))}
    names = [name if first_indices[name] == i else f"{name} {i}" for i, name in enumerate(names)]
    first_line = lines[max(header_line_count - 1, 0)]
    is_quoted = separator in ",;" or f'"{separator}"' in first_line
    has_escaped_quotes = first_line.startswith('"') and (separator == " " or names[0] == _ROW_NAMES)
    return CsvDialect(separator, names, header_line_count, is_quoted, has_escaped_quotes)


def _split_line(line: str, separator: str) -> list[str]:
    """Split `line` accurately enough to classify its cells, and drop empty cells at its end."""
    line = line[: csv.field_size_limit()].replace("\r", " ")
    if separator == " " and not _R_LINE_PATTERN.fullmatch(line):
        # Only after an image's file name, as in copies of Flickr8k.
        cells = line.split(maxsplit=1)
        return cells if cells and classify_cell(cells[0]) == "image" else line.split("\n")
    if separator in ",; ":
        cells = next(csv.reader([line.replace('\\"', "'")], delimiter=separator), [])
        # In `a.jpg,Fork, spoon and knife`, only the first comma is a separator.
        if len(cells) > 2 and cells[1][:1] != " " and all(c[:1] == " " for c in cells[2:]):
            cells = [cells[0], separator.join(cells[1:])]
    else:
        cells = line.split(separator)
    cells = [cell.strip().strip('"') for cell in cells]
    min_count = 2 if cells and classify_cell(cells[0]) in ("url", "image") else 0
    while len(cells) > min_count and not cells[-1]:
        cells.pop()
    return cells


def _is_header(cells: list[str], known_names: list[str]) -> bool:
    """Return whether `cells` have one of `known_names`, and no number first, URL or image name."""
    if find_column(cells, known_names) is None or cells[0].isdigit():
        return False
    return not any(classify_cell(cell) in ("url", "image") for cell in cells)


def _is_data_row(cells: list[str]) -> bool:
    """Return whether `cells` include a URL, an image name or a first cell with a digit."""
    if len(cells) < 2:
        return False
    has_image = any(classify_cell(cell) in ("url", "image") for cell in cells)
    return has_image or bool(_ID_PATTERN.fullmatch(cells[0]))
