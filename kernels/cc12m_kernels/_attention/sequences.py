"""The lengths and offsets of the sequences in a packed tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

IntArray = NDArray[np.int64]
Lengths = Sequence[int] | NDArray[np.integer] | Tensor

# The kernels index rows in int32. The margin of 2**10 lets the last tile pass the last token.
_MAX_TOKENS = 2**31 - 2**10


@dataclass(frozen=True, eq=False)
class PackedSequences:
    """Sequence `i` is the rows `offsets[i]:offsets[i + 1]` of a packed tensor."""

    lengths: IntArray  # [S]
    offsets: IntArray  # [S + 1]

    @classmethod
    def from_lengths(cls, lengths: Lengths, name: str) -> Self:
        """Validate and copy `lengths`.

        Args:
            lengths: One non-negative integer per sequence, on the host.
            name: The argument's name, for error messages.

        Raises:
            ValueError: If `lengths` is invalid, or its sum does not fit the kernels' int32 indices.
        """
        if isinstance(lengths, Tensor) and lengths.device.type != "cpu":
            raise ValueError(f"{name} must be on the CPU, got a tensor on {lengths.device}")
        array = np.asarray(lengths)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):  # Signed or unsigned.
            raise ValueError(
                f"{name} must contain one integer per sequence, "
                f"got {array.dtype} of shape {list(array.shape)}"
            )
        if array.min(initial=0) < 0:
            raise ValueError(f"{name} contains a negative length, {array.min()}")
        if array.sum(dtype=np.float64) > _MAX_TOKENS:
            raise ValueError(f"the sum of {name} exceeds the limit of {_MAX_TOKENS:,} tokens")
        array = array.astype(np.int64)
        return cls(array, np.concatenate([[0], array.cumsum()]))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def token_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def has_equal_lengths(self) -> bool:
        return bool((self.lengths == self.lengths[:1]).all())


def compute_lengths(offsets: Lengths, name: str) -> IntArray:
    """Convert cumulative lengths, on any device, to lengths: `[0, 2, 5]` gives `[2, 3]`.

    Raises:
        ValueError: If `offsets` is invalid. The message calls it `name`.
    """
    array = np.asarray(offsets.cpu() if isinstance(offsets, Tensor) else offsets)
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must contain one integer per sequence after a leading 0, "
            f"got {array.dtype} of shape {list(array.shape)}"
        )
    if array[0] != 0:
        raise ValueError(f"{name} must start with 0, got {array[0]}")
    lengths: IntArray = np.subtract(array[1:], array[:-1], dtype=np.int64)
    if lengths.min(initial=0) < 0:
        raise ValueError(f"{name} decreases after index {np.argmax(lengths < 0)}")
    return lengths


def compute_position_ids(lengths: IntArray) -> IntArray:
    """Return each element's index within its sequence: lengths `[2, 3]` give `[0, 1, 0, 1, 2]`."""
    starts: IntArray = (lengths.cumsum() - lengths).repeat(lengths)
    return np.arange(len(starts), dtype=np.int64) - starts
