"""Type stubs for the C++ scorer in csrc/bindings.

Tokenising and scoring release the GIL, and no result depends on `thread_count`. Inconsistent
arguments raise `ValueError`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ArraysByOrder = list[NDArray[np.uint32]]

class TokenizedCaptions:
    """Captions as space-separated tokens, stored in C++ memory."""

    def __init__(self, captions: list[str], *, tokenized: bool, thread_count: int) -> None:
        """Copy `captions`, running the PTB tokenizer on them unless `tokenized`."""

    @staticmethod
    def from_ids(
        ids: ArrayLike, lengths: ArrayLike, *, end: int, keep_end: bool
    ) -> TokenizedCaptions:
        """Format token ids as decimal words.

        Args:
            ids: The token ids of all captions, concatenated.
            lengths: The number of ids of each caption.
            end: The end token. A caption stops at its first occurrence.
            keep_end: Whether the end token counts as a word.
        """

    def __len__(self) -> int: ...
    def tolist(self) -> list[str]: ...

class TokenizedReferences:
    """Reference captions grouped by image. `counts[i]` of `captions` belong to image `i`."""

    def __init__(
        self, captions: list[str], counts: list[int], *, tokenized: bool, thread_count: int
    ) -> None: ...
    @staticmethod
    def from_captions(captions: TokenizedCaptions, counts: list[int]) -> TokenizedReferences: ...
    def __len__(self) -> int:
        """Return the number of images."""

    def find_blank(self) -> list[tuple[int, int]]:
        """Return (image index, reference index) for each reference that has no words."""

class NativeFrequencies:
    """The number of images whose references contain each n-gram."""

    def __init__(self, references: TokenizedReferences) -> None: ...
    @staticmethod
    def from_arrays(
        image_count: int,
        words: list[str],
        begins: _ArraysByOrder,
        rests: _ArraysByOrder,
        counts: _ArraysByOrder,
    ) -> NativeFrequencies:
        """Restore frequencies from the result of `to_arrays`.

        Args:
            image_count: The number of images that were counted.
            words: The vocabulary.
            begins: For orders 2 to 4, the id of the first n-gram that starts with each word.
            rests: For orders 2 to 4, the id of each n-gram's suffix, the (n - 1)-gram after its
                first word.
            counts: For orders 1 to 4, the document frequency of each n-gram.
        """

    def to_arrays(self) -> tuple[list[str], _ArraysByOrder, _ArraysByOrder, _ArraysByOrder]:
        """Return `(words, begins, rests, counts)`, as `from_arrays` takes them."""

    def compute_fingerprint(self) -> int:
        """Return a hash of the n-grams and counts that is independent of the references' order."""

    @property
    def image_count(self) -> int: ...

class Resampler:
    """Draws bootstrap resamples with a fixed seed, as `numpy.random.default_rng(0)` does."""

    def __init__(self, image_count: int) -> None: ...
    def draw_counts(self, resample_count: int) -> NDArray[np.float64]:
        """Return `[resample_count, image_count]`: how often each resample has each image."""

class NativeCider:
    """CIDEr-D with precomputed reference norms. `sigma` is the length penalty's width in words."""

    def __init__(
        self,
        references: TokenizedReferences,
        frequencies: NativeFrequencies,
        sigma: float,
        thread_count: int,
    ) -> None: ...
    def score(
        self, predictions: TokenizedCaptions, image_indices: ArrayLike, thread_count: int
    ) -> NDArray[np.float64]:
        """Score `predictions[i]` against the references of `image_indices[i]`, from 0 to 10."""

def compute_bleu_statistics(
    references: TokenizedReferences, predictions: TokenizedCaptions, thread_count: int
) -> NDArray[np.float64]:
    """Return `[image_count, 10]` statistics, with the columns of csrc/metrics/bleu.hpp."""

def compute_rouge_l(
    references: TokenizedReferences, predictions: TokenizedCaptions, thread_count: int
) -> NDArray[np.float64]:
    """Return each image's ROUGE-L, from 0 to 1."""

class meteor:
    """A submodule, declared as a class so that one stub file covers the extension."""

    INDEX_VERSION: int

    class InvalidIndexError(Exception):
        """The index is corrupt, has another format version, or was built from other data."""

    class CaptionTooLongError(Exception):
        """A caption has too many words or too many candidate matches."""

    class Index:
        """A validated zero-copy view of the array that `build_index` returned."""

        def __init__(
            self, file: NDArray[np.uint32], source_hash: int, thread_count: int
        ) -> None: ...

    class NativeMeteor:
        """METEOR 1.5 with preprocessed references."""

        def __init__(
            self, references: TokenizedReferences, index: meteor.Index, thread_count: int
        ) -> None: ...
        def compute_statistics(
            self, predictions: TokenizedCaptions, thread_count: int
        ) -> NDArray[np.float64]:
            """Return `[image_count, 6]` statistics, each against the image's best reference."""

    @staticmethod
    def build_index(
        function_words: bytes,
        prefixes: bytes,
        synsets: bytes,
        exceptions: bytes,
        read_paraphrases: Callable[[], bytes],
        source_hash: int,
    ) -> NDArray[np.uint32]:
        """Compile the contents of Meteor's data files into an index.

        `read_paraphrases` returns the next chunk of the paraphrase table, or `b""` at its end.
        `source_hash` identifies the data files, and `Index` must be given the same value.
        """

    @staticmethod
    def score(statistics: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert `[row_count, 6]` statistics to scores from 0 to 1."""

    @staticmethod
    def normalize(index: Index, caption: str) -> list[str]:
        """Return the words of `caption` after Meteor's `-norm` normalisation."""

    @staticmethod
    def stem(word: str) -> str:
        """Return the Snowball English stem of a lower-case word."""
