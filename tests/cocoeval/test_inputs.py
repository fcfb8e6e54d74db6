"""Inputs on which pycocoevalcap crashes or gives misleading scores, and its minor interfaces."""

import importlib
import math
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cc12m import cocoeval
from cc12m.cocoeval import Bleu, Cider, COCOEvalCap, Meteor, PTBTokenizer, Rouge, Spice
from cc12m.errors import UserError
from cc12m.metrics import DocumentFrequencies, ScoringWarning
from fixtures.caption_sets import build_coco_objects, build_gts_and_res, generate_random_captions
from oracles.coco import compute_oracle_scores

REFERENCES, PREDICTIONS = generate_random_captions(60, seed=0)
GTS, RES = build_gts_and_res(REFERENCES, PREDICTIONS)
EXPECTED_PER_IMAGE = {
    metric: per_image / 100
    for metric, (_, per_image) in compute_oracle_scores(REFERENCES, PREDICTIONS).items()
}


def run_evaluation(coco, results, image_ids=None, frequencies=None):
    evaluator = COCOEvalCap(coco, results, frequencies=frequencies)
    if image_ids is not None:
        evaluator.params["image_id"] = image_ids
    evaluator.evaluate()
    return evaluator


def get_per_image_scores(evaluator, metric):
    return [row[metric] for row in evaluator.evalImgs]


@pytest.mark.parametrize(
    ("submodule", "class_name", "arguments"),
    [
        ("bleu.bleu", "Bleu", [2]),
        ("rouge.rouge", "Rouge", []),
        ("cider.cider", "Cider", []),
        ("cider.cider", "Cider", [None, None, 4, 3.0]),
    ],
)
def test_result_values_and_types_match_pycocoevalcap(submodule, class_name, arguments):
    def compute_score(package):
        scorer_class = getattr(importlib.import_module(f"{package}.{submodule}"), class_name)
        return scorer_class(*arguments).compute_score(GTS, RES)

    results = zip(compute_score("cc12m.cocoeval"), compute_score("pycocoevalcap"), strict=True)
    for actual, expected in results:
        assert type(actual) is type(expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_submodules_are_package_attributes():
    assert cocoeval.tokenizer.ptbtokenizer.PTBTokenizer is PTBTokenizer


def test_rouge_scores_single_image():
    assert Rouge().calc_score(RES[3], GTS[3]) == pytest.approx(EXPECTED_PER_IMAGE["ROUGE_L"][3])


@pytest.mark.parametrize(("scorer_class", "order"), [(Bleu, 5), (Bleu, 0), (Cider, 3)])
def test_unsupported_ngram_order_is_rejected(scorer_class, order):
    with pytest.raises(UserError, match="not supported"):
        scorer_class(n=order)


@pytest.mark.parametrize("line_break", "\n\r\v\f\u2028\u2029")
def test_line_break_does_not_shift_captions(line_break):
    captions = {1: [{"caption": f"A{line_break}dog."}], 2: [], 3: [{"caption": "A cat."}]}
    assert PTBTokenizer().tokenize(captions) == {1: ["a dog"], 3: ["a cat"]}


def test_scorer_matches_string_ids_to_integer_ids():
    res = {str(image_id): RES[image_id] for image_id in reversed(RES)}
    _, scores = Cider().compute_score(GTS, res)
    np.testing.assert_allclose(scores, EXPECTED_PER_IMAGE["CIDEr"])


def test_evaluation_matches_string_ids_to_integer_ids():
    coco, _ = build_coco_objects(REFERENCES, PREDICTIONS)
    _, results = build_coco_objects(REFERENCES, PREDICTIONS, ids=list(map(str, range(60))))
    evaluator = run_evaluation(coco, results, results.getImgIds())
    assert list(evaluator.imgToEval) == list(range(60))
    np.testing.assert_allclose(
        get_per_image_scores(evaluator, "CIDEr"), EXPECTED_PER_IMAGE["CIDEr"]
    )


@pytest.mark.parametrize("scorer_class", [Bleu, Meteor, Rouge, Cider, Spice])
@pytest.mark.parametrize(
    ("res", "message"),
    [
        ({1: ["a"]}, "no prediction for image 2"),
        ({1: ["a"], 2: []}, "no prediction for image 2"),
        ({1: ["a"], 2: ["b"], 3: ["c"]}, "no references for image 3"),
        ({1: ["a"], 2: ["b", "c"]}, "more than one prediction for image 2"),
        ({1: ["a"], 2: [None]}, "image 2 is None"),
        ({1: ["a"], 2: "b"}, "image 2 is the str 'b'. Pass a list of one caption"),
        ([{"image_id": 1, "caption": ["a"]}], "res is the list .* Pass a dict"),
    ],
)
def test_invalid_predictions_are_rejected(scorer_class, res, message):
    with pytest.raises(UserError, match=message):
        scorer_class().compute_score({1: ["a"], 2: ["b"]}, res)


@pytest.mark.parametrize("caption", [None, math.nan, ["a dog"]])
def test_non_string_caption_error_has_image_id(caption):
    with pytest.raises(UserError, match=r"image 42\]\[0\] is"):
        PTBTokenizer().tokenize({7: [{"caption": "a"}], 42: [{"caption": caption}]})
    with pytest.raises(UserError, match="prediction for image 42 is"):
        run_evaluation(*build_coco_objects([["a"], ["b"]], ["a", caption], ids=[7, 42]))
    with pytest.raises(UserError, match=r"references\[image 42\]\[1\] is"):
        run_evaluation(*build_coco_objects([["a"], ["b", caption]], ["a", "b"], ids=[7, 42]))


@pytest.mark.parametrize("annotations", [["a dog"], [{"text": "a dog"}], None])
def test_malformed_annotations_error_has_image_id(annotations):
    with pytest.raises(UserError, match=r"Image 42 has .* Pass a list of annotations"):
        PTBTokenizer().tokenize({42: annotations})


def test_subset_requires_explicit_image_ids():
    coco, results = build_coco_objects(REFERENCES, PREDICTIONS[:58])
    with pytest.raises(UserError, match=r'2 images: 58, 59\..* params\["image_id"\]'):
        run_evaluation(coco, results)
    evaluator = run_evaluation(coco, results, range(55, 0, -1))
    expected = EXPECTED_PER_IMAGE["ROUGE_L"][55:0:-1]
    np.testing.assert_allclose(get_per_image_scores(evaluator, "ROUGE_L"), expected)


def test_evaluation_rejects_unknown_ids():
    coco, results = build_coco_objects(REFERENCES, PREDICTIONS)
    with pytest.raises(UserError, match="no references for image 99"):
        run_evaluation(coco, results, [1, 99])
    smaller_coco, _ = build_coco_objects(REFERENCES[:59], PREDICTIONS)
    with pytest.raises(UserError, match="no references for image 59"):
        run_evaluation(smaller_coco, results)


def test_evaluation_rejects_duplicate_ids():
    coco, results = build_coco_objects(REFERENCES, PREDICTIONS)
    duplicate = {"image_id": 8, "caption": "a"}
    with pytest.raises(UserError, match="more than one prediction for image 8"):
        run_evaluation(coco, coco.loadRes([*results.dataset["annotations"], duplicate]))


def test_second_evaluation_discards_previous_results():
    evaluator = run_evaluation(*build_coco_objects(REFERENCES, PREDICTIONS))
    evaluator.params["image_id"] = list(range(50))
    evaluator.evaluate()
    assert len(evaluator.imgToEval) == len(evaluator.evalImgs) == 50


def test_single_image_cider_requires_stored_frequencies():
    with pytest.raises(UserError, match="DocumentFrequencies"):
        Cider().compute_score({5: GTS[5]}, {5: RES[5]})


def test_single_image_cider_with_stored_frequencies_equals_full_set_score():
    frequencies = DocumentFrequencies.count(REFERENCES)
    score, _ = Cider(frequencies=frequencies).compute_score({5: GTS[5]}, {5: RES[5]})
    evaluator = run_evaluation(*build_coco_objects(REFERENCES, PREDICTIONS), [5], frequencies)
    assert score == evaluator.eval["CIDEr"] == pytest.approx(EXPECTED_PER_IMAGE["CIDEr"][5])


def test_blank_reference_warning_has_image_id():
    with pytest.warns(ScoringWarning, match=r"no words in references\[image 'x'\]\[1\]") as caught:
        Cider().compute_score(GTS | {"x": ["a", ""]}, RES | {"x": ["a"]})
    assert [warning.filename for warning in caught] == [__file__]


SCORE_WITHOUT_SIDE_EFFECTS_SCRIPT = """
import locale, os, sys
from cc12m.cocoeval import Bleu, Cider, Meteor, PTBTokenizer, Rouge

def reject_side_effects(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    assert not is_write and event not in ("subprocess.Popen", "socket.connect"), (event, arguments)

locale.setlocale(locale.LC_ALL, "")
sys.addaudithook(reject_side_effects)
captions = {i: [{"caption": f"{i}.5 \\xc4PFEL {i}x {i}y"}] for i in range(50)}
tokens = PTBTokenizer().tokenize(captions)
for scorer in (Bleu(1), Meteor(), Rouge(), Cider()):
    score = scorer.compute_score(tokens, tokens)[0]
    print(round(score[0] if type(score) is list else score, 6))
assert tokens[1] == ["1.5 \\xe4pfel 1x 1y"] and "torch" not in sys.modules
"""


@pytest.fixture(params=["C", "de_DE.UTF-8"])
def locale_variables(request, tmp_path):
    if request.param != "C":
        command = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / request.param]
        if not shutil.which("localedef") or subprocess.run(command).returncode != 0:
            pytest.skip("needs localedef and the German locale's source files")
    return {"LC_ALL": request.param, "LOCPATH": str(tmp_path)}


def test_scoring_needs_no_java_or_temporary_files_in_any_locale(locale_variables):
    Meteor().compute_score(GTS, RES)  # Builds METEOR's index, the only file that scoring writes.
    environment = os.environ | locale_variables | {"PATH": ""}
    command = [sys.executable, "-B", "-c", SCORE_WITHOUT_SIDE_EFFECTS_SCRIPT]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.split() == ["1.0", "1.0", "1.0", "10.0"]
