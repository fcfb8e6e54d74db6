"""Count, save and load the document frequencies that CIDEr uses."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from cc12m.errors import DataError, UserError
from cc12m.files import write_bytes
from cc12m.metrics import _scorer
from cc12m.metrics.caption_containers import References, list_references
from cc12m.metrics.captions import prepare_references
from cc12m.metrics.messages import describe_value, emit_scoring_warning
from cc12m.metrics.token_ids import SpecialTokenPolicy, TokenIdReferences
from cc12m.metrics.unspaced_scripts import TokenizerName

# docs/scoring.md shows CIDEr's bias on sets of this size and others.
_MIN_IMAGES_WITHOUT_WARNING = 50

_FORMAT_NAME = "cc12m document frequencies"
_FORMAT_VERSION = "1"
# A file has one tensor, `{array_name}.{order}`, for each of these names and n-gram orders.
_ORDERS_BY_ARRAY_NAME = {"begins": (2, 3, 4), "rests": (2, 3, 4), "counts": (1, 2, 3, 4)}
_RECOUNT_HINT = "Count the frequencies again and write them with DocumentFrequencies.save"


class DocumentFrequencies:
    """For each n-gram, the number of images in a corpus whose references contain it.

    CIDEr derives its n-gram weights from these counts. With fixed frequencies, an image's score
    does not depend on the other images being scored. Create an instance with `count`, `count_ids`
    or `load`.

    Attributes:
        unit: What the n-grams consist of: words, characters, or token ids with a given end token
            policy.
    """

    def __init__(self, counts: _scorer.NativeFrequencies, unit: str) -> None:
        if not isinstance(counts, _scorer.NativeFrequencies):
            raise UserError("Create frequencies with DocumentFrequencies.count, count_ids or load.")
        self._counts = counts
        self.unit = unit

    @classmethod
    def count(
        cls,
        references: References,
        *,
        tokenized: bool = False,
        tokenizer: TokenizerName | None = None,
    ) -> Self:
        """Count the n-grams of reference captions. The arguments are those of `Scorer`.

        Raises:
            UserError: If `references` is invalid or has only one image.
        """
        ids = None
        if isinstance(references, Mapping):
            ids, references = list(references), list_references(references)
        prepared = prepare_references(references, tokenized=tokenized, tokenizer=tokenizer, ids=ids)
        return cls(_count_ngrams(prepared), get_text_unit(tokenizer))

    @classmethod
    def count_ids(
        cls,
        references: TokenIdReferences,
        *,
        end: int,
        keep_end: bool = True,
        start: int | None = None,
    ) -> Self:
        """Count the n-grams of token ids. The arguments are those of `CiderReward`.

        Raises:
            UserError: If `references` is invalid or has only one image.
        """
        policy = SpecialTokenPolicy(end, keep_end, start)
        prepared = _scorer.TokenizedReferences.from_captions(*policy.flatten_references(references))
        return cls(_count_ngrams(prepared), policy.unit)

    @property
    def image_count(self) -> int:
        """The number of images that were counted."""
        return self._counts.image_count

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the unit, the n-grams and their counts, independent of reference order."""
        content = f"{self.unit} {self._counts.compute_fingerprint()}"
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the frequencies atomically to one safetensors file.

        Raises:
            DataError: If `path` cannot be written.
        """
        words, *array_lists = self._counts.to_arrays()
        encoded_words = " ".join(words).encode(errors="surrogatepass")
        tensors = {"words": np.frombuffer(encoded_words, np.uint8)} | {
            f"{name}.{order}": array
            for (name, orders), arrays in zip(
                _ORDERS_BY_ARRAY_NAME.items(), array_lists, strict=True
            )
            for order, array in zip(orders, arrays, strict=True)
        }
        metadata = {
            "format": _FORMAT_NAME,
            "format_version": _FORMAT_VERSION,
            "images": str(self.image_count),
            "unit": self.unit,
            "fingerprint": self.fingerprint,
        }
        try:
            write_bytes(Path(path), safetensors.numpy.save(tensors, metadata))
        except OSError as error:
            raise DataError(path, str(error.strerror).lower(), "Choose another path") from error

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a file that `save` wrote, and verify its fingerprint.

        Raises:
            DataError: If the file is missing, unreadable, corrupt or in another format.
        """
        if not Path(path).is_file():
            raise DataError(path, "no such file", _RECOUNT_HINT)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                _check_format(metadata, path)
                words = file.get_tensor("words").tobytes().decode(errors="surrogatepass").split(" ")
                arrays = {
                    name: [file.get_tensor(f"{name}.{order}") for order in orders]
                    for name, orders in _ORDERS_BY_ARRAY_NAME.items()
                }
            counts = _scorer.NativeFrequencies.from_arrays(int(metadata["images"]), words, **arrays)
            frequencies = cls(counts, metadata["unit"])
        except OSError as error:
            raise DataError(path, "cannot be read", "Check its permissions") from error
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            problem = "truncated, corrupt or not a file of document frequencies"
            raise DataError(path, problem, _RECOUNT_HINT) from error
        if frequencies.fingerprint != metadata.get("fingerprint"):
            raise DataError(path, "corrupt: its counts do not match its fingerprint", _RECOUNT_HINT)
        return frequencies

    def __repr__(self) -> str:
        return (
            f"<DocumentFrequencies {self.fingerprint} of {self.unit} in {self.image_count} images>"
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return `self`, which is immutable, so that copies share the counts."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_counts": (self.image_count, *self._counts.to_arrays())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._counts = _scorer.NativeFrequencies.from_arrays(*state["_counts"])


def get_text_unit(tokenizer: TokenizerName | None) -> str:
    """Return the `DocumentFrequencies.unit` of text that `tokenizer` has split."""
    return "characters" if tokenizer == "char" else "words"


def resolve_frequencies(
    references: _scorer.TokenizedReferences, frequencies: DocumentFrequencies | None, unit: str
) -> _scorer.NativeFrequencies:
    """Return the counts in `frequencies`, or count `references` if `frequencies` is None.

    Raises:
        UserError: If `frequencies` has the wrong type or a unit other than `unit`, or if it is
            None and `references` has only one image.
    """
    if frequencies is None:
        return _count_ngrams(references)
    if not isinstance(frequencies, DocumentFrequencies):
        raise UserError(
            f"frequencies is {describe_value(frequencies)}. Pass DocumentFrequencies.load(path)."
        )
    if frequencies.unit != unit:
        raise UserError(
            f"The frequencies were counted on {frequencies.unit}, but the captions are {unit}. "
            "Count the frequencies on references in the same form as the captions."
        )
    return frequencies._counts


def _count_ngrams(references: _scorer.TokenizedReferences) -> _scorer.NativeFrequencies:
    reason = "CIDEr weighs each n-gram by its inverse document frequency among the scored images"
    hint = (
        "Score the whole set at once, or count DocumentFrequencies on the whole set and pass them "
        "as frequencies."
    )
    if len(references) == 1:
        raise UserError(f"{reason}, so a single image always scores 0. {hint}")
    if len(references) < _MIN_IMAGES_WITHOUT_WARNING:
        emit_scoring_warning(
            f"{reason}, so a score on {len(references)} images is not comparable with a score on "
            f"a full set. {hint}"
        )
    return _scorer.NativeFrequencies(references)


def _check_format(metadata: dict[str, str], path: str | PathLike[str]) -> None:
    if metadata.get("format") != _FORMAT_NAME:
        raise DataError(path, "not a file of document frequencies", _RECOUNT_HINT)
    if (version := metadata.get("format_version")) != _FORMAT_VERSION:
        problem = f"expected format version {_FORMAT_VERSION}, got {version}"
        raise DataError(path, problem, _RECOUNT_HINT)
