"""The format-independent building blocks of a report.

A `str` is a paragraph. All text is literal: `render.py` escapes any markup in it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    """A section heading. Level 1 is the report's title."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class TableBlock:
    """A table of formatted cells."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric_columns: range
    """The indices of the columns that contain numbers, which are right-aligned."""
    bold_cells: Collection[tuple[int, int]] = ()
    """The `(row, column)` indices into `rows` of the cells to print in bold."""


@dataclass(frozen=True)
class ImageBlock:
    """An image file. `path` is relative to the report."""

    alt_text: str
    path: str


Block = Heading | TableBlock | ImageBlock | str
