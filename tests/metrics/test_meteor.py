"""METEOR without Java. Expected values come from the paper's formula, or from Meteor 1.5."""

import random
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import numpy as np
import pytest

from cc12m.errors import UserError
from cc12m.metrics import meteor
from cc12m.metrics._scorer import meteor as native
from cc12m.metrics.captions import prepare_captions, prepare_references
from cc12m.metrics.meteor_index import load_index
from fixtures.caption_sets import ignore_blank_reference_warning
from oracles.meteor import compute_statistics

pytestmark = ignore_blank_reference_warning


def score_image(prediction, *references):
    return meteor.score(compute_statistics([references], [prediction]))[0]


def apply_formula(precision, recall, fragmentation):
    f_mean = precision * recall / (0.85 * precision + 0.15 * recall)
    return f_mean * (1 - 0.6 * fragmentation**0.2)


@pytest.fixture(scope="module")
def corpus():
    """References and predictions for enough images to give every parallel loop several blocks."""
    words = " ".join(topics.values()).split()
    starts = random.Random(0).choices(range(len(words) - 30), k=1500)
    references = [
        [" ".join(words[start + shift : start + shift + 12]) for shift in (3, 6, 9)]
        for start in starts
    ]
    return references, [" ".join(words[start : start + 10]) for start in starts]


# "zxq" is a content word that has only an exact match.
@pytest.mark.parametrize(
    ("prediction", "reference", "expected"),
    [
        pytest.param("a dog", "a dog", 1, id="equal"),
        pytest.param("a cat", "a cat sits", apply_formula(1, 1 / 1.75, 1 / 2), id="function word"),
        pytest.param("cat dog", "dog cat", apply_formula(1, 1, 1), id="two chunks"),
        pytest.param("zxq dogs", "zxq dog", (1 + 0.6) / 2, id="stem"),
        pytest.param("zxq car", "zxq auto", (1 + 0.8) / 2, id="synonym"),
        pytest.param("zxq ran", "zxq running", (1 + 0.8) / 2, id="irregular form"),
        pytest.param(
            "zxq 000 deaths", "zxq people", apply_formula(2.2 / 3, 0.9, 0), id="paraphrase"
        ),
        pytest.param("dogs", "dog", 0, id="competing inexact matches"),
        pytest.param("c0", "an", 1, id="equal Java hashes"),
        pytest.param("", "a dog", 0, id="empty prediction"),
        pytest.param("a dog", "", 0, id="empty reference"),
        pytest.param("", "", 0, id="both empty"),
    ],
)
def test_score_matches_formula(prediction, reference, expected):
    assert score_image(prediction, reference) == pytest.approx(expected)


def test_best_reference_is_used():
    assert score_image("a cat", "a dog", "a cat sits", "cat") == score_image("a cat", "cat")


def test_first_reference_is_used_on_tie():
    rows = compute_statistics([["y", "y z"], ["y z", "y"], ["y"], ["y z"]], ["x"] * 4)
    assert rows[0].tolist() == rows[2].tolist() != rows[1].tolist() == rows[3].tolist()


def test_complete_alignment_adds_no_chunk_to_corpus_statistics():
    rows = compute_statistics([["a dog"], ["a cat sits"], [""]], ["a dog", "a cat", ""])
    assert meteor.score(rows.sum(axis=0)) == pytest.approx(apply_formula(1, 2 / 2.75, 1 / 4))


def test_score_preserves_leading_dimensions(corpus):
    rows = compute_statistics(*corpus)
    scores = meteor.score(rows)
    np.testing.assert_array_equal(meteor.score(rows.reshape(3, 500, -1)), scores.reshape(3, 500))
    np.testing.assert_array_equal(meteor.score(np.asfortranarray(rows)[::2]), scores[::2])
    assert meteor.score(rows[7]).shape == ()
    assert meteor.score(rows[:0]).shape == (0,)


def test_score_rejects_wrong_column_count():
    with pytest.raises(ValueError, match="6 columns"):
        meteor.score(np.ones((3, 4)))


def test_statistics_do_not_depend_on_thread_count(corpus):
    np.testing.assert_array_equal(
        compute_statistics(*corpus, thread_count=7), compute_statistics(*corpus, thread_count=1)
    )


def test_statistics_do_not_depend_on_other_images(corpus):
    references, predictions = corpus
    rows = compute_statistics(references, predictions, thread_count=1)
    reversed_rows = compute_statistics(references[::-1], predictions[::-1])
    np.testing.assert_array_equal(reversed_rows[::-1], rows)
    np.testing.assert_array_equal(reversed_rows.sum(axis=0), rows.sum(axis=0))
    np.testing.assert_array_equal(compute_statistics(references[5:6], predictions[5:6]), rows[5:6])


def test_meteor_is_thread_safe(corpus):
    references, predictions = corpus
    prediction_sets = [predictions[shift:] + predictions[:shift] for shift in range(4)]
    scorer = meteor.Meteor(prepare_references(references, tokenized=True))
    prepared_sets = [
        prepare_captions(captions, "predictions", tokenized=True) for captions in prediction_sets
    ]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda captions: scorer.statistics(captions, 2), prepared_sets))
    expected = [compute_statistics(references, captions) for captions in prediction_sets]
    np.testing.assert_array_equal(actual, expected)


def test_java_protocol_separators_are_ordinary_text():
    assert score_image("a\ndog\rruns ||| fast", "a dog runs | | | fast") == 1


def test_lone_surrogate_is_a_word():
    assert score_image("cat\ud83d", "\ud83d cat") == pytest.approx(apply_formula(1, 1, 1))


def test_long_caption_of_one_repeated_word_is_scored():
    references = ["zxq " * 512] * 5
    assert score_image("zxq " * 256, *references) == pytest.approx(apply_formula(1, 1 / 2, 1 / 256))


def test_captions_at_length_limit_are_scored():
    words = [f"w{index}" for index in range(10_000)]
    actual = score_image(" ".join(words), " ".join(words[::-1]))
    assert actual == pytest.approx(apply_formula(1, 1, 1))


@pytest.mark.parametrize(
    ("reference", "prediction", "message"),
    [
        ("a", "x " * 10_001, r"predictions\[1\] has 10001 words.* up to 10000\. Shorten"),
        ("x/" * 5001, "a", r"references\[1\]\[2\] has 10002 words"),
        ("x " * 2000, "x " * 2001, r"predictions\[1\] and its references .* repetitive"),
    ],
    ids=["prediction", "reference", "matches"],
)
def test_error_identifies_caption_over_limit(reference, prediction, message):
    with pytest.raises(UserError, match=message):
        compute_statistics([["a"], ["a", "b", reference]], ["a", prediction])


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a-b-c-d 1-2 a--b -lrb-", "a b-c d 1 2 a b -lrb-"),
        ("dog 's is n't o'clock 1990's ``a''", "dog ' s is n 't o 'clock 1990 's \" a \""),
        ("u.s. dog.cat Mr. X mr. X mr. x end.", "us dog.cat mr. x mr . x mr. x end ."),
        ("No. 5 No. X a... b", "no. 5 no . x a ... b"),
        ("1,000 a,b 10:30 at&t 3\xa01/2", "1,000 a , b 10 : 30 at & t 3 1 / 2"),
        ("Café 中文 aяb ΑΣ a–b", "café 中 文 aяb α σ a - b"),
    ],
)
def test_normalization_matches_java_meteor(caption, expected):
    assert native.normalize(load_index(), caption) == expected.split()


def test_stemmer_matches_snowball():
    snowball = pytest.importorskip("snowballstemmer").stemmer("english")
    if snowball.stemWord("added") != "ad":
        pytest.skip("Snowball 3 changed the algorithm")
    words = sorted(set(" ".join(topics.values()).lower().split()))
    suffixes = ["", "s", "'s", "ed", "ing", "ly", "edly", "ies", "ness", "ational", "ement", "y"]
    forms = [word + suffix for word in words for suffix in suffixes]
    assert [native.stem(form) for form in forms] == snowball.stemWords(forms)
