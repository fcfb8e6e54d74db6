"""Which datasets a run opens, and the errors for missing or misplaced ones."""

import shutil

import pytest

from cc12m.errors import DataError
from cc12m.experiments.tables import TABLES
from fixtures.paper_datasets import count_stages

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


@pytest.mark.parametrize(
    "relative_path", ["cc3m", "cc12m", "coco/annotations", "coco/train2017", "nocaps/val"]
)
def test_missing_dataset_is_reported_before_any_stage(
    run_table, data_directory, cache_directory, relative_path
):
    shutil.rmtree(data_directory / relative_path)
    with pytest.raises(DataError, match=relative_path):
        run_table()
    assert count_stages(cache_directory) == {}


@pytest.mark.parametrize(
    ("relative_path", "message"),
    [
        ("flickr30k", "dataset_flickr30k.json is missing"),
        ("open_images", "open_images/validation: no such directory"),
        ("cc3m/cc3m-validation-0000.tar", "cc3m_dev: no such file"),
        ("locnar/coco_val_localized_narratives.jsonl", "coco_val_localized_narratives.jsonl: no"),
        ("locnar/coco_train_localized_narratives-00001-of-00002.jsonl", "1 of this file's 2 parts"),
    ],
)
def test_missing_dataset_of_a_later_table_is_reported_before_the_first_table_starts(
    run_all_tables, full_data_directory, cache_directory, tmp_path, relative_path, message
):
    shutil.move(full_data_directory / relative_path, tmp_path / "moved")
    with pytest.raises(DataError, match=message):
        run_all_tables()
    assert "features" not in count_stages(cache_directory)


def test_table_runs_without_the_datasets_of_other_tables(run_table, full_data_directory):
    for name in ("coco", "nocaps", "locnar"):
        shutil.rmtree(full_data_directory / name)
    provenance = run_table(TABLES["cc3m"]).provenance
    assert provenance.never_trained_on == ["CC3M dev", "Flickr30K test (Karpathy)"]
    assert provenance.vocabulary_from == ["CC3M", "CC12M"]


def test_corpus_with_only_validation_shards_is_rejected(run_table, data_directory):
    (data_directory / "cc3m/00000.tar").rename(data_directory / "cc3m/cc3m-validation-0000.tar")
    with pytest.raises(DataError, match="would train on validation shards"):
        run_table()


def test_cc3m_that_links_to_cc12m_is_rejected(run_table, data_directory):
    shutil.rmtree(data_directory / "cc3m")
    (data_directory / "cc3m").symlink_to(data_directory / "cc12m")
    with pytest.raises(DataError, match="the same corpus"):
        run_table()
