"""Render report blocks as Markdown or on the terminal. Text is never parsed as markup."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cc12m.results.blocks import Block, Heading, ImageBlock, TableBlock

# Square brackets need no escaping: they form a link only if "(" or ":" follows, which is escaped.
_MARKUP_PATTERN = re.compile(r"[\\`*_<>|&~#$]|(?<=\])[(:]")
_REDIRECTED_OUTPUT_WIDTH = 150
_COLUMN_GAP = 2  # The characters between two columns of a terminal table.


def render_markdown(blocks: Iterable[Block]) -> str:
    """Return `blocks` as a GitHub-flavoured Markdown document."""
    return "\n\n".join(map(_render_markdown_block, blocks)) + "\n"


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print `blocks` to stdout. An image is printed as its alt text and its path."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    for block in blocks:
        match block:
            case Heading(text):
                console.print(f"\n{text}", style="bold")
            case TableBlock():
                console.print(_build_rich_table(block, console.width))
            case ImageBlock(alt_text, path):
                console.print(f"{alt_text}: see {path}", soft_wrap=True)
            case str():
                console.print(block, soft_wrap=True)


def _escape_markdown(text: str) -> str:
    """Collapse whitespace to single spaces, and put a backslash before each markup character."""
    return _MARKUP_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def _render_markdown_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escape_markdown(text)}"
        case TableBlock(header, rows, numeric_columns, bold_cells):
            delimiters = [
                "--:" if index in numeric_columns else "---" for index in range(len(header))
            ]
            body = [list(map(_escape_markdown, row)) for row in rows]
            for row_index, column_index in bold_cells:
                body[row_index][column_index] = f"**{body[row_index][column_index]}**"
            lines = [list(map(_escape_markdown, header)), delimiters, *body]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        case ImageBlock(alt_text, path):
            return f"![{_escape_markdown(alt_text)}]({quote(path)})"
        case str():
            return _escape_markdown(block)


def _build_rich_table(block: TableBlock, max_width: int) -> Table:
    """Build the table. If it exceeds `max_width`, put each interval on a line below its score."""
    columns = list(zip(block.header, *block.rows, strict=True))
    is_too_wide = sum(_COLUMN_GAP + max(map(len, column)) for column in columns) > max_width
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(block.header):
        table.add_column(
            name, justify="right" if index in block.numeric_columns else "left", overflow="fold"
        )
    for row_index, row in enumerate(block.rows):
        cells = [
            cell.replace(" [", "\n[") if is_too_wide and index in block.numeric_columns else cell
            for index, cell in enumerate(row)
        ]
        styles = ["bold" if (row_index, i) in block.bold_cells else "" for i in range(len(cells))]
        table.add_row(*map(Text, cells, styles))
    return table
