"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def render_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV. None is an empty cell.

    Text that starts like a formula gets a leading `'`, because a spreadsheet would evaluate it.
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
