"""Sharded feature extraction, compared with one sequential pass over the samples."""

import errno
import hashlib
import itertools
import json
import os
import signal
import threading
from unittest.mock import Mock

import numpy as np
import pytest

from cc12m.data.images import load_pixels
from cc12m.data.sharded_dataset import ShardedDataset
from cc12m.errors import DataError, UserError
from cc12m.features import extraction, shard_extraction
from cc12m.features.regions_and_tags import (
    build_regions_and_tags,
    create_region_or_tag_task,
    load_regions_and_tags,
)
from cc12m.features.shard_extraction import OutputLocation
from cc12m.files import remove_path
from cc12m.workers import Workers
from fixtures.feature_stores import build_test_store, create_job
from fixtures.nfs_client import NfsClient
from fixtures.sample_files import make_jpeg, make_shard_members, write_tar

SEEDS_BY_SHARD = [range(7), range(0), range(7, 9), range(9, 14), range(14, 18)]
SHARD_SIZES = [len(seeds) for seeds in SEEDS_BY_SHARD]
IMAGE_COUNT = sum(SHARD_SIZES)
STORE_FILES = "features.f16", "samples.jsonl", "skipped.jsonl", "store.json"


@pytest.fixture
def corpus(tmp_path):
    """A directory of five shards. Each has one corrupt image, and the second has nothing else."""
    for index, seeds in enumerate(SEEDS_BY_SHARD):
        members = make_shard_members(seeds) | {"0.jpg": b"junk", "0.txt": "junk"}
        write_tar(tmp_path / f"corpus/{index}.tar", members)
    return tmp_path / "corpus"


def encode_red_channel(pixels):
    return pixels[..., 0].astype(np.float16)


class CountingEncoder:
    def __init__(self):
        self.image_count = 0

    def __call__(self, pixels):
        self.image_count += len(pixels)
        return encode_red_channel(pixels)


def build_store(directory, corpus, encode=encode_red_channel, workers=None):
    return build_test_store(directory, ShardedDataset(corpus), encode, workers)


def read_store_files(store):
    return [(store.directory / name).read_bytes() for name in STORE_FILES]


def assert_matches_sequential_pass(store):
    seeds = list(itertools.chain(*SEEDS_BY_SHARD))
    images = [make_jpeg(seed) for seed in seeds]
    captions = [[f"a picture of thing {seed % 7}"] for seed in seeds]
    assert store.features.tolist() == [load_pixels(image, 2)[..., 0].tolist() for image in images]
    assert [texts for _, texts in store.iter_samples()] == captions
    hashed_bytes = b"".join(
        image + json.dumps(texts).encode() for image, texts in zip(images, captions, strict=True)
    )
    assert store.fingerprint == hashlib.sha256(hashed_bytes).hexdigest()[:16]
    assert store.skipped == {"damaged image": 5}
    assert len((store.directory / "skipped.jsonl").read_text().splitlines()) == 5
    assert not list((store.directory / "cache/shards").iterdir())


def make_failing_fsync(failing_call_index):
    call_indices = itertools.count()

    def fake_fsync(_):
        if next(call_indices) == failing_call_index:
            raise OSError(errno.ENOSPC, "full")

    return fake_fsync


def test_a_full_disk_at_any_fsync_loses_at_most_the_current_shard(corpus, tmp_path, monkeypatch):
    for failing_call_index in itertools.count():
        directory = tmp_path / str(failing_call_index)
        encoder = CountingEncoder()
        monkeypatch.setattr(os, "fsync", make_failing_fsync(failing_call_index))
        try:
            build_store(directory, corpus, encoder)
            break
        except OSError:
            assert_matches_sequential_pass(build_store(directory, corpus, encoder))
        assert encoder.image_count - IMAGE_COUNT in SHARD_SIZES
    assert failing_call_index > 30


def test_a_corrupt_shard_is_reported_immediately_and_only_it_is_recomputed(
    corpus, tmp_path, capsys
):
    shard_path = corpus / "3.tar"
    valid_bytes = shard_path.read_bytes()
    offset = valid_bytes.index(b"000000011.jpg")
    shard_path.write_bytes(valid_bytes[:offset] + b"x" * 512 + valid_bytes[offset + 512 :])
    encoder = CountingEncoder()
    stderr_during_run = []

    def capture_stderr_and_encode(pixels):
        stderr_during_run.append(capsys.readouterr().err)
        return encoder(pixels)

    with pytest.raises(DataError, match=rf"3\.tar, byte {offset:,}: .*Download this shard again"):
        build_store(tmp_path, corpus, capture_stderr_and_encode)
    assert "3.tar" in "".join(stderr_during_run)
    assert encoder.image_count == IMAGE_COUNT - SHARD_SIZES[3]
    shard_path.write_bytes(valid_bytes)
    assert_matches_sequential_pass(build_store(tmp_path, corpus, encoder))
    assert encoder.image_count == IMAGE_COUNT


def test_an_unexpected_decoding_exception_names_the_sample(corpus, tmp_path, monkeypatch):
    def load_or_fail(content, image_size):
        if content == make_jpeg(11):
            raise TypeError("decoder bug")
        return load_pixels(content, image_size)

    monkeypatch.setattr(shard_extraction, "load_pixels", load_or_fail)
    with pytest.raises(UserError, match=r"000000011' of .*3\.tar \(TypeError: decoder bug\)"):
        build_store(tmp_path, corpus)


def test_a_truncated_shard_output_is_recomputed(corpus, tmp_path, monkeypatch):
    def fail_to_append(**_):
        raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr(extraction, "_append_file", fail_to_append)
        with pytest.raises(InterruptedError):
            build_store(tmp_path, corpus)
    os.truncate(max(tmp_path.glob("cache/shards/*/*/features.f16"), key=os.path.getsize), 3)
    encoder = CountingEncoder()
    assert_matches_sequential_pass(build_store(tmp_path, corpus, encoder))
    assert encoder.image_count == max(SHARD_SIZES)


@pytest.mark.parametrize("deleted_glob", ["features.f16", "cache/shards/*/*/features.f16"])
def test_a_file_deleted_during_the_merge_is_not_filled_with_zeros(
    corpus, tmp_path, monkeypatch, deleted_glob
):
    def remove_extra_files(path):
        remove_path(path)
        for extra_path in list(tmp_path.glob(deleted_glob)):
            extra_path.unlink()

    with monkeypatch.context() as patch:
        patch.setattr(extraction, "remove_path", remove_extra_files)
        with pytest.raises(DataError, match="truncated or missing"):
            build_store(tmp_path, corpus)
    assert_matches_sequential_pass(build_store(tmp_path, corpus))


@pytest.mark.parametrize("backend", ["processes", "ray"])
def test_workers_write_identical_bytes_even_if_one_is_killed(corpus, tmp_path, backend, request):
    marker_path = tmp_path / "killed"

    def encode_or_exit(pixels):
        if len(pixels) == 2 and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pixels[..., 0].astype(np.float16)

    workers = Workers(2, request.getfixturevalue("ray_address") if backend == "ray" else None)
    store = build_store(tmp_path / "workers", corpus, encode_or_exit, workers)
    assert marker_path.exists()
    assert_matches_sequential_pass(store)
    assert read_store_files(store) == read_store_files(build_store(tmp_path / "in-process", corpus))


def run_fake_detector(directory, corpus, store):
    def detect(pixels):
        return {"tags": pixels[..., 0].astype(np.int32), "boxes": pixels[:, 0, 0, 0] / 2}

    task = create_region_or_tag_task(OutputLocation(directory), detect, side=2, batch_size=4)
    build_regions_and_tags(task, ShardedDataset(corpus), store, create_job(directory))
    return load_regions_and_tags(directory)


def test_regions_and_tags_are_aligned_with_the_store_across_shards(corpus, tmp_path):
    store = build_store(tmp_path, corpus)
    arrays = run_fake_detector(tmp_path / "regions", corpus, store)
    assert arrays["tags"].tolist() == store.features.tolist()
    assert arrays["boxes"].tolist() == (store.features[:, 0, 0] / 2).tolist()


def test_regions_and_tags_are_rejected_if_the_dataset_changed(corpus, tmp_path):
    store = build_store(tmp_path, corpus)
    write_tar(corpus / "4.tar", make_shard_members([14]))
    with pytest.raises(DataError, match="changed since the feature store was built"):
        run_fake_detector(tmp_path / "regions", corpus, store)


def test_a_large_corpus_gets_a_fingerprint_of_its_content_without_a_second_read(
    corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("cc12m.features.store._MAX_IMAGES_TO_REHASH", 5)
    monkeypatch.delattr("cc12m.features.store._iter_images_and_captions")
    directories = (tmp_path / str(index) for index in itertools.count())

    def get_single_shard_fingerprint(members):
        directory = next(directories)
        return build_store(directory, write_tar(directory / "all.tar", members)).fingerprint

    members = make_shard_members(range(IMAGE_COUNT))
    fingerprint = get_single_shard_fingerprint(members)
    assert build_store(next(directories), corpus).fingerprint == fingerprint
    other_image = {"000000003.jpg": make_jpeg(99)}
    other_caption = {"000000003.txt": "another caption"}
    swapped_images = {"000000000.jpg": make_jpeg(7), "000000007.jpg": make_jpeg(0)}
    for change in (other_image, other_caption, swapped_images):
        assert change.keys() < members.keys()
        assert get_single_shard_fingerprint(members | change) != fingerprint


def test_shards_that_another_nfs_client_wrote_are_merged(corpus, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(extraction, "_append_file", Mock(side_effect=InterruptedError))
        with pytest.raises(InterruptedError):
            build_store(tmp_path, corpus)
    shard_outputs = sorted(tmp_path.glob("cache/shards/*/*"))
    remove_path(shard_outputs[0])
    remove_path(shard_outputs[1] / "shard.json")
    client = NfsClient(tmp_path)
    extract_shard = shard_extraction.ShardExtractor.__call__

    def extract_on_other_node(extractor, shard):
        with client.run_on_other_node():
            return extract_shard(extractor, shard)

    monkeypatch.setattr(shard_extraction.ShardExtractor, "__call__", extract_on_other_node)
    with client.mount():
        assert not shard_outputs[0].exists()
        store = build_store(tmp_path, corpus)
    assert_matches_sequential_pass(store)


def test_the_next_batches_are_decoded_while_the_model_runs(tmp_path, monkeypatch):
    decoded_images = []
    has_decoded_three_batches = threading.Event()

    def load_and_count(content, image_size):
        decoded_images.append(content)
        if len(decoded_images) >= 9:
            has_decoded_three_batches.set()
        return load_pixels(content, image_size)

    def wait_and_encode(pixels):
        assert has_decoded_three_batches.wait(timeout=30)
        return encode_red_channel(pixels)

    monkeypatch.setattr(shard_extraction, "load_pixels", load_and_count)
    shard_path = write_tar(tmp_path / "0.tar", make_shard_members(range(12)))
    assert len(build_store(tmp_path, shard_path, wait_and_encode)) == 12
