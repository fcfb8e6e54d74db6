"""Cached feature extraction: dataset identity, shared images, Ray and concurrent runs."""

import base64
import json
import os
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest

from cc12m.cache import Cache, locks
from cc12m.data import images
from cc12m.data.corpus import open_corpus
from cc12m.experiments.datasets.catalog import DataSource, open_catalog
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.features import extraction, shard_extraction
from cc12m.features.regions_and_tags import load_regions_and_tags
from cc12m.models.pretrained.vision import VisionModel
from cc12m.models.runtime import Runtime
from cc12m.workers import Workers
from fixtures import tiny_vision
from fixtures.sample_files import make_jpeg, make_shard_members, write_tar


@pytest.fixture
def processed_images(monkeypatch):
    """A counter of the images that each class of vision model has processed."""
    counts = Counter()
    normalize_pixels = VisionModel._normalize_pixels

    def count_and_normalize(model, pixels):
        counts[type(model).__name__] += len(pixels)
        return normalize_pixels(model, pixels)

    monkeypatch.setattr(VisionModel, "_normalize_pixels", count_and_normalize)
    return counts


def extract_corpus(path, image_input, cache_directory):
    """Return the feature store, and the regions and tags, of a corpus in a new run."""
    features = FeatureStages(image_input, Cache(cache_directory), Runtime.detect("cpu"), Workers())
    source = DataSource("corpus", "", open_corpus(path))
    directories = features.get_region_and_tag_directories(source)
    return features.get_store(source), load_regions_and_tags(*directories)


def test_corpora_with_equal_names_sizes_and_times_get_separate_stores(scale, tmp_path):
    stores = []
    for caption in ("a cat", "a dog"):
        members = {"0.jpg": make_jpeg(0), "0.txt": caption}
        shard_path = write_tar(tmp_path / caption / "00000.tar", members)
        os.utime(shard_path, ns=(0, 0))
        stores.append(extract_corpus(shard_path, scale.image_input, tmp_path / "cache")[0])
    assert [list(store.iter_captions([0])) for store in stores] == [["a cat"], ["a dog"]]


def test_a_moved_corpus_keeps_its_store(scale, tmp_path):
    write_tar(tmp_path / "old/00000.tar", make_shard_members(range(3)))
    store, _ = extract_corpus(tmp_path / "old", scale.image_input, tmp_path / "cache")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    moved_store, _ = extract_corpus(tmp_path / "new", scale.image_input, tmp_path / "cache")
    assert moved_store.directory == store.directory


def test_each_model_runs_once_on_an_image_that_several_corpora_contain(
    scale, tmp_path, processed_images
):
    image_input = replace(scale.image_input, tagger=tiny_vision.save_tagger(tmp_path / "tagger"))
    write_tar(tmp_path / "pool/0.tar", make_shard_members(range(6)))
    pool_store, pool_arrays = extract_corpus(tmp_path / "pool", image_input, tmp_path / "cache")
    recaptioned = tmp_path / "recaptioned"
    recaptioned.mkdir()
    for index, seed in enumerate([4, 9, 1]):
        (recaptioned / f"{index}.jpg").write_bytes(make_jpeg(seed))
        (recaptioned / f"{index}.txt").write_text("a new caption")

    store, arrays = extract_corpus(recaptioned, image_input, tmp_path / "cache")
    assert processed_images == {"Backbone": 7, "Tagger": 7}
    assert np.array_equal(store.features[[0, 2]], pool_store.features[[4, 1]])
    assert np.array_equal(arrays["tags"][[0, 2]], pool_arrays["tags"][[4, 1]])

    extract_corpus(recaptioned, replace(image_input, side=70), tmp_path / "cache")
    assert processed_images == {"Backbone": 10, "Tagger": 7}


@pytest.fixture
def tagged_input(scale, tmp_path):
    """A backbone and a tagger with the same input size, as at the `paper` scale."""
    return replace(
        scale.image_input, side=32, grid=2, tagger=tiny_vision.save_tagger(tmp_path / "tagger")
    )


@pytest.fixture
def corpus(tmp_path):
    """Two shards with 7 valid images and a corrupt one."""
    write_tar(
        tmp_path / "corpus/0.tar", make_shard_members(range(4)) | {"9.jpg": "x", "9.txt": "x"}
    )
    write_tar(tmp_path / "corpus/1.tar", make_shard_members(range(4, 7)))
    return tmp_path / "corpus"


def read_stages(cache_directory):
    paths = cache_directory.glob("[!.]*/[!.]*/*")
    return {path.relative_to(cache_directory): path.read_bytes() for path in paths}


def test_one_pass_decodes_each_image_once_and_writes_what_two_passes_write(
    tagged_input, corpus, tmp_path
):
    extract_corpus(corpus, replace(tagged_input, tagger=None), tmp_path / "two")
    extract_corpus(corpus, tagged_input, tmp_path / "two")
    with patch.object(images, "load_image", wraps=images.load_image) as load_image:
        _, arrays = extract_corpus(corpus, tagged_input, tmp_path / "one")
    decode_counts = Counter(call.args[0] for call in load_image.call_args_list)
    assert decode_counts == dict.fromkeys([b"x", *map(make_jpeg, range(7))], 1)
    assert len(arrays["tags"]) == 7
    assert read_stages(tmp_path / "one") == read_stages(tmp_path / "two")


@pytest.mark.parametrize("resume_with_other_tagger", [False, True])
def test_an_interrupted_pass_resumes_only_with_the_same_models(
    tagged_input, corpus, tmp_path, processed_images, resume_with_other_tagger
):
    with (
        patch.object(shutil, "copytree", Mock(side_effect=InterruptedError)),
        pytest.raises(InterruptedError),
    ):
        extract_corpus(corpus, tagged_input, tmp_path / "cache")
    if resume_with_other_tagger:
        tagged_input = replace(tagged_input, tagger=tiny_vision.save_tagger(tmp_path / "other"))
    _, arrays = extract_corpus(corpus, tagged_input, tmp_path / "cache")
    assert len(arrays["tags"]) == 7
    assert processed_images["Tagger"] == (14 if resume_with_other_tagger else 7)


def test_nocaps_regions_may_be_keyed_by_file_stem(scale, data_directory, tmp_path):
    cache = Cache(tmp_path / "cache")
    source = open_catalog(scale, data_directory, "test", cache).nocaps
    annotations = json.loads(source.dataset.path.read_text())
    image_directory = next(data_directory.rglob(annotations["images"][0]["file_name"])).parent
    lines = []
    for index, entry in enumerate(annotations["images"]):
        stem = f"00ab{index}"
        (image_directory / entry["file_name"]).rename(image_directory / f"{stem}.jpg")
        entry["file_name"] = f"{stem}.jpg"
        box = base64.b64encode(np.float32([0, 0, 1, 1]).tobytes()).decode()
        feature = base64.b64encode(np.float32(index).tobytes()).decode()
        lines.append(f"{stem}\t1\t1\t1\t{box}\t{feature}\n")
    source.dataset.path.write_text(json.dumps(annotations))
    (tmp_path / "nocaps.tsv").write_text("".join(reversed(lines)))

    image_input = replace(scale.image_input, bottom_up=str(tmp_path))
    features = FeatureStages(image_input, cache, Runtime.detect("cpu"), Workers())
    source = open_catalog(scale, data_directory, "test", cache).nocaps
    arrays = load_regions_and_tags(*features.get_region_and_tag_directories(source))
    assert arrays["regions"][:, 0, 0].tolist() == list(range(len(lines)))


def test_ray_writes_the_same_features_and_regions_as_one_process(
    scale, data_directory, tmp_path, ray_address, monkeypatch
):
    image_input = replace(scale.image_input, detector=tiny_vision.save_yolos(tmp_path / "detector"))
    members = make_shard_members(range(50, 55)) | {"0.jpg": "junk", "0.txt": "junk"}
    write_tar(data_directory / "cc12m/00001.tar", members)

    def extract_and_read_cache(cache_name, workers):
        cache = Cache(tmp_path / cache_name)
        catalog = open_catalog(scale, data_directory, "test", cache)
        features = FeatureStages(image_input, cache, Runtime.detect("cpu"), workers)
        features.get_region_and_tag_directories(catalog.cc12m)
        features.get_store(catalog.coco)
        paths = cache.root.glob("[!.]*/*/*")
        return {path.relative_to(cache.root): path.read_bytes() for path in paths}

    expected = extract_and_read_cache("local", Workers(1))
    monkeypatch.setattr(shard_extraction, "_MAX_CHUNK_SAMPLES", 3)
    # After this, running a model in this process raises, so only the Ray workers can run one.
    monkeypatch.delattr(VisionModel, "_normalize_pixels")
    assert extract_and_read_cache("ray", Workers(1, ray_address)) == expected
    file_names = {path.name for path in expected}
    assert {"features.f16", "regions.npy", "boxes.npy"} < file_names


def test_concurrent_runs_on_two_versions_of_a_corpus_are_serialised(
    scale, data_directory, cache_directory, monkeypatch
):
    def open_cc12m():
        cache = Cache(cache_directory)
        catalog = open_catalog(scale, data_directory, "test", cache)
        features = FeatureStages(scale.image_input, cache, Runtime.detect("cpu"), Workers())
        return features, catalog.cc12m

    old_features, old_source = open_cc12m()
    write_tar(data_directory / "cc12m/00001.tar", make_shard_members(range(50, 55)))
    new_features, new_source = open_cc12m()
    old_run_futures = []
    old_run_blocked_or_done = threading.Event()
    original_try_acquire = locks._try_acquire
    original_extract_shards = extraction._extract_shards

    def try_acquire_and_signal(lock, timeout):
        if timeout > 0 and "shards" in lock.lock_file and not original_try_acquire(lock, 0):
            old_run_blocked_or_done.set()
        return lock.is_locked or original_try_acquire(lock, timeout)

    def extract_shards_and_start_old_run(dataset, *arguments):
        """Run the old version until it blocks, just before the new one merges its shards."""
        result = original_extract_shards(dataset, *arguments)
        if dataset is new_source.dataset:
            future = executor.submit(old_features.get_store, old_source)
            future.add_done_callback(lambda _: old_run_blocked_or_done.set())
            old_run_futures.append(future)
            assert old_run_blocked_or_done.wait(timeout=60)
        return result

    monkeypatch.setattr(locks, "_try_acquire", try_acquire_and_signal)
    monkeypatch.setattr(extraction, "_extract_shards", extract_shards_and_start_old_run)
    with ThreadPoolExecutor(1) as executor:
        new_rows = new_features.get_store(new_source).features
    assert len(new_rows) == 25
    assert new_rows.any(axis=(1, 2)).all()
    assert (old_run_futures[0].result().features == new_rows[:20]).all()
