"""Compute the loss and its gradients in the forward pass, one block of tokens at a time.

The `[T, V]` logits are the largest tensor of a training step, and autograd would keep three
tensors of that size. Here each block of logits is overwritten in place with the gradient.
"""

from typing import Any

import torch
from torch import Tensor

from cc12m_kernels._compilation import compile_when_enabled
from cc12m_kernels._dtypes import autocast, get_accumulation_dtype

# A CPU block fits in the cache. The size for other devices, 1 GB in bf16, has not been tuned.
_CPU_LOGITS_PER_BLOCK, _GPU_LOGITS_PER_BLOCK = 1 << 19, 1 << 29


class LinearCrossEntropyFunction(torch.autograd.Function):
    """Implements `linear_cross_entropy`. The backward pass only scales the saved gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        label_smoothing: float,
        needs_grad: bool,
    ) -> Tensor:
        grad_hidden = torch.zeros_like(hidden)
        grad_weight = torch.zeros_like(weight, dtype=get_accumulation_dtype(weight.dtype))
        loss_sum = grad_weight.new_zeros(())
        hidden, weight = autocast(hidden), autocast(weight)  # Once, instead of in each matmul.
        logits_per_block = _CPU_LOGITS_PER_BLOCK if hidden.is_cpu else _GPU_LOGITS_PER_BLOCK
        block_size = max(1, logits_per_block // len(weight))
        for start in range(0, len(targets), block_size):
            rows = slice(start, start + block_size)
            block_hidden, block_targets = hidden[rows], targets[rows]
            logits = block_hidden @ weight.T
            loss_sum += _compute_loss_and_grad_(
                logits[: len(block_targets)],
                block_targets[:, None],
                label_smoothing,
                loss_sum.dtype,
            )
            if needs_grad:
                grad_logits = logits  # `_compute_loss_and_grad_` has overwritten the logits.
                grad_logits[len(block_targets) :] = 0
                grad_hidden[rows].copy_(grad_logits @ weight)
                grad_weight += grad_logits.T @ block_hidden
        ctx.save_for_backward(grad_hidden, grad_weight)
        ctx.token_count = len(targets)
        return loss_sum / len(targets)

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # The saved gradients would be treated as constants.
            raise RuntimeError("the loss has no second derivative: pass create_graph=False")
        grad_hidden, grad_weight = ctx.saved_tensors
        scale = grad_loss / ctx.token_count
        return grad_hidden * scale, grad_weight * scale, None, None, None


@compile_when_enabled
def _compute_loss_and_grad_(
    logits: Tensor, targets: Tensor, label_smoothing: float, dtype: torch.dtype
) -> Tensor:
    """Return the summed loss, computed in `dtype`, and overwrite `logits` with its gradient."""
    uniform_target = label_smoothing / logits.shape[1]
    upcast_logits = logits.to(dtype)
    probabilities = upcast_logits.softmax(1)
    # The largest probability cannot underflow, so it gives the logsumexp without a second exp.
    logsumexp = upcast_logits.amax(1) - probabilities.amax(1).log()
    losses = (
        logsumexp
        - (1 - label_smoothing) * upcast_logits.gather(1, targets)[:, 0]
        - uniform_target * upcast_logits.sum(1)
    )
    if torch.compiler.is_compiling():  # A scatter would not fuse, and would store float32 logits.
        one_hot = torch.arange(logits.shape[1], device=logits.device) == targets
        probabilities -= one_hot * (1 - label_smoothing)
    else:
        updates = probabilities.new_full(targets.shape, label_smoothing - 1)
        probabilities.scatter_add_(1, targets, updates)
    logits.copy_(probabilities.sub_(uniform_target))
    return losses.sum()
