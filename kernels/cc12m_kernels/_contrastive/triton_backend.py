"""The Triton back end. Kernels compute the logits in registers; torch does the gradient matmuls."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from triton import Config, cdiv

from cc12m_kernels._autotuning import launch_kernel
from cc12m_kernels._contrastive import triton_kernels

# Logit gradients are between 0 and 2, and most are near 1 / N. This factor keeps them from
# underflowing in float16.
_GRAD_SCALE = 2.0**14
# Unaligned rows would be loaded one element at a time, and would spill registers.
_WIDTH_MULTIPLE = 64

# The first configuration of each list is the default. None of them spills registers.
_16_BIT_CONFIGS = (
    Config({"BLOCK_K": 64}, num_warps=8, num_stages=3, maxnreg=128),
    Config({"BLOCK_K": 64}, num_warps=8, num_stages=4),
    Config({"BLOCK_K": 64}, num_warps=4, num_stages=3),
)
_FLOAT32_CONFIGS = (Config({"BLOCK_K": 32}, num_warps=8, num_stages=3),)


class TritonLossBackend:
    """A `LossBackend` that uses the Triton kernels.

    Raises:
        ValueError: If the embeddings are float64.
    """

    # A block's logit gradients take 512 MiB in 16 bits, and offsets into them fit in int32.
    block_size = 16384

    def __init__(self, image: Tensor, text: Tensor, scale: Tensor, groups: Tensor | None) -> None:
        if image.dtype == torch.float64:
            raise ValueError("the triton back end does not support float64: pass backend='torch'")
        self.scale = scale
        is_float32 = image.dtype == torch.float32
        self._tile_size = 64 if is_float32 else 128
        self._configs = _FLOAT32_CONFIGS if is_float32 else _16_BIT_CONFIGS
        self._tiles_per_block = cdiv(min(len(text), self.block_size), self._tile_size)
        self._padded_block_size = self._tiles_per_block * self._tile_size
        if padding := -image.shape[1] % _WIDTH_MULTIPLE:
            image, text = pad(image, (0, padding)), pad(text, (0, padding))
        self._image, self._text = image.contiguous(), text.contiguous()

        if groups is None:
            self._groups = torch.arange(len(text), dtype=torch.int32, device=text.device)
        else:
            self._groups = _renumber_groups(groups)
        padded_groups = pad(self._groups, (0, -len(text) % self._tile_size), value=len(text))
        tile_groups = padded_groups.view(-1, self._tile_size)
        self._group_bounds = torch.stack(tile_groups.aminmax(dim=1), dim=1)

    def accumulate_logsumexp(self, rows: slice, columns: slice, logsumexp: Tensor) -> None:
        stride = self._padded_block_size
        row_partials, column_partials = logsumexp.new_empty(2, self._tiles_per_block, stride)
        row_tile_count, column_tile_count = self._launch_per_tile(
            triton_kernels.logsumexp_kernel, rows, columns, row_partials, column_partials, stride
        )
        for running, partials, partial_count in (
            (logsumexp[0, rows], row_partials, column_tile_count),
            (logsumexp[1, columns], column_partials, row_tile_count),
        ):
            grid = (cdiv(len(running), triton_kernels.MERGE_BLOCK.value),)
            with torch.cuda.device_of(running):
                triton_kernels.merge_logsumexp_kernel[grid](
                    *(running, len(running), partials, partial_count, stride),
                    MAX_PARTIALS=self.block_size // self._tile_size,
                )

    def accumulate_gradients(
        self, rows: slice, columns: slice, logsumexp: Tensor, grad_image: Tensor, grad_text: Tensor
    ) -> None:
        width = grad_image.shape[1]
        image, text = self._image[rows, :width], self._text[columns, :width]
        stride = self._padded_block_size
        scratch = image.new_empty(cdiv(len(image), self._tile_size) * self._tile_size, stride)
        self._launch_per_tile(
            triton_kernels.logit_grad_kernel,
            rows,
            columns,
            *(logsumexp[0, rows], logsumexp[1, columns], scratch, stride, _GRAD_SCALE),
        )
        grad_logits = scratch[: len(image), : len(text)]
        _add_unscaled_matmul_(grad_image[rows], grad_logits, text)
        _add_unscaled_matmul_(grad_text[columns], grad_logits.T, image)

    def _launch_per_tile(
        self, kernel: Any, rows: slice, columns: slice, *kernel_arguments: Tensor | float
    ) -> tuple[int, int]:
        """Launch one program per tile of a block, and return the grid's shape."""
        image, text = self._image[rows], self._text[columns]
        grid = cdiv(len(image), self._tile_size), cdiv(len(text), self._tile_size)
        with torch.cuda.device_of(image):
            launch_kernel(
                *(kernel, grid, self._configs),
                *(image, *self._get_groups(rows), len(image)),
                *(text, *self._get_groups(columns), len(text)),
                *(self.scale, *kernel_arguments),
                WIDTH=image.shape[1],
                BLOCK=self._tile_size,
            )
        return grid

    def _get_groups(self, pairs: slice) -> tuple[Tensor, Tensor]:
        """Return the group ids of `pairs`, and the group bounds from their first tile on."""
        return self._groups[pairs], self._group_bounds[pairs.start // self._tile_size :]


def _renumber_groups(groups: Tensor) -> Tensor:
    """Replace each id by the index of its first occurrence, in int32 to save registers.

    If the pairs of each group are adjacent, the group bounds of a tile then overlap only those of
    its neighbours, so few tiles need a mask.
    """
    sorted_groups, indices = groups.sort(stable=True)
    return indices[torch.searchsorted(sorted_groups, groups)].int()


def _add_unscaled_matmul_(accumulator: Tensor, grad_logits: Tensor, embeddings: Tensor) -> None:
    """Compute `accumulator += grad_logits @ embeddings / _GRAD_SCALE`, with a float32 result.

    A float16 result could overflow. It would also be too imprecise, because this product partly
    cancels with the gradient of the positives.
    """
    if accumulator.is_cpu or grad_logits.dtype == torch.float32:  # `out_dtype` needs CUDA.
        accumulator.addmm_(grad_logits.float(), embeddings.float(), alpha=1 / _GRAD_SCALE)
    else:
        update = torch.mm(grad_logits, embeddings, out_dtype=torch.float32)
        accumulator.add_(update, alpha=1 / _GRAD_SCALE)
