"""Compares beam search with transformers' `generate` and with exhaustive search."""

import itertools
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest
import torch

from cc12m.models.beam_search import Decoding, beam_search
from cc12m.models.encoders import BOUNDARY_TOKEN_ID
from fixtures.synchronisations import SynchronisationCounter
from oracles.captioner import (
    TINY_DIMENSIONS,
    PegasusCaptioner,
    make_random_batch,
    make_random_captioner,
)


def make_features(model, image_count):
    shape = image_count, model.dimensions.image_tokens, model.dimensions.feature_width
    return 3 * torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module")
def model():
    """A briefly trained captioner, whose beams differ and end at many different lengths."""
    dimensions = replace(TINY_DIMENSIONS, vocabulary=192, max_tokens=40)
    model = make_random_captioner(dimensions=dimensions)
    batch = make_random_batch(dimensions, [3, 5, 7, 9, 12, 15, 19, 24], [1] * 8)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        model(*batch, label_smoothing=0.1).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.double().eval()


@pytest.mark.parametrize(
    "decoding",
    [Decoding(1, 1.0, 30), Decoding(3, 0.0, 30), Decoding(4, 1.0, 6), Decoding(4, 2.0, 40)],
)
def test_captions_match_transformers_generate(model, decoding):
    features = make_features(model, 40)
    captions = beam_search(model, features, decoding)
    assert captions == PegasusCaptioner(model)(features, decoding)
    assert len(set(map(len, captions))) > 1
    assert len(set(map(tuple, captions))) > 5


@pytest.mark.parametrize("max_tokens", [1, 6, 40])
def test_host_synchronises_at_most_once_per_token(model, max_tokens):
    features = make_features(model, 40)
    with (
        patch.object(model, "decode", wraps=model.decode) as decode,
        SynchronisationCounter() as counter,
    ):
        beam_search(model, features, Decoding(4, 1.0, max_tokens))
    assert 1 <= counter.count <= decode.call_count


def test_exhaustive_beam_width_finds_the_most_probable_caption():
    dimensions = replace(TINY_DIMENSIONS, vocabulary=4)
    model = make_random_captioner(dimensions=dimensions, seed=3).double().eval()
    features = make_features(model, 6)
    reference = PegasusCaptioner(model)
    terminated = [
        [*tokens, BOUNDARY_TOKEN_ID]
        for length in (1, 2)
        for tokens in itertools.product((1, 2, 3), repeat=length)
    ]
    truncated = map(list, itertools.product((1, 2, 3), repeat=3))
    candidates = [*terminated, *truncated]
    best_captions = [
        max(candidates, key=partial(reference.compute_log_probability, image)) for image in features
    ]
    expected = [
        [token for token in caption if token != BOUNDARY_TOKEN_ID] for caption in best_captions
    ]
    decoding = Decoding(beams=100, length_penalty=0.0, max_tokens=3)
    assert beam_search(model, features, decoding) == expected


def test_caption_does_not_depend_on_other_images_in_the_batch(model):
    features = make_features(model, 12)
    decoding = Decoding(beams=3, length_penalty=1.0, max_tokens=30)
    unbatched = [beam_search(model, image[None], decoding)[0] for image in features]
    assert beam_search(model, features, decoding) == unbatched


def test_captions_are_not_empty_when_the_boundary_token_is_most_probable():
    model = make_random_captioner().eval()
    with torch.no_grad():
        model.decoder_norm.bias += 100 * model.token_embedding.weight[BOUNDARY_TOKEN_ID]
    with torch.autocast("cpu", torch.bfloat16):
        captions = beam_search(model, make_features(model, 3), Decoding(2, 1.0, 10))
    assert [len(caption) for caption in captions] == [1, 1, 1]
