"""Regenerates the tables between `<!-- results: ... -->` markers in a Markdown page.

docs/regression.md describes the marker syntax.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cc12m.errors import DataError, UserError
from cc12m.files import read_text
from cc12m.results import Record, ablation_report, comparison_report, report
from cc12m.results.blocks import Block
from cc12m.results.record import ResultColumn
from cc12m.results.render import render_markdown
from cc12m_leaderboard.grouping import get_sort_key

_START_MARKER = re.compile(r"^<!-- *results\b:?(.*?)-->$", re.MULTILINE)
_END_MARKER = "<!-- /results -->"
_PART_NAMES = "scores, claims, presets, effects, controls, long-tail or reported"


def fill_marked_tables(page: Path, results_directory: Path) -> str:
    """Return the text of `page` with each marked table regenerated. The file is not modified.

    Args:
        page: A Markdown file.
        results_directory: Contains the records, as `SCALE/TABLE.json`.

    Raises:
        UserError: If a marker is not closed, or names an unknown record, part or column.
    """
    text = read_text(page, "Pass a Markdown page")
    segments = []
    offset = 0
    for marker in _START_MARKER.finditer(text):
        line_number = text.count("\n", 0, marker.start()) + 1
        location = f"line {line_number}"
        end = text.find(f"\n{_END_MARKER}", marker.end())
        if end < 0 or _START_MARKER.search(text, marker.end(), end):
            hint = f"Add a line {_END_MARKER}"
            raise DataError(page, "this table has no end marker", hint, location)
        try:
            table = render_markdown(_build_blocks(results_directory, *marker[1].split(maxsplit=2)))
        except UserError as error:
            raise UserError(f"{page}, {location}: {error}") from error
        segments += [text[offset : marker.end()], f"\n\n{table}"]
        offset = end
    return "".join([*segments, text[offset:]])


def _build_blocks(
    results_directory: Path, pattern: str = "", part: str = "", column_names: str = ""
) -> list[Block]:
    paths = sorted(results_directory.glob(f"{pattern}.json"))
    records = sorted(map(Record.load, paths), key=get_sort_key)
    if not records:
        raise UserError(f"{results_directory} has no record {pattern!r}. Use the form SCALE/TABLE.")
    if part == "claims":
        claims = [claim for record in records for claim in record.claims or record.comparisons]
        return [report.build_claims_table(claims)]
    blocks = [
        block for record in records for block in _iter_part_blocks(record, part, column_names)
    ]
    if not blocks:
        raise UserError(f"{pattern} has no part {part!r}. A part is one of {_PART_NAMES}.")
    return blocks


def _iter_part_blocks(record: Record, part: str, column_names: str) -> Iterator[Block]:
    match part:
        case "scores" if record.conclusion and not column_names:
            yield comparison_report.build_main_table(record)
        case "scores":
            yield report.build_scores_table(_select_columns(record, column_names), record.rows)
        case "presets" if record.rule_effects:
            rows = ablation_report.get_preset_rows(record)
            yield comparison_report.build_main_table(record.model_copy(update={"rows": rows}))
        case "effects" if record.rule_effects:
            for column in _select_columns(record, column_names or record.columns[0].name):
                yield ablation_report.build_effects_table(record, column)
        case "controls" if record.controls:
            yield report.build_controls_table(record.controls)
        case "long-tail" if table := report.build_long_tail_table(record):
            yield table
        case "reported" if record.reported:
            yield from report.build_reported_blocks(record.reported)


def _select_columns(record: Record, column_names: str) -> Sequence[ResultColumn]:
    """Return the columns in the comma-separated `column_names`, by default the leading ones."""
    names = [name.strip() for name in column_names.split(",") if name.strip()]
    if not names:
        return report.get_leading_columns(record)
    columns = {column.name: column for column in record.columns}
    for name in names:
        if name not in columns:
            raise UserError(f"There is no column {name!r}. Choose from {', '.join(columns)}.")
    return [columns[name] for name in names]
