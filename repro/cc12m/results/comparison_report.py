"""Build the report of a corpus comparison. Its summary fits on one screen."""

from collections.abc import Iterator, Sequence

from cc12m.results import report
from cc12m.results.ablation_report import build_effect_blocks
from cc12m.results.blocks import Block, Heading, ImageBlock, TableBlock
from cc12m.results.record import CurationSummary, DatasetUsage, Record, ResultColumn, RowResult

_LISTED_RULE_COUNT = 3
_MIN_IMAGES_FOR_INTERVAL = 10  # Our choice. A bootstrap over fewer images is far too narrow.


def build_comparison_report(record: Record) -> Iterator[Block]:
    """Yield the summary, followed by the other metrics, the datasets and the provenance."""
    yield from build_comparison_summary(record)
    yield Heading("Other metrics")
    main_columns = get_main_columns(record)
    other_columns = [
        column
        for column in record.columns
        if column not in main_columns and not column.frequency_band
    ]
    yield report.build_scores_table(other_columns, record.rows)
    yield Heading("Data")
    yield from report.build_data_blocks(record.provenance)
    yield from report.build_provenance_section(record.provenance)


def build_comparison_summary(record: Record) -> Iterator[Block]:
    """Yield the answer, the main scores, the verdicts, and the notes that qualify them."""
    yield Heading(record.title, level=1)
    yield record.conclusion or ""
    yield build_main_table(record)
    if "sizes" in record.plots:
        yield ImageBlock("Scaling curve", record.plots["sizes"])
    if record.rule_effects:
        yield from build_effect_blocks(record, get_main_columns(record))
    else:
        yield report.build_claims_table(record.comparisons)
    yield from build_frequency_blocks(record)
    yield " ".join([report.describe_intervals(record), *report.describe_verdicts(record)])
    yield record.caveat
    yield from _describe_losses(record)
    yield from describe_curation(record)


def get_main_columns(record: Record) -> list[ResultColumn]:
    """Return the column of the main metric on each whole evaluation set."""
    return [
        column
        for column in record.columns
        if column.metric == record.columns[0].metric and not column.frequency_band
    ]


def build_main_table(record: Record) -> TableBlock:
    """Return a table of each row's size, and its main score on each evaluation set."""
    columns = get_main_columns(record)
    header = ["Corpus", "Training images", *(column.name for column in columns)]
    cells = [
        [row.name, f"{row.training_images or 0:,}", *_format_scores(row, columns)]
        for row in record.rows
    ]
    return TableBlock(header, cells, numeric_columns=range(1, len(header)))


def build_frequency_blocks(record: Record) -> Iterator[Block]:
    """Yield a table of scores by concept frequency, if the evaluation set has concepts.

    A corpus that has a scaling curve is listed at its largest size only.
    """
    columns = [column for column in record.columns if column.frequency_band]
    if not columns:
        return
    yield (
        f"{record.columns[0].name} by the frequency of each image's rarest noun. A frequency is "
        "the highest number of captions with that noun in any one corpus."
    )
    smaller_names = {name for names in record.size_curves.values() for name in names[1:]}
    header = ["Corpus", *(f"{column.frequency_band} (n={column.images:,})" for column in columns)]
    cells = [
        [row.name, *_format_scores(row, columns)]
        for row in record.rows
        if row.name not in smaller_names
    ]
    yield TableBlock(header, cells, numeric_columns=range(1, len(header)))


def describe_curation(record: Record) -> Iterator[str]:
    """Yield a line with the preset and the funnel of each curated corpus."""
    for dataset in _get_distinct_datasets(record):
        if dataset.curation:
            yield f"{dataset.name}: {_format_curation(dataset.curation)}"


def format_conclusion(record: Record) -> str:
    """Say, for each evaluation set, which compared row leads, and which rows it beats."""
    sentences = []
    for column in get_main_columns(record):
        comparisons = [c for c in record.comparisons if c.column == column.name]
        compared_names = {name for c in comparisons for name in (c.better, c.worse)}
        rows = [row for row in record.rows if row.name in compared_names] or record.rows
        leader = max(rows, key=lambda row: row.metrics[column.name].value)
        beaten_names: list[str] = []
        unresolved_names: list[str] = []
        for comparison in comparisons:
            if leader.name in (comparison.better, comparison.worse):
                other = comparison.worse if leader.name == comparison.better else comparison.better
                is_resolved = comparison.verdict != "unresolved"
                (beaten_names if is_resolved else unresolved_names).append(other)

        set_name = column.other_set or record.provenance.data[0].name
        score = leader.metrics[column.name].value
        has_higher_row = any(row.metrics[column.name].value > score for row in record.rows)
        scope = " of the compared rows" if has_higher_row else ""  # Middle sizes are not compared.
        sentence = (
            f"On {set_name}, “{leader.name}” has the highest {column.metric}{scope}, {score:.1f}"
        )
        if beaten_names:
            sentence += f", and beats {_join_names(beaten_names)}"
        if unresolved_names:
            sentence += f", but its lead over {_join_names(unresolved_names)} is not significant"
        sentences.append(f"{sentence}.")
    return " ".join(sentences)


def _join_names(names: Sequence[str]) -> str:
    *others, last = (f"“{name}”" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _format_scores(row: RowResult, columns: Sequence[ResultColumn]) -> list[str]:
    cells = []
    for column in columns:
        score = row.metrics[column.name]
        has_interval = column.images >= _MIN_IMAGES_FOR_INTERVAL
        cells.append(f"{score}" if has_interval else f"{score.value:.1f}")
    return cells


def _get_distinct_datasets(record: Record) -> list[DatasetUsage]:
    """Return the datasets without a corpus's other subsets, which repeat its counts."""
    datasets: dict[str, DatasetUsage] = {}
    for dataset in record.provenance.data:
        datasets.setdefault(dataset.model_dump_json(exclude={"name", "description"}), dataset)
    return list(datasets.values())


def _describe_losses(record: Record) -> Iterator[str]:
    """Yield a line for each kind of removal or truncation that occurred."""
    datasets = _get_distinct_datasets(record)
    counts_by_label = {
        "Duplicates of evaluation images removed": {d.name: d.near_duplicates for d in datasets},
        "Unusable samples skipped": {d.name: sum(d.skipped.values()) for d in datasets},
        "Captions cut at the token limit": {d.name: d.truncated_captions for d in datasets},
        "Predictions cut at the token limit": {
            row.name: row.truncated_predictions for row in record.rows
        },
    }
    for label, counts in counts_by_label.items():
        if entries := [f"{count:,} in {name}" for name, count in counts.items() if count]:
            yield f"{label}: {'; '.join(entries)}."


def _format_curation(curation: CurationSummary) -> str:
    text = (
        f"the {curation.preset} preset kept {curation.kept_pairs:,} of "
        f"{curation.input_pairs:,} pairs."
    )
    largest = sorted(curation.dropped.items(), key=lambda item: -item[1])[:_LISTED_RULE_COUNT]
    if largest:
        text += f" Most rejected: {', '.join(f'{rule} {count:,}' for rule, count in largest)}."
    return text
