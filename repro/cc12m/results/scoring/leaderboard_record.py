"""Converts the result of `cc12m score` to a record for the leaderboard."""

from pydantic import JsonValue

from cc12m.results.external import EXTERNAL_SCALE, UNRECORDED_INPUTS, build_scores_path
from cc12m.results.provenance import get_software_versions
from cc12m.results.record import DatasetUsage, Provenance, Record, ResultColumn, RowResult
from cc12m.results.scoring.result import ScoreResult, SubsetScores, get_domain_label


def build_score_record(
    result: ScoreResult, system_name: str, dataset: DatasetUsage, uses_domain_frequencies: bool
) -> Record:
    """Convert `result` to a one-row record, with the column names of the nocaps table.

    Args:
        result: The scores, notes and columns to store.
        system_name: The name of the row.
        dataset: The evaluation set.
        uses_domain_frequencies: Whether each domain's CIDEr used the document frequencies of that
            domain instead of the whole set's.
    """
    signatures = dict(result.signatures)
    # The name, the metric and the image subset of each column, with CIDEr first.
    column_specs: list[tuple[str, str, SubsetScores]] = []
    if "CIDEr" in signatures and result.domains:
        for domain, subset in result.domains.items():
            column_specs.append((f"CIDEr {get_domain_label(domain)}", "CIDEr", subset))
        if uses_domain_frequencies:
            signatures["CIDEr"] += "|domain-df:own"
    metrics = sorted(signatures, key=lambda metric: metric != "CIDEr")
    column_specs += [(metric, metric, result) for metric in metrics]
    columns = [
        ResultColumn(name=name, metric=metric, images=subset.images)
        for name, metric, subset in column_specs
    ]
    estimates = {name: subset.metrics[metric] for name, metric, subset in column_specs}
    record_columns: JsonValue = {
        name: dict(names) for name, names in result.columns.items() if name not in UNRECORDED_INPUTS
    }
    caveats = [f"Scored the given captions of {dataset.images:,} images.", *result.notes]
    return Record(
        table="captions",
        title=f"Captioning on {dataset.name}",
        scale=EXTERNAL_SCALE,
        split="given",
        caveat=" ".join(caveats),
        columns=columns,
        rows=[RowResult(name=system_name, metrics=estimates)],
        per_image_scores=build_scores_path(
            system_name, f"{dataset.name} {dataset.fingerprint[:8]}"
        ),
        provenance=Provenance(
            **get_software_versions().model_dump(),
            settings={"columns": record_columns},
            seeds=[],
            data=[dataset],
            metric_signatures=signatures,
        ),
    )
