"""Files in format version 1 must load and give their original outputs.

All are synthetic, with tiny random pretrained models. Commit 1e41f05 wrote `record.json`, `model/`,
`features/` and `predictions.json`. Commit b13b345 wrote the rest. Never regenerate them.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import cc12m
from cc12m.curation.funnel import Funnel
from cc12m.features.store import FeatureStore
from cc12m.metrics import DocumentFrequencies
from cc12m.models.runtime import Runtime
from cc12m.results.render import render_markdown
from cc12m.results.report import build_report
from cc12m_leaderboard.discovery import discover_results

RELEASED_DIRECTORY = Path(__file__).parent / "synthetic-v1"
EXPECTED = json.loads((RELEASED_DIRECTORY / "expected.json").read_text())
IMAGE_PATHS = sorted(RELEASED_DIRECTORY.glob("images/*.png"))
RECALL_RECORD_PATH = RELEASED_DIRECTORY / "recall/synthetic--unnamed-data-whole-f1fca3b8.json"
RUNTIME = Runtime(torch.device("cpu"), torch.float32)


@pytest.mark.parametrize(
    ("path", "metric"), [(RELEASED_DIRECTORY / "record.json", "CIDEr"), (RECALL_RECORD_PATH, "R@1")]
)
def test_a_record_loads_every_field_and_renders(path, metric):
    record = cc12m.Record.load(path)
    assert record.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())
    assert f"{record.rows[0].metrics[metric]}" in render_markdown(build_report(record))


def test_a_captioner_gives_its_stored_captions_from_stored_features():
    model = cc12m.CaptionModel.load(RELEASED_DIRECTORY / "model", RUNTIME)
    predictions = json.loads((RELEASED_DIRECTORY / "predictions.json").read_text())
    captions = model.caption(FeatureStore(RELEASED_DIRECTORY / "features").features)
    assert captions == [prediction["caption"] for prediction in predictions]


def test_a_captioner_with_tags_gives_its_stored_captions_from_images():
    model = cc12m.CaptionModel.load(RELEASED_DIRECTORY / "tagged-captioner", RUNTIME)
    captions = [result.caption for result in model.caption_files(IMAGE_PATHS)]
    assert captions == EXPECTED["tagged_captions"]


def test_a_dual_encoder_gives_its_stored_embeddings():
    model = cc12m.MatchingModel.load(RELEASED_DIRECTORY / "dual-encoder", RUNTIME)
    text_embeddings = model.embed_texts(EXPECTED["texts"])
    np.testing.assert_allclose(text_embeddings, EXPECTED["text_embeddings"], atol=1e-5)
    # Image features are rounded to float16.
    image_embeddings = model.embed_images(path.read_bytes() for path in IMAGE_PATHS)
    np.testing.assert_allclose(image_embeddings, EXPECTED["image_embeddings"], atol=1e-3)


def test_the_stored_embeddings_give_the_scores_of_the_recall_record():
    images, texts = (np.array(EXPECTED[f"{side}_embeddings"]) for side in ("image", "text"))
    scores = cc12m.recall(images, texts, np.arange(len(texts)))
    expected = cc12m.Record.load(RECALL_RECORD_PATH).rows[0].metrics
    assert {name: score.value for name, score in scores.items()} == pytest.approx(
        {name: estimate.value for name, estimate in expected.items()}
    )


def test_document_frequencies_give_their_stored_score():
    expected = EXPECTED["frequencies"]
    frequencies = DocumentFrequencies.load(RELEASED_DIRECTORY / "references.frequencies")
    scorer = cc12m.Scorer(expected["references"], frequencies=frequencies)
    assert frequencies.fingerprint == expected["fingerprint"]
    assert scorer.score(expected["predictions"], ["CIDEr"])["CIDEr"].value == pytest.approx(
        expected["CIDEr"], rel=1e-12
    )


def test_a_funnel_loads_every_field():
    text = (RELEASED_DIRECTORY / "funnel.json").read_text()
    funnel = Funnel.model_validate_json(text)
    assert funnel.model_dump(mode="json", exclude_unset=True) == json.loads(text)
    assert (funnel.pairs, funnel.kept, funnel.rejected, funnel.unreadable) == (7, 3, 3, 1)


def test_the_leaderboard_finds_the_recall_record_and_the_funnel():
    results = discover_results([RECALL_RECORD_PATH, RELEASED_DIRECTORY / "funnel.json"])
    assert (len(results.records), len(results.funnels)) == (1, 1)
