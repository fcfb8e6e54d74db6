"""Rescores a record's committed predictions against the dataset's references."""

from cc12m.data.formats.caption_files import read_predictions
from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.tables import TABLES
from cc12m.metrics import Scorer
from cc12m.metrics.align import align
from cc12m.metrics.bootstrap import resample
from cc12m_leaderboard.discovery import RecordFile
from regression.check_log import CheckLog, format_location


def check_rescoring(record_file: RecordFile, catalog: DataCatalog, log: CheckLog) -> None:
    """Check that rescoring the first seed's predictions reproduces the recorded scores.

    Retrieval tables have no predictions, and are skipped.
    """
    record = record_file.record
    table = TABLES[record.table](catalog)
    if table.objective == "matching":
        return
    for source in table.evaluation_sets:
        references = {sample.id: sample.captions for sample in source.dataset}
        scorer = Scorer(list(references.values()), ids=list(references))
        other_set = None if source is table.primary_evaluation_set else source.name
        columns = [
            column
            for column in record.columns
            if column.other_set == other_set and column.name in table.columns
        ]
        for row in (*record.rows, *record.control_rows):
            file_name = row.other_sets[other_set].predictions if other_set else row.predictions
            predictions = read_predictions(record_file.resolve_path(file_name or "")).pairs
            aligned = align(references, predictions).predictions
            scores = scorer.score(aligned, [column.metric for column in columns])
            for column in columns:
                image_ids = table.columns[column.name].image_ids
                image_indices = [
                    index
                    for index, image_id in enumerate(references)
                    if image_ids is None or image_id in image_ids
                ]
                actual = scores[column.metric][image_indices]
                location = format_location(record, row.name, column.name)
                if len(row.runs) == 1:
                    estimate = resample({column.name: actual})[column.name].estimate
                    expected = row.metrics[column.name]
                    log.expect_same_estimate(location, "rescored", estimate, expected)
                else:  # The interval depends on other seeds, whose predictions are not committed.
                    expected_value = row.runs[0].metrics[column.name]
                    log.expect_close(location, "rescored value", actual.value, expected_value)
