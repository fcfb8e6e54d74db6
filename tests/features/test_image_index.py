"""Reuse of the features that other stores have computed."""

import os
import random

import numpy as np
import pytest

from cc12m.data.dataset import Sample
from cc12m.features.image_index import CachedOutputs, write_image_index
from fixtures.feature_stores import InMemoryDataset, build_test_store, make_grey_png

STORE_FILES = "features.f16", "samples.jsonl", "skipped.jsonl", "store.json"
BATCH_SIZE = 3


def build_store(directory, grey_levels, cached_stores=()):
    """Return a store of uniformly grey images, and the grey levels of each batch it encoded."""
    batches = []

    def encode(pixels):
        batches.append(pixels[:, 0, 0, 0].tolist())
        return pixels[:, :1, 0, :1].astype(np.float16)

    dataset = InMemoryDataset(
        Sample(index, make_grey_png(level), (f"caption {index}",))
        for index, level in enumerate(grey_levels)
    )
    index_paths = [store.directory / "images.index" for store in cached_stores]
    store = build_test_store(
        directory, dataset, encode, batch_size=BATCH_SIZE, cached_index_paths=index_paths
    )
    return store, batches


@pytest.mark.parametrize("seed", range(5))
def test_only_new_images_are_encoded_in_full_batches_and_the_store_is_unchanged(tmp_path, seed):
    rng = random.Random(seed)
    first, second, levels = (rng.sample(range(40), rng.randint(1, 30)) for _ in range(3))
    cached_stores = [build_store(tmp_path / "a", first)[0], build_store(tmp_path / "b", second)[0]]
    store, batches = build_store(tmp_path / "shared", levels, cached_stores)
    new_levels = [level for level in levels if level not in first + second]
    starts = range(0, len(new_levels), BATCH_SIZE)
    assert batches == [new_levels[start : start + BATCH_SIZE] for start in starts]
    assert store.features.ravel().tolist() == levels
    expected_store, _ = build_store(tmp_path / "unshared", levels)
    for name in STORE_FILES:
        assert (store.directory / name).read_bytes() == (
            expected_store.directory / name
        ).read_bytes()


@pytest.mark.parametrize("file_name", ["features.f16", "store.json", "images.index"])
@pytest.mark.parametrize("corrupt_file", [os.remove, lambda path: os.truncate(path, 1)])
def test_the_images_of_a_corrupt_store_are_encoded_again(tmp_path, file_name, corrupt_file):
    cached_store, _ = build_store(tmp_path / "cached", [1, 2])
    corrupt_file(cached_store.directory / file_name)
    _, batches = build_store(tmp_path / "new", [2, 1], [cached_store])
    assert batches == [[2, 1]]


def test_digests_with_zero_bytes_are_found_exactly(tmp_path):
    rng = random.Random(0)
    digests = list(dict.fromkeys(bytes(rng.choices([0, 0, 0, 255], k=16)) for _ in range(600)))
    digests = [bytes(16), *filter(any, digests)]
    write_image_index(tmp_path / "index", digests[:300])
    outputs = CachedOutputs([tmp_path / "index"], lambda _: {"row": np.arange(300)})
    assert [outputs.find(digest)["row"].item() for digest in digests[:300]] == list(range(300))
    assert all(outputs.find(digest) is None for digest in digests[300:])
