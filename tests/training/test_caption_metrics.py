"""The scorer inside torch's training utilities, against pycocoevalcap.

These tests are not in tests/metrics, which also runs under the sanitizers.
"""

import pickle

import pytest
import torch
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader, DistributedSampler

from cc12m.errors import UserError
from cc12m.metrics import CiderReward, DocumentFrequencies, Scorer
from cc12m.metrics.torchmetrics import CaptionMetrics
from fixtures.caption_sets import generate_random_captions
from fixtures.processes import run_on_ranks
from oracles.coco import NGRAM_METRICS, compute_oracle_scores

# An odd number, so that `DistributedSampler` repeats one image on two ranks.
IMAGE_COUNT = 61
REFERENCES, PREDICTIONS = generate_random_captions(IMAGE_COUNT, seed=0)


def compute_expected_scores(image_count=IMAGE_COUNT):
    scores = compute_oracle_scores(REFERENCES[:image_count], PREDICTIONS[:image_count])
    return pytest.approx({name: value for name, (value, _) in scores.items()}, rel=1e-12)


def compute_floats(metric):
    return {name: value.item() for name, value in metric.compute().items()}


def test_two_ranks_give_the_corpus_scores():
    references, predictions, metric_names = REFERENCES, PREDICTIONS, NGRAM_METRICS

    def evaluate_on_rank(ranks):
        metric = CaptionMetrics(references, metric_names)
        images = range(len(references))
        sampler = DistributedSampler(images, ranks.world_size, ranks.rank, shuffle=False)
        for indices in DataLoader(images, batch_size=7, sampler=sampler):
            captions = [predictions[index] for index in indices]
            if ranks.rank == 1 and indices[-1] == 0:
                captions[-1] = "a different caption for the repeated image"
            metric.update(captions, indices)
        padded_scores = metric.compute()

        metric.reset()
        if ranks.rank == 0:  # The other rank has no batch.
            metric.update(predictions, images)
        return [
            {name: value.item() for name, value in scores.items()}
            for scores in (padded_scores, metric.compute())
        ]

    assert run_on_ranks(2, evaluate_on_rank) == [[compute_expected_scores()] * 2] * 2


def test_ids_are_matched_and_state_survives_pickling():
    references = {f"{index}.jpg": captions for index, captions in enumerate(REFERENCES)}
    metric = CaptionMetrics(references, "bleu,rouge,cider")
    metric(PREDICTIONS[:30], list(torch.arange(30)))
    metric = pickle.loads(pickle.dumps(metric))
    metric(PREDICTIONS[30:], list(references)[30:])
    assert compute_floats(metric) == compute_expected_scores()


def test_a_subset_is_scored_only_on_request():
    strict, lenient = (CaptionMetrics(REFERENCES, NGRAM_METRICS, subset=s) for s in (False, True))
    for metric in (strict, lenient):
        metric.update(PREDICTIONS[:55], range(55))
    assert compute_floats(lenient) == compute_expected_scores(55)
    with pytest.raises(UserError, match=r"no prediction for 6 images.* subset=True"):
        strict.compute()


@pytest.mark.parametrize("stale_count", [8, IMAGE_COUNT], ids=["sanity check", "whole epoch"])
def test_an_epoch_without_a_preceding_reset_is_rejected(stale_count):
    metric = CaptionMetrics(REFERENCES, NGRAM_METRICS)
    metric.update(PREDICTIONS[:stale_count], range(stale_count))
    metric.update(PREDICTIONS[::-1], range(IMAGE_COUNT))
    with pytest.raises(UserError, match=r"predictions for 61 images.* reset\(\)"):
        metric.compute()


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ("ab", "predictions is the str 'ab'"),
        (torch.ones(2, 3, dtype=torch.long), r"predictions\[0\] is the Tensor"),
        (["a"], "predictions has length 1 and image_ids has length 2"),
    ],
)
def test_an_invalid_batch_is_rejected(predictions, message):
    with pytest.raises(UserError, match=message):
        CaptionMetrics(REFERENCES).update(predictions, [0, 1])


def test_a_model_that_holds_scorers_can_be_averaged():
    token_ids = [[[index + 1, 0]] for index in range(IMAGE_COUNT)]
    model = torch.nn.Linear(1, 1)
    model.frequencies = DocumentFrequencies.count(REFERENCES)
    model.scorer = Scorer(REFERENCES)
    model.reward = CiderReward(token_ids, end=0)
    model.metric = CaptionMetrics(REFERENCES, NGRAM_METRICS, frequencies=model.frequencies)

    copy = AveragedModel(model).module
    copy.metric.update(PREDICTIONS, range(IMAGE_COUNT))
    assert compute_floats(copy.metric) == compute_expected_scores()
    assert copy.scorer.score(PREDICTIONS, NGRAM_METRICS).to_dict() == compute_expected_scores()
    assert copy.reward is model.reward
    assert not model.metric.update_called
