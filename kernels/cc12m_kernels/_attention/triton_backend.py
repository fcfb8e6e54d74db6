"""The Triton back end. Each pass is a custom operator, so that `torch.compile` can call it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton import Config

from cc12m_kernels._attention import triton_kernels
from cc12m_kernels._attention.triton_configs import SHORT_TILE_CONFIGS, get_long_tile_configs
from cc12m_kernels._attention.triton_plan import TilePlan, TileTables, get_tile_sizes
from cc12m_kernels._autotuning import launch_kernel
from cc12m_kernels._compilation import define_operator

_MAX_HEAD_DIM = 128
_MAX_TOKEN_STRIDE = 2**24  # Offsets within a tile span up to 64 tokens, and must fit in int32.


def compute_triton_attention(query: Tensor, key: Tensor, value: Tensor, plan: TilePlan) -> Tensor:
    """Compute attention with the Triton kernels.

    Raises:
        ValueError: If the dtype is float64, or head_dim exceeds 128.
    """
    head_dim = query.shape[2]
    if query.dtype == torch.float64 or head_dim > _MAX_HEAD_DIM:
        raise ValueError(
            f"the triton back end supports up to float32 and head_dim {_MAX_HEAD_DIM}, but got "
            f"{query.dtype} and head_dim {head_dim}: create the plan with backend='torch'"
        )
    tables = plan.get_tables(get_tile_sizes(query.dtype, head_dim))
    output: Tensor = _TritonAttentionFunction.apply(  # type: ignore[no-untyped-call]
        query, key, value, tables.data, tables.sizes
    )
    return output


class _TritonAttentionFunction(torch.autograd.Function):
    """Calls the forward and backward operators."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, table_data: Tensor, table_sizes: Tensor
    ) -> Tensor:
        results: tuple[Tensor, Tensor] = torch.ops.cc12m.attention(
            query, key, value, table_data, table_sizes
        )
        output, logsumexp = results
        ctx.save_for_backward(query, key, value, output, logsumexp)
        # `save_for_backward` would reject tables that were built in inference mode.
        ctx.table_data, ctx.table_sizes = table_data, table_sizes
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, logsumexp = ctx.saved_tensors
        gradients = torch.ops.cc12m.attention_backward(
            query, key, value, ctx.table_data, ctx.table_sizes, output, logsumexp, grad_output
        )
        return *gradients, None, None


def _allocate_outputs(query: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape[:2], dtype=torch.float32)


def _run_forward(
    query: Tensor, key: Tensor, value: Tensor, table_data: Tensor, table_sizes: Tensor
) -> tuple[Tensor, Tensor]:
    output, logsumexp = _allocate_outputs(query)
    short_tiles, query_tiles, _, key_ranges = TileTables(table_data, table_sizes).split()
    launcher = _KernelLauncher(key_ranges, query, key, value)
    kernel = triton_kernels.attention_forward_kernel
    launcher.launch_short_tiles(kernel, short_tiles, output, logsumexp)
    launcher.launch_long_tiles(kernel, query_tiles, output, logsumexp)
    return output, logsumexp


def _allocate_gradients(
    query: Tensor, key: Tensor, value: Tensor, *_: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return query.new_empty(query.shape), key.new_empty(key.shape), value.new_empty(value.shape)


def _run_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    table_data: Tensor,
    table_sizes: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    grad_output: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_query, grad_key, grad_value = _allocate_gradients(query, key, value)
    output, logsumexp, grad_output = (x.contiguous() for x in (output, logsumexp, grad_output))
    short_tiles, query_tiles, key_tiles, key_ranges = TileTables(table_data, table_sizes).split()
    launcher = _KernelLauncher(key_ranges, query, key, value)
    launcher.launch_short_tiles(
        triton_kernels.attention_backward_kernel,
        short_tiles,
        *(output, logsumexp, grad_output, grad_query, grad_key, grad_value),
    )
    delta = torch.empty_like(logsumexp)  # Written by the next kernel, and read by the last.
    launcher.launch_long_tiles(
        triton_kernels.query_grad_kernel,
        query_tiles,
        *(output, logsumexp, grad_output, delta, grad_query),
    )
    launcher.launch_long_tiles(
        triton_kernels.key_value_grad_kernel,
        key_tiles,
        *(logsumexp, grad_output, delta, grad_key, grad_value),
    )
    return grad_query, grad_key, grad_value


define_operator("cc12m::attention", _run_forward, _allocate_outputs)
define_operator("cc12m::attention_backward", _run_backward, _allocate_gradients)


class _KernelLauncher:
    """Launches kernels on one set of inputs, with one program per tile and head.

    No scalar argument depends on the sequence lengths, so a new batch causes no recompilation.
    `tensors` are a kernel's arguments after `head_count`, and must be contiguous.
    """

    def __init__(self, key_ranges: Tensor, query: Tensor, key: Tensor, value: Tensor) -> None:
        qkv = [_ensure_contiguous_tokens(tensor) for tensor in (query, key, value)]
        _, self._head_count, self._head_dim = query.shape
        self._inputs = (key_ranges, *qkv, *(tensor.stride(0) for tensor in qkv), self._head_count)
        self._tile_sizes = get_tile_sizes(query.dtype, self._head_dim)
        self._long_tile_configs = get_long_tile_configs(query.dtype, self._head_dim)

    def launch_short_tiles(self, kernel: Any, tiles: Tensor, *tensors: Tensor) -> None:
        self._launch(kernel, tiles, tensors, self._tile_sizes.short, SHORT_TILE_CONFIGS)

    def launch_long_tiles(self, kernel: Any, tiles: Tensor, *tensors: Tensor) -> None:
        self._launch(kernel, tiles, tensors, self._tile_sizes.long, self._long_tile_configs)

    def _launch(
        self,
        kernel: Any,
        tiles: Tensor,
        tensors: Sequence[Tensor],
        tile_size: int,
        configs: tuple[Config, ...],
    ) -> None:
        tile_count = tiles.shape[0] // 4  # `tiles` is a flattened `[tiles, 4]` table.
        if tile_count == 0:
            return
        grid = (tile_count * self._head_count,)
        arguments = (tiles, *self._inputs, *tensors)
        with torch.cuda.device_of(tiles):
            launch_kernel(
                kernel, grid, configs, *arguments, BLOCK=tile_size, HEAD_DIM=self._head_dim
            )


def _ensure_contiguous_tokens(tensor: Tensor) -> Tensor:
    """Copy `tensor` unless each token is contiguous, as in a slice of a fused QKV projection."""
    token_stride, head_stride, element_stride = tensor.stride()
    if (head_stride, element_stride) == (tensor.shape[2], 1) and token_stride <= _MAX_TOKEN_STRIDE:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
