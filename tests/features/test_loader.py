"""Sampling, splitting and prefetching of training batches."""

import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.data.dataset import Sample
from cc12m.features.loader import BatchLoader, ImageCaptionPairs, iter_sequential_batches
from cc12m.features.token_store import TokenStore, build_token_store
from cc12m.features.tokenizer import Vocabulary
from fixtures.feature_stores import build_grey_level_store, make_grey_png
from fixtures.tiny_training import make_corpus

VOCABULARY = Vocabulary.train(["image caption"] * 2, 300)
# An image's id is also its grey level, and therefore its only feature.
IMAGE_IDS_BY_CORPUS = [range(7), range(100, 123)]


def make_captions(image_id):
    return tuple(f"image {image_id} caption {index}" for index in range(1 + image_id % 5))


def build_corpus(directory, image_ids):
    samples = [Sample(n, make_grey_png(n), make_captions(n)) for n in image_ids]
    store = build_grey_level_store(directory, samples)
    build_token_store(directory, map(make_captions, image_ids), VOCABULARY, max_tokens=30)
    return ImageCaptionPairs(
        store.features, TokenStore(directory), np.arange(len(store)), np.arange(len(store))
    )


def decode_batch(batch):
    """Return an `(image id, caption)` pair for each caption in `batch`."""
    sequences = np.split(batch.tokens, batch.lengths.cumsum()[:-1])
    assert all(token_ids[0] == 0 for token_ids in sequences)
    image_ids = batch.features[:, 0, 0].repeat(batch.captions_per_image).astype(int).tolist()
    captions = VOCABULARY.decode([token_ids[1:].tolist() for token_ids in sequences])
    return list(zip(image_ids, captions, strict=True))


def collect_image_ids(pairs):
    batches = iter_sequential_batches([pairs], batch_size=4)
    return {image_id for batch in batches for image_id, _ in decode_batch(batch)}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return [build_corpus(tmp_path_factory.mktemp("store"), ids) for ids in IMAGE_IDS_BY_CORPUS]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from([1, 5, 10, 30, 64]), st.integers(1, 6), st.integers(0, 99))
def test_epochs_cover_every_image_and_caption_of_all_corpora(
    corpora, batch_size, max_captions, seed
):
    image_ids = [image_id for ids in IMAGE_IDS_BY_CORPUS for image_id in ids]
    loader = BatchLoader(corpora, batch_size, max_captions, seed)
    steps_per_epoch = max(1, len(image_ids) // batch_size)

    def read_epoch(epoch):
        steps = range(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch)
        return [pair for step in steps for pair in decode_batch(loader[step])]

    assert Counter(image_id for image_id, _ in read_epoch(0)) == {
        image_id: min(max_captions, len(make_captions(image_id))) for image_id in image_ids
    }
    assert {pair for epoch in range(5) for pair in read_epoch(epoch)} == {
        (image_id, caption) for image_id in image_ids for caption in make_captions(image_id)
    }


def test_a_batch_depends_only_on_the_seed_and_the_step(corpora):
    loader = BatchLoader(corpora, 8, 2, seed=0)
    history = [decode_batch(loader[step]) for step in range(12)]
    assert decode_batch(loader[7]) == history[7]
    assert decode_batch(BatchLoader(corpora, 8, 2, seed=0)[7]) == history[7]
    assert decode_batch(BatchLoader(corpora, 8, 2, seed=1)[7]) != history[7]


def test_held_out_and_training_images_are_disjoint(corpora):
    training_ids, held_out_ids = map(collect_image_ids, corpora[1].split(5))
    assert len(held_out_ids) == 5
    assert training_ids == set(IMAGE_IDS_BY_CORPUS[1]) - held_out_ids


def test_shuffling_keeps_the_captions_and_changes_the_pairing(corpora):
    original = decode_batch(corpora[1].gather_batch())
    shuffled = decode_batch(corpora[1].shuffle_captions().gather_batch())
    assert sorted(text for _, text in original) == sorted(text for _, text in shuffled)
    assert len(set(original) & set(shuffled)) < len(original) / 5


def test_two_batches_are_prefetched():
    pairs = make_corpus(20, 0)
    read_count = threading.Semaphore(0)

    class ReadCountingFeatures:
        def __getitem__(self, indices):
            read_count.release()
            return pairs.features[indices]

    loader = BatchLoader([replace(pairs, features=ReadCountingFeatures())], 4, 1, seed=0)
    batches = loader.iter_rank_batches(range(9))
    next(batches)
    assert all(read_count.acquire(timeout=60) for _ in range(3))


def test_the_micro_batches_of_all_ranks_concatenate_to_the_single_process_batch():
    loader = BatchLoader([make_corpus(11, 0), make_corpus(12, 1)], 7, 2, seed=3)
    steps = range(2, 9)
    batches_by_rank = [
        list(loader.iter_rank_batches(steps, rank, world_size=3, accumulation_steps=2))
        for rank in range(3)
    ]
    for step, *rank_batches in zip(steps, *batches_by_rank, strict=True):
        micro_batches = [batch for part in rank_batches for batch in part.micro_batches]
        caption_counts = [
            sum(len(batch.lengths) for batch in part.micro_batches) for part in rank_batches
        ]
        for part in rank_batches:
            assert (part.image_count, part.token_count) == (7, len(loader[step].tokens))
            assert part.caption_counts == caption_counts
        for field in ("features", "tokens", "lengths", "captions_per_image"):
            actual = np.concatenate([getattr(batch, field) for batch in micro_batches])
            np.testing.assert_array_equal(actual, getattr(loader[step], field))


def test_weighted_corpora_fill_their_share_of_every_batch(corpora):
    small, large = corpora
    loader = BatchLoader([replace(small, weight=0.75), replace(large, weight=0.25)], 8, 1, seed=0)
    seen_pairs = set()
    for step in range(200):
        pairs = decode_batch(loader[step])
        image_ids = {image_id for image_id, _ in pairs}
        assert [len(image_ids & set(ids)) for ids in IMAGE_IDS_BY_CORPUS] == [6, 2]
        seen_pairs.update(pairs)
    image_ids = [image_id for ids in IMAGE_IDS_BY_CORPUS for image_id in ids]
    assert seen_pairs == {(n, caption) for n in image_ids for caption in make_captions(n)}
