"""Writes a `ScoreResult` as Markdown, LaTeX or CSV. This is `cc12m score --format`."""

from collections.abc import Iterator

from cc12m.results.blocks import Block, TableBlock
from cc12m.results.latex import LatexCell, LatexColumn, render_latex_table
from cc12m.results.render import render_markdown
from cc12m.results.scoring.report import iter_example_blocks
from cc12m.results.scoring.result import ScoreResult
from cc12m.results.scoring.tables import (
    ScoreColumn,
    SystemsTable,
    TableOptions,
    iter_tables,
)
from cc12m.results.spreadsheet import render_csv


def export_markdown(result: ScoreResult, options: TableOptions) -> str:
    """Return each table with its caption, any examples, and the signature."""
    blocks: list[Block] = []
    for table in iter_tables(result, options):
        blocks += [_build_markdown_table(table, options), table.format_caption(options)]
    return render_markdown(
        [*blocks, *iter_example_blocks(result), f"Signature: {result.signature}"]
    )


def export_latex(result: ScoreResult, options: TableOptions) -> str:
    """Return each table as a float, after a comment with the signature."""
    sources = [f"% Signature: {result.signature}\n"]
    for table in iter_tables(result, options):
        names = LatexColumn("System", [LatexCell(system) for system in table.systems])
        columns = [
            LatexColumn(column.name, list(_iter_latex_cells(column, options)), column.group)
            for column in table.columns
        ]
        sources.append(render_latex_table([names], columns, table.format_caption(options)))
    return "".join(sources)


def export_csv(result: ScoreResult) -> str:
    """Return `result.to_rows()` with a header. The scores are not rounded."""
    rows = result.to_rows()
    return render_csv([rows[0].keys(), *(row.values() for row in rows)])


def _build_markdown_table(table: SystemsTable, options: TableOptions) -> TableBlock:
    header = ["System", *(column.header for column in table.columns)]
    rows, bold_cells = [], []
    for row_index, system in enumerate(table.systems):
        row = [system]
        for column in table.columns:
            if column.is_best(system):
                bold_cells.append((row_index, len(row)))
            score = column.scores[system]
            value, interval = options.format_estimate(score)
            mark = "*" if score.is_significant else ""
            row.append(f"{value}{mark} {interval}")
        rows.append(row)
    return TableBlock(header, rows, range(1, len(header)), bold_cells)


def _iter_latex_cells(column: ScoreColumn, options: TableOptions) -> Iterator[LatexCell]:
    for system, score in column.scores.items():
        value, interval = options.format_estimate(score)
        yield LatexCell(value, column.is_best(system), score.is_significant, detail=interval)
