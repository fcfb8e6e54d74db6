"""Tokenizing the captions of a feature store."""

import numpy as np

from cc12m.features import token_store
from cc12m.features.token_store import TokenStore, build_token_store
from cc12m.features.tokenizer import Vocabulary

VOCABULARY = Vocabulary.train(["image caption"] * 2, 300)


def tokenize_captions(directory, captions_by_image, max_tokens):
    build_token_store(directory, captions_by_image, VOCABULARY, max_tokens)
    return TokenStore(directory)


def test_long_captions_are_truncated_and_counted(tmp_path):
    captions = [" ".join(["image"] * word_count) for word_count in (3, 4, 5)]
    store = tokenize_captions(tmp_path, [captions], max_tokens=5)
    assert np.diff(store.caption_starts).tolist() == [4, 5, 5]
    assert store.truncated_count == 1


def test_offsets_continue_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(token_store, "_IMAGES_PER_CHUNK", 2)
    captions_by_image = [
        [f"caption {index}" for index in range(count)] for count in (1, 2, 3, 4, 5, 1, 2)
    ]
    store = tokenize_captions(tmp_path, captions_by_image, max_tokens=30)
    assert store.image_starts.tolist() == [0, 1, 3, 6, 10, 15, 16, 18]
    assert store.caption_starts.tolist() == [*np.flatnonzero(store.tokens == 0), len(store.tokens)]
