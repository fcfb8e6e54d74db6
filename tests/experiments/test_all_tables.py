"""All five tables on the `paper` scale's file layouts. They are trained once for this module."""

import json
import shutil

import pytest

from cc12m.cache import Cache
from cc12m.evaluation.scoring import score_files
from cc12m.experiments.run import reproduce, reproduce_each
from cc12m.experiments.tables import TABLES
from cc12m.files import write_text
from cc12m.results import Record
from cc12m.results.record_output import RecordOutput
from fixtures.paper_datasets import (
    count_stages,
    get_dataset_usage,
    write_nocaps_table_datasets,
    write_remaining_datasets,
)
from fixtures.sample_files import make_jpeg, write_tar

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")

# One image each from COCO val, CC3M dev, Open Images, Flickr30K test and nocaps test.
LEAKED_IMAGE_SEEDS = (50, 55, 60, 76, 90)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The parent of this module's `data`, `cache` and `out` directories."""
    return tmp_path_factory.mktemp("all_tables")


@pytest.fixture(scope="module")
def records(scale, root):
    """Each table's record by name, from a CC12M corpus that contains evaluation images."""
    data_directory = write_remaining_datasets(write_nocaps_table_datasets(root / "data"))
    leaked_members = {}
    for seed in LEAKED_IMAGE_SEEDS:
        leaked_members |= {f"{seed}.jpg": make_jpeg(seed), f"{seed}.txt": "x"}
    write_tar(data_directory / "cc12m/00001.tar", leaked_members)
    table_records = reproduce_each(
        list(TABLES.values()),
        scale,
        data=data_directory,
        out=root / "out",
        cache=Cache(root / "cache"),
    )
    return {record.table: record for record in table_records}


@pytest.mark.parametrize("table", TABLES)
def test_saved_record_equals_the_returned_one(records, root, table):
    assert Record.load(root / f"out/{table}.json") == records[table]


@pytest.mark.parametrize("table", TABLES)
def test_pretraining_excludes_the_evaluation_images_of_every_table(records, table):
    assert get_dataset_usage(records[table], "CC12M").near_duplicates == len(LEAKED_IMAGE_SEEDS)


@pytest.mark.usefixtures("records")
def test_tables_share_their_pretrained_models(root):
    stage_counts = count_stages(root / "cache")
    # nocaps trains 7 captioners. coco adds 3, locnar 3 and cc3m 2, and none of them pre-trains.
    assert stage_counts["models"] == 15
    assert stage_counts["dual-encoders"] == 11


def test_rerunning_one_table_builds_no_stage(records, scale, root, tmp_path):
    stage_counts = count_stages(root / "cache")
    record = reproduce(
        TABLES["locnar"], scale, data=root / "data", out=tmp_path, cache=Cache(root / "cache")
    )
    assert record == records["locnar"]
    assert count_stages(root / "cache") == stage_counts


def test_cc3m_caveat_counts_the_missing_dev_images(records):
    assert "Only 5 of the 15,840 evaluation images" in records["cc3m"].caveat


def test_truncated_narratives_are_counted(records):
    training_usage = get_dataset_usage(records["locnar"], "LocNar COCO train")
    evaluation_usage = get_dataset_usage(records["flickr30k"], "LocNar Flickr30K test")
    assert training_usage.truncated_captions == 2
    assert evaluation_usage.truncated_captions == 6


def test_flickr30k_finetunes_on_the_training_split_only(records):
    assert get_dataset_usage(records["flickr30k"], "Flickr30K train (Karpathy)").images == 10


def test_nocaps_submission_has_the_test_server_format(records, root):
    submission = json.loads((root / "out" / records["nocaps"].rows[-1].submission).read_text())
    assert [entry["image_id"] for entry in submission] == [4500, 4501, 4502, 4503]
    assert all(set(entry) == {"image_id", "caption"} for entry in submission)


def test_coco_curve_has_a_point_for_each_finetuning_length(records):
    record = records["coco"]
    assert list(record.curves["CC12M"]) == [0, 1, 4, 16]
    assert [row.runs[0].stages[-1].steps for row in record.rows[1:]] == [1, 4, 16]


def test_shortest_coco_row_scores_the_same_as_in_the_nocaps_table(records):
    coco_row, nocaps_row = records["coco"].rows[1], records["nocaps"].rows[4]
    assert coco_row.metrics["CIDEr nocaps"] == nocaps_row.metrics["CIDEr"]


def test_secondary_evaluation_set_can_be_rescored_from_its_saved_files(records, root):
    row = records["locnar"].rows[-1]
    files = row.other_sets["LocNar Open Images"]
    result = score_files(root / "out" / files.references, root / "out" / files.predictions)
    expected = row.metrics["METEOR Open Images"].value
    assert result.metrics["METEOR"].value == pytest.approx(expected)


def test_flickr30k_record_names_its_split(records):
    assert records["flickr30k"].split == "Karpathy test"
    assert records["flickr30k"].provenance.data[0].name == "Flickr30K test (Karpathy)"


@pytest.mark.usefixtures("records")
@pytest.mark.parametrize("table", TABLES)
def test_output_without_a_manifest_is_recognized_from_its_record(root, tmp_path, table):
    """The released version wrote the same files, but no manifest."""
    directory = shutil.copytree(root / "out", tmp_path / "out")
    shutil.rmtree(directory / ".cc12m")
    write_text(directory / table / "notes.txt", "user")
    with RecordOutput(directory, table).stage() as staging_directory:
        shutil.copy(directory / f"{table}.json", staging_directory)
    assert not (directory / f"{table}.md").exists()
    assert list((directory / table).iterdir()) == [directory / table / "notes.txt"]
