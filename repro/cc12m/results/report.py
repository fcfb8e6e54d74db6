"""Build a record's report as blocks: headings, paragraphs, tables and images."""

import itertools
from collections.abc import Iterator, Sequence

from cc12m.results.blocks import Block, Heading, ImageBlock, TableBlock
from cc12m.results.external import format_columns
from cc12m.results.record import (
    ClaimResult,
    ControlResult,
    DatasetUsage,
    Provenance,
    Record,
    ReportedResults,
    ReportedRow,
    ResultColumn,
    RowComparison,
    RowResult,
)

LONG_TAIL_DESCRIPTION = (
    "Concept recall is the percentage of concept mentions in an image's references that the "
    "predicted caption also contains. Concepts are grouped by how many of that row's pre-training "
    'captions mention them. Every noun is a concept, even "picture".'
)
MENTION_COUNT_NOTE = "n is the number of mentions in the references."

_COLUMNS_PER_TABLE = 3


def build_report(record: Record) -> Iterator[Block]:
    """Yield the full report of one of the paper's tables."""
    yield from _build_main_section(record)
    other_columns = record.columns[len(get_leading_columns(record)) :]
    for start in range(0, len(other_columns), _COLUMNS_PER_TABLE):
        yield build_scores_table(other_columns[start : start + _COLUMNS_PER_TABLE], record.rows)
    truncation_counts = [
        f"{row.name}: {row.truncated_predictions:,}"
        for row in record.rows
        if row.truncated_predictions
    ]
    if truncation_counts:
        yield f"Captions that reached the token limit: {'; '.join(truncation_counts)}."
    if "curve" in record.plots:
        yield ImageBlock("Scores by fine-tuning steps", record.plots["curve"])
    yield from _build_verdict_sections(record)
    if record.control_rows:
        yield build_scores_table(get_leading_columns(record), record.control_rows)
    if long_tail_table := build_long_tail_table(record):
        yield Heading("The long tail")
        yield f"{LONG_TAIL_DESCRIPTION} {MENTION_COUNT_NOTE}"
        yield long_tail_table
    if "concepts" in record.plots:
        yield ImageBlock("Concept recall by frequency", record.plots["concepts"])
    yield Heading("Data")
    yield from build_data_blocks(record.provenance)
    if record.reported:
        yield Heading(f"Reported, not measured here: {record.reported.title}")
        yield from build_reported_blocks(record.reported)
    yield from build_provenance_section(record.provenance)


def build_summary(record: Record) -> Iterator[Block]:
    """Yield the part of the report that the terminal shows: the main table and the verdicts."""
    yield from _build_main_section(record)
    yield from _build_verdict_sections(record)


def build_provenance_section(provenance: Provenance) -> Iterator[Block]:
    """Yield the versions, the hardware and the metric signatures, under a heading."""
    yield Heading("Provenance")
    yield format_provenance(provenance)
    signatures = list(provenance.metric_signatures.items())
    yield TableBlock(["Metric", "Signature"], signatures, numeric_columns=range(0))


def describe_intervals(record: Record) -> str:
    """Return a sentence that says what the intervals cover."""
    note = "In brackets: 95% bootstrap intervals over images"
    seed_count = len(record.provenance.seeds)
    if seed_count == 0:
        return f"{note}."
    if seed_count == 1:
        return f"{note}, for one seed."
    return f"{note} and {seed_count} seeds."


def describe_verdicts(record: Record) -> Iterator[str]:
    """Yield a sentence on the correction of the verdicts and one on their seeds, if they apply."""
    corrected_count = sum(comparison.p_value is not None for comparison in record.comparisons)
    if corrected_count > 1:
        yield (
            f"The {corrected_count} verdicts on corpora are corrected for their number (Holm), "
            "and their intervals are not."
        )
    if any(claim.provisional for claim in record.claims + record.comparisons):
        yield "Verdicts are provisional with fewer than three seeds: add --seeds 3."


def get_leading_columns(record: Record) -> list[ResultColumn]:
    """Return the columns of the report's first table.

    These are the columns of the first metric, if it has several. Otherwise they are the first three
    columns, or all of them if only one would be left over.
    """
    columns = record.columns
    first_metric_columns = list(
        itertools.takewhile(lambda column: column.metric == columns[0].metric, columns)
    )
    if len(first_metric_columns) > 1:
        return first_metric_columns
    return columns if len(columns) <= _COLUMNS_PER_TABLE + 1 else columns[:_COLUMNS_PER_TABLE]


def get_band_labels(record: Record) -> dict[int, str]:
    """Return the label of each concept frequency band in any row, by ascending lower bound."""
    bounds = sorted({(band.least, band.most) for row in record.rows for band in row.concepts})
    return {lower: f"{lower:,} to {upper:,}" if upper else "0" for lower, upper in bounds}


def build_scores_table(columns: Sequence[ResultColumn], rows: Sequence[RowResult]) -> TableBlock:
    """Return a table of each row's score and interval in each of `columns`."""
    header = ["Model", *(column.name for column in columns)]
    cells = [[row.name, *(f"{row.metrics[column.name]}" for column in columns)] for row in rows]
    return TableBlock(header, cells, numeric_columns=range(1, len(header)))


def build_claims_table(claims: Sequence[ClaimResult]) -> TableBlock:
    """Return a table of each claim's paired difference and verdict."""
    verdicts = [
        f"{claim.verdict} (provisional)" if claim.provisional else claim.verdict for claim in claims
    ]
    return _build_comparison_table("Claim", claims, verdicts)


def build_controls_table(controls: Sequence[ControlResult]) -> TableBlock:
    """Return a table of each control's paired difference, and whether it holds."""
    verdicts = ["holds" if control.holds else "FAILS" for control in controls]
    return _build_comparison_table("Control", controls, verdicts)


def build_long_tail_table(record: Record) -> TableBlock | None:
    """Return a table of concept recall by row and frequency band, or None if there are no bands."""
    band_labels = get_band_labels(record)
    if not band_labels:
        return None
    cells = []
    for row in record.rows:
        cells_by_band = {band.least: f"{band.recall} n={band.mentions:,}" for band in row.concepts}
        cells.append([row.name, *(cells_by_band.get(lower, "") for lower in band_labels)])
    header = ["Model", *band_labels.values()]
    return TableBlock(header, cells, numeric_columns=range(1, len(header)))


def build_data_blocks(provenance: Provenance) -> Iterator[Block]:
    """Yield a table of each dataset's counts, followed by the datasets' descriptions."""
    yield _build_dataset_table(provenance.data)
    for dataset in provenance.data:
        yield f"{dataset.name}: {dataset.description}"
        if dataset.columns:
            yield format_columns(dataset.name, dataset.columns)
    if provenance.never_trained_on:
        evaluation_sets = ", ".join(provenance.never_trained_on)
        yield f"Near-duplicates of these evaluation sets were removed: {evaluation_sets}."


def build_reported_blocks(reported: ReportedResults) -> Iterator[Block]:
    """Yield tables of the published scores, first the paper's and then other systems'."""
    transcribed_rows = [row for row in reported.paper if row.has_scores]
    if transcribed_rows:
        yield _build_reported_table("The paper", reported.columns, transcribed_rows)
    if missing_names := [row.name for row in reported.paper if row not in transcribed_rows]:
        yield f"The paper's rows that are not transcribed: {'; '.join(missing_names)}."
    if reported.others:
        yield _build_reported_table("Other systems", reported.columns, reported.others)
    yield reported.note


def format_provenance(provenance: Provenance) -> str:
    """Return one paragraph with the version, commit, device and pretrained model revisions."""
    sentences = [f"cc12m {provenance.version}, commit {provenance.commit or 'unknown'}"]
    runtime_details = [detail for detail in (provenance.device, provenance.precision) if detail]
    if provenance.attention_backend:
        runtime_details.append(f"{provenance.attention_backend} kernels")
    if runtime_details:
        sentences.append(", ".join(runtime_details))
    if provenance.backbone_revision:
        sentences.append(f"Backbone revision {provenance.backbone_revision}")
    for model_name, revision in provenance.other_revisions.items():
        sentences.append(f"{model_name} revision {revision}")
    return " ".join(f"{sentence}." for sentence in sentences)


def _build_main_section(record: Record) -> Iterator[Block]:
    yield Heading(f"{record.title}: {record.scale} scale, {record.split} split", level=1)
    yield record.caveat
    yield Heading("Measured")
    columns = get_leading_columns(record)
    yield build_scores_table(columns, record.rows)
    image_counts = ", ".join(f"{column.images:,}" for column in columns)
    yield f"Images in each column: {image_counts}. {describe_intervals(record)}"


def _build_verdict_sections(record: Record) -> Iterator[Block]:
    if record.claims:
        yield Heading("The paper's claims")
        yield build_claims_table(record.claims)
    if record.comparisons:
        yield Heading("Your corpora")
        yield build_claims_table(record.comparisons)
    yield from describe_verdicts(record)
    if record.controls:
        yield Heading("Controls")
        yield build_controls_table(record.controls)


def _build_comparison_table(
    first_header: str, comparisons: Sequence[RowComparison], verdicts: Sequence[str]
) -> TableBlock:
    header = [first_header, "On", "Paired difference", "Verdict"]
    cells = [
        [comparison.text, comparison.column, f"{comparison.difference:+}", verdict]
        for comparison, verdict in zip(comparisons, verdicts, strict=True)
    ]
    return TableBlock(header, cells, numeric_columns=range(2, 3))


def _build_dataset_table(datasets: Sequence[DatasetUsage]) -> TableBlock:
    count_headers = ["Images", "Captions", "Near-duplicates removed", "Held out", "Truncated"]
    cells = []
    for dataset in datasets:
        counts = (
            dataset.images,
            dataset.captions,
            dataset.near_duplicates,
            dataset.held_out,
            dataset.truncated_captions,
        )
        skipped = "; ".join(f"{reason}: {count:,}" for reason, count in dataset.skipped.items())
        cells.append([dataset.name, *(f"{count:,}" for count in counts), skipped or "none"])
    header = ["Set", *count_headers, "Skipped"]
    return TableBlock(header, cells, numeric_columns=range(1, len(count_headers) + 1))


def _build_reported_table(
    first_header: str, column_names: Sequence[str], rows: Sequence[ReportedRow]
) -> TableBlock:
    header = [first_header, *column_names, "Source"]
    cells = [
        [row.name, *(_format_reported_cell(row, name) for name in column_names), row.source]
        for row in rows
    ]
    return TableBlock(header, cells, numeric_columns=range(1, len(column_names) + 1))


def _format_reported_cell(row: ReportedRow, column_name: str) -> str:
    scores = [
        f"{scores_by_column[column_name]:.1f}"
        for scores_by_column in (row.cider, row.spice, row.recall)
        if column_name in scores_by_column
    ]
    return " / ".join(scores) or "not transcribed"
