"""Which previous records are replaced, and which are archived."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cc12m.errors import DataError
from cc12m.files import write_json
from cc12m.results import Record
from cc12m.results.record import Estimate
from cc12m.results.record_output import RecordOutput

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released/synthetic-v1/recall"
(RELEASED_RECORD_PATH,) = RELEASED_DIRECTORY.glob("*.json")
STEM = RELEASED_RECORD_PATH.stem


def make_record(score=None, **provenance):
    record = Record.load(RELEASED_RECORD_PATH)
    if score is not None:
        record.rows[0].metrics["R@1"] = Estimate(value=score, low=score, high=score)
    record.provenance = record.provenance.model_copy(update=provenance)
    return record


def save_record(directory, record):
    output = RecordOutput(directory, STEM)
    output.check()
    with output.stage() as staging_directory:
        write_json(staging_directory / record.per_image_scores, record.rows[0].metrics)
        write_json(staging_directory / output.record_path.name, record)


@pytest.fixture
def released_output(tmp_path):
    """An output directory of the released version, which wrote no manifest."""
    return shutil.copytree(RELEASED_DIRECTORY, tmp_path / "out")


def test_same_experiment_replaces_a_released_record(released_output):
    record = make_record(version="99")
    save_record(released_output, record)
    assert Record.load(released_output / f"{STEM}.json") == record
    assert not (released_output / ".earlier").exists()


@pytest.mark.parametrize(
    "change", [{"score": -1}, {"backbone_revision": "other"}, {"settings": {"model": "other"}}]
)
def test_different_scores_weights_or_settings_are_archived(released_output, change):
    save_record(released_output, make_record(**change))
    assert Record.load(released_output / f"{STEM}.json") == make_record(**change)
    for name in (f"{STEM}.json", f"{STEM}/scores.json"):
        archived_path = released_output / f".earlier/{STEM}-1" / name
        assert archived_path.read_bytes() == (RELEASED_DIRECTORY / name).read_bytes()


@pytest.mark.parametrize("name", [f"{STEM}.json", f"{STEM}/scores.json"])
def test_user_file_without_a_record_is_refused(tmp_path, name):
    write_json(tmp_path / name, {"user": 1})
    with pytest.raises(DataError, match="cc12m did not write this"):
        save_record(tmp_path, make_record())


def test_user_report_beside_a_released_record_is_refused(released_output):
    (released_output / f"{STEM}.md").write_text("# My notes")
    with pytest.raises(DataError, match="cc12m did not write this"):
        RecordOutput(released_output, STEM, [f"{STEM}.md"]).check()


def test_simultaneous_writers_lose_no_record(tmp_path):
    records = [make_record(score) for score in range(6)]
    with ThreadPoolExecutor(len(records)) as executor:
        list(executor.map(lambda record: save_record(tmp_path, record), records))
    saved_scores = []
    for directory in (tmp_path, *tmp_path.glob(".earlier/*")):
        score = Record.load(directory / f"{STEM}.json").rows[0].metrics["R@1"].value
        assert f'"R@1": {{"value": {score}' in (directory / STEM / "scores.json").read_text()
        saved_scores.append(score)
    assert sorted(saved_scores) == list(range(6))
