"""The captions of a feature store as memory-mapped token ids."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cc12m.features.array_files import build_npy_header
from cc12m.features.prefetch import iter_batches
from cc12m.features.tokenizer import Vocabulary
from cc12m.files import read_json, write_json

_IMAGES_PER_CHUNK = 10_000


class TokenStore:
    """Reads a directory that `build_token_store` wrote.

    Attributes:
        tokens: All captions, concatenated. Each starts with the BOS token, id 0.
        caption_starts: `[captions + 1]`, the offset of each caption in `tokens`, then the end.
        image_starts: `[images + 1]`, the index of each image's first caption, then the end.
        truncated_count: The number of captions that were truncated to `max_tokens`.
    """

    def __init__(self, directory: Path) -> None:
        self.tokens = np.memmap(directory / "tokens.i32", np.int32, "r")
        self.caption_starts: NDArray[np.int64] = np.load(directory / "captions.npy", mmap_mode="r")
        self.image_starts: NDArray[np.int64] = np.load(directory / "images.npy", mmap_mode="r")
        self.truncated_count = read_json(directory / "truncated.json", int, f"Delete {directory}")


def build_token_store(
    output_directory: Path,
    captions_by_image: Iterable[Sequence[str]],
    vocabulary: Vocabulary,
    max_tokens: int,
) -> None:
    """Tokenize each image's captions, truncated to `max_tokens` including the BOS token."""
    truncated_count = 0
    with (
        (output_directory / "tokens.i32").open("wb") as tokens_file,
        _open_offset_writer(output_directory / "captions.npy") as add_captions,
        _open_offset_writer(output_directory / "images.npy") as add_images,
    ):
        for chunk in iter_batches(captions_by_image, _IMAGES_PER_CHUNK):
            encoded = vocabulary.encode([text for captions in chunk for text in captions])
            truncated_count += sum(len(token_ids) >= max_tokens for token_ids in encoded)
            sequences = [[0, *token_ids[: max_tokens - 1]] for token_ids in encoded]
            tokens = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
            tokens_file.write(tokens.tobytes())
            add_captions(sequences)
            add_images(chunk)
    write_json(output_directory / "truncated.json", truncated_count)


@contextmanager
def _open_offset_writer(path: Path) -> Iterator[Callable[[Sequence[Sized]], None]]:
    """Yield a function that appends the cumulative lengths of sequences to a .npy file.

    The file starts with offset 0, so it has one entry more than there are sequences.
    """
    end_offset, entry_count = 0, 1

    def append_offsets(sequences: Sequence[Sized]) -> None:
        nonlocal end_offset, entry_count
        lengths = np.fromiter(map(len, sequences), np.int64)
        file.write((end_offset + lengths.cumsum()).tobytes())
        end_offset += int(lengths.sum())
        entry_count += len(lengths)

    with path.open("wb") as file:
        file.write(build_npy_header(np.int64, (entry_count,)) + np.int64(0).tobytes())
        yield append_offsets
        file.seek(0)  # The header has the same size for every shape.
        file.write(build_npy_header(np.int64, (entry_count,)))
