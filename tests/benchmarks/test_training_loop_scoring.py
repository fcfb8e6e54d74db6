"""Times the scorer's interfaces for training loops and notebooks, on synthetic tokens."""

import pickle
from functools import cache, partial

import numpy as np
import pytest
import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer
from torchmetrics.text import BLEUScore

from baselines.timing import OURS, run_benchmark
from cc12m.metrics import CiderReward, DocumentFrequencies, Scorer
from cc12m.metrics.torchmetrics import CaptionMetrics
from fixtures.caption_sets import build_gts_and_res, generate_random_captions
from oracles.coco import compute_oracle_cider_from_tokens

PEER = "pycocoevalcap"
BATCH_SIZE = 50
parametrize_image_count = pytest.mark.parametrize("image_count", [100, 2500])


@cache
def generate_captions(image_count):
    """Return references, and predictions that begin like their image's longest reference."""
    references, endings = generate_random_captions(image_count, seed=0, vocabulary_size=1000)
    predictions = []
    for captions, ending in zip(references, endings, strict=True):
        # On a tie in length, torchmetrics' BLEU takes the first reference and ours the shorter.
        captions.sort(key=lambda caption: caption.count(" "))
        predictions.append(" ".join(captions[-1].split()[:5] + ending.split()[:5]))
    return references, predictions


def encode_caption(caption):
    """Return the token ids, which start at 1, padded with the end token 0."""
    token_ids = [int(word.removeprefix("w")) + 1 for word in caption.split()]
    return token_ids + [0] * (21 - len(token_ids))


def build_reward(references):
    token_ids = [list(map(encode_caption, captions)) for captions in references]
    return CiderReward(token_ids, end=0, keep_end=False)


@pytest.mark.parametrize("implementation", [OURS, "torchmetrics' BLEUScore"])
@parametrize_image_count
def test_caption_metrics(benchmark, image_count, implementation):
    references, predictions = generate_captions(image_count)
    batches = [slice(start, start + BATCH_SIZE) for start in range(0, image_count, BATCH_SIZE)]
    image_ids = torch.arange(image_count)

    def run_ours():
        metric = CaptionMetrics(references, "bleu4", tokenized=True)
        for batch in batches:
            metric.update(predictions[batch], image_ids[batch])
        return metric.compute()["Bleu_4"].item()

    def run_peer():
        metric = BLEUScore()
        for batch in batches:
            metric.update(predictions[batch], references[batch])
        return 100 * metric.compute().item()

    function, rounds = (run_ours, 5) if implementation == OURS else (run_peer, 1)
    group = f"`CaptionMetrics`, BLEU-4 of {image_count:,} synthetic images"
    actual = run_benchmark(benchmark, group, implementation, function, rounds)
    assert actual == pytest.approx(run_ours(), rel=1e-5)


@pytest.mark.parametrize("implementation", [OURS, PEER])
@parametrize_image_count
def test_dicts_to_data_frame(benchmark, image_count, implementation):
    references, predictions = generate_captions(image_count)
    gts, res = build_gts_and_res(references, predictions)

    def run_ours():
        return Scorer(gts, tokenized=True).score(res, "cider").to_pandas()["CIDEr"]

    run_peer = partial(compute_oracle_cider_from_tokens, references, predictions)
    function, rounds = (run_ours, 5) if implementation == OURS else (run_peer, 1)
    group = f"CIDEr-D from dicts to pandas, {image_count:,} synthetic images"
    actual = run_benchmark(benchmark, group, implementation, function, rounds)
    np.testing.assert_allclose(actual, run_ours())


@pytest.mark.parametrize("implementation", [OURS, PEER])
@parametrize_image_count
def test_flat_tensor_reward(benchmark, image_count, implementation):
    """Our references are preprocessed once, untimed. pycocoevalcap has no such mode."""
    references, predictions = generate_captions(image_count)
    samples = torch.tensor(list(map(encode_caption, predictions)))
    run_ours = partial(build_reward(references), torch.arange(image_count), samples)
    run_peer = partial(compute_oracle_cider_from_tokens, references, predictions)
    function, rounds = (run_ours, 10) if implementation == OURS else (run_peer, 1)
    group = f"`CiderReward`, a tensor of {image_count:,} synthetic samples"
    actual = run_benchmark(benchmark, group, implementation, function, rounds)
    np.testing.assert_allclose(actual, run_ours(), rtol=1e-6)


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("implementation", [OURS, PEER])
@parametrize_image_count
def test_pickle_frequencies(benchmark, image_count, implementation):
    """The peer is pycocoevalcap's dict of n-grams, which self-critical.pytorch pickles."""
    references, _ = generate_captions(image_count)
    if implementation == OURS:
        frequencies = DocumentFrequencies.count(references, tokenized=True)
    else:
        peer = CiderScorer()
        for captions in references:
            peer.cook_append("", captions)
        peer.compute_doc_freq()
        frequencies = dict(peer.document_frequency)
    group = f"Pickling and loading frequencies, {image_count:,} synthetic images"
    copy = run_benchmark(benchmark, group, implementation, partial(copy_by_pickle, frequencies), 5)
    assert repr(copy) == repr(frequencies)


@pytest.mark.parametrize("create", [Scorer, build_reward], ids=["Scorer", "CiderReward"])
@parametrize_image_count
def test_pickle_scorers(benchmark, image_count, create):
    benchmark.extra_info["note"] = "none exists"
    scorer = create(generate_captions(image_count)[0])
    group = f"Pickling and loading a `{type(scorer).__name__}`, {image_count:,} synthetic images"
    copy = run_benchmark(benchmark, group, OURS, partial(copy_by_pickle, scorer), rounds=5)
    assert repr(copy) == repr(scorer)
