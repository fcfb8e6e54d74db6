"""Saves the scores of one system as a record for the leaderboard."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cc12m.evaluation.caption_scoring.loading import System
from cc12m.files import compute_digest
from cc12m.metrics import Scores
from cc12m.results import external
from cc12m.results.record import DatasetUsage
from cc12m.results.scoring.leaderboard_record import build_score_record
from cc12m.results.scoring.result import ScoreResult


@dataclass(frozen=True)
class LeaderboardEntry:
    """Describes the record that `score_files` writes for the leaderboard.

    Attributes:
        out: The output directory.
        name: The name of the system, which is the record's only row.
        command: The command line to store in the record's provenance.
        evaluation_set: The name of the references. The default is their file's stem.
    """

    out: Path
    name: str
    command: str | None = None
    evaluation_set: str | None = None

    def build_dataset_usage(
        self, references_path: Path, references_digest: str, system: System
    ) -> DatasetUsage:
        """Describe the references that `system` was scored against."""
        file_name = references_path.name
        return DatasetUsage(
            name=self.evaluation_set or references_path.stem,
            description=f"read from {file_name}. The fingerprint is that of the captions.",
            fingerprint=references_digest,
            references_digest=references_digest,
            images=len(system.ids),
            captions=sum(map(len, system.references)),
            skipped={},
        )

    def save_record(
        self,
        result: ScoreResult,
        dataset: DatasetUsage,
        system: System,
        scores: Mapping[str, Scores],
        uses_domain_frequencies: bool,
    ) -> Path:
        """Write the record and the per-image `scores` of `system`, and return the record's path.

        The other arguments are those of `build_score_record`.
        """
        record = build_score_record(result, self.name, dataset, uses_domain_frequencies)
        record.provenance.command = self.command
        # With the digest, different predictions are different experiments even at equal scores.
        record.provenance.settings["predictions"] = compute_digest(
            sorted(zip(map(str, system.ids), system.predictions, strict=True))
        )
        # Store only CIDEr per image: the leaderboard ranks by it, and may read 1,000 such files.
        saved_scores = {"CIDEr": [scores["CIDEr"].per_image.tolist()]} if "CIDEr" in scores else {}
        per_image_scores = {
            "image_ids": system.ids,
            "columns": {metric: list(range(dataset.images)) for metric in saved_scores},
            "rows": {self.name: saved_scores},
        }
        return external.save_record(record, per_image_scores, self.out)
