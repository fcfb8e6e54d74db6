"""The nocaps table, end to end on tiny datasets."""

import json

import pytest

from cc12m.errors import DataError
from cc12m.experiments.pipeline import model_stages
from cc12m.models.beam_search import Decoding
from fixtures.paper_datasets import count_stages
from fixtures.sample_files import encode_image, make_image, make_jpeg, make_shard_members, write_tar

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


def test_duplicate_and_corrupt_images_are_counted_and_excluded(
    run_table, data_directory, monkeypatch
):
    images = {
        "a.jpg": make_jpeg(1),  # An exact copy of a nocaps image.
        "b.png": encode_image(make_image(2, (90, 60)), "PNG"),  # A resized copy of another.
        "c.jpg": b"junk",
    }
    captions = dict.fromkeys(["a.txt", "b.txt", "c.txt"], "leak")
    write_tar(data_directory / "cc12m/00001.tar", images | captions)
    (data_directory / "nocaps/val/8.jpg").write_bytes(make_jpeg(8)[:300])
    original_train, trained_indices = model_stages.train, set()

    def record_indices_and_train(model, train_splits, held_out_splits, *arguments, **options):
        for pairs in (*train_splits, *held_out_splits):
            trained_indices.update(pairs.image_indices.tolist())
        return original_train(model, train_splits, held_out_splits, *arguments, **options)

    monkeypatch.setattr(model_stages, "train", record_indices_and_train)
    record = run_table()
    counts = {
        usage.name: (usage.images, usage.near_duplicates, usage.skipped)
        for usage in record.provenance.data
    }
    assert counts == {
        "nocaps": (8, 0, {"damaged image": 1}),
        "CC3M": (10, 0, {}),
        "CC12M": (22, 2, {"damaged image": 1}),
        "COCO": (10, 0, {}),
    }
    assert "Only 8 of the 9 evaluation images" in record.caveat
    assert max(trained_indices) == 19  # The two duplicates have indices 20 and 21 in CC12M's store.
    assert [column.images for column in record.columns[:4]] == [3, 3, 2, 8]


def test_a_change_rebuilds_only_the_stages_that_depend_on_it(
    run_table, scale, data_directory, cache_directory, output_directory
):
    first_record = run_table()
    initial_counts = count_stages(cache_directory)
    expected_counts = {"features": 4, "vocabulary": 1, "models": 7, "predictions": 6}
    assert {name: initial_counts[name] for name in expected_counts} == expected_counts
    assert run_table() == first_record
    assert count_stages(cache_directory) == initial_counts

    greedy_decoding = Decoding(beams=1, length_penalty=1.0, max_tokens=8)
    run_table(scale=scale.model_copy(update={"decoding": greedy_decoding}))
    assert count_stages(cache_directory) == initial_counts | {"predictions": 12}
    config_path = output_directory / first_record.rows[0].runs[0].model / "config.json"
    assert json.loads(config_path.read_text())["decoding"]["beams"] == 1

    write_tar(data_directory / "cc3m/00000.tar", make_shard_members(range(60, 70)))
    changed_record = run_table()
    assert count_stages(cache_directory)["features"] == 5
    assert changed_record.rows[1].runs != first_record.rows[1].runs


def test_two_empty_caches_give_the_same_record(run_table, tmp_path):
    first_record = run_table(cache_directory=tmp_path / "first")
    assert run_table(cache_directory=tmp_path / "second") == first_record


def test_three_seeds_give_distinct_models_and_final_verdicts(run_table, output_directory):
    record = run_table(seeds=3)
    assert not any(claim.provisional for claim in record.claims)
    distinct_weights = {
        (output_directory / run.model / "model.safetensors").read_bytes()
        for run in record.rows[0].runs
    }
    assert len(distinct_weights) == 3


def test_domain_without_images_is_omitted_with_its_claims(run_table, data_directory):
    for out_of_domain_id in (2, 5, 8):
        (data_directory / f"nocaps/val/{out_of_domain_id}.jpg").unlink()
    record = run_table()
    assert list(record.rows[0].metrics)[:3] == ["CIDEr in-domain", "CIDEr near-domain", "CIDEr"]
    assert {claim.column for claim in record.claims} == {"CIDEr"}


def test_unwritable_output_directory_is_reported_before_any_stage(
    run_table, cache_directory, tmp_path
):
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="--out"):
        run_table(out=tmp_path / "file")
    assert count_stages(cache_directory) == {}
