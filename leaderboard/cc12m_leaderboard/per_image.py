"""The schema of the per-image scores file that a record refers to."""

from typing import Self

from pydantic import BaseModel, FiniteFloat, PositiveInt

from cc12m.files import read_json
from cc12m_leaderboard.discovery import RecordFile


class PerImageScoresFile(BaseModel):
    """The contents of a record's scores.json."""

    image_ids: list[int | str]
    texts: list[PositiveInt] | None = None
    """The number of texts of each image. Only retrieval records have it."""
    columns: dict[str, list[int]]
    """For each column, the indices into `image_ids` of the images that it covers."""
    rows: dict[str, dict[str, list[list[FiniteFloat]]]]
    """The scores, indexed as `rows[row_name][metric][seed_index][image_index]`."""
    other_sets: dict[str, "PerImageScoresFile"] = {}

    @classmethod
    def load(cls, record_file: RecordFile) -> Self:
        """Load the scores of `record_file`. Raises `DataError` if they are missing or invalid."""
        path = record_file.resolve_path(record_file.record.per_image_scores)
        return read_json(path, cls, f"Rerun the command that wrote {record_file.path.name}")
