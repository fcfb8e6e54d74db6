"""Groups a stream of items into chunks with a bounded item count and byte count."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

MAX_CHUNK_BYTES = 64 << 20
"""Bounds the memory of queued images. A chunk's last item may take it over this size."""


def iter_chunks(
    items: Iterable[T], max_items: int, get_byte_count: Callable[[T], int]
) -> Iterator[list[T]]:
    """Yield lists of consecutive items. A list ends at `max_items`, or at `MAX_CHUNK_BYTES`."""
    chunk: list[T] = []
    byte_count = 0
    for item in items:
        chunk.append(item)
        byte_count += get_byte_count(item)
        if byte_count >= MAX_CHUNK_BYTES or len(chunk) == max_items:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk
