"""METEOR against pycocoevalcap's, given the same tokens. `pytest -s` prints each agreement."""

import itertools
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.meteor import meteor as java_meteor

from cc12m.metrics import meteor
from fixtures.caption_sets import ignore_blank_reference_warning
from oracles.coco import needs_java
from oracles.meteor import CORPUS_NAMES, MeteorOracle, compute_statistics, read_corpus

pytestmark = [needs_java, ignore_blank_reference_warning]

# A small vocabulary, so that matches are frequent, that covers all four match types.
PHRASES = [
    *("a", "the", "an", "c0", "of", "in", "on", "is", "are", "'s", "and", "with", "two", "some"),
    *("dog", "dogs", "man", "men", "people", "a man", "child", "children", "kids", "car", "autos"),
    *("run", "runs", "ran", "running", "big", "bigger", "large", "sits", "sitting", "is sitting"),
    *("in front of", "before", "next to", "close to", "near", "a lot of", "many", "a number of"),
    *("a group of", "a couple of", "on top of", "at the top of", "zxq", "well-known", "u.s."),
]
FRAGMENTS = [
    *"....''--,,    `‘’“”–—\xa0\u2003\x01\x0b\t/&$éßΣİя中😀saA12",
    *("No", "pp", "vs", "Mr", "dog", "e.g", "n't"),
]

CAPTION_STRATEGY = st.lists(st.sampled_from(PHRASES), max_size=14).map(" ".join)
IMAGE_STRATEGY = st.tuples(st.lists(CAPTION_STRATEGY, min_size=1, max_size=4), CAPTION_STRATEGY)


@pytest.fixture(scope="module")
def oracle():
    return MeteorOracle()


def assert_matches_oracle(oracle, references, predictions, label=None):
    """Compare the per-image and corpus scores. If `label` is given, also print a summary."""
    expected, expected_per_image = oracle.score(references, predictions)
    rows = compute_statistics(references, predictions)
    errors = np.abs(meteor.score(rows) - expected_per_image)
    actual = meteor.score(rows.sum(axis=0))
    if label:
        print(f"\n{label}: {len(rows):,} images, {100 * actual:.4f} against {100 * expected:.4f},")
        print(f"largest difference per image {errors.max():.0e}", end=" ")
    mismatch_indices = np.flatnonzero(~(errors < 1e-12))  # Negated, to include NaN.
    assert not [(predictions[index], references[index]) for index in mismatch_indices[:5]]
    assert actual == pytest.approx(expected, abs=1e-12)


def assert_pairs_match_oracle(oracle, pairs, label):
    references = [[reference] for _, reference in pairs]
    assert_matches_oracle(oracle, references, [prediction for prediction, _ in pairs], label)


def read_wordnet_words(extension):
    """Return the words in one of the synonym files in Meteor's jar."""
    with zipfile.ZipFile(Path(java_meteor.__file__).with_name(java_meteor.METEOR_JAR)) as jar:
        text = jar.read(f"synonym/english.{extension}").decode()
    return [word for word in text.split() if re.fullmatch("[a-z]+", word)]


@pytest.mark.parametrize("name", CORPUS_NAMES)
def test_real_corpora_match_oracle(oracle, real_data, name):
    assert_matches_oracle(oracle, *read_corpus(real_data, name), name)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(IMAGE_STRATEGY, min_size=1, max_size=5))
def test_generated_corpora_match_oracle(oracle, images):
    references, predictions = zip(*images, strict=True)
    assert_matches_oracle(oracle, references, predictions)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\n\r|"), max_size=30), st.data())
def test_arbitrary_text_matches_oracle(oracle, text, data):
    start = data.draw(st.integers(0, len(text)))
    assert_matches_oracle(oracle, [[f"a dog {text[start:]}"]], [f"{text} a dog"])


def test_tie_between_references_of_different_lengths_matches_oracle(oracle):
    references = ["before dogs", "u.s. before dogs before dogs"]
    prediction = "some before before a man some some a man"
    assert_matches_oracle(
        oracle, [references, references[::-1], ["a cat"]], [prediction, prediction, "a"]
    )


def test_captions_that_overflow_beam_match_oracle(oracle):
    rng = random.Random(0)
    pairs = []
    for _ in range(400):
        phrases = rng.sample(PHRASES, rng.randint(1, 12))
        lengths = rng.choices(range(5, 70), k=2)
        pairs.append([" ".join(rng.choices(phrases, k=length)) for length in lengths])
    pairs += [(prediction, prediction) for prediction, _ in pairs[:50]]
    assert_pairs_match_oracle(oracle, pairs, "repetitive captions")


def test_random_words_and_punctuation_match_oracle(oracle):
    rng = random.Random(0)
    texts = ["".join(rng.choices(FRAGMENTS, k=2 + index % 9)) for index in range(10_000)]
    # With these pairs, the score depends on both the number and the identity of a text's tokens.
    pairs = [(f"{text} zxq", "zxq " + re.sub(r"([^\w ])", r" \1 ", text)) for text in texts]
    pairs += [(f"zxq {text}", f"{text} zxq") for text in texts]
    assert_pairs_match_oracle(oracle, pairs, "random mixes")


def test_wordnet_stems_and_base_forms_match_oracle(oracle):
    rng = random.Random(0)
    words = read_wordnet_words("synsets")
    suffixes = ["s", "es", "ed", "ing", "er", "est", "ly", "ness", "ful", "ation", "ative", "ies"]
    word_pairs = rng.sample(list(itertools.pairwise(words)), 15_000)
    word_pairs += itertools.pairwise(read_wordnet_words("exceptions"))
    for word in rng.sample(words, 10_000):
        word_pairs.append((word, rng.choice([word, word[:-1]]) + rng.choice(suffixes)))
    # An inexact match is kept if it follows an exact one, and its weight reveals its match type.
    pairs = [(f"zxq {first}", f"zxq {second}") for first, second in word_pairs]
    assert_pairs_match_oracle(oracle, pairs, "word pairs")
