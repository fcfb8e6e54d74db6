"""`ClipLoss` as a replacement for open_clip's module."""

import pytest
import torch

from cc12m_kernels import ClipLoss
from oracles.kernel_references import compute_two_matrix_loss

IMAGE, TEXT = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))


def test_module_accepts_the_arguments_of_open_clip():
    module = ClipLoss(
        local_loss=True,
        gather_with_grad=True,
        cache_labels=True,
        rank=0,
        world_size=1,
        use_horovod=False,
    )
    expected = compute_two_matrix_loss(IMAGE, TEXT, 3)
    bias = torch.tensor([-10.0], requires_grad=True)
    outputs = {"image_features": IMAGE, "text_features": TEXT, "logit_scale": torch.tensor(3.0)}
    losses = module(**outputs, logit_bias=bias, output_dict=True)
    torch.testing.assert_close(losses, {"contrastive_loss": expected})
    torch.testing.assert_close(module(IMAGE, TEXT, 3), expected)
    assert torch.autograd.grad(losses["contrastive_loss"], bias)[0].tolist() == [0]


def test_non_scalar_bias_is_rejected():
    with pytest.raises(ValueError, match="logit_bias must be a scalar"):
        ClipLoss()(IMAGE, TEXT, 3, torch.arange(6.0))


@pytest.mark.parametrize(
    ("option", "hint"), [("local_loss", "gather_with_grad=True"), ("use_horovod", "distributed")]
)
def test_unsupported_distributed_options_are_rejected_by_the_constructor(option, hint):
    with pytest.raises(ValueError, match=hint):
        ClipLoss(world_size=2, **{option: True})
