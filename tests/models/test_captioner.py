"""Compares the captioner with a reference built on `torch.nn.Transformer`."""

import pytest
import torch

from oracles.captioner import PaddedCaptioner, make_random_batch, make_random_captioner

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


@pytest.mark.parametrize("label_smoothing", [0.0, 0.1])
@pytest.mark.parametrize("repeats", [1, 47], ids=["small", "padding longer than any caption"])
def test_loss_and_gradients_match_a_padded_torch_transformer(label_smoothing, repeats):
    model = make_random_captioner().double()
    reference = PaddedCaptioner(model).double()
    lengths = [7, 2, 20, 3, 3, 10] * repeats
    captions_per_image = [2, 1, 3] * repeats
    batch = make_random_batch(model.dimensions, lengths, captions_per_image)
    actual, expected = model(*batch, label_smoothing), reference(*batch, label_smoothing)
    torch.testing.assert_close(actual, expected)
    (actual + expected).backward()
    for name in ("image_input", "image_positions", "token_embedding", "text_positions"):
        torch.testing.assert_close(
            getattr(model, name).weight.grad, getattr(reference, name).weight.grad
        )


def test_bf16_autocast_is_close_to_float32():
    model = make_random_captioner()
    batch = make_random_batch(model.dimensions, [7, 2, 20, 3], [2, 2])

    def compute_loss_and_gradient(use_bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bf16):
            loss = model(*batch, label_smoothing=0.1)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        return loss.item(), torch.cat([gradient.flatten() for gradient in gradients])

    float32_loss, float32_gradient = compute_loss_and_gradient(use_bf16=False)
    bf16_loss, bf16_gradient = compute_loss_and_gradient(use_bf16=True)
    assert bf16_loss == pytest.approx(float32_loss, rel=0.01)
    assert 0 < (bf16_gradient - float32_gradient).norm() < 0.1 * float32_gradient.norm()
