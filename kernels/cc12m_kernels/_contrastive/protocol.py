"""The interface that each back end of the contrastive loss implements."""

from typing import Protocol

from torch import Tensor


class LossBackend(Protocol):
    """Processes one block of the logit matrix at a time.

    Both methods use only the negatives: the off-diagonal logits of pairs in different groups.
    `rows` and `columns` are slices that start at multiples of `block_size`. `logsumexp` is
    `[2, N]`: `[0, :n]` is for the rows, and `[1]` for the columns. All values are in base 2,
    because `exp2` is native on a GPU and twice as fast as `exp` on a CPU.

    The maximum is subtracted per row and per column. One shared maximum would halve the number
    of exponentials, but a column far below the maxima of its rows would underflow to zero.

    Attributes:
        block_size: The maximum number of rows and columns in a block.
        scale: The logit scale divided by ln 2, which gives base-2 logits.
    """

    block_size: int
    scale: Tensor

    def __init__(self, image: Tensor, text: Tensor, scale: Tensor, groups: Tensor | None) -> None:
        """`image` is `[n, D]`, `text` is `[N, D]`, and `groups` is `[N]`."""

    def accumulate_logsumexp(self, rows: slice, columns: slice, logsumexp: Tensor) -> None:
        """Update the running `logsumexp` of the block's rows and columns in place."""

    def accumulate_gradients(
        self, rows: slice, columns: slice, logsumexp: Tensor, grad_image: Tensor, grad_text: Tensor
    ) -> None:
        """Add the block's contributions to `grad_image[rows]` and `grad_text[columns]`.

        They are `grad_logits @ text` and `grad_logits.T @ image`. For each negative, `grad_logits`
        is the sum of its row-wise and column-wise softmax probabilities, given `logsumexp`.
        Call it once for each block, after `accumulate_logsumexp`.
        """
