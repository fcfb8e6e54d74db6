"""Scripts without spaces between words: the error, the warning and the character tokenizer."""

from itertools import product

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu as OracleBleu
from pycocoevalcap.cider.cider import Cider as OracleCider
from pycocoevalcap.rouge.rouge import Rouge as OracleRouge

from cc12m.cocoeval import Bleu, COCOEvalCap
from cc12m.errors import UserError
from cc12m.metrics import DocumentFrequencies, Scorer, ScoringWarning, tokenize
from fixtures.caption_sets import build_coco_objects, build_gts_and_res

pytestmark = pytest.mark.filterwarnings("error")

WORDS_BY_SCRIPT = {
    "Chinese": ["小狗", "正在", "海边", "奔跑"],
    "Japanese": ["子犬", "が", "ビーチ", "走る"],
    "Thai": ["สุนัข", "กำลัง", "วิ่ง", "ชายหาด"],
    "Lao": ["ໝາ", "ກຳລັງ", "ແລ່ນ", "ຫາດ"],
    "Khmer": ["ឆ្កែ", "កំពុង", "រត់", "ឆ្នេរ"],
    "Burmese": ["ခွေး", "ကမ်းခြေ", "မှာ", "ပြေး"],
    "Tibetan": ["ཁྱི་", "མཚོ་", "འགྲམ་", "རྒྱུག་"],
}


def build_captions(script, separator=""):
    """Return the references and the predictions of 64 images, with `separator` between words."""
    sentences = list(product(WORDS_BY_SCRIPT[script], repeat=3))
    references = [
        [separator.join(words), separator.join(words[::-1] + words)] for words in sentences
    ]
    return references, [separator.join(words + words[:1]) for words in sentences]


@pytest.mark.parametrize("script", WORDS_BY_SCRIPT)
def test_unsegmented_captions_are_rejected_by_default(script):
    references, predictions = build_captions(script)
    with pytest.raises(UserError, match=r"references have no spaces .* --tokenizer char"):
        Scorer(references)
    segmented_references, _ = build_captions(script, separator=" ")
    with pytest.raises(UserError, match="predictions have no spaces"):
        Scorer(segmented_references).score(predictions)


@pytest.mark.parametrize("script", WORDS_BY_SCRIPT)
def test_character_scores_match_oracle_on_spaced_characters(script):
    references, predictions = build_captions(script)
    gts, res = build_gts_and_res(
        [list(map(" ".join, captions)) for captions in references], list(map(" ".join, predictions))
    )
    expected = {
        "Bleu_4": OracleBleu(4).compute_score(gts, res)[1][3],
        "ROUGE_L": OracleRouge().compute_score(gts, res)[1],
        "CIDEr": OracleCider().compute_score(gts, res)[1],
    }
    actual = Scorer(references, tokenizer="char").score(predictions, list(expected))
    for metric, scores in actual.items():
        np.testing.assert_allclose(scores.per_image / 100, expected[metric], rtol=1e-9)
        assert "|tok:char|" in scores.signature


def test_character_tokenizer_applies_ptb_to_other_text():
    captions = ["𠮷野家のiPhone 15。", "The dog's ball, 3.5 kg.", ""]
    expected = ["𠮷 野 家 の iphone 15 。", "the dog 's ball 3.5 kg", ""]
    assert tokenize(captions, tokenizer="char") == expected


@pytest.mark.parametrize("script", ["Chinese", "Japanese", "Thai"])
def test_captions_segmented_into_words_are_scored_without_a_warning(script):
    references, predictions = build_captions(script, separator=" ")
    assert Scorer(references).score(predictions, ["Bleu_1"])["Bleu_1"].value > 90


def test_a_quoted_word_in_english_captions_is_scored_without_a_warning():
    captions = ["A red sign that says 出口 above a door"] * 2
    assert Scorer([captions] * 2).score(captions, ["ROUGE_L"])["ROUGE_L"].value == 100


def test_the_drop_in_keeps_the_oracle_scores_and_warns():
    references, predictions = build_captions("Chinese")
    gts, res = build_gts_and_res(references, predictions)
    expected, _ = OracleBleu(4).compute_score(gts, res)
    with pytest.warns(ScoringWarning, match="have no spaces"):
        actual, _ = Bleu(4).compute_score(gts, res)
    assert actual == pytest.approx(expected)

    coco_objects = build_coco_objects(references, predictions, range(len(predictions)))
    evaluator = COCOEvalCap(*coco_objects, spice=False)
    with pytest.warns(ScoringWarning, match="have no spaces"):
        evaluator.evaluate()
    assert evaluator.eval["Bleu_1"] == pytest.approx(expected[0])

    evaluator = COCOEvalCap(*coco_objects, spice=False, tokenizer="char")
    evaluator.evaluate()
    assert evaluator.eval["Bleu_1"] > 0.9


def test_frequencies_must_be_counted_with_the_same_tokenizer():
    references, predictions = build_captions("Chinese", separator=" ")
    word_frequencies = DocumentFrequencies.count(references)
    with pytest.raises(UserError, match="counted on words, but the captions are characters"):
        Scorer(references, tokenizer="char", frequencies=word_frequencies).score(predictions)

    frequencies = DocumentFrequencies.count(references, tokenizer="char")
    actual = Scorer(references, tokenizer="char", frequencies=frequencies).score(predictions)
    expected = Scorer(references, tokenizer="char").score(predictions)
    assert actual["CIDEr"].value == pytest.approx(expected["CIDEr"].value)


def test_an_unknown_tokenizer_is_rejected():
    with pytest.raises(UserError, match="got 'zh'"):
        Scorer([["a dog"]], tokenizer="zh")
