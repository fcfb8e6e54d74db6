"""Finds a model's cached outputs for an image by its content, in any dataset that contained it.

A finished extraction stores an index file beside its outputs. Each entry is an image's digest,
followed by its row number in big-endian order. Entries are sorted, so a lookup is a binary search.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cc12m.errors import DataError
from cc12m.files import refresh_lookups

NamedArrays = Mapping[str, NDArray[Any]]

DIGEST_BYTES = 16
_ROW_NUMBER_BYTES = 8
_ENTRY_DTYPE = f"S{DIGEST_BYTES + _ROW_NUMBER_BYTES}"


def compute_content_digest(content: bytes) -> bytes:
    """Return the first `DIGEST_BYTES` bytes of the SHA-256 of `content`."""
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def write_image_index(path: Path, image_digests: Iterable[bytes]) -> None:
    """Write the index of `image_digests`, which are in row order. There must be at least one."""
    with path.open("wb") as file:
        for row, digest in enumerate(image_digests):
            file.write(digest + row.to_bytes(_ROW_NUMBER_BYTES, "big"))
    entries = np.memmap(path, _ENTRY_DTYPE, "r+")
    entries.sort()
    entries.flush()


@dataclass(frozen=True)
class CachedOutputs:
    """Looks up images in finished extractions. It is picklable until the first lookup.

    Attributes:
        index_paths: The index files to search, in order.
        load_outputs: Memory-maps the outputs in an index file's directory, by file name.
    """

    index_paths: Sequence[Path]
    load_outputs: Callable[[Path], NamedArrays]

    def find(self, image_digest: bytes) -> NamedArrays | None:
        """Return each output's row for the image, with shape `[1, ...]`, or None if not cached."""
        for entries, outputs in self._extractions:
            position = entries.searchsorted(image_digest)
            entry = entries[position : position + 1].tobytes()
            if entry.startswith(image_digest):
                row = int.from_bytes(entry[DIGEST_BYTES:], "big")
                return {name: array[row : row + 1] for name, array in outputs.items()}
        return None

    @cached_property
    def _extractions(self) -> list[tuple[NDArray[np.bytes_], NamedArrays]]:
        """The index entries and the outputs of each extraction."""
        extractions = []
        for path in self.index_paths:
            refresh_lookups(path)
            # The images of a pruned or truncated extraction are computed again.
            with suppress(OSError, ValueError, EOFError, DataError):
                entries = np.asarray(np.memmap(path, _ENTRY_DTYPE, "r"))
                extractions.append((entries, self.load_outputs(path.parent)))
        return extractions
