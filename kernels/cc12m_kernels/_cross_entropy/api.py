"""Defines `linear_cross_entropy`."""

import torch
from torch import Tensor

from cc12m_kernels._cross_entropy.torch_backend import LinearCrossEntropyFunction


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, targets: Tensor, label_smoothing: float
) -> Tensor:
    """Return the mean cross-entropy of `hidden @ weight.T`, without storing all logits at once.

    Args:
        hidden: `[tokens, width]`. Rows after the first `len(targets)` are padding: they must be
            finite, and their gradient is zero.
        weight: `[vocab_size, width]`, the output projection.
        targets: The int64 class index of each token. There is no `ignore_index`.
        label_smoothing: As in `torch.nn.functional.cross_entropy`.

    Returns:
        A float32 scalar, or float64 for float64 weights. It has no second derivative.
    """
    needs_grad = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad)
    loss: Tensor = LinearCrossEntropyFunction.apply(  # type: ignore[no-untyped-call]
        hidden, weight, targets, label_smoothing, needs_grad
    )
    return loss
