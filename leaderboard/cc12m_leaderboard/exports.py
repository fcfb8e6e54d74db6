"""Exports a board as Markdown, LaTeX or CSV. Each format includes the caveats and escapes text."""

from collections.abc import Callable
from typing import NamedTuple

from cc12m.results.blocks import Heading, TableBlock
from cc12m.results.latex import LatexCell, LatexColumn, render_latex_table
from cc12m.results.record import Estimate, ResultColumn
from cc12m.results.render import render_markdown
from cc12m.results.spreadsheet import render_csv
from cc12m_leaderboard.boards import Board, BoardEntry


class ExportFormat(NamedTuple):
    """A download format: its link text, its file extension, and the function that renders it."""

    label: str
    extension: str
    render: Callable[[Board], str]


def export_markdown(board: Board) -> str:
    """Return `board` as a Markdown document."""
    header = ["Rank", "Model", *(column.name for column in board.columns)]
    rows = []
    for entry in board.entries:
        estimates = _get_estimates(entry, board.columns)
        cells = ["" if estimate is None else f"{estimate}" for estimate in estimates]
        rows.append([str(entry.rank), entry.name, *cells])
    table = TableBlock(header, rows, range(2, len(header)))
    title = Heading(_format_title(board), level=1)
    return render_markdown([title, *board.caveats, table, board.method_note])


def export_latex(board: Board) -> str:
    """Return `board` as a LaTeX table that fits the line width."""
    entries = board.entries
    label_columns = [
        LatexColumn("Rank", [LatexCell(str(entry.rank)) for entry in entries]),
        LatexColumn("Model", [LatexCell(entry.name) for entry in entries]),
    ]
    score_columns = [
        LatexColumn(column.name, [_build_latex_cell(entry, column) for entry in entries])
        for column in board.columns
    ]
    caption = " ".join([f"{_format_title(board)}.", *board.caveats, board.method_note])
    return render_latex_table(label_columns, score_columns, caption)


def _build_latex_cell(entry: BoardEntry, column: ResultColumn) -> LatexCell:
    if column.name not in entry.row.metrics:
        return LatexCell("")
    value, _, interval = f"{entry.row.metrics[column.name]}".partition(" ")
    return LatexCell(value, detail=interval)


def export_csv(board: Board) -> str:
    """Return `board` as CSV, with unrounded scores.

    A rank range takes two columns, because spreadsheets parse `1-3` as a date.
    """
    score_headers = [
        f"{column.name}{suffix}" for column in board.columns for suffix in ("", " low", " high")
    ]
    rows: list[list[object]] = [
        ["model", "best rank", "worst rank", *score_headers, "seeds", "scale", "caveat"]
    ]
    for entry in board.entries:
        row: list[object] = [entry.name, entry.rank.best, entry.rank.worst]
        for estimate in _get_estimates(entry, board.columns):
            if estimate is None:
                row += ["", "", ""]
            else:
                row += [estimate.value, estimate.low, estimate.high]
        record = entry.record_file.record
        rows.append([*row, len(record.provenance.seeds), record.scale, entry.record_file.caveat])
    return render_csv(rows)


def _format_title(board: Board) -> str:
    title = f"{board.title}: {board.record.scale} scale"
    return f"{title} ({board.variant})" if board.variant else title


def _get_estimates(entry: BoardEntry, columns: list[ResultColumn]) -> list[Estimate | None]:
    return [entry.row.metrics.get(column.name) for column in columns]


EXPORT_FORMATS = (
    ExportFormat("Markdown", "md", export_markdown),
    ExportFormat("LaTeX", "tex", export_latex),
    ExportFormat("CSV", "csv", export_csv),
)
