"""Compares the dual encoder with a reference built from torch.nn layers."""

from dataclasses import replace

import pytest
import torch

from cc12m.models.dual_encoder import DualEncoder
from fixtures.kernel_targets import TRITON_TARGETS
from oracles.captioner import TINY_ARCHITECTURE, TINY_DIMENSIONS, make_random_batch
from oracles.dual_encoder import PaddedDualEncoder


def make_random_model(architecture=TINY_ARCHITECTURE):
    torch.manual_seed(0)
    model = DualEncoder(architecture, TINY_DIMENSIONS)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.1
    return model


@pytest.mark.parametrize("captions_per_image", [[1, 1, 1, 1, 1], [2, 1, 2], [2, 1, 2] * 7])
def test_loss_and_gradients_match_torch_layers(captions_per_image):
    model = make_random_model()
    reference = PaddedDualEncoder(model)
    # In the largest batch, packing appends a padding sequence.
    lengths = [3, 9, 1, 20, 5] * (sum(captions_per_image) // 5)
    batch = make_random_batch(TINY_DIMENSIONS, lengths, captions_per_image)
    loss, expected_loss = model(*batch), reference(*batch)
    torch.testing.assert_close(loss, expected_loss)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    expected_gradients = torch.autograd.grad(expected_loss, list(reference.source.parameters()))
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_loss_and_gradients_on_triton_match_float64(target):
    model = make_random_model()
    reference = PaddedDualEncoder(model).double()
    features, tokens, *counts = make_random_batch(TINY_DIMENSIONS, [7, 2, 20, 13, 5], [2, 1, 2])
    expected_loss = reference(features, tokens, *counts)
    with target.activate():
        model.to(target.device)
        loss = model(features.to(target.device), tokens.to(target.device), *counts)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    gradients = [gradient.cpu().double() for gradient in gradients]
    expected_gradients = torch.autograd.grad(expected_loss, list(reference.source.parameters()))
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-4, rtol=1e-3)


def test_region_sampling_keeps_the_global_token_and_the_position_embeddings():
    model = make_random_model(replace(TINY_ARCHITECTURE, regions_kept=1))
    features = make_random_batch(TINY_DIMENSIONS, [2], [1])[0].expand(64, -1, -1)
    all_tokens = model.eval()._embed_image_tokens(features, {})[0]
    sampled_tokens = model.train()._embed_image_tokens(features, {})
    distances, token_indices = (sampled_tokens[:, :, None] - all_tokens).norm(dim=3).min(2)
    assert distances.max() < 1e-5
    assert set(map(tuple, token_indices.tolist())) == {(0, 1), (0, 2), (0, 3), (0, 4)}
