"""The plan of the torch back end, which arranges packed tokens as a few dense blocks for `bmm`.

A block has shape `[N, L, D]`: N independent (sequence, head) pairs, each with L rows.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cc12m_kernels._attention.sequences import IntArray, PackedSequences, compute_position_ids
from cc12m_kernels._upload import upload

# One more bucket costs as much time as this many attention scores per head, measured on a CPU.
_BUCKET_OVERHEAD = 2048
# Padded lengths are rounded up to a multiple of this: BLAS multiplies 16 rows faster than 13.
_LENGTH_MULTIPLE = 4


class BlockLayout(Protocol):
    """Converts between packed tensors and blocks, for the queries or for the keys and values."""

    def split(self, packed: Tensor, *, zero_padding: bool = False) -> Sequence[Tensor]:
        """Return the blocks of a `[T, H, D]` tensor.

        Padding rows are zero if `zero_padding` is true, and otherwise duplicate real rows.
        """

    def allocate(self, like: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Return an empty buffer with the H, D and dtype of `like`, and its contiguous blocks."""

    def merge(self, buffer: Tensor) -> Tensor:
        """Convert a filled buffer from `allocate` to a `[T, H, D]` tensor."""


class PerHeadLayout:
    """The layout for equal lengths. Each head is one block, which BLAS reads without a copy."""

    def __init__(self, sequences: PackedSequences) -> None:
        self._shape = (len(sequences), int(sequences.lengths.max(initial=0)))

    def split(self, packed: Tensor, *, zero_padding: bool = False) -> Sequence[Tensor]:
        if packed.stride(2) != 1 or packed.stride(0) < packed.shape[2]:
            packed = packed.contiguous()  # Otherwise bmm copies and multiplies each matrix in turn.
        return torch.unflatten(packed, 0, self._shape).unbind(2)

    def allocate(self, like: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        buffer = like.new_empty(like.shape[1], *self._shape, like.shape[2])
        return buffer, buffer.unbind(0)

    def merge(self, buffer: Tensor) -> Tensor:
        return buffer.flatten(1, 2).transpose(0, 1)


class BucketLayout:
    """The layout for ragged lengths. Each bucket of similar lengths is padded into one block.

    Inputs are gathered as `[L, sequences, H, D]`, which copies whole tokens and gives the
    (sequence, head) dimension a single stride. Results are `[sequences, H, L, D]`, because `bmm`
    is fast only with a contiguous output. The gather that removes the padding also transposes them.

    Attributes:
        shapes: The number of sequences and the padded length of each bucket.
        padding_masks: `[L, sequences]` for each bucket, True at padding.
    """

    def __init__(
        self, sequences: PackedSequences, buckets: list[IntArray], device: torch.device
    ) -> None:
        lengths = sequences.lengths
        multiple = 1 if sequences.has_equal_lengths else _LENGTH_MULTIPLE
        self.shapes = [
            (len(bucket), math.ceil(lengths[bucket].max() / multiple) * multiple)
            for bucket in buckets
        ]
        self.padding_masks: list[np.ndarray] = []
        self._bucket_row_counts = [count * length for count, length in self.shapes]

        source_rows = []
        padded_starts, padded_lengths = np.empty_like(lengths), np.empty_like(lengths)
        bucket_start = 0
        for bucket, (count, length) in zip(buckets, self.shapes, strict=True):
            rows = sequences.offsets[bucket] + np.arange(length)[:, None]
            stops = sequences.offsets[bucket + 1]
            self.padding_masks.append(rows >= stops)
            # Each padding row repeats the last token of the sequence.
            source_rows.append(np.minimum(rows, stops - 1).ravel())
            padded_starts[bucket] = bucket_start + np.arange(count) * length
            padded_lengths[bucket] = length
            bucket_start += count * length

        # An empty sequence at offset 0 gives the row -1, which is clipped to 0.
        self._source_rows = upload(np.concatenate(source_rows).clip(min=0), device)
        is_padding = np.concatenate(self.padding_masks, axis=None)
        self._padding_rows = upload(is_padding.nonzero()[0], device)
        # These three are `[T, 1]`, and locate each token in the result buffer.
        self._padded_starts = padded_starts.repeat(lengths)[:, None]
        self._padded_lengths = padded_lengths.repeat(lengths)[:, None]
        self._position_ids = compute_position_ids(lengths)[:, None]
        self._result_rows_by_head_count: dict[int, Tensor] = {}

    def split(self, packed: Tensor, *, zero_padding: bool = False) -> Sequence[Tensor]:
        _, head_count, head_dim = packed.shape
        padded = packed.index_select(0, self._source_rows)
        if zero_padding:
            padded.index_fill_(0, self._padding_rows, 0)
        buckets = padded.split(self._bucket_row_counts)
        return [
            bucket.view(length, count * head_count, head_dim).transpose(0, 1)
            for bucket, (count, length) in zip(buckets, self.shapes, strict=True)
        ]

    def allocate(self, like: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        _, head_count, head_dim = like.shape
        buffer = like.new_empty(len(self._source_rows), head_count, head_dim)
        buckets = buffer.split(self._bucket_row_counts)
        return buffer, [
            bucket.view(count * head_count, length, head_dim)
            for bucket, (count, length) in zip(buckets, self.shapes, strict=True)
        ]

    def merge(self, buffer: Tensor) -> Tensor:
        _, head_count, head_dim = buffer.shape
        if head_count not in self._result_rows_by_head_count:
            starts = self._padded_starts * head_count + self._padded_lengths * np.arange(head_count)
            rows = (starts + self._position_ids).ravel()
            self._result_rows_by_head_count[head_count] = upload(rows, buffer.device)
        result_rows = self._result_rows_by_head_count[head_count]
        merged = buffer.new_empty(len(self._position_ids), head_count, head_dim)
        torch.index_select(buffer.flatten(0, 1), 0, result_rows, out=merged.flatten(0, 1))
        return merged


class BlockPlan:
    """The block layouts of a batch's queries and keys, and the mask of each block.

    Attributes:
        is_dense: Whether the batch is non-empty and needs neither padding nor a mask.
    """

    def __init__(
        self, queries: PackedSequences, keys: PackedSequences, causal: bool, device: torch.device
    ) -> None:
        self.query_layout: BlockLayout
        self.key_layout: BlockLayout
        self._device = device
        # Each is `[sequences or 1, queries or 1, keys]`, and True where a key is masked.
        self._masks: list[np.ndarray] = []
        self._bias_cache: dict[tuple[int, torch.dtype], list[Tensor]] = {}

        self._is_per_head = queries.has_equal_lengths and keys.has_equal_lengths
        self.sequence_count = len(queries)
        self.is_dense = self._is_per_head and queries.token_count > 0 and not causal
        if self._is_per_head:
            self.query_layout, self.key_layout = PerHeadLayout(queries), PerHeadLayout(keys)
            if causal:
                self._masks = [_build_causal_mask(int(keys.lengths.max(initial=0)))]
            return

        buckets = group_by_length(queries.lengths, keys.lengths)
        key_layout = BucketLayout(keys, buckets, device)
        self.key_layout = key_layout
        self.query_layout = (
            key_layout if queries is keys else BucketLayout(queries, buckets, device)
        )
        if causal:  # Padding keys come after the real keys, so the causal mask covers them.
            self._masks = [_build_causal_mask(length) for _, length in key_layout.shapes]
        elif not keys.has_equal_lengths:
            self._masks = [padding.T[:, None] for padding in key_layout.padding_masks]

    def get_biases(self, head_count: int, dtype: torch.dtype) -> list[Tensor]:
        """Return the additive mask of each block, or an empty list if nothing is masked."""
        if (head_count, dtype) not in self._bias_cache:
            biases = [self._build_bias(mask, head_count).to(dtype) for mask in self._masks]
            if self._is_per_head:
                biases *= head_count  # All heads' blocks share one mask.
            self._bias_cache[head_count, dtype] = biases
        return self._bias_cache[head_count, dtype]

    def _build_bias(self, mask: np.ndarray, head_count: int) -> Tensor:
        bias = np.where(mask, np.float32("-inf"), np.float32(0))
        return upload(bias if len(bias) == 1 else bias.repeat(head_count, axis=0), self._device)


def _build_causal_mask(length: int) -> np.ndarray:
    return ~np.tri(length, dtype=bool)[None]


def group_by_length(query_lengths: IntArray, key_lengths: IntArray) -> list[IntArray]:
    """Partition the sequence indices into buckets that need little padding.

    Each bucket is split in two, by query length or by key length, at the point that saves the most
    attention scores. Splitting stops when the saving no longer exceeds a bucket's overhead.
    """
    sort_keys = [query_lengths] if query_lengths is key_lengths else [query_lengths, key_lengths]

    def compute_prefix_costs(indices: IntArray) -> IntArray:
        """Return the number of padded scores of each prefix of `indices`, as one bucket."""
        max_query_lengths = np.maximum.accumulate(query_lengths[indices])
        max_key_lengths = np.maximum.accumulate(key_lengths[indices])
        return np.arange(1, len(indices) + 1) * max_query_lengths * max_key_lengths

    def find_best_split(bucket: IntArray, lengths: IntArray) -> tuple[int, list[IntArray]]:
        """Return the number of scores saved, and the two new buckets."""
        indices = bucket[lengths[bucket].argsort()]
        prefix_costs = compute_prefix_costs(indices)
        suffix_costs = compute_prefix_costs(indices[::-1])[::-1]
        savings = prefix_costs[-1] - prefix_costs[:-1] - suffix_costs[1:]
        best = savings.argmax()
        return savings[best], [indices[: best + 1], indices[best + 1 :]]

    buckets = []
    pending = [np.arange(len(query_lengths))]
    while pending:
        bucket = pending.pop()
        splits = [find_best_split(bucket, lengths) for lengths in sort_keys if len(bucket) > 1]
        saving, new_buckets = max(splits, key=lambda split: split[0], default=(0, []))
        if saving > _BUCKET_OVERHEAD:
            pending += new_buckets
        else:
            buckets.append(bucket)
    return buckets
