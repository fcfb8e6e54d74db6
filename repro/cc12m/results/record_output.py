"""Writes a record and its files to an output directory, and archives a record that differs."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path

from cc12m.errors import DataError
from cc12m.files import slugify
from cc12m.output_directory import Output
from cc12m.results.record import Record

MODEL_FILE_PATTERNS = ("*config.json", "tokenizer.json", "model*.safetensors*")
"""The file names in an exported model's directory and its subdirectories."""

# Two runs are the same experiment only if these provenance fields are equal.
_EXPERIMENT_FIELDS = {"settings", "backbone_revision", "other_revisions", "never_trained_on"}


class RecordOutput(Output):
    """The record `STEM.json` and its files. Write all of them inside `stage`.

    The previous record is replaced if the new one has the same settings and includes all of its
    rows, seeds, datasets and scores. Otherwise it is moved, with its files, to `.earlier/STEM-N`.

    Args:
        directory: The value of `--out`.
        stem: The record's file name without `.json`.
        patterns: Glob patterns, relative to `directory`, for the files other than the record and
            `STEM/scores.json`.
    """

    def __init__(self, directory: Path, stem: str, patterns: Iterable[str] = ()) -> None:
        self.record_path = directory / f"{stem}.json"
        super().__init__(
            directory,
            stem,
            marker=self.record_path.name,
            patterns=[f"{glob.escape(stem)}/scores.json", *patterns],
            list_legacy_files=lambda: _iter_record_files(self.record_path),
        )

    def should_archive(self, staging_directory: Path) -> bool:
        """Return whether the previous record has results that the staged record lacks."""
        if not self.record_path.exists():  # A commit was interrupted, or the user deleted it.
            return False
        new_record = Record.load(staging_directory / self.record_path.name)
        return not _is_superseded(Record.load(self.record_path), new_record)


def _is_superseded(old_record: Record, new_record: Record) -> bool:
    old, new = old_record.provenance, new_record.provenance
    return (
        old_record.split == new_record.split
        and old.model_dump(include=_EXPERIMENT_FIELDS) == new.model_dump(include=_EXPERIMENT_FIELDS)
        and set(old.seeds) <= set(new.seeds)
        and {usage.fingerprint for usage in old.data} <= {usage.fingerprint for usage in new.data}
        and set(_iter_scores(old_record)) <= set(_iter_scores(new_record))
    )


def _iter_scores(record: Record) -> Iterator[tuple[str, int | None, str, float]]:
    """Yield each score's row name, seed, column name and value. External rows have no seed."""
    for row in (*record.rows, *record.control_rows):
        for run in row.runs:
            for column_name, value in run.metrics.items():
                yield row.name, run.seed, column_name, value
        if not any(run.metrics for run in row.runs):
            for column_name, estimate in row.metrics.items():
                yield row.name, None, column_name, estimate.value


def _iter_record_files(record_path: Path) -> Iterator[str]:
    """Yield the relative paths of a valid record, its report and the files that it refers to."""
    try:
        record = Record.load(record_path)
    except DataError:
        return
    yield record_path.name
    report_path = record_path.with_suffix(".md")
    if report_path.is_file() and report_path.read_bytes().startswith(f"# {record.title}".encode()):
        yield report_path.name

    paths: list[str | None] = [record.per_image_scores, *record.plots.values()]
    paths += [example.image for example in record.gallery]
    if record.provenance.seeds:  # A retrieval table has references that its rows do not list.
        for column in record.columns:
            suffix = f"-{slugify(column.other_set)}" if column.other_set else ""
            paths.append(f"{record.table}/references{suffix}.json")
    for row in (*record.rows, *record.control_rows):
        paths += [row.predictions, row.references, row.submission]
        for files in row.other_sets.values():
            paths += [files.predictions, files.references]
        for run in row.runs:
            paths += _list_model_files(record_path.parent, run.model)
    # A renamed copy of a record refers to the original's files, in a directory with another name.
    yield from (path for path in paths if path and path.startswith(f"{record_path.stem}/"))


def _list_model_files(directory: Path, model_path: str) -> list[str]:
    model_directory = directory / model_path
    return [
        f"{model_path}/{path.relative_to(model_directory).as_posix()}"
        for pattern in MODEL_FILE_PATTERNS
        for path in model_directory.rglob(pattern)
    ]
