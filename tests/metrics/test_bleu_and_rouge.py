"""BLEU and ROUGE-L against values computed from their definitions."""

import math

import pytest

from cc12m.metrics import Scorer
from fixtures.caption_sets import ignore_blank_reference_warning


def score_image(metric, references, prediction):
    return Scorer([references]).score([prediction], [metric])[metric].value


def test_bleu_clips_to_maximum_count_in_one_reference():
    # The example of modified precision in Papineni et al. (2002).
    references = ["The cat is on the mat.", "There is a cat on the mat."]
    assert score_image("Bleu_1", references, "the " * 7) == pytest.approx(100 * 2 / 7)


def test_bleu_is_geometric_mean_of_precisions_times_brevity_penalty():
    expected = 100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** (1 / 4) * math.exp(1 - 7 / 5)
    assert score_image("Bleu_4", ["a b c d e f g"], "a b c d x") == pytest.approx(expected)


def test_bleu_uses_shorter_reference_length_on_tie():
    assert score_image("Bleu_1", ["a b c d", "a b"], "a b c") == pytest.approx(100)


def test_corpus_bleu_uses_summed_counts():
    scores = Scorer([["a"], ["a b c"]]).score(["a", "x y z"], ["Bleu_1"])["Bleu_1"]
    assert scores.per_image == pytest.approx([100, 0])
    assert scores.value == pytest.approx(25)


def test_rouge_weights_recall_more_than_precision():
    precision, recall = 3 / 4, 3 / 6
    expected = 100 * 2.44 * precision * recall / (recall + 1.44 * precision)
    assert score_image("ROUGE_L", ["a x b y c z"], "c a b c") == pytest.approx(expected)


def test_rouge_maximizes_precision_and_recall_separately():
    assert score_image("ROUGE_L", ["a", "a b c d"], "a b") == pytest.approx(100)


def test_mixed_fraction_is_one_token_in_rouge_and_two_in_bleu():
    assert score_image("ROUGE_L", ["3 1/2"], "3") == 0
    assert score_image("Bleu_1", ["3 1/2"], "3") == pytest.approx(100 * math.exp(1 - 2 / 1))


def test_empty_prediction_scores_zero():
    assert score_image("ROUGE_L", ["a dog"], "") == score_image("Bleu_4", ["a dog"], "") == 0


@ignore_blank_reference_warning
def test_empty_prediction_matches_blank_reference_in_rouge_only():
    assert score_image("ROUGE_L", ["a dog", ""], "") == pytest.approx(100)
    assert score_image("Bleu_1", ["a dog", ""], "") == 0


def test_caption_of_15000_words_is_scored():
    words = [f"w{index}" for index in range(15_000)]
    rotated = " ".join(words[9000:] + words[:9000])
    assert score_image("ROUGE_L", [" ".join(words)], rotated) == pytest.approx(60)
    assert score_image("Bleu_1", [" ".join(words)], rotated) == pytest.approx(100)
