"""Benchmarks one shuffled epoch of synthetic features and tokens, read from the page cache."""

import shutil

import numpy as np
import pytest
import webdataset

from baselines.timing import OURS, run_benchmark
from cc12m.features.loader import BatchLoader
from generated_store import IMAGE_TOKENS, generate_store, open_pairs

BATCH_SIZE = 1024


@pytest.fixture(scope="module", params=[(2048, 384), (20_480, 768)], ids=str)
def data_directory(request, tmp_path_factory):
    """The same pairs as a feature store and as WebDataset shards."""
    pair_count, width = request.param
    directory = tmp_path_factory.mktemp("loader")
    generate_store(directory, pair_count, width)
    pairs = open_pairs(directory)
    with webdataset.ShardWriter(str(directory / "%05d.tar"), maxcount=5000, verbose=0) as writer:
        for index in range(pair_count):
            batch = pairs[np.array([index])].gather_batch()
            # Raw bytes, because webdataset decodes them faster than .npy files.
            writer.write(
                {"__key__": str(index), "f": batch.features.tobytes(), "t": batch.tokens.tobytes()}
            )
    yield directory
    shutil.rmtree(directory)


def iter_our_batches(directory, pairs):
    steps = range(len(pairs) // BATCH_SIZE)
    loader = BatchLoader([pairs], BATCH_SIZE, max_captions=1, seed=0)
    return (batch.micro_batches[0] for batch in loader.iter_rank_batches(steps))


def iter_webdataset_batches(directory, pairs):
    def collate(samples):
        features = np.stack([np.frombuffer(sample["f"], np.float16) for sample in samples])
        tokens = [np.frombuffer(sample["t"], np.int64) for sample in samples]
        lengths = np.fromiter(map(len, tokens), np.int64)
        return features.reshape(len(samples), IMAGE_TOKENS, -1), np.concatenate(tokens), lengths

    shard_paths = sorted(map(str, directory.glob("*.tar")))
    dataset = webdataset.WebDataset(shard_paths, shardshuffle=100)
    return dataset.shuffle(1000).batched(BATCH_SIZE, collate)


def compute_checksums(features, tokens):
    """Return checksums that are cheap, additive over batches, and independent of order."""
    return np.array([len(features), features[:, -1, -1].view(np.uint16).sum(), tokens.sum()])


@pytest.mark.parametrize(
    ("implementation", "iter_batches"),
    [(OURS, iter_our_batches), ("webdataset", iter_webdataset_batches)],
)
def test_one_epoch(benchmark, data_directory, implementation, iter_batches):
    pairs = open_pairs(data_directory)

    def run_epoch():
        batches = iter_batches(data_directory, pairs)
        return sum(compute_checksums(features, tokens) for features, tokens, *_ in batches)

    group = f"Loader, {len(pairs):,} synthetic pairs of {IMAGE_TOKENS} x {pairs.features.shape[2]}"
    actual = run_benchmark(benchmark, group, implementation, run_epoch, rounds=3)
    assert actual.tolist() == compute_checksums(pairs.features, pairs.token_store.tokens).tolist()
