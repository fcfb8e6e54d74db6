"""BLEU, ROUGE-L and CIDEr against pycocoevalcap. `pytest -s` prints the agreement on real data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.metrics import Scorer
from fixtures.caption_sets import (
    PUBLISHED_SCORES,
    generate_random_captions,
    ignore_blank_reference_warning,
    ignore_few_images_warning,
    read_evaluation_set,
)
from oracles.coco import NGRAM_METRICS, compute_oracle_scores, needs_java, run_tokenizer

pytestmark = [ignore_few_images_warning, ignore_blank_reference_warning]

# A small vocabulary, so that n-grams repeat, and whitespace that `str.split` does and does not
# split at.
CAPTION_STRATEGY = st.lists(
    st.sampled_from(["a ", "b ", "c ", "a b c ", "D", " ", "\xa0", "\t", "\x1c", "\u200b", "\0"]),
    max_size=12,
).map("".join)
IMAGE_STRATEGY = st.tuples(st.lists(CAPTION_STRATEGY, min_size=1, max_size=4), CAPTION_STRATEGY)


def assert_matches_oracle(references, predictions, metrics=NGRAM_METRICS):
    """Compare all scores. Return each metric's oracle corpus score and largest per-image error."""
    actual = Scorer(references, tokenized=True).score(predictions, metrics)
    summary = {}
    for name, (value, per_image) in compute_oracle_scores(references, predictions, metrics).items():
        # A relative tolerance, because BLEU without matches is below any useful absolute one.
        np.testing.assert_allclose(actual[name].per_image, per_image, rtol=1e-12, err_msg=name)
        np.testing.assert_allclose(actual[name].value, value, rtol=1e-12, err_msg=name)
        summary[name] = value, np.abs(actual[name].per_image - per_image).max()
    return summary


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(IMAGE_STRATEGY, min_size=1, max_size=6))
def test_arbitrary_tokens_match_oracle(images):
    # The oracle's CIDEr fails unless some reference has a word.
    non_blank_image = (["a \ud800"], "\ud800")
    references, predictions = zip(*images, non_blank_image, strict=True)
    assert_matches_oracle(references, predictions)


@pytest.mark.parametrize("vocabulary_size", [2, 12, 1000])
def test_multiple_blocks_of_images_match_oracle(vocabulary_size):
    assert_matches_oracle(
        *generate_random_captions(600, seed=vocabulary_size, vocabulary_size=vocabulary_size)
    )


@pytest.mark.parametrize("vocabulary_size", [1, 2, 5, 100])
def test_rouge_propagates_carry_between_64_bit_words(vocabulary_size):
    references, predictions = generate_random_captions(
        15, seed=vocabulary_size, vocabulary_size=vocabulary_size, max_length=300
    )
    assert_matches_oracle(references, predictions, ["ROUGE_L"])


def test_rouge_propagates_carry_through_64_bit_word_without_matches():
    assert_matches_oracle([["b a"]], [" ".join(["a"] * 64 + ["x"] * 64 + ["b"] * 64)], ["ROUGE_L"])


def test_long_captions_match_oracle():
    long_caption = " ".join(generate_random_captions(2000, seed=0)[1])
    references = [[long_caption, "w1"], ["w1 w2 x"], ["y"]]
    predictions = [long_caption + " z", long_caption, "y"]
    assert_matches_oracle(references, predictions, ["Bleu_4", "CIDEr"])


@needs_java
@pytest.mark.parametrize("name", PUBLISHED_SCORES)
def test_real_predictions_match_oracle_and_published_scores(real_data, name):
    references, predictions = read_evaluation_set(real_data, name)
    *reference_tokens, prediction_tokens = run_tokenizer([*references, predictions])
    scores = Scorer(references).score(predictions)
    summary = assert_matches_oracle(reference_tokens, prediction_tokens)
    for metric, (expected, max_error) in summary.items():
        actual = scores[metric].value
        print(f"\n{name} {metric}: {actual:.4f} against {expected:.4f};", end=" ")
        print(f"per image {max_error:.0e}", end=" ")
        assert actual == pytest.approx(expected, abs=0.001)
    for metric, published in PUBLISHED_SCORES[name].items():
        assert scores[metric].value == pytest.approx(published, abs=0.05)
