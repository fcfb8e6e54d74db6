"""Loads the published scores in reported.toml."""

import tomllib
from functools import cache
from importlib import resources

from cc12m.results.record import Record, ReportedResults

# The table whose published scores are on each public evaluation set, by `references_digest`.
_TABLES_BY_DIGEST = {"0755602310c6cbce": "nocaps", "d4ebb45b5d9f7d6f": "cc3m"}


@cache
def load_reported_results(table_name: str) -> ReportedResults | None:
    """Return the published scores of the paper's table `table_name`, or None for another name."""
    text = resources.files(__package__).joinpath("reported.toml").read_text(encoding="utf-8")
    entry = tomllib.loads(text).get(table_name)
    return ReportedResults.model_validate(entry) if entry else None


def find_comparable_results(record: Record) -> ReportedResults | None:
    """Return the published scores on the evaluation set of `record`, or None if there are none."""
    if record.scale == "paper":
        reported = record.reported
    elif table_name := _TABLES_BY_DIGEST.get(record.provenance.data[0].references_digest or ""):
        reported = load_reported_results(table_name)
    else:
        reported = None
    return reported if reported and reported.has_scores else None
