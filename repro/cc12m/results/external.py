"""Save the record of an external system, one that was trained elsewhere, for the leaderboard."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cc12m.errors import DataError
from cc12m.files import compute_digest, slugify, write_json
from cc12m.results.record import Record

EXTERNAL_SCALE = "external"
UNRECORDED_INPUTS = ("against", "corpus")
"""The inputs of `cc12m score` that do not affect a record."""

_MAX_STEM_BYTES = 80


def build_file_stem(text: str) -> str:
    """Return a non-empty slug of `text` for use in file names. Long text keeps its end."""
    encoded_slug = slugify(text, keep_underscores=True).encode()
    return encoded_slug[-_MAX_STEM_BYTES:].decode(errors="ignore").strip("-") or "unnamed"


def build_scores_path(system_name: str, dataset_name: str) -> str:
    """Return the path of a record's per-image scores, relative to the output directory."""
    return f"{build_file_stem(system_name)}--{build_file_stem(dataset_name)}/scores.json"


def save_record(record: Record, per_image: Mapping[str, object], output_directory: Path) -> Path:
    """Write `record` as `STEM.json` and its `per_image` scores as `STEM/scores.json`.

    A previous record of other weights, predictions or settings is moved to `.earlier`.

    Returns:
        The path of the record.

    Raises:
        DataError: If that path has the record of a system with a different name, or a file that
            `cc12m` did not write.
    """
    from cc12m.results.record_output import RecordOutput  # Slow to import, and often unused.

    output = RecordOutput(output_directory, Path(record.per_image_scores).parent.name)
    output.check()
    with output.stage() as staging_directory:
        if output.record_path.exists():
            existing_name = Record.load(output.record_path).rows[0].name
            if existing_name != record.rows[0].name:
                problem = f"this is the record of {existing_name!r}"
                raise DataError(output.record_path, problem, "Choose another --name or --out")
        write_json(staging_directory / record.per_image_scores, per_image)
        write_json(staging_directory / output.record_path.name, record, indent=2)
    return output.record_path


def build_column_arguments(**values_by_role: Sequence[str] | None) -> list[str]:
    """Return the column options of a record's command: `id=["a"]` gives `--id-column a`.

    Values for `UNRECORDED_INPUTS` are omitted.
    """
    arguments = []
    for role, values in values_by_role.items():
        if values is None:
            continue
        for value in values:
            if value.rpartition("=")[0] not in UNRECORDED_INPUTS:
                arguments += [f"--{role}-column", value]
    return arguments


def format_columns(input_name: str, names: Mapping[str, object]) -> str:
    """Return a report's line for the columns of one input. `names` maps each role to its column."""
    return f"Columns of {input_name}: {format_column_names(names)}."


def format_column_names(names: Mapping[str, object]) -> str:
    """Return text such as `id 'key', caption 'text'`, without an image column that is the id."""
    return ", ".join(
        f"{role} {name!r}"
        for role, name in names.items()
        if role != "image" or name != names.get("id")
    )


def compute_references_digest(references: Iterable[Iterable[str]]) -> str:
    """Hash each image's reference captions, ignoring image order, caption order and whitespace."""
    return compute_digest(sorted(sorted(map(_normalize_whitespace, texts)) for texts in references))


def _normalize_whitespace(text: str) -> str:
    # The only printable whitespace is the space. This check is faster than splitting.
    if text.isprintable() and "  " not in text:
        return text.strip()
    return " ".join(text.split())
