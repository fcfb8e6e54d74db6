"""Converts the cells of any reader to Arrow arrays of a known type."""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cc12m.data.chunking import iter_chunks
from cc12m.data.formats.reader import TEXT_BATCH_ROWS, Row

_NULL_TYPE = pa.null()
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


def infer_type(cells: Sequence[object], previous_type: pa.DataType = _NULL_TYPE) -> pa.DataType:
    """Return a type for both `cells` and `previous_type`. Incompatible types give a string."""
    try:
        schemas = [pa.schema({"": previous_type}), pa.schema({"": pa.array(cells).type})]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except _CONVERSION_ERRORS:
        return pa.string()


def infer_schema(rows: Iterable[Row]) -> pa.Schema:
    """Return a schema with every column of `rows`."""
    types: dict[str, pa.DataType] = {}
    for chunk in iter_chunks(rows, TEXT_BATCH_ROWS, lambda row: 0):
        for name in dict.fromkeys(name for row in chunk for name in row.cells):
            cells = [row.cells.get(name) for row in chunk]
            types[name] = infer_type(cells, types.get(name, pa.null()))
    return pa.schema({name: pa.string() if t == pa.null() else t for name, t in types.items()})


def build_array(cells: Sequence[object], data_type: pa.DataType) -> pa.Array:
    """Convert `cells` to `data_type`. As a string, a value of another type is written as JSON.

    In any other column, a value that does not fit is null.
    """
    try:
        return pa.array(cells, data_type)
    except _CONVERSION_ERRORS:
        if data_type == pa.string():
            return pa.array(map(_convert_to_text, cells), data_type)
        if len(cells) == 1:
            return pa.nulls(1, data_type)
        return pa.concat_arrays([build_array([cell], data_type) for cell in cells])


def _convert_to_text(cell: object) -> str | None:
    if cell is None:
        return None
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)
    # File names and JSON allow lone surrogates, but UTF-8 does not.
    return text.encode(errors="replace").decode()


def parse_pixel_counts(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Parse widths or heights.

    Returns:
        The integers, which are null where unknown, and a mask of the malformed cells. A marker
        for a missing value, such as `NaN` or `-1`, is unknown but not malformed.
    """
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^([0-9]{1,2})[,.\pZ]([0-9]{3})$", r"\1\2")
    # pandas writes 640 as 640.0 in a column that has missing values.
    valid = pc.match_substring_regex(text, r"^[0-9]{1,9}(\.0+)?$")
    is_malformed = pc.and_not(pc.match_substring_regex(text, r"^[^-]*\pN"), valid).fill_null(False)
    return pc.if_else(valid, text, None).cast(pa.float64()).cast(pa.int64()), is_malformed
