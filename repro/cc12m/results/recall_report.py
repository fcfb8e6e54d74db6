"""The report that `cc12m recall` prints."""

from collections.abc import Iterator

from cc12m.results.blocks import Block, Heading, TableBlock
from cc12m.results.external import format_columns
from cc12m.results.record import Record


def build_recall_report(record: Record) -> Iterator[Block]:
    """Yield the report of a record with one row, one dataset and the six recall columns."""
    provenance = record.provenance
    (row,) = record.rows
    (dataset,) = provenance.data
    column_names = [column.name for column in record.columns]
    cells = [f"{row.metrics[name]}" for name in column_names]
    yield Heading(f"{row.name} on {dataset.name}, {record.split} split")
    rows = [["Text to image", *cells[:3]], ["Image to text", *cells[3:]]]
    yield TableBlock(["Direction", *column_names[:3]], rows, numeric_columns=range(1, 4))
    yield "In percent, with 95% bootstrap intervals over images."
    yield record.caveat
    columns = provenance.settings.get("columns")
    if isinstance(columns, dict):
        yield format_columns("the dataset", columns)
    settings = provenance.metric_signatures[column_names[0]].partition("|")[2]
    yield f"Signature: {settings}|data:{dataset.fingerprint}|model:{provenance.backbone_revision}"
