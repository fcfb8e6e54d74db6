"""Compares `linear_cross_entropy` with torch's `cross_entropy`."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from cc12m_kernels import linear_cross_entropy


@pytest.mark.parametrize("scale", [1, 1000], ids=["small logits", "probabilities that underflow"])
def test_loss_and_gradients_match_torch_over_several_blocks(scale):
    torch.manual_seed(0)
    hidden = (scale * torch.randn(150, 8, dtype=torch.float64)).requires_grad_()
    weight = torch.randn(16_000, 8, dtype=torch.float64, requires_grad=True)
    targets = torch.randint(len(weight), (100,))  # The last 50 rows of `hidden` are padding.
    actual = linear_cross_entropy(hidden, weight, targets, label_smoothing=0.2)
    expected = cross_entropy(hidden[:100] @ weight.T, targets, label_smoothing=0.2)
    torch.testing.assert_close(actual, expected)
    # The factor of 3 checks that the backward pass uses the incoming gradient.
    torch.testing.assert_close(
        torch.autograd.grad(3 * actual, [hidden, weight]),
        torch.autograd.grad(3 * expected, [hidden, weight]),
    )


def test_device_other_than_cpu_and_cuda_is_supported():
    hidden, weight = torch.empty(2, 6, 4, device="meta", requires_grad=True)
    loss = linear_cross_entropy(hidden, weight, torch.arange(5, device="meta"), label_smoothing=0.1)
    assert [grad.shape for grad in torch.autograd.grad(loss, [hidden, weight])] == [(6, 4)] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_weights_are_accumulated_in_float32(dtype):
    torch.manual_seed(0)
    hidden = torch.randn(12_000, 2).to(dtype)  # The summed loss exceeds float16's maximum.
    weight = torch.randn(300, 2).to(dtype).requires_grad_()
    targets = torch.randint(len(weight), (len(hidden),))
    actual = linear_cross_entropy(hidden, weight, targets, label_smoothing=0.1)
    expected = cross_entropy(hidden.float() @ weight.float().T, targets, label_smoothing=0.1)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
    torch.testing.assert_close(
        torch.autograd.grad(actual, weight),
        torch.autograd.grad(expected, weight),
        rtol=0,
        atol=1e-3,
    )


def test_second_derivative_is_an_error():
    hidden, weight = torch.randn(2, 6, 4, requires_grad=True)
    loss = linear_cross_entropy(hidden, weight, torch.arange(6), label_smoothing=0)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, hidden, create_graph=True)
