"""The torch back end: batched matmuls and a softmax for each block of a `BlockPlan`.

Every matmul is given `out=`, which saves a copy and stops autocast from casting its inputs.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from cc12m_kernels._attention.torch_plan import BlockPlan


def compute_torch_attention(query: Tensor, key: Tensor, value: Tensor, plan: BlockPlan) -> Tensor:
    """Compute attention in at least float32, and return it in the dtype of the inputs.

    Matmuls this small gain little from a CPU's 16-bit instructions, and are very slow without them.
    """
    compute_dtype = torch.promote_types(query.dtype, torch.float32)
    inputs = [tensor.to(compute_dtype) for tensor in (query, key, value)]
    if plan.is_dense and query.is_cpu and not any(tensor.requires_grad for tensor in inputs):
        # Without gradients, as in beam search, one SDPA call is faster than several calls per head.
        q, k, v = (x.unflatten(0, (plan.sequence_count, -1)).transpose(1, 2) for x in inputs)
        with torch.autocast("cpu", enabled=False):
            output = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(0, 1)
    else:
        output = _TorchAttentionFunction.apply(*inputs, plan)  # type: ignore[no-untyped-call]
    # `to` changes the layout in the same pass as the dtype, but only if the dtype changes.
    return output.to(query.dtype, memory_format=torch.contiguous_format).contiguous()


class _TorchAttentionFunction(torch.autograd.Function):
    """Computes attention with a manual backward pass, which avoids autograd's extra copies."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, plan: BlockPlan) -> Tensor:
        _, head_count, head_dim = query.shape
        scale = head_dim**-0.5
        query_blocks = plan.query_layout.split(query)
        key_blocks, value_blocks = plan.key_layout.split(key), plan.key_layout.split(value)
        biases = plan.get_biases(head_count, query.dtype)
        output_buffer, output_blocks = plan.query_layout.allocate(query)

        saved_tensors: list[Tensor] = []
        for index, (q, k, v, output) in enumerate(
            zip(query_blocks, key_blocks, value_blocks, output_blocks, strict=True)
        ):
            scores = q.new_empty(*q.shape[:2], k.shape[1])
            if biases:
                torch.baddbmm(biases[index], q, k.mT, alpha=scale, out=scores)
            else:  # With beta=0, the uninitialised contents of `scores` are ignored.
                torch.baddbmm(scores, q, k.mT, beta=0, alpha=scale, out=scores)
            weights = scores.softmax(-1)
            torch.bmm(weights, v, out=output)
            saved_tensors += [q, k, v, weights]

        ctx.save_for_backward(*saved_tensors)
        ctx.plan, ctx.scale = plan, scale
        return plan.query_layout.merge(output_buffer)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query_layout, key_layout = ctx.plan.query_layout, ctx.plan.key_layout
        saved_tensors = ctx.saved_tensors
        # Padding queries duplicate real ones. With zero gradients they do not affect the keys.
        grad_output_blocks = query_layout.split(grad_output, zero_padding=True)
        grad_query, grad_query_blocks = query_layout.allocate(grad_output)
        grad_key, grad_key_blocks = key_layout.allocate(grad_output)
        grad_value, grad_value_blocks = key_layout.allocate(grad_output)

        for index, grad_block in enumerate(grad_output_blocks):
            # `forward` saved four tensors per block.
            q, k, v, weights = saved_tensors[4 * index : 4 * index + 4]
            torch.bmm(weights.mT, grad_block, out=grad_value_blocks[index])
            grad_weights = torch.empty_like(weights)
            torch.baddbmm(grad_weights, grad_block, v.mT, beta=0, alpha=ctx.scale, out=grad_weights)
            # This operator is private, and has no public equivalent: the explicit formula rounds
            # differently, and both it and a nested `autograd.grad` are slower.
            grad_scores = torch._softmax_backward_data(grad_weights, weights, -1, weights.dtype)
            torch.bmm(grad_scores, k, out=grad_query_blocks[index])
            torch.bmm(grad_scores.mT, q, out=grad_key_blocks[index])
        return (
            query_layout.merge(grad_query),
            key_layout.merge(grad_key),
            key_layout.merge(grad_value),
            None,
        )
