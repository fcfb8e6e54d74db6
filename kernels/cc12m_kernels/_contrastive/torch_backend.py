"""The torch back end, which keeps the logits of a small batch and recomputes a large one's."""

import torch
from torch import Tensor
from torch.nn import functional

from cc12m_kernels._dtypes import cpu_has_bf16

# x86 CPUs are slow on results that underflow, both in exp2 and in the following matmul. So terms
# below 2^-80 of their sum, which would not change even a float64 sum, are flushed to zero.
_MIN_EXPONENT = -80.0


class TorchLossBackend:
    """A `LossBackend` that uses only torch operators."""

    # On a CPU, larger blocks exceed the cache, and smaller ones make the matmuls slower.
    CPU_BLOCK_SIZE = 1024
    GPU_BLOCK_SIZE = 8192
    # Keeping the logits for the gradients saves one matmul in four. These take 64 MiB in float32.
    MAX_KEPT_LOGITS = 4096**2

    def __init__(self, image: Tensor, text: Tensor, scale: Tensor, groups: Tensor | None) -> None:
        self.block_size = self.CPU_BLOCK_SIZE if image.is_cpu else self.GPU_BLOCK_SIZE
        self.scale = scale
        use_cpu_bf16 = image.dtype == torch.bfloat16 and image.is_cpu and cpu_has_bf16()
        self._matmul_dtype = image.dtype if use_cpu_bf16 else scale.dtype
        self._image, self._text = image, text
        self._groups = groups
        self._keeps_logits = len(image) * len(text) <= self.MAX_KEPT_LOGITS
        self._kept_logits: dict[tuple[int, int], Tensor] = {}  # By first row and first column.
        block_area = min(len(image), self.block_size) * min(len(text), self.block_size)
        self._scratch = scale.new_empty(block_area)

    def accumulate_logsumexp(self, rows: slice, columns: slice, logsumexp: Tensor) -> None:
        logits = self._compute_logits(*self._get_embeddings(rows, columns), rows, columns)
        if self._keeps_logits:
            self._kept_logits[rows.start, columns.start] = logits
        buffer = self._get_scratch_like(logits)
        # A row's logsumexp reduces over dim 1, and a column's over dim 0.
        for running, dim in ((logsumexp[0, rows], 1), (logsumexp[1, columns], 0)):
            maxima = logits.amax(dim)
            sums = _compute_shifted_exp2(logits, maxima.unsqueeze(dim), out=buffer).sum(dim)
            torch.logaddexp2(running, sums.log2_().add_(maxima), out=running)

    def accumulate_gradients(
        self, rows: slice, columns: slice, logsumexp: Tensor, grad_image: Tensor, grad_text: Tensor
    ) -> None:
        image, text = self._get_embeddings(rows, columns)
        if self._keeps_logits:
            logits = self._kept_logits.pop((rows.start, columns.start))
        else:
            logits = self._compute_logits(image, text, rows, columns)
        buffer = self._get_scratch_like(logits)
        grad_logits = _compute_shifted_exp2(logits, logsumexp[0, rows, None], out=buffer)
        grad_logits += _compute_shifted_exp2(logits, logsumexp[1, columns], out=logits)
        grad_logits = grad_logits.to(self._matmul_dtype)
        _add_matmul_(grad_image[rows], grad_logits, text)
        _add_matmul_(grad_text[columns], grad_logits.T, image)

    def _get_embeddings(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor]:
        return self._image[rows].to(self._matmul_dtype), self._text[columns].to(self._matmul_dtype)

    def _get_scratch_like(self, logits: Tensor) -> Tensor:
        return self._scratch[: logits.numel()].view_as(logits)

    def _compute_logits(self, image: Tensor, text: Tensor, rows: slice, columns: slice) -> Tensor:
        """Return the block's logits, with all but the negatives masked."""
        # With `out`, autocast does not lower the matmul's precision.
        products = torch.mm(image, text.T, out=image.new_empty(len(image), len(text)))
        logits = products.to(self.scale.dtype).mul_(self.scale)
        # Finite, so that a fully masked row never computes inf - inf.
        mask_value = torch.finfo(logits.dtype).min
        if self._groups is not None:
            logits.masked_fill_(self._groups[rows, None] == self._groups[columns], mask_value)
        elif rows.start == columns.start:
            logits.fill_diagonal_(mask_value)
        return logits


def _add_matmul_(accumulator: Tensor, left: Tensor, right: Tensor) -> None:
    """Compute `accumulator += left @ right`, where `accumulator` may have a wider dtype."""
    if left.dtype == accumulator.dtype:
        accumulator.addmm_(left, right)
    else:
        accumulator += left @ right


def _compute_shifted_exp2(logits: Tensor, shift: Tensor, out: Tensor) -> Tensor:
    """Write `2 ** (logits - shift)` to `out`, with negligible terms flushed to zero."""
    exponents = torch.sub(logits, shift, out=out)
    return functional.threshold(exponents, _MIN_EXPONENT, -torch.inf, inplace=True).exp2_()
