"""Copies records into the repository, with only the files that the leaderboard and checks read."""

from pathlib import Path

from cc12m.errors import DataError
from cc12m.files import remove_path, write_bytes, write_json
from cc12m.results import Record
from cc12m_leaderboard.boards import get_primary_column
from cc12m_leaderboard.discovery import RecordFile
from cc12m_leaderboard.per_image import PerImageScoresFile

_PER_IMAGE_DECIMALS = 3


def check_reproducible(record_file: RecordFile) -> None:
    """Raise `DataError` unless the regression check can repeat the record's run."""
    record = record_file.record
    if not all(run.metrics for row in record.rows for run in row.runs):
        raise DataError(record_file.path, "it has no per-seed scores", "Run the table again")
    uses_config = "--config" in (record.provenance.command or "")
    if record.split == "dev" or record.comparisons or uses_config:
        problem = "the check could not repeat this run"
        raise DataError(record_file.path, problem, "Run it without --split, --corpus or --config")


def copy_record(record_file: RecordFile, results_directory: Path, directory_name: str = "") -> None:
    """Copy a record with its predictions and per-image scores to `results_directory`.

    The subdirectory is `directory_name`, or by default the record's scale.
    Only `demo` records keep their gallery's images and references. Real ones are third-party data.
    """
    record = record_file.record
    gallery_images = [example.image for example in record.gallery]
    if record.scale != "demo":
        gallery = [example.model_copy(update={"references": []}) for example in record.gallery]
        record = record.model_copy(update={"gallery": gallery})
        gallery_images = []
    rows = *record.rows, *record.control_rows
    file_names = [
        *(row.predictions for row in rows if row.predictions),
        *(files.predictions for row in rows for files in row.other_sets.values()),
        *gallery_images,
    ]
    contents = {name: record_file.resolve_path(name).read_bytes() for name in file_names}
    per_image_scores = _keep_primary_metric(PerImageScoresFile.load(record_file), record)

    directory = results_directory / (directory_name or record.scale)
    remove_path(directory / record_file.path.stem)
    for name, content in contents.items():
        write_bytes(directory / name, content)
    write_json(directory / record.per_image_scores, per_image_scores)
    write_json(directory / record_file.path.name, record, indent=1)


def _keep_primary_metric(scores: PerImageScoresFile, record: Record) -> PerImageScoresFile:
    metric = get_primary_column(record).metric
    column_names = {column.name for column in record.columns if column.metric == metric}

    def round_scores(seeds: list[list[float]]) -> list[list[float]]:
        return [[round(score, _PER_IMAGE_DECIMALS) for score in seed] for seed in seeds]

    return PerImageScoresFile(
        image_ids=scores.image_ids,
        texts=scores.texts,
        columns={name: indices for name, indices in scores.columns.items() if name in column_names},
        rows={name: {metric: round_scores(row[metric])} for name, row in scores.rows.items()},
        other_sets={
            name: _keep_primary_metric(set_scores, record)
            for name, set_scores in scores.other_sets.items()
        },
    )
