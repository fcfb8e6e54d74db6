"""The contents of a table's record. The nocaps table is trained once for this module."""

import json

import pytest
from PIL import Image

from cc12m.cache import Cache
from cc12m.evaluation.caption_scoring.leaderboard_entry import LeaderboardEntry
from cc12m.evaluation.scoring import ScoreOptions, score_files
from cc12m.experiments.nocaps import nocaps
from cc12m.experiments.run import reproduce
from cc12m.results import Record
from fixtures.paper_datasets import write_nocaps_table_datasets

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def record(scale, output_directory, tmp_path_factory):
    data_directory = write_nocaps_table_datasets(tmp_path_factory.mktemp("data"))
    cache = Cache(tmp_path_factory.mktemp("cache"))
    return reproduce(nocaps, scale, data=data_directory, out=output_directory, cache=cache)


def test_record_has_the_command_that_reproduces_it(record):
    assert record.provenance.command.startswith("cc12m reproduce nocaps --scale paper --data DIR")


def test_caveat_lists_the_overridden_settings(record):
    assert "pretrain.steps = 12" in record.caveat


def test_record_includes_the_published_scores(record):
    assert record.reported.title.startswith("nocaps val and test")


def test_gallery_pairs_each_image_with_its_own_prediction(record, output_directory):
    row = record.rows[-1]
    annotations = json.loads((output_directory / row.references).read_text())["annotations"]
    entries = json.loads((output_directory / row.predictions).read_text())
    predictions = {entry["image_id"]: entry["caption"] for entry in entries}
    reference_prediction_pairs = {
        (annotation["caption"], predictions[annotation["image_id"]]) for annotation in annotations
    }
    assert record.gallery
    for example in record.gallery:
        assert (example.references[0], example.captions[row.name]) in reference_prediction_pairs
        with Image.open(output_directory / example.image) as thumbnail:
            thumbnail.verify()


def test_references_digest_equals_that_of_score_files(record, output_directory, tmp_path):
    row = record.rows[-1]
    result = score_files(
        output_directory / row.references,
        output_directory / row.predictions,
        ScoreOptions(["CIDEr"]),
        entry=LeaderboardEntry(tmp_path, "mine"),
    )
    expected = Record.load(result.record).provenance.data[0].references_digest
    assert record.provenance.data[0].references_digest == expected


def test_score_files_reproduces_a_rows_scores_from_its_saved_files(record, output_directory):
    row = record.rows[-1]
    result = score_files(str(output_directory / row.references), output_directory / row.predictions)
    expected_meteor = row.metrics["METEOR"].model_dump()
    assert result.metrics["METEOR"].model_dump() == pytest.approx(expected_meteor)
    expected_cider = row.metrics["CIDEr out-of-domain"].value
    assert result.domains["out-domain"].metrics["CIDEr"].value == expected_cider
