"""The loss and its gradients, computed over blocks of the logit matrix with any back end.

The blocks exclude the diagonal. With `margin = logsumexp(negatives) - positive`, the loss of a row
is `softplus(margin)` and the gradient of its positive is `-sigmoid(margin)`. Neither subtracts a
probability from 1, so a loss near zero keeps its precision.

The forward pass also computes the gradients, and the backward pass only scales them. So a back end
can reuse its logits, and no collective operation competes with those of DistributedDataParallel.
"""

import math
from itertools import product
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cc12m_kernels._backends import Backend, resolve_backend
from cc12m_kernels._compilation import define_operator
from cc12m_kernels._contrastive.protocol import LossBackend
from cc12m_kernels._contrastive.shards import Shards
from cc12m_kernels._contrastive.torch_backend import TorchLossBackend
from cc12m_kernels._dtypes import get_accumulation_dtype

_LN_2 = math.log(2)
# Above this, softplus is linear to float64 precision. torch's default of 20 is for float32.
_SOFTPLUS_THRESHOLD = 40


class ContrastiveLossFunction(torch.autograd.Function):
    """The sum of the losses of this rank's rows and columns. `shards` is None for one rank."""

    @staticmethod
    def forward(
        ctx: Any,
        image: Tensor,
        text: Tensor,
        scale: Tensor,
        groups: Tensor | None,
        backend: str | None,
        needs_grad: bool,
        shards: Shards | None,
    ) -> Tensor:
        arguments = (image, text, scale, groups, backend, needs_grad)
        if shards is None:
            results: list[Tensor] = torch.ops.cc12m.contrastive_loss(*arguments)
        else:  # An operator cannot take a process group.
            results = torch.compiler.disable(_compute_results)(*arguments, shards)
        loss, *gradients = results
        ctx.save_for_backward(scale, *gradients)
        ctx.dtype = image.dtype
        return loss

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # The saved gradients would be treated as constants.
            raise RuntimeError("the loss has no second derivative: pass create_graph=False")
        scale, grad_image, grad_text, grad_scale = ctx.saved_tensors
        factor = grad_loss * scale
        # The cast comes last, so that a GradScaler's factor keeps float16 from underflowing.
        grad_image, grad_text = ((factor * x).to(ctx.dtype) for x in (grad_image, grad_text))
        return grad_image, grad_text, grad_loss * grad_scale, None, None, None, None


def _compute_results(
    image: Tensor,
    text: Tensor,
    scale: Tensor,
    groups: Tensor | None,
    backend: str | None,
    needs_grad: bool,
    shards: Shards,
) -> list[Tensor]:
    """Return the summed loss and, if `needs_grad`, its gradients for `image`, `text` and `scale`.

    The first two gradients still have to be multiplied by `scale`.
    """
    all_text = shards.all_gather(text)
    all_groups = None if groups is None else shards.all_gather(groups)
    loss_backend = _get_backend_class(backend, image)(image, all_text, scale / _LN_2, all_groups)
    row_count, column_count, block_size = len(image), len(all_text), loss_backend.block_size
    blocks = list(product(*(_split_range(n, block_size) for n in (row_count, column_count))))

    negative_logsumexp = scale.new_full((2, column_count), -torch.inf)
    for rows, columns in blocks:
        loss_backend.accumulate_logsumexp(rows, columns, negative_logsumexp)
    negative_logsumexp[1] = shards.all_reduce_logsumexp2(negative_logsumexp[1])
    positives = shards.all_gather(_compute_row_dots(image, text, block_size) * loss_backend.scale)
    # An infinite positive would give a loss of zero. `0 * inf` makes it NaN, as a softmax does.
    margins = ((negative_logsumexp - positives) * _LN_2 + 0 * positives)[:, :row_count]
    loss = softplus(margins, threshold=_SOFTPLUS_THRESHOLD).sum()
    if not needs_grad:
        return [loss]

    logsumexp = torch.logaddexp2(negative_logsumexp, positives)
    grad_positives = -margins.sigmoid().sum(0)[:, None]
    grad_image, grad_text = scale.new_empty(image.shape), scale.new_empty(all_text.shape)
    torch.mul(grad_positives, text, out=grad_image)
    torch.mul(grad_positives, image, out=grad_text[:row_count])
    grad_text[row_count:] = 0
    for rows, columns in blocks:
        loss_backend.accumulate_gradients(rows, columns, logsumexp, grad_image, grad_text)
    grad_scale = _compute_row_dots(grad_image, image, block_size).sum()
    return [loss, grad_image, shards.reduce_scatter(grad_text), grad_scale]


def _get_backend_class(backend: str | None, image: Tensor) -> type[LossBackend]:
    if resolve_backend(cast(Backend | None, backend), image.device) == "torch":
        return TorchLossBackend

    # Imported here because triton is optional.
    from cc12m_kernels._contrastive.triton_backend import TritonLossBackend

    return TritonLossBackend


def _split_range(length: int, block_size: int) -> list[slice]:
    return [slice(start, min(start + block_size, length)) for start in range(0, length, block_size)]


def _compute_row_dots(left: Tensor, right: Tensor, block_size: int) -> Tensor:
    """Return the dot product of each pair of rows, computed in at least float32."""
    dtype = get_accumulation_dtype(left.dtype)
    blocks = zip(left.split(block_size), right.split(block_size), strict=True)
    return torch.cat([(x.to(dtype) * y).sum(1) for x, y in blocks])


def _run_operator(
    image: Tensor,
    text: Tensor,
    scale: Tensor,
    groups: Tensor | None,
    backend: str | None,
    needs_grad: bool,
) -> list[Tensor]:
    return _compute_results(image, text, scale, groups, backend, needs_grad, Shards((len(image),)))


def _allocate_results(
    image: Tensor,
    text: Tensor,
    scale: Tensor,
    groups: Tensor | None,
    backend: str | None,
    needs_grad: bool,
) -> list[Tensor]:
    gradients = [scale.new_empty(tensor.shape) for tensor in (image, text, scale)]
    return [scale.new_empty(()), *gradients] if needs_grad else [scale.new_empty(())]


define_operator("cc12m::contrastive_loss", _run_operator, _allocate_results)
