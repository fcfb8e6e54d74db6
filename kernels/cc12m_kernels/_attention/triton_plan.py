"""The plan of the Triton back end, which divides packed tokens into tiles.

Consecutive sequences occupy one range of queries and one range of keys. A tile is such a pair of
ranges, stored as a row `(query_start, query_stop, key_start, key_stop)`. Each program of a kernel
processes one head of one tile.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cc12m_kernels._attention.sequences import IntArray, PackedSequences, compute_position_ids
from cc12m_kernels._upload import upload

_QUERY_START, _QUERY_STOP, _KEY_START, _KEY_STOP = range(4)  # The columns of a table of tiles.


class TileSizes(NamedTuple):
    """The block sizes of the kernels.

    Attributes:
        short: The maximum number of queries, and of keys, in a tile of whole sequences.
        long: The block size for sequences that are longer than `short`.
    """

    short: int
    long: int


_16_BIT_TILE_SIZES = TileSizes(short=64, long=64)


def get_tile_sizes(dtype: torch.dtype, head_dim: int) -> TileSizes:
    """Return the largest sizes, up to 64, at which the backward kernels spill no registers."""
    if dtype == torch.float32:
        return TileSizes(short=32 if head_dim <= 32 else 16, long=16)
    return _16_BIT_TILE_SIZES


class TileTables(NamedTuple):
    """Four int32 tables, flattened and concatenated so that they need one host-to-device copy.

        short_tiles  `[tiles, 4]`, groups of whole sequences
        query_tiles  `[tiles, 4]`, for long sequences: a block of queries, and all keys they attend
        key_tiles    `[tiles, 4]`, for long sequences: a block of keys, and all queries that attend
        key_ranges   `[T, 2]`, each query's range of keys, which is the segment and causal mask

    Each output row belongs to exactly one tile, so no kernel needs atomics.

    Attributes:
        data: The concatenated tables, on the device.
        sizes: The number of elements of each table. This is a CPU tensor, because `torch.compile`
            would specialise on Python integers that are zero.
    """

    data: Tensor
    sizes: Tensor

    def split(self) -> tuple[Tensor, ...]:
        """Return the four tables, each flattened."""
        return torch.split(self.data, self.sizes.tolist())


class TilePlan:
    """The tiles of a batch. Those for float32 depend on head_dim, so they are built lazily."""

    def __init__(
        self, queries: PackedSequences, keys: PackedSequences, causal: bool, device: torch.device
    ) -> None:
        self._queries = queries
        self._keys = keys
        self._causal = causal
        self._device = device
        self._tables = {_16_BIT_TILE_SIZES: self._build_tables(_16_BIT_TILE_SIZES)}

    def get_tables(self, sizes: TileSizes) -> TileTables:
        """Return the tables for `sizes`, building and caching them if necessary."""
        if sizes not in self._tables:
            self._tables[sizes] = self._build_tables(sizes)
        return self._tables[sizes]

    def _build_tables(self, sizes: TileSizes) -> TileTables:
        queries, keys = self._queries, self._keys
        key_ranges = _to_ranges(keys.offsets.astype(np.int32)).repeat(queries.lengths, axis=0)
        boundaries = _pack_sequences(queries.offsets, keys.offsets, sizes.short)
        tiles = np.hstack(
            [_to_ranges(queries.offsets[boundaries]), _to_ranges(keys.offsets[boundaries])]
        )
        query_counts = tiles[:, _QUERY_STOP] - tiles[:, _QUERY_START]
        key_counts = tiles[:, _KEY_STOP] - tiles[:, _KEY_START]
        is_short = np.maximum(query_counts, key_counts) <= sizes.short
        query_tiles = _split_ranges(tiles[~is_short], _QUERY_START, _QUERY_STOP, sizes.long)
        key_tiles = _split_ranges(tiles[~is_short], _KEY_START, _KEY_STOP, sizes.long)
        if self._causal:  # Query `i` attends only to the keys up to and including `i`.
            key_ranges[:, 1] = np.arange(1, queries.token_count + 1)
            query_tiles[:, _KEY_STOP] = query_tiles[:, _QUERY_STOP]
            key_tiles[:, _QUERY_START] = key_tiles[:, _KEY_START]
        tables = (tiles[is_short], query_tiles, key_tiles, key_ranges)
        data = np.concatenate(tables, axis=None, dtype=np.int32)
        table_sizes = np.array([table.size for table in tables])
        return TileTables(upload(data, self._device), torch.from_numpy(table_sizes))


def _to_ranges(offsets: np.ndarray) -> np.ndarray:
    """Convert `[N + 1]` offsets to `[N, 2]` rows of start and stop."""
    return np.stack([offsets[:-1], offsets[1:]], axis=1)


def _pack_sequences(query_offsets: IntArray, key_offsets: IntArray, size: int) -> list[int]:
    """Group consecutive sequences greedily, and return the groups' boundaries as sequence indices.

    A group has at most `size` queries and `size` keys, or is a single longer sequence.
    """
    query_stops, key_stops = (
        offsets.searchsorted(offsets[:-1] + size, side="right") - 1
        for offsets in (query_offsets, key_offsets)
    )
    # A group that starts at sequence `i` can extend up to, but not including, `group_stops[i]`.
    group_stops = np.minimum(query_stops, key_stops).tolist()
    boundaries = [0]
    while (start := boundaries[-1]) < len(group_stops):
        boundaries.append(max(group_stops[start], start + 1))
    return boundaries


def _split_ranges(tiles: IntArray, start_column: int, stop_column: int, size: int) -> IntArray:
    """Split each tile into tiles whose range in the two given columns has at most `size` rows."""
    block_counts = (tiles[:, stop_column] - tiles[:, start_column] + size - 1) // size
    blocks = tiles.repeat(block_counts, axis=0)
    blocks[:, start_column] += compute_position_ids(block_counts) * size
    blocks[:, stop_column] = np.minimum(blocks[:, stop_column], blocks[:, start_column] + size)
    return blocks
