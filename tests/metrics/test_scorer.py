"""The `Scorer` and `Scores` API: metric selection, subsets, thread safety and input validation."""

import json
import math
import pickle
import random
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cc12m.errors import UserError
from cc12m.metrics import METRICS, DocumentFrequencies, Scorer, ScoringWarning
from fixtures.caption_sets import generate_random_captions, ignore_few_images_warning
from oracles.coco import NGRAM_METRICS, compute_oracle_cider_with_frequencies, compute_oracle_scores

REFERENCES, PREDICTIONS = generate_random_captions(60, seed=0)

IDS = [1000 - index for index in range(60)]


def assert_scores_match_oracle(scores):
    for name, (value, per_image) in compute_oracle_scores(REFERENCES, PREDICTIONS).items():
        assert float(scores[name]) == pytest.approx(value)
        np.testing.assert_allclose(scores[name].per_image, per_image)


def compute_per_image_scores(references, predictions):
    """Return `[metrics, images]`."""
    scores = Scorer(references).score(predictions)
    return np.array([result.per_image for result in scores.values()])


@pytest.fixture(scope="module")
def scores():
    return Scorer(REFERENCES).score(PREDICTIONS)


def test_metrics_are_returned_in_requested_order():
    metrics = ["CIDEr", "Bleu_4", "ROUGE_L", "Bleu_1"]
    assert list(Scorer(REFERENCES).score(PREDICTIONS, metrics)) == metrics


def test_single_metric_name_is_accepted():
    assert list(Scorer(REFERENCES).score(PREDICTIONS, "CIDEr")) == ["CIDEr"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("bleu,cider", ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "CIDEr"]),
        (["CIDEr-D", "rougeL, BLEU@4", "cider"], ["CIDEr", "ROUGE_L", "Bleu_4"]),
    ],
)
def test_command_line_metric_names_are_accepted(names, expected):
    assert list(Scorer(REFERENCES).score(PREDICTIONS, names)) == expected


@pytest.mark.parametrize(
    "build_predictions",
    [
        pytest.param(dict, id="strings"),
        pytest.param(lambda pairs: {str(key): [text] for key, text in pairs}, id="lists"),
        pytest.param(lambda pairs: {key: [{"caption": text}] for key, text in pairs}, id="dicts"),
        pytest.param(
            lambda pairs: [{"image_id": key, "caption": text} for key, text in pairs], id="COCO"
        ),
    ],
)
@pytest.mark.parametrize("wrap", [str, lambda text: {"caption": text}], ids=["text", "annotation"])
def test_dicts_are_matched_by_image_id(wrap, build_predictions):
    gts = {key: list(map(wrap, texts)) for key, texts in zip(IDS, REFERENCES, strict=True)}
    predictions = build_predictions(sorted(zip(IDS, PREDICTIONS, strict=True)))
    scorer = Scorer(gts, frequencies=DocumentFrequencies.count(gts))
    assert_scores_match_oracle(scorer.score(predictions, NGRAM_METRICS))


def test_ids_beside_a_dict_are_rejected():
    with pytest.raises(UserError, match="its keys are the image ids"):
        Scorer({7: ["a"]}, ids=[8])


def test_scores_convert_to_json_and_pandas():
    scores = Scorer(REFERENCES, ids=IDS).score(PREDICTIONS, NGRAM_METRICS)
    values, frame = json.loads(json.dumps(scores.to_dict())), scores.to_pandas()
    assert (list(frame.index), list(frame.columns)) == (IDS, NGRAM_METRICS)
    for name, (value, per_image) in compute_oracle_scores(REFERENCES, PREDICTIONS).items():
        assert values[name] == scores[name].to_dict()["value"] == pytest.approx(value)
        assert f"{scores[name]:.3f}" == f"{value:.3f}"
        np.testing.assert_allclose(frame[name], per_image)
        np.testing.assert_allclose(scores[name].to_pandas(), per_image)


def test_repr_is_one_line_of_corpus_scores():
    scores = Scorer([["a dog runs"], ["a cat"]]).score(["a dog runs", "a cat"], "bleu1,rouge")
    assert repr(scores) == "<ScoresByMetric Bleu_1 100.00, ROUGE_L 100.00>"


def test_unpickled_scorer_matches_oracle(scores):
    scorer = Scorer(REFERENCES, ids=IDS)
    scorer.score(PREDICTIONS)  # This caches C++ objects, which cannot be pickled.
    actual = pickle.loads(pickle.dumps(scorer)).score(dict(zip(IDS, PREDICTIONS, strict=True)))
    assert_scores_match_oracle(actual)
    assert actual.to_dict() == scores.to_dict()  # METEOR's oracle needs Java.


def test_unpickled_frequencies_match_oracle():
    scorer = Scorer(REFERENCES[:2], frequencies=DocumentFrequencies.count(REFERENCES))
    actual = pickle.loads(pickle.dumps(scorer)).score(PREDICTIONS[:2], "cider")["CIDEr"]
    expected = compute_oracle_cider_with_frequencies(REFERENCES, REFERENCES[:2], PREDICTIONS[:2])
    np.testing.assert_allclose(actual.per_image, expected)


@pytest.mark.parametrize("options", [{}, {"tokenized": True}, {"tokenizer": "char"}, {"sigma": 1}])
def test_pickling_keeps_the_options(options):
    scorer = Scorer([[f"{text}, A 小狗." for text in texts] for texts in REFERENCES], **options)
    predictions = [f"{text} a 狗" for text in PREDICTIONS]
    actual = pickle.loads(pickle.dumps(scorer)).score(predictions, NGRAM_METRICS)
    assert actual.to_dict() == scorer.score(predictions, NGRAM_METRICS).to_dict()


def test_default_scores_all_metrics_without_warning():
    with warnings.catch_warnings(action="error"):
        assert tuple(Scorer(REFERENCES).score(PREDICTIONS)) == METRICS


@pytest.mark.parametrize(("name", "hint"), [("wer", "ROUGE_L, CIDEr"), ("SPICE", "spice.spice")])
def test_unknown_metric_error_lists_choices(name, hint):
    with pytest.raises(UserError, match=f"'{name}' is not one of the metrics Bleu_1, .*{hint}"):
        Scorer(REFERENCES).score(PREDICTIONS, ["Bleu_4", name])


def test_scorer_is_thread_safe():
    scorer = Scorer(REFERENCES)
    prediction_sets = [generate_random_captions(60, seed)[1] for seed in range(1, 7)]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda captions: scorer.score(captions, NGRAM_METRICS), prediction_sets)
    for predictions, result in zip(prediction_sets, results, strict=True):
        for name, (expected, _) in compute_oracle_scores(REFERENCES, predictions).items():
            assert result[name].value == pytest.approx(expected)


def test_mutating_references_does_not_affect_scorer(scores):
    references = [list(captions) for captions in REFERENCES]
    scorer = Scorer(references)
    references[0][0] = "changed"
    assert scorer.score(PREDICTIONS, ["CIDEr"])["CIDEr"].value == scores["CIDEr"].value


@pytest.mark.parametrize(
    "selector",
    [slice(10, 30), [7, 3, 3], np.arange(60) % 3 == 0, 5],
    ids=["slice", "indices", "mask", "index"],
)
@pytest.mark.parametrize("name", ["Bleu_2", "ROUGE_L"])
def test_subset_equals_scoring_only_those_images(scores, name, selector):
    indices = np.atleast_1d(np.arange(60)[selector])
    references = [REFERENCES[index] for index in indices]
    predictions = [PREDICTIONS[index] for index in indices]
    expected, _ = compute_oracle_scores(references, predictions, [name])[name]
    subset = scores[name][selector]
    assert (len(subset), subset.signature) == (len(indices), scores[name].signature)
    assert subset.value == pytest.approx(expected)


@pytest.mark.parametrize("name", METRICS)
def test_aggregate_accepts_batch_dimensions(scores, name):
    resamples = np.random.default_rng(0).integers(60, size=(2, 3, 60))
    actual = scores[name].aggregate(scores[name].statistics[resamples].sum(axis=2))
    expected = [[scores[name][indices].value for indices in row] for row in resamples]
    np.testing.assert_allclose(actual, expected)


def test_scores_are_immutable(scores):
    with pytest.raises(ValueError, match="read-only"):
        scores["CIDEr"].statistics[0] = 0
    with pytest.raises(AttributeError):
        scores["CIDEr"].signature = ""


def test_scores_can_be_pickled(scores):
    copies = pickle.loads(pickle.dumps(scores))
    assert [copy.value for copy in copies.values()] == [result.value for result in scores.values()]


def test_signatures_distinguish_metrics_and_settings():
    results = [
        *Scorer(REFERENCES).score(PREDICTIONS).values(),
        *Scorer(REFERENCES, tokenized=True).score(PREDICTIONS).values(),
        *Scorer(REFERENCES, sigma=3).score(PREDICTIONS, ["CIDEr"]).values(),
    ]
    assert len({result.signature for result in results}) == 2 * len(METRICS) + 1


@pytest.mark.parametrize("line_break", "\n\r\v\f\u2028\u2029")
def test_line_break_is_treated_as_space(line_break):
    predictions = [caption.replace(" ", line_break, 1) for caption in PREDICTIONS]
    assert np.array_equal(
        compute_per_image_scores(REFERENCES, predictions),
        compute_per_image_scores(REFERENCES, PREDICTIONS),
    )


def test_scores_do_not_depend_on_image_order():
    rng = random.Random(0)

    def add_affixes(caption):
        """pycocoevalcap tokenises these suffixes differently depending on the next caption."""
        return f"{rng.choice(['The', '5', 'a'])} {caption} {rng.choice(['B.', 'no.', 'art.'])}"

    references = [list(map(add_affixes, captions)) for captions in REFERENCES]
    predictions = list(map(add_affixes, PREDICTIONS))
    reversed_scores = compute_per_image_scores(references[::-1], predictions[::-1])
    expected = compute_per_image_scores(references, predictions)
    assert np.array_equal(reversed_scores[:, ::-1], expected)


def test_blank_reference_warning_lists_locations():
    references = [["a dog", ""], ["a cat"], [" ", "a cow", "..."]]
    locations = r"references\[0\]\[1\], references\[2\]\[0\], references\[2\]\[2\]\."
    with pytest.warns(ScoringWarning, match=f"no words in {locations}"):
        Scorer(references)
    with pytest.warns(ScoringWarning, match=r"in references\[image 'a'\]\[1\], .*'c'\]\[0\]\."):
        Scorer(references, tokenized=True, ids=["a", "b", "c"])


@ignore_few_images_warning
@pytest.mark.parametrize(
    ("references", "predictions", "message"),
    [
        ([["a"], ["b", None]], ["a", "b"], r"references\[1\]\[1\] is None. Pass each caption as"),
        ([["a"], ["b"]], ["a", math.nan], r"predictions\[1\] is the float nan"),
        ([["a"], ["b"]], [["a"], ["b"]], r"predictions\[0\] is the list \['a'\]"),
        ([["a"], "b c"], ["a", "b"], r"references\[1\] is the str 'b c'. Pass a list of captions"),
        ([["a"], ["b"]], "ab", "predictions is the str 'ab'. Pass a list"),
        ([["a"], ["b"]], {"a", "b"}, "predictions is the set"),
        ({7: ["a"], 8: "b"}, ["a", "b"], r"references\[image 8\] is the str 'b'"),
        ({7: ["a"], 8: [{"text": "b"}]}, ["a", "b"], r"references\[image 8\]\[0\] is the dict"),
        ({7: ["a"], 8: ["b"]}, {7: "a"}, "no prediction for image 8"),
        ({7: ["a"], 8: ["b"]}, {7: "a", 8: ["b", "c"]}, "more than one prediction for image 8"),
        ([["a"], ["b"]], {1: "a", 2: "b"}, "no references for image 2"),
        ([["a"], ["b"]], [{"caption": "a"}, {"caption": "b"}], r"predictions\[0\] .* COCO results"),
        (None, ["a", "b"], "references is None"),
        ([["a"], []], ["a", "b"], r"references\[1\] is empty. Add a reference for that image"),
        ([["a"], ["b"], ["c"]], ["a", "b"], "image 2 has no prediction. Pass one prediction per"),
        ([["a"], ["b"]], ["a", "b", "c"], "image 2 has no references"),
        ([], [], "references is empty"),
    ],
)
def test_invalid_input_error_has_location_and_hint(references, predictions, message):
    with pytest.raises(UserError, match=message):
        Scorer(references).score(predictions)


def test_error_identifies_image_by_id():
    with pytest.raises(UserError, match=r"references\[image 42\]\[0\] is None"):
        Scorer([["a"], [None]], ids=[7, 42])


def test_wrong_number_of_ids_is_rejected():
    with pytest.raises(UserError, match="length 2 and ids has length 1"):
        Scorer([["a"], ["b"]], ids=[7])


@pytest.mark.parametrize("module", ["cc12m.metrics", "cc12m.metrics.spice"])
def test_import_loads_no_slow_dependencies(module):
    slow_modules = {"torch", "pydantic", "pycocoevalcap"}
    script = f"import sys, {module}; assert not {slow_modules} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
