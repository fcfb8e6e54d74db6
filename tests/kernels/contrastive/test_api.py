"""Validation of the arguments of `contrastive_loss`."""

import numpy as np
import pytest
import torch

from cc12m_kernels import contrastive_loss
from fixtures.kernel_targets import TRITON_TARGETS
from oracles.kernel_references import compute_two_matrix_loss

IMAGE, TEXT = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "scale", [3, 3.0, np.float64(3), torch.tensor(3), torch.tensor([3.0]).half()], ids=repr
)
def test_scale_can_be_a_number_or_a_one_element_tensor(scale):
    expected = compute_two_matrix_loss(IMAGE, TEXT, 3)
    torch.testing.assert_close(contrastive_loss(IMAGE, TEXT, scale), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": IMAGE[0]}, r"image must be \[pairs, width\]"),
        ({"image": IMAGE[:0]}, r"non-empty, got \[0, 4\]"),
        ({"image": IMAGE.long()}, "got torch.int64"),
        ({"text": TEXT[:5]}, r"text has shape \[5, 4\], but image has \[6, 4\]"),
        ({"text": TEXT.half()}, "text is torch.float16, but image is torch.float32"),
        ({"text": TEXT.to("meta")}, "text is on meta, but image is on cpu"),
        ({"logit_scale": torch.ones(6)}, r"logit_scale must be a scalar, got shape \[6\]"),
        ({"logit_scale": np.ones(6)}, "logit_scale must be a tensor or a number, got ndarray"),
        ({"groups": [0] * 6}, "groups must be a tensor, got list"),
        ({"groups": torch.arange(5)}, "one integer for each of the 6 pairs"),
        ({"groups": torch.zeros(6)}, "got torch.float32"),
        ({"groups": torch.arange(6, device="meta")}, "groups is on meta"),
        ({"backend": "flash"}, "got 'flash'"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        contrastive_loss(**{"image": IMAGE, "text": TEXT, "logit_scale": 3} | arguments)


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_triton_suggests_the_torch_back_end_for_float64(target):
    with target.activate():
        image, text = (tensor.to(target.device, torch.float64) for tensor in (IMAGE, TEXT))
        with pytest.raises(ValueError, match="pass backend='torch'"):
            contrastive_loss(image, text, 14)


def test_second_derivative_raises_an_error():
    image = IMAGE.clone().requires_grad_()
    loss = contrastive_loss(image, TEXT, 3)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, image, create_graph=True)
