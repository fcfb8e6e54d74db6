"""Scores a published system's predictions, from the real data listed in docs/development.md."""

import tempfile
from pathlib import Path

from cc12m.evaluation.caption_scoring.leaderboard_entry import LeaderboardEntry
from cc12m.evaluation.scoring import ScoreOptions, score_files
from cc12m.results import Record
from cc12m.results.commands import format_command
from regression.check_log import CheckLog, format_location

_SYSTEM_NAME = "ViECap"
_PREDICTIONS_FILE_NAME = "viecap_predictions.json"
_REFERENCE_PATHS = {
    "COCO Karpathy test": "coco/coco_karpathy_test_gt.json",
    "Flickr30K test": "flickr30k/test.token",
    "nocaps val": "nocaps/nocaps_val_4500_captions.json",
}


def write_published_records(data_directory: Path, output_directory: Path) -> list[Path]:
    """Score the system on each evaluation set, and return the paths of the new records."""
    record_paths = []
    for set_name, relative_path in _REFERENCE_PATHS.items():
        references = data_directory / relative_path
        predictions = references.with_name(_PREDICTIONS_FILE_NAME)
        command = format_command(
            "score", references, predictions, subset=True, name=_SYSTEM_NAME, out="DIR"
        )
        entry = LeaderboardEntry(output_directory, _SYSTEM_NAME, command, evaluation_set=set_name)
        result = score_files(references, predictions, ScoreOptions(subset=True), entry=entry)
        record_paths.append(Path(result.record or ""))
    return record_paths


def check_published_scores(data_directory: Path, records_directory: Path, log: CheckLog) -> None:
    """Expect new scores to equal those of the records in `records_directory`."""
    with tempfile.TemporaryDirectory() as output_directory:
        for path in write_published_records(data_directory, Path(output_directory)):
            actual, expected = Record.load(path), Record.load(records_directory / path.name)
            row_name = f"{_SYSTEM_NAME} on {actual.provenance.data[0].name}"
            for column, estimate in expected.rows[0].metrics.items():
                location = format_location(expected, row_name, column)
                log.expect_same_estimate(
                    location, "rescored", actual.rows[0].metrics[column], estimate
                )
