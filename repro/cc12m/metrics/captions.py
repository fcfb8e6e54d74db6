"""Validate captions and convert them to the C++ scorer's tokenised types."""

import os
import sys
from collections.abc import Mapping, Sequence, Set
from itertools import chain
from typing import Any

from cc12m.errors import UserError
from cc12m.limits import LONG_CAPTION_MESSAGE, MAX_CAPTION_CHARACTERS
from cc12m.metrics import _scorer
from cc12m.metrics.messages import describe_value, emit_scoring_warning, format_truncated_list
from cc12m.metrics.unspaced_scripts import (
    TokenizerName,
    check_word_segmentation,
    tokenize_characters,
    validate_tokenizer,
)

# One id per image, for errors and warnings. With None, messages use the image's index.
ImageIds = Sequence[object] | None


def tokenize(captions: Sequence[str], *, tokenizer: TokenizerName = "ptb") -> list[str]:
    """Tokenise each caption as pycocoevalcap does: lower-case PTB tokens, without punctuation.

    >>> tokenize(["The dog's ball isn't red."])
    ["the dog 's ball is n't red"]

    Args:
        captions: The texts to tokenise.
        tokenizer: With "char", each character of a script without spaces is also a token.

    Returns:
        The tokens of each caption, joined by spaces.

    Raises:
        UserError: If `captions` is not a sequence of strings, or a caption is too long.
    """
    return prepare_captions(captions, "captions", tokenized=False, tokenizer=tokenizer).tolist()


def prepare_captions(
    captions: Sequence[str], name: str, *, tokenized: bool, tokenizer: TokenizerName | None = "ptb"
) -> _scorer.TokenizedCaptions:
    """Validate and tokenise `captions`.

    Args:
        captions: The texts to tokenise.
        name: The name of the caller's argument, for error messages.
        tokenized: Whether the captions are already tokens joined by spaces.
        tokenizer: See `Scorer`.

    Raises:
        UserError: If `captions` is not a sequence of strings, or a caption is too long.
    """
    validate_tokenizer(tokenizer)
    _require_sequence(captions, name, "a list of captions")
    if not _are_valid_captions(captions):
        validate_captions(captions, name)
    thread_count = count_available_cores()
    if tokenizer == "char" and not tokenized:
        captions = tokenize_characters(captions, thread_count)
        tokenized = True
    return _scorer.TokenizedCaptions(list(captions), tokenized=tokenized, thread_count=thread_count)


def prepare_predictions(
    predictions: Sequence[str],
    image_count: int,
    *,
    tokenized: bool,
    tokenizer: TokenizerName | None = None,
) -> _scorer.TokenizedCaptions:
    """Validate and tokenise one prediction per image. See `Scorer` for the keyword arguments.

    Raises:
        UserError: If a caption is invalid, or the number of predictions is not `image_count`.
    """
    prepared = prepare_captions(
        predictions, "predictions", tokenized=tokenized, tokenizer=tokenizer
    )
    if image_count != len(prepared):
        missing = "prediction" if image_count > len(prepared) else "references"
        raise UserError(
            f"references has length {image_count} and predictions has length {len(prepared)}, so "
            f"image {min(image_count, len(prepared))} has no {missing}. "
            "Pass one prediction per image, in the order of the references."
        )
    if tokenizer != "char":
        is_strict = tokenizer is None and not tokenized
        check_word_segmentation(predictions, "predictions", is_strict=is_strict)
    return prepared


def prepare_references(
    references: Sequence[Sequence[str]],
    *,
    tokenized: bool,
    tokenizer: TokenizerName | None = None,
    ids: ImageIds = None,
) -> _scorer.TokenizedReferences:
    """Validate and tokenise each image's references. See `Scorer` for the arguments.

    Raises:
        UserError: If a caption is invalid, or an image has no references.

    Warns:
        ScoringWarning: If a reference has no words.
    """
    validate_tokenizer(tokenizer)
    counts = count_references(references, ids)
    captions = list(chain.from_iterable(references))
    if not _are_valid_captions(captions):
        for image_index, image_references in enumerate(references):
            validate_captions(image_references, _format_location(image_index, ids))
    thread_count = count_available_cores()
    if tokenizer != "char":
        is_strict = tokenizer is None and not tokenized
        check_word_segmentation(captions, "references", is_strict=is_strict)
    elif not tokenized:
        captions = tokenize_characters(captions, thread_count)
        tokenized = True
    prepared = _scorer.TokenizedReferences(
        captions, counts, tokenized=tokenized, thread_count=thread_count
    )
    warn_blank_references(prepared.find_blank(), ids)
    return prepared


def count_references(references: Sequence[Any], ids: ImageIds = None) -> list[int]:
    """Return the number of references of each image.

    Raises:
        UserError: If `references` is not a non-empty sequence of non-empty sequences, or `ids`
            has a different length.
    """
    _require_sequence(references, "references", "one list of captions per image")
    if ids is not None and len(ids) != len(references):
        raise UserError(
            f"references has length {len(references)} and ids has length {len(ids)}. "
            "Pass one id per image."
        )
    if not set(map(type, references)) <= {list, tuple}:
        for image_index, captions in enumerate(references):
            _require_sequence(captions, _format_location(image_index, ids), "a list of captions")
    counts = list(map(len, references))
    if not counts:
        raise UserError("references is empty. Pass one list of captions per image.")
    if 0 in counts:
        raise UserError(
            f"{_format_location(counts.index(0), ids)} is empty. "
            "Add a reference for that image, or remove the image."
        )
    return counts


def warn_blank_references(blank_indices: Sequence[tuple[int, int]], ids: ImageIds = None) -> None:
    """Warn about references that have no words, given as `(image_index, reference_index)`."""
    if not blank_indices:
        return
    locations = [
        f"{_format_location(image_index, ids)}[{reference_index}]"
        for image_index, reference_index in blank_indices
    ]
    emit_scoring_warning(
        f"There are no words in {format_truncated_list(locations)}. A blank reference is scored "
        "like any other, as in pycocoevalcap, so it lowers CIDEr. Remove it, unless you are "
        "comparing with scores that included it."
    )


def validate_captions(captions: Sequence[object], name: str) -> None:
    """Raise a `UserError` for the first caption that is not a string or is too long.

    The message refers to the caption as `name[index]`.
    """
    for index, caption in enumerate(captions):
        if not isinstance(caption, str):
            raise UserError(
                f"{name}[{index}] is {describe_value(caption)}. Pass each caption as a string."
            ) from None
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise UserError(f"{name}[{index}] is {LONG_CAPTION_MESSAGE}. Shorten it.") from None


def count_available_cores() -> int:
    """Return the number of cores that this process may run on.

    A container's CPU quota is ignored: surplus threads cost less than importing loky to read it.
    """
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _are_valid_captions(captions: Sequence[str]) -> bool:
    """Run the checks of `validate_captions` without its loop, which takes as long as a metric."""
    try:
        # Unlike `len`, `str.__len__` raises TypeError for anything but a string.
        return max(map(str.__len__, captions), default=0) <= MAX_CAPTION_CHARACTERS
    except TypeError:
        return False


def _require_sequence(value: object, name: str, expected: str) -> None:
    """Reject non-sequences. A string, a mapping or a set would silently give wrong scores."""
    if isinstance(value, (list, tuple)):
        return
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    if not is_sized or isinstance(value, (str, bytes, Mapping, Set)):
        raise UserError(f"{name} is {describe_value(value)}. Pass {expected}.")


def _format_location(image_index: int, ids: ImageIds) -> str:
    if ids is None:
        return f"references[{image_index}]"
    return f"references[image {ids[image_index]!r}]"
