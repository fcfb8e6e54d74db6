"""Building a feature store from samples."""

import json

import pytest

from cc12m.data.dataset import Sample
from cc12m.errors import DataError
from cc12m.features.shard_extraction import ProgressCounter, ShardExtractor
from fixtures.feature_stores import InMemoryDataset, build_grey_level_store, make_grey_png


def test_unusable_samples_are_counted_and_the_others_stay_aligned(tmp_path):
    valid = [Sample(n, make_grey_png(n), (f"line\r\nbreak {n}\ud800", " ")) for n in range(10)]
    unusable = [
        Sample("a", None, ("x",)),
        Sample("b", b"junk", ("x",)),
        Sample("c", make_grey_png(9), ("\n",)),
    ]
    store = build_grey_level_store(tmp_path, [*valid[:4], *unusable, *valid[4:]])
    assert store.features[:, 0, 0].tolist() == list(range(10))
    assert list(store.iter_samples()) == [(n, [f"line break {n}?"]) for n in range(10)]
    expected_reasons = {"a": "missing image", "b": "damaged image", "c": "no readable caption"}
    assert store.skipped == {**dict.fromkeys(expected_reasons.values(), 1), "blank caption": 10}
    entries = map(json.loads, (tmp_path / "skipped.jsonl").read_text().splitlines())
    assert {entry["id"]: entry["reason"] for entry in entries} == expected_reasons


def test_a_dataset_without_usable_samples_is_an_error(tmp_path):
    with pytest.raises(DataError, match=r"no sample is usable \(damaged image: 2\)"):
        build_grey_level_store(tmp_path, [Sample(n, b"junk", ("x",)) for n in range(2)])


def test_insufficient_disk_space_is_detected_after_one_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(InMemoryDataset, "sample_count", 10**18)
    with pytest.raises(DataError, match=r"GB is free.*--cache"):
        build_grey_level_store(tmp_path, [Sample(0, make_grey_png(0), ("x",))])


def test_progress_counts_an_image_only_after_the_model_has_run(tmp_path, monkeypatch):
    increments = []
    monkeypatch.setattr(ProgressCounter, "add", lambda _, count: increments.append(count))

    def fail(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(ShardExtractor, "_iter_outputs", fail)
    with pytest.raises(ZeroDivisionError):
        build_grey_level_store(tmp_path, [Sample(0, make_grey_png(0), ("x",))])
    assert sum(increments) == 0
