"""Validate captions that are arrays of token ids, and convert them to the C++ scorer's types."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cc12m.errors import UserError
from cc12m.metrics import _scorer
from cc12m.metrics.captions import count_references, warn_blank_references
from cc12m.metrics.messages import describe_value, emit_scoring_warning

# For each image, its references as a padded [references, length] array or as lists of any lengths.
TokenIdReferences = Sequence[Any] | NDArray[np.integer]


@dataclass(frozen=True)
class SpecialTokenPolicy:
    """Removes each caption's start token, and truncates the caption at its first end token.

    Attributes:
        end: The id of the end token. If every caption begins with it, as in GPT-2's and BART's
            output, that first token is a start token.
        keep_end: Whether the end token is kept as the caption's last word.
        start: The id of a start token, which is removed from each caption that begins with it.
    """

    end: int
    keep_end: bool
    start: int | None = None

    @property
    def unit(self) -> str:
        """The `DocumentFrequencies.unit` of such captions. Saved files store this exact text."""
        return f"token ids with the end token {self.end} {'kept' if self.keep_end else 'dropped'}"

    def prepare_captions(
        self, token_ids: NDArray[np.integer], lengths: ArrayLike
    ) -> _scorer.TokenizedCaptions:
        """Split the flattened `token_ids` into captions of `lengths`, and truncate each one."""
        return self._truncate_captions(*self._remove_start_tokens(token_ids, lengths))

    def flatten_references(
        self, references: TokenIdReferences
    ) -> tuple[_scorer.TokenizedCaptions, list[int]]:
        """Validate and truncate the references. Return them all, and how many each image has.

        Raises:
            UserError: If an image has no references, or a reference is not a 1-D integer array.

        Warns:
            ScoringWarning: If a reference is blank, or if `keep_end` is set and no reference
                contains the end token.
        """
        counts = count_references(references)  # type: ignore[arg-type]
        captions, indices = [], []
        for image_index, image_references in enumerate(references):
            for reference_index, reference in enumerate(_convert_tensor(image_references)):
                location = f"references[{image_index}][{reference_index}]"
                captions.append(to_integer_array(reference, location, ["length"]))
                indices.append((image_index, reference_index))
        token_ids, lengths = self._remove_start_tokens(
            np.concatenate(captions, dtype=np.int64, casting="unsafe"), list(map(len, captions))
        )
        is_blank = (lengths == 0) | _begin_with_token(token_ids, lengths, self.end)
        warn_blank_references(list(compress(indices, is_blank)))
        if self.keep_end and not (token_ids == self.end).any():
            emit_scoring_warning(
                f"No reference contains the end token {self.end}. "
                "Check `end`, and append it to each reference."
            )
        return self._truncate_captions(token_ids, lengths), counts

    def _remove_start_tokens(
        self, token_ids: NDArray[np.integer], lengths: ArrayLike
    ) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """Return the flattened `token_ids` and the `lengths` without the start tokens."""
        token_ids = token_ids.ravel()
        lengths = np.asarray(lengths, dtype=np.int64)
        # BART's output begins with both tokens: first `end`, then `start`.
        begins_with_end = _begin_with_token(token_ids, lengths, self.end)
        if self.start != self.end and begins_with_end.all():
            token_ids, lengths = _remove_first_tokens(token_ids, lengths, begins_with_end)
        if self.start is not None:
            begins_with_start = _begin_with_token(token_ids, lengths, self.start)
            token_ids, lengths = _remove_first_tokens(token_ids, lengths, begins_with_start)
        return token_ids, lengths

    def _truncate_captions(
        self, token_ids: NDArray[np.integer], lengths: NDArray[np.integer]
    ) -> _scorer.TokenizedCaptions:
        return _scorer.TokenizedCaptions.from_ids(
            token_ids, lengths, end=self.end, keep_end=self.keep_end
        )


def _begin_with_token(
    token_ids: NDArray[np.integer], lengths: NDArray[np.integer], token_id: int
) -> NDArray[np.bool_]:
    """Return, for each caption in the flattened `token_ids`, whether it begins with `token_id`."""
    offsets = np.cumsum(lengths) - lengths
    is_nonempty = lengths > 0
    begins_with_token = np.zeros(len(lengths), dtype=bool)
    begins_with_token[is_nonempty] = token_ids[offsets[is_nonempty]] == token_id
    return begins_with_token


def _remove_first_tokens(
    token_ids: NDArray[np.integer], lengths: NDArray[np.integer], mask: NDArray[np.bool_]
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Remove the first token of each caption that `mask` selects, and return the new lengths."""
    offsets = np.cumsum(lengths) - lengths
    return np.delete(token_ids, offsets[mask]), lengths - mask


def to_integer_array(value: object, name: str, *shapes: Sequence[str]) -> NDArray[np.integer]:
    """Convert `value` to a NumPy integer array.

    Args:
        value: An array, nested lists or a torch tensor.
        name: The name of the caller's argument, for the error message.
        shapes: The accepted shapes, each as one name per dimension.

    Raises:
        UserError: If the number of dimensions or the dtype is wrong. Floats are rejected, because
            they may be logits passed by mistake.
    """
    try:
        array = np.asarray(_convert_tensor(value))
    except (ValueError, TypeError, RuntimeError):
        actual = describe_value(value)
    else:
        if array.ndim in map(len, shapes) and (array.dtype.kind in "iu" or not array.size):
            return array
        actual = f"{array.dtype.name} of shape {list(array.shape)}"
    expected = " or ".join(f"[{', '.join(shape)}]" for shape in shapes)
    raise UserError(f"{name} is {actual}. Pass integers of shape {expected}.")


def _convert_tensor(value: Any) -> Any:
    """Convert a torch tensor to NumPy, without importing torch. Return other values unchanged."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
