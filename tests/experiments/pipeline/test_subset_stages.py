"""Subsets with replaced captions, and the vocabulary that they share."""

from collections import Counter

import pytest

from cc12m.cache import Cache
from cc12m.data.corpus import open_corpus
from cc12m.experiments.comparison import build_comparison_table
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.datasets.subsets import CorpusSubset
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.experiments.pipeline.subset_stages import SubsetStages
from cc12m.features.tokenizer import Vocabulary
from cc12m.models.runtime import Runtime
from cc12m.workers import Workers
from fixtures.tile_scenes import write_scenes


@pytest.fixture
def stages(scale, tmp_path):
    """Stages for 60 images, of which 10 are evaluated on, and for two rows with new captions."""
    pool = DataSource("pool", "", open_corpus(write_scenes(tmp_path / "pool", range(60))))
    ids = [sample.id for sample in pool.dataset]
    held_out = DataSource("held-out", "", open_corpus(write_scenes(tmp_path / "test", range(10))))
    short_captions = {ids[n]: [f"short {n}"] for n in range(8, 20)}
    short_captions |= {ids[20]: [" "], "unknown.png": ["short"]}
    long_captions = {image_id: ["a much longer caption"] for image_id in ids}
    table = build_comparison_table(
        "test",
        "",
        rows=[
            CorpusSubset.create(pool, "short", "", captions=short_captions),
            CorpusSubset.create(pool, "long", "", captions=long_captions),
        ],
        evaluation_sets=[held_out],
        task="retrieval",
        contrasts=[],
    )
    cache = Cache(tmp_path / "cache")
    features = FeatureStages(scale.image_input, cache, Runtime.detect(), Workers())
    return SubsetStages(scale, table, features, cache)


def test_subset_pairs_only_its_images_with_their_new_captions(stages):
    short, _ = stages.vocabulary_sources
    pairs = {}
    for split in stages.prepare_training_set(short).load_splits():
        for position, index in enumerate(split.image_indices):
            tokens = split[[position]].gather_batch().tokens
            (pairs[index],) = stages.vocabulary.decode([tokens[1:]])
    assert pairs == {n: f"short {n}" for n in range(10, 20)}
    usage = stages.describe_usage(short, is_training_set=True)
    assert (usage.images, usage.captions, usage.near_duplicates, usage.held_out) == (12, 12, 2, 1)
    assert sum(usage.skipped.values()) == 2


def test_vocabulary_is_trained_on_equally_many_characters_of_each_row(stages, monkeypatch):
    train, character_counts = Vocabulary.train, Counter()

    def count_and_train(captions, vocab_size):
        captions = list(captions)
        for caption in captions:
            character_counts[caption.split()[0]] += len(caption)
        return train(captions, vocab_size)

    monkeypatch.setattr(Vocabulary, "train", count_and_train)
    assert len(stages.vocabulary)
    expected = 50 * len("a much longer caption")
    assert character_counts == {"a": expected, "short": pytest.approx(expected, abs=8)}
