"""The vocabulary stage."""

from cc12m.cache import Cache
from cc12m.experiments.datasets.catalog import open_catalog
from cc12m.experiments.pipeline.data_stages import DataStages
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.features import tokenizer
from cc12m.models.runtime import Runtime
from cc12m.workers import Workers


def test_vocabulary_is_trained_on_a_strided_sample_of_a_large_corpus(
    scale, data_directory, cache_directory, monkeypatch
):
    cache = Cache(cache_directory)
    original_train, caption_lists = tokenizer.Vocabulary.train, []

    def record_captions_and_train(captions, vocab_size):
        caption_lists.append(list(captions))
        return original_train(caption_lists[-1], vocab_size)

    monkeypatch.setattr(tokenizer.Vocabulary, "train", record_captions_and_train)
    # There are 50 captions, so the first two limits give the same stride and share one stage.
    for max_captions in (1000, 50, 25):
        monkeypatch.setattr(tokenizer, "_MAX_TRAINING_CAPTIONS", max_captions)
        catalog = open_catalog(scale, data_directory, "test", cache)
        features = FeatureStages(scale.image_input, cache, Runtime.detect(), Workers())
        sources = catalog.available_evaluation_sets, catalog.vocabulary_sources
        assert len(DataStages(scale, *sources, features, cache).vocabulary)
    assert [len(captions) for captions in caption_lists] == [50, 25]
    assert caption_lists[1][10:] == [f"a picture of thing {seed % 7}" for seed in range(20, 50, 2)]
