"""Corpus-sized index arrays, memory-mapped from temporary files so that the OS can page them."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cc12m.files import handle_disk_full

Indices = NDArray[np.int64]

_CHUNK_SIZE = 1 << 16


def permute_indices(values: Indices | range, seed: int | list[int]) -> Indices:
    """Return `np.random.default_rng(seed).permutation(values)` as a memory-mapped array."""
    permutation = _concatenate_on_disk(chunk for _, chunk in _iter_chunks(values))
    np.random.default_rng(seed).shuffle(permutation)
    return permutation


def delete_indices(values: Indices | range, positions: Indices) -> Indices:
    """Return `np.delete(values, positions)` as a memory-mapped array. `positions` is sorted."""

    def delete_from_chunk(start: int, chunk: Indices) -> Indices:
        first, last = positions.searchsorted([start, start + len(chunk)])
        return np.delete(chunk, positions[first:last] - start)

    return _concatenate_on_disk(
        delete_from_chunk(start, chunk) for start, chunk in _iter_chunks(values)
    )


def _concatenate_on_disk(chunks: Iterable[Indices]) -> Indices:
    hint = "Free disk space, or set TMPDIR to another directory"
    with handle_disk_full(Path(tempfile.gettempdir()), hint), tempfile.TemporaryFile() as file:
        # Write first and map afterwards: on a full disk, a write through a mapping raises SIGBUS.
        file.writelines(np.asarray(chunk, np.int64).tobytes() for chunk in chunks)
        file.flush()
        if file.tell() == 0:  # An empty file cannot be mapped.
            return np.empty(0, np.int64)
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)


def _iter_chunks(values: Indices | range) -> Iterator[tuple[int, Indices]]:
    """Yield the start offset and the values of each chunk."""
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = values[start : start + _CHUNK_SIZE]
        if isinstance(chunk, range):
            chunk = np.arange(chunk.start, chunk.stop)
        yield start, chunk
