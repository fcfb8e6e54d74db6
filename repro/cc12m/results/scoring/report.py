"""The report that `cc12m score` prints on a terminal."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cc12m.results.blocks import Block, Heading, TableBlock
from cc12m.results.external import format_columns
from cc12m.results.record import Estimate
from cc12m.results.scoring.result import CorrectedDifference, ScoreResult, SubsetScores
from cc12m.results.scoring.tables import (
    ScoreColumn,
    SystemsTable,
    TableOptions,
    build_concepts_table,
    build_metrics_table,
)

_INTERVALS_NOTE = "In points, with 95% bootstrap intervals over images."
# About 100 characters. More columns continue in another table.
_MAX_COLUMNS = 10
_MAX_COLUMNS_WITH_INTERVALS = 5
_P_VALUE_DECIMALS = 3


def build_score_report(result: ScoreResult, options: TableOptions) -> Iterator[Block]:
    """Yield the scores, any concept recall and examples, the columns read and the signature."""
    if len(result.systems) == 1:
        options = replace(options, show_intervals=True)
        yield _build_single_system_table(result)
        yield _INTERVALS_NOTE
    elif len(result.systems) == 2 and result.against:
        options = replace(options, show_intervals=True)
        for label, subset in result.subsets.items():
            yield Heading(_format_subset_title(label, subset))
            yield _build_pair_table(subset)
        yield _INTERVALS_NOTE
    else:
        yield from _iter_table_blocks(build_metrics_table(result, options), options)
        if options.show_intervals:
            yield _INTERVALS_NOTE
    if result.domains:
        yield "Only the overall score is comparable with the nocaps server, whose domains differ."
    if result.concepts:
        yield from _iter_table_blocks(build_concepts_table(result.concepts), options)
    yield from iter_example_blocks(result)
    yield from _iter_column_notes(result)
    yield f"Signature: {result.signature}"


def iter_example_blocks(result: ScoreResult) -> Iterator[Block]:
    """Yield a heading and a table of captions for each image in `result.worst`."""
    for example in result.worst or ():
        file_name = f" ({example.file_name})" if example.file_name else ""
        yield Heading(_make_printable(f"Image {example.image_id}{file_name}"))
        rows = [
            [system, f"{example.scores[system]:z.1f}", _make_printable(caption)]
            for system, caption in example.captions.items()
        ]
        rows += [["reference", "", _make_printable(text)] for text in example.references]
        yield TableBlock(["Source", example.metric, "Caption"], rows, numeric_columns=range(1, 2))


def _build_single_system_table(result: ScoreResult) -> TableBlock:
    subsets = result.subsets
    header = ["Metric", *map(_format_subset_title, subsets.keys(), subsets.values())]
    rows = [
        [metric, *(f"{subset.metrics[metric]}" for subset in subsets.values())]
        for metric in result.metrics
    ]
    return TableBlock(header, rows, numeric_columns=range(1, len(header)))


def _build_pair_table(subset: SubsetScores) -> TableBlock:
    baseline, system = subset.systems
    header = ["Metric", system, baseline, "Paired difference", "p"]
    rows = [
        [
            metric,
            f"{score}",
            f"{subset.systems[baseline][metric]}",
            f"{score.difference:+}",
            _format_p_value(score.difference),
        ]
        for metric, score in subset.systems[system].items()
        if score.difference
    ]
    return TableBlock(header, rows, numeric_columns=range(1, len(header)))


def _iter_table_blocks(table: SystemsTable, options: TableOptions) -> Iterator[Block]:
    max_columns = _MAX_COLUMNS_WITH_INTERVALS if options.show_intervals else _MAX_COLUMNS
    part_count = math.ceil(len(table.columns) / max_columns)
    part_size = math.ceil(len(table.columns) / part_count)
    for start in range(0, len(table.columns), part_size):
        yield _build_systems_block(table.systems, table.columns[start : start + part_size], options)
    yield table.description
    if len(table.systems) > 1:
        yield f"Differences are from {table.systems[0]} ({table.describe_test()})."


def _build_systems_block(
    systems: Sequence[str], columns: Sequence[ScoreColumn], options: TableOptions
) -> TableBlock:
    """Return a row of scores per system. Each but the first also has differences and p-values."""

    def format_estimate(estimate: Estimate, sign: str = "") -> str:
        return " ".join(options.format_estimate(estimate, sign)).strip()

    header = ["System", *(column.header for column in columns)]
    rows: list[list[str]] = []
    bold_cells = []
    for system in systems:
        scores = [column.scores[system] for column in columns]
        for column_index, column in enumerate(columns, start=1):
            if column.is_best(system):
                bold_cells.append((len(rows), column_index))
        rows.append([system, *map(format_estimate, scores)])
        if differences := [score.difference for score in scores if score.difference]:
            rows.append(["  difference", *(format_estimate(item, "+") for item in differences)])
            rows.append(["  p", *map(_format_p_value, differences)])
    return TableBlock(header, rows, range(1, len(header)), bold_cells)


def _iter_column_notes(result: ScoreResult) -> Iterator[str]:
    """Yield one line for each distinct set of columns, with the inputs that have it."""
    inputs_by_columns: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for input_name, names in result.columns.items():
        inputs_by_columns.setdefault(tuple(names.items()), []).append(input_name)
    for columns, input_names in inputs_by_columns.items():
        yield format_columns(", ".join(input_names), dict(columns))


def _format_subset_title(label: str, subset: SubsetScores) -> str:
    return f"{label} (n={subset.images:,})"


def _format_p_value(difference: CorrectedDifference) -> str:
    if not difference.is_p_bound:
        return f"{difference.p_holm:.{_P_VALUE_DECIMALS}f}"
    scale = 10**_P_VALUE_DECIMALS
    return f"<{math.ceil(difference.p_holm * scale) / scale:.{_P_VALUE_DECIMALS}f}"


def _make_printable(text: str) -> str:
    """Replace line breaks, terminal control codes and lone surrogates with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
