"""The call patterns of projects that use pycocoevalcap, with only the package name changed."""

import json
import math
import pickle

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu as OracleBleu
from pycocotools.coco import COCO

from cc12m.metrics import ScoringWarning, meteor
from fixtures.caption_sets import (
    build_coco_objects,
    build_gts_and_res,
    generate_random_captions,
    ignore_few_images_warning,
    write_coco_files,
)
from oracles.coco import BLEU_METRICS, install_fake_spice, needs_java, run_oracle_evaluation

# isort: split
from cc12m.cocoeval.bleu.bleu import Bleu
from cc12m.cocoeval.cider.cider import Cider
from cc12m.cocoeval.eval import COCOEvalCap
from cc12m.cocoeval.meteor.meteor import Meteor
from cc12m.cocoeval.rouge.rouge import Rouge
from cc12m.cocoeval.spice.spice import Spice
from cc12m.cocoeval.tokenizer.ptbtokenizer import PTBTokenizer

pytestmark = ignore_few_images_warning

IMAGE_IDS = [391895, 42, 60623, 7]
REFERENCES = [
    ["A man rides a red motorbike down a dirt road.", "A person on a bike, in the country!"],
    ["A dog's sleeping on a shoe rack.", "The puppy sleeps among shoes", "A small dog (asleep)"],
    ["A girl blows out 3 1/2 candles on her cake.", "A young child is eating dessert."],
    ["Two trains wait at a busy station."],
]
PREDICTIONS = [
    "A man riding a red motorcycle down a road.",
    "A dog's sleeping on shoes.",
    "A young girl blows out a candle on her cake",
    "",
]


@pytest.fixture(scope="module")
def oracle():
    return run_oracle_evaluation(*build_coco_objects(REFERENCES, PREDICTIONS, IMAGE_IDS))


@pytest.fixture
def without_java(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.fixture
def evaluator():
    return COCOEvalCap(*build_coco_objects(REFERENCES, PREDICTIONS, IMAGE_IDS))


def tokenize_by_image(caption_groups):
    annotations = [[{"caption": caption} for caption in captions] for captions in caption_groups]
    return PTBTokenizer().tokenize(dict(zip(IMAGE_IDS, annotations, strict=True)))


@needs_java
def test_lavis_evaluates_files_and_logs_every_score(oracle, tmp_path, capsys):
    references_path, results_path = write_coco_files(tmp_path, REFERENCES, PREDICTIONS, IMAGE_IDS)
    coco = COCO(str(references_path))
    results = coco.loadRes(str(results_path))
    evaluator = COCOEvalCap(coco, results)
    evaluator.params["image_id"] = results.getImgIds()
    evaluator.evaluate()

    assert list(evaluator.eval) == list(oracle.eval)
    assert json.loads(json.dumps(evaluator.eval)) == pytest.approx(oracle.eval)
    assert list(evaluator.imgToEval) == IMAGE_IDS
    assert evaluator.evalImgs == [pytest.approx(row) for row in oracle.evalImgs]
    assert f"CIDEr: {oracle.eval['CIDEr']:.3f}\n" in capsys.readouterr().out


@needs_java
@pytest.mark.parametrize("metric", [*BLEU_METRICS, "METEOR", "ROUGE_L", "CIDEr"])
def test_lmms_eval_scores_one_metric_at_a_time(oracle, evaluator, metric):
    from cc12m.cocoeval.eval import Bleu, Cider, Meteor, Rouge

    scorers = {"METEOR": Meteor(), "ROUGE_L": Rouge(), "CIDEr": Cider()}
    gts, res = (
        PTBTokenizer().tokenize(
            {image_id: coco.imgToAnns[image_id] for image_id in evaluator.params["image_id"]}
        )
        for coco in (evaluator.coco, evaluator.cocoRes)
    )
    score, _ = scorers.get(metric, Bleu(4)).compute_score(gts, res)
    if type(score) is list:
        score = score[int(metric[-1]) - 1]
    assert score == pytest.approx(oracle.eval[metric])


def test_lmms_eval_constructs_meteor_without_loading_tables(monkeypatch):
    monkeypatch.setattr(meteor, "load_index", lambda: pytest.fail("loaded the tables"))
    assert Meteor().method() == "METEOR"


@needs_java
def test_clip_benchmark_runs_every_scorer_and_reads_images_in_order(oracle, without_java):
    gts = tokenize_by_image(REFERENCES)
    res = dict(reversed(tokenize_by_image([[caption] for caption in PREDICTIONS]).items()))
    scorers = [Bleu(4), Meteor(), Rouge(), Cider(), Spice()]
    with pytest.warns(ScoringWarning, match="SPICE cannot run: it needs Java") as caught:
        results = [scorer.compute_score(gts, res) for scorer in scorers]
    (_, bleu_per_image), *other_results, (spice_score, spice_breakdowns) = results

    assert [scorer.method() for scorer in scorers] == ["Bleu", "METEOR", "Rouge", "CIDEr", "SPICE"]
    per_image_scores = bleu_per_image + [per_image for _, per_image in other_results]
    for metric, actual in zip(oracle.eval, per_image_scores, strict=True):
        expected = [oracle.imgToEval[image_id][metric] for image_id in gts]
        assert list(actual) == pytest.approx(expected)
    assert math.isnan(spice_score)
    assert len(spice_breakdowns) == len(IMAGE_IDS)
    assert sum("SPICE" in str(warning.message) for warning in caught) == 1


def test_self_critical_reads_unavailable_spice_as_nan_with_one_warning(evaluator, without_java):
    evaluator.evaluate()
    assert "SPICE" not in evaluator.eval

    rows = list(evaluator.imgToEval.values())
    with pytest.warns(ScoringWarning, match="SPICE cannot run.* NaN") as caught:
        f_scores = {
            category: [row["SPICE"][category]["f"] for row in rows] for category in rows[0]["SPICE"]
        }
    assert len(caught) == 1
    assert {"All", "Object", "Relation", "Attribute"} <= set(f_scores)
    assert np.isnan([*f_scores.values()]).all()
    assert math.isnan(evaluator.eval["SPICE"])

    # It then adds each caption to the image's scores, and saves them as JSON.
    evaluator.imgToEval[42]["caption"] = PREDICTIONS[1]
    assert json.loads(json.dumps(evaluator.imgToEval))["42"]["caption"] == PREDICTIONS[1]


def test_self_critical_copies_spice_from_eval_before_any_lookup(tmp_path, monkeypatch):
    install_fake_spice(tmp_path, monkeypatch)
    evaluator = COCOEvalCap(
        *build_coco_objects([["A dog."], ["A cat."]], ["a dog sits there", "A cat!"], ids=[9, 1])
    )
    evaluator.evaluate()
    copied_scores = dict(evaluator.eval.items())
    assert copied_scores["SPICE"] == 0.75


def test_self_critical_computes_bleu_reward_on_token_strings():
    gts, res = build_gts_and_res(*generate_random_captions(10, seed=0))
    _, actual = Bleu(4).compute_score(gts, res)
    _, expected = OracleBleu(4).compute_score(gts, res)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("run_spice", [True, False])
def test_spice_runs_on_request_with_scores_under_correct_ids(tmp_path, monkeypatch, run_spice):
    install_fake_spice(tmp_path, monkeypatch)
    coco, results = build_coco_objects(
        [["A dog."], ["A cat."]], ["a dog sits there", "A cat!"], ids=[9, 1]
    )
    evaluator = COCOEvalCap(coco, results, spice=run_spice)
    evaluator.evaluate()
    # pycocoevalcap creates `tmp` when SPICE runs.
    assert (tmp_path / "tmp").exists() == ("SPICE" in evaluator.eval) == run_spice
    assert evaluator.eval["SPICE"] == 0.75
    assert evaluator.imgToEval[9]["SPICE"]["Object"]["f"] == 0.25
    assert evaluator.imgToEval[1]["SPICE"]["Object"]["f"] == 0.5


def test_scores_pickle_as_plain_dict(evaluator):
    evaluator.evaluate()
    copy = pickle.loads(pickle.dumps(evaluator.eval))
    assert (type(copy), copy) == (dict, evaluator.eval)


def test_unknown_metric_raises_key_error(evaluator):
    evaluator.evaluate()
    with pytest.raises(KeyError):
        evaluator.eval["WMD"]
