"""Tests each regression check on a committed demo record that has one injected error."""

import json
import shutil

import pytest

from cc12m.cache import Cache
from cc12m.errors import UserError
from cc12m.experiments.datasets.catalog import open_catalog
from cc12m.experiments.scales import DEMO
from cc12m.results import Estimate, Record
from cc12m_leaderboard.discovery import RecordFile
from fixtures.synthetic_records import COMMITTED_RESULTS, edit_json
from regression import consistency, record_update, rescoring, retraining, tolerances
from regression.check_log import CheckLog
from regression.training import train_tables

# The cell of the table that the tests edit.
ROW = "large corpus, fine-tuned"
COLUMN = "CIDEr out-of-domain"


@pytest.fixture
def record_path(tmp_path):
    shutil.copytree(COMMITTED_RESULTS / "demo/nocaps", tmp_path / "run/nocaps")
    return shutil.copyfile(COMMITTED_RESULTS / "demo/nocaps.json", tmp_path / "run/nocaps.json")


def collect_failures(check, *arguments):
    log = CheckLog()
    check(*arguments, log)
    assert log.check_count
    return log.failures


def get_edited_row(record):
    return next(row for row in record["rows"] if row["name"] == ROW)


@pytest.mark.parametrize(
    ("metric", "field"),
    [("METEOR", "value"), (COLUMN, "value"), (COLUMN, "low"), ("CIDEr", "high")],
)
def test_an_edited_score_is_reported_with_its_row_and_metric(record_path, metric, field):
    def increase_score(record):
        get_edited_row(record)["metrics"][metric][field] += 0.1

    edit_json(record_path, increase_score)
    failures = collect_failures(consistency.check_consistency, RecordFile.load(record_path))
    assert failures[0].startswith(f"table demo/nocaps, row {ROW!r}, metric {metric!r}: ")


def test_an_edited_verdict_is_reported_even_if_its_interval_is_edited_to_match(record_path):
    def edit_verdicts(record):
        record["claims"][3]["difference"]["low"] = -1
        record["claims"][3]["verdict"] = "unresolved"
        record["controls"][0]["holds"] = False

    edit_json(record_path, edit_verdicts)
    claim, control = collect_failures(consistency.check_consistency, RecordFile.load(record_path))
    assert f"row {ROW!r}, metric {COLUMN!r}: difference from" in claim
    assert control.endswith("fails")


def test_one_edited_prediction_fails_the_rescoring_of_its_row(record_path, tmp_path):
    sizes = DEMO.demo_sizes.model_copy(update={"coco": 2, "cc3m": 2, "cc12m": 2})
    catalog = open_catalog(
        DEMO.model_copy(update={"demo_sizes": sizes}), None, "test", Cache(tmp_path / "cache")
    )
    row = get_edited_row(json.loads(record_path.read_text()))
    predictions_path = record_path.parent / row["predictions"]
    edit_json(predictions_path, lambda predictions: predictions[-1].update(caption="nothing"))
    failures = collect_failures(rescoring.check_rescoring, RecordFile.load(record_path), catalog)
    assert all(f"row {ROW!r}" in failure for failure in failures)
    assert any(f"metric {COLUMN!r}: rescored value" in failure for failure in failures)


def test_a_verdict_that_disagrees_with_its_interval_is_reported(record_path):
    edit_json(record_path, lambda record: record["claims"][1].update(verdict="contradicted"))
    (failure,) = collect_failures(consistency.check_consistency, RecordFile.load(record_path))
    assert "does not make it contradicted" in failure


@pytest.mark.parametrize(
    ("seed_offsets", "deviations", "expected"),
    [
        ((-1, 0, 1), [(4, 0), (0, 0), (0, 0), (0, 0)], [20, 10, 10, 10]),
        ((-1, 0, 1), [(0, 4), (0, 0), (0, 0), (0, 0)], [20, 10, 10, 10]),
        ((0,), [(0, 4), (0, 0), (0, 0), (0, 0)], [20, 10, 10, 10]),
    ],
)
def test_tolerance_is_five_times_the_larger_of_the_row_and_pooled_standard_deviations(
    record_path, seed_offsets, deviations, expected
):
    """The first row's standard deviation is 4. Pooled over the four rows, it is 2."""
    record = Record.load(record_path)
    record.columns = record.columns[:1]
    record.rows = record.rows[:4]
    record.control_rows = []
    metric = record.columns[0].name
    run = record.rows[0].runs[0]
    for row, (seed_deviation, standard_error) in zip(record.rows, deviations, strict=True):
        half_width = 1.96 * standard_error  # A 95% confidence interval.
        row.metrics[metric] = Estimate(value=0, low=-half_width, high=half_width)
        row.runs = [
            run.model_copy(update={"metrics": {metric: offset * seed_deviation}})
            for offset in seed_offsets
        ]
    assert list(tolerances.compute_score_tolerances(record).values()) == pytest.approx(expected)


@pytest.mark.parametrize(("fraction", "failure_count"), [(0.99, 0), (-1.01, 1), (1.01, 1)])
def test_a_retrained_score_fails_beyond_its_tolerance_on_either_side(
    record_path, fraction, failure_count
):
    committed, retrained = Record.load(record_path), Record.load(record_path)
    (row,) = (row for row in retrained.rows if row.name == ROW)
    tolerance = tolerances.compute_score_tolerances(committed)[ROW, COLUMN]
    value = row.metrics[COLUMN].value + fraction * tolerance
    row.metrics[COLUMN] = Estimate(value=value, low=value, high=value)
    failures = collect_failures(retraining.compare_records, committed, retrained)
    assert len(failures) == failure_count
    assert all(f"row {ROW!r}, metric {COLUMN!r}: retrained" in failure for failure in failures)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda bands: bands.pop(1), "it has no concepts"),
        (lambda bands: setattr(bands[1], "mentions", 1), "concepts and 1 mentions"),
        (lambda bands: setattr(bands[1], "recall", bands[2].recall), "retrained"),
    ],
)
def test_a_frequency_band_with_changed_concept_counts_or_recall_fails(record_path, change, problem):
    committed, retrained = Record.load(record_path), Record.load(record_path)
    change(next(row for row in retrained.rows if row.name == ROW).concepts)
    (failure,) = collect_failures(retraining.compare_records, committed, retrained)
    assert f"row {ROW!r}, metric 'concept recall, 10 to 99': " in failure
    assert problem in failure

    # Other near-duplicates give another held-out split, so only the recall is still compared.
    retrained.provenance.data[-1].near_duplicates += 1
    expected_failure_count = 1 if problem == "retrained" else 0
    failures = collect_failures(retraining.compare_records, committed, retrained)
    assert len(failures) == expected_failure_count


def test_a_row_missing_from_the_retrained_record_fails(record_path):
    retrained = Record.load(record_path)
    retrained.control_rows = []
    failures = collect_failures(retraining.compare_records, Record.load(record_path), retrained)
    assert len(failures) == len(retrained.columns)
    assert "only the record has it" in failures[0]


def test_a_changed_verdict_fails_only_if_its_recorded_interval_is_far_from_zero(record_path):
    committed, retrained = Record.load(record_path), Record.load(record_path)
    retrained.claims[1].verdict = "unresolved"
    (failure,) = collect_failures(retraining.compare_records, committed, retrained)
    assert "was supported, and is now unresolved" in failure
    committed.claims[1].difference = Estimate(value=2, low=0.1, high=4)
    assert not collect_failures(retraining.compare_records, committed, retrained)


def test_a_corrected_verdict_fails_only_if_its_interval_changes(record_path):
    committed, retrained = Record.load(record_path), Record.load(record_path)
    committed.claims[1].p_value = 0.04
    retrained.claims[1].p_value, retrained.claims[1].verdict = 0.06, "unresolved"
    assert not collect_failures(retraining.compare_records, committed, retrained)
    retrained.claims[1].difference = Estimate(value=0, low=-1, high=1)
    assert collect_failures(retraining.compare_records, committed, retrained)


def test_training_rejects_a_non_empty_directory(tmp_path):
    (tmp_path / "cache").mkdir()
    with pytest.raises(UserError, match="this directory is not empty"):
        train_tables(tmp_path)


def test_a_record_of_real_data_is_committed_without_references_photos_or_weights(
    record_path, tmp_path
):
    edit_json(record_path, lambda record: record.update(scale="flickr8k"))
    example = json.loads(record_path.read_text())["gallery"][0]
    for name in ("references.json", "no-pre-training/model.safetensors"):
        (record_path.parent / "nocaps" / name).write_text("third-party data")
    record_update.copy_record(RecordFile.load(record_path), tmp_path / "results")
    names = {file.name for file in (tmp_path / "results").rglob("*.*")}
    assert names == {"nocaps.json", "scores.json", "predictions.json"}
    copied_record = RecordFile.load(tmp_path / "results/flickr8k/nocaps.json")
    assert example["references"][0] not in copied_record.path.read_text()
    assert not collect_failures(consistency.check_consistency, copied_record)


def test_a_record_of_the_dev_split_is_rejected_as_not_reproducible(record_path):
    edit_json(record_path, lambda record: record.update(split="dev"))
    with pytest.raises(UserError, match="could not repeat"):
        record_update.check_reproducible(RecordFile.load(record_path))
