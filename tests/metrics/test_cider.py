"""CIDEr-D against values computed from its definition, and against pycocoevalcap."""

import math

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from cc12m.errors import UserError
from cc12m.metrics import Scorer, ScoringWarning
from fixtures.caption_sets import (
    build_gts_and_res,
    generate_random_captions,
    ignore_blank_reference_warning,
    ignore_few_images_warning,
)
from oracles.coco import compute_oracle_cider, needs_java

pytestmark = ignore_few_images_warning


def compute_cider(references, predictions, **scorer_options):
    return Scorer(references, **scorer_options).score(predictions, ["CIDEr"])["CIDEr"].per_image


def test_copy_of_only_reference_scores_1000_points():
    captions = ["one two three four", "five six seven eight"]
    references = [[caption] for caption in captions]
    np.testing.assert_allclose(compute_cider(references, captions), [1000, 1000])


def test_score_matches_definition():
    # Every word has weight log 2, including the unseen "c". The unigram vectors are (2, 1, 0) and
    # (1, 0, 1), and the count 2 is clipped to 1. No bigram matches, and the lengths differ by one.
    cosine = 1 / (math.sqrt(5) * math.sqrt(2))
    expected = 1000 * cosine / 4 * math.exp(-1 / (2 * 6**2))
    np.testing.assert_allclose(compute_cider([["a b"], ["x"]], ["a a c", ""]), [expected, 0])


def test_ngrams_that_occur_in_every_image_have_zero_weight():
    assert compute_cider([["a dog"], ["a dog"]], ["a dog", "a dog"]).tolist() == [0, 0]


def test_tokenized_option_skips_tokenizer():
    references, predictions = [["Dog!"], ["cat"]], ["dog", "cat"]
    np.testing.assert_allclose(compute_cider(references, predictions), [250, 250])
    np.testing.assert_allclose(compute_cider(references, predictions, tokenized=True), [0, 250])


@ignore_blank_reference_warning
def test_blank_references_score_zero():
    assert compute_cider([[""], ["..."]], ["a dog", ""]).tolist() == [0, 0]


def test_custom_sigma_matches_oracle():
    references, predictions = generate_random_captions(20, seed=0)
    _, expected = Cider(sigma=2.5).compute_score(*build_gts_and_res(references, predictions))
    actual = compute_cider(references, predictions, sigma=2.5)
    np.testing.assert_allclose(actual, 100 * expected, rtol=0, atol=1e-9)


def test_zero_sigma_is_rejected():
    with pytest.raises(UserError, match="sigma must be positive, got 0"):
        compute_cider(*generate_random_captions(20, seed=0), sigma=0)


def test_single_image_error_suggests_stored_frequencies():
    with pytest.raises(UserError, match=r"a single image always scores 0\..*DocumentFrequencies"):
        compute_cider([["a dog"]], ["a dog"])


def test_few_images_warning_is_attributed_to_caller():
    message = "inverse document frequency.* 5 images.*DocumentFrequencies"
    with pytest.warns(ScoringWarning, match=message) as caught:
        assert compute_cider(*generate_random_captions(5, seed=0)).any()
    assert [warning.filename for warning in caught] == [__file__]


@needs_java
def test_raw_captions_match_oracle():
    references = [
        ["A dog's ball isn't red.", "The 3 1/2 year-old dog (a pug) plays!"],
        ["Mr. Li's café, on Main St.", 'A sign reads "Open 24/7".'],
        ["Two cats & a dog"],
    ]
    predictions = ["A dog isn't 3 1/2.", "Li's CAFÉ is open 24/7", "two cats &amp; a ball"]
    expected = compute_oracle_cider(references, predictions)
    assert expected.all()
    np.testing.assert_allclose(compute_cider(references, predictions), expected, rtol=0, atol=1e-9)
