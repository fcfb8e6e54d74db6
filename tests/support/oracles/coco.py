"""pycocoevalcap 1.2, the oracle for the caption scorer."""

import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from pycocoevalcap import eval as evaluation
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.spice import get_stanford_models, spice
from pycocoevalcap.tokenizer import ptbtokenizer

from fixtures.caption_sets import build_gts_and_res

needs_java = pytest.mark.skipif(
    shutil.which("java") is None, reason="pycocoevalcap's tokenizer needs Java"
)

# The line breaks that pycocoevalcap does not replace. Each shifts later captions to other images.
LINE_BREAK_PATTERN = re.compile("[\r\v\f\u2028\u2029]")

BLEU_METRICS = ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4"]
NGRAM_METRICS = [*BLEU_METRICS, "ROUGE_L", "CIDEr"]


@contextmanager
def open_writable_tokenizer():
    """Yield a `PTBTokenizer` that writes to a temporary directory.

    By default it writes to its package directory, which fails in a read-only install.
    """
    with tempfile.TemporaryDirectory() as directory:
        jar_name = ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR
        Path(directory, jar_name).symlink_to(Path(ptbtokenizer.__file__).with_name(jar_name))
        with mock.patch.object(ptbtokenizer, "__file__", str(Path(directory, "ptbtokenizer.py"))):
            yield ptbtokenizer.PTBTokenizer()


def run_tokenizer(caption_groups):
    """Tokenise lists of captions in one `PTBTokenizer` call, as pycocoevalcap's users do."""
    annotations = {
        index: [{"caption": caption} for caption in captions]
        for index, captions in enumerate(caption_groups)
    }
    with open_writable_tokenizer() as tokenizer:
        tokenized = tokenizer.tokenize(annotations)
    return [tokenized[index] for index in annotations]


def tokenize_with_oracle(captions):
    """Return pycocoevalcap's tokens for each caption, unaffected by the neighbouring captions."""
    # PTBTokenizer reads all captions as one text and looks ahead into the next caption, even for
    # the quote that closes an HTML attribute. So a separator caption follows each real one.
    separator = "X \"' X"
    groups = run_tokenizer([[LINE_BREAK_PATTERN.sub(" ", text), separator] for text in captions])
    assert all(tokens[0] == tokens[-1] == "x" for _, tokens in groups), "the captions shifted"
    return [tokens for tokens, _ in groups]


def compute_oracle_scores(references, predictions, metrics=NGRAM_METRICS):
    """Return `(corpus score, per-image scores)` in points for each metric. METEOR needs Java.

    The captions must be tokenised.
    """
    gts, res = build_gts_and_res(references, predictions)
    scores = {}
    if any(name in BLEU_METRICS for name in metrics):
        scores_by_order = zip(*Bleu().compute_score(gts, res, verbose=0), strict=True)
        scores.update(zip(BLEU_METRICS, scores_by_order, strict=True))
    for name, scorer_class in {"METEOR": Meteor, "ROUGE_L": Rouge, "CIDEr": Cider}.items():
        if name in metrics:
            scores[name] = scorer_class().compute_score(gts, res)
    return {name: (100 * scores[name][0], 100 * np.array(scores[name][1])) for name in metrics}


def compute_oracle_cider_from_tokens(references, predictions):
    """Return per-image CIDEr in points, from tokenised captions. It does not need Java."""
    return compute_oracle_scores(references, predictions, ["CIDEr"])["CIDEr"][1]


def compute_oracle_cider_with_frequencies(corpus, references, predictions):
    """Return per-image CIDEr in points, with the document frequencies of `corpus`.

    The captions must be tokenised, and `references` may have at most `len(corpus)` images.
    """
    scorer = CiderScorer()
    for captions in corpus:
        scorer.cook_append("", captions)
    scorer.compute_doc_freq()
    batch = CiderScorer()
    for prediction, captions in zip(predictions, references, strict=True):
        batch.cook_append(prediction, captions)
    # The corpus size comes from `len(crefs)`, so the batch overwrites entries instead of appending.
    scorer.ctest[: batch.size()] = batch.ctest
    scorer.crefs[: batch.size()] = batch.crefs
    assert scorer.size() == len(corpus)
    return 100 * np.array(scorer.compute_cider()[: batch.size()])


def compute_oracle_cider(references, predictions):
    """Return per-image CIDEr in points, from raw captions."""
    prediction_groups = run_tokenizer([[prediction] for prediction in predictions])
    prediction_tokens = [tokens for (tokens,) in prediction_groups]
    return compute_oracle_cider_from_tokens(run_tokenizer(references), prediction_tokens)


def run_oracle_evaluation(coco, results):
    """Run and return pycocoevalcap's `COCOEvalCap`, without SPICE, which would start a download."""
    mock_spice = mock.Mock()
    mock_spice.return_value.compute_score.return_value = (0.0, [])
    with open_writable_tokenizer(), mock.patch.object(evaluation, "Spice", mock_spice):
        evaluator = evaluation.COCOEvalCap(coco, results)
        evaluator.evaluate()
    del evaluator.eval["SPICE"]
    return evaluator


# Replaces `java -jar spice.jar`. Its F-score is the fraction of predicted words in any reference.
_FAKE_JAVA_SCRIPT = """
import json, sys

rows = []
for image in json.load(open(sys.argv[4])):
    words = image["test"].split()
    reference_words = " ".join(image["refs"]).split()
    fraction = sum(word in reference_words for word in words) / len(words)
    scores = {"All": {"f": fraction}, "Object": {"f": fraction / 2}, "Color": {"f": None}}
    rows.append({"image_id": image["image_id"], "scores": scores})
with open(sys.argv[sys.argv.index("-out") + 1], "w") as output_file:
    json.dump(rows, output_file)
print("SPICE evaluation took a while")
"""


def install_fake_spice(directory, monkeypatch):
    """Make pycocoevalcap's SPICE code use a fake `java` and empty CoreNLP jars in `directory`."""
    (directory / "lib").mkdir()
    for jar_name in ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar"):
        (directory / "lib" / jar_name).touch()
    (directory / "java").write_text(f"#!{sys.executable}{_FAKE_JAVA_SCRIPT}")
    (directory / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setattr(spice, "__file__", str(directory / "spice.py"))
    monkeypatch.setattr(get_stanford_models, "SPICEDIR", str(directory))
    monkeypatch.setattr(
        get_stanford_models, "urlretrieve", lambda *_, **__: pytest.fail("unexpected download")
    )
