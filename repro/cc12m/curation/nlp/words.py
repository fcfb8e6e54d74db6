"""The words of a batch of captions, as flat arrays.

Python code runs once per distinct word. Everything per occurrence is vectorized.
"""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from cc12m.curation.nlp.lexicon import (
    DETERMINERS,
    PERSON_MASK,
    PartOfSpeech,
    get_part_of_speech,
    get_stem,
)

BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.intp]

_WORD_PATTERN = r"(?P<word>[\pL\pN](?:.*[\pL\pN\pM])?)"
_NOUN_PHRASE_OPENERS = (PartOfSpeech.DETERMINER, PartOfSpeech.ADJECTIVE, PartOfSpeech.NUMBER)


def to_numpy_mask(booleans: pa.Array) -> BoolArray:
    """Convert an Arrow boolean array to NumPy. Nulls become False."""
    return np.asarray(booleans.fill_null(False))


@dataclass(frozen=True)
class CaptionWords:
    """The words of several captions, concatenated in order.

    A word is a whitespace-separated token that has a letter or a digit, without its leading and
    trailing punctuation. In shapes, `words` is the total number of occurrences.

    Attributes:
        vocabulary: The distinct words, in lower case.
        lengths: `[captions]`, the number of words in each caption.
        word_ids: `[words]`, indices into `vocabulary`.
        is_capitalised: `[words]`.
        has_trailing_punctuation: `[words]`.
    """

    vocabulary: pa.Array
    lengths: IntArray
    word_ids: NDArray[np.int32]
    is_capitalised: BoolArray
    has_trailing_punctuation: BoolArray

    @classmethod
    def from_captions(cls, captions: pa.Array) -> "CaptionWords":
        """Split an Arrow array of strings into words."""
        token_lists = pc.utf8_split_whitespace(captions)
        encoded_tokens = token_lists.flatten().dictionary_encode()

        # These arrays have one entry per distinct token.
        tokens = encoded_tokens.dictionary
        stripped = _strip_punctuation(tokens)
        is_word = to_numpy_mask(stripped.is_valid())
        stripped = stripped.fill_null("")
        is_person_mask = pc.match_substring(tokens, PERSON_MASK)
        lower_case = pc.replace_substring(pc.utf8_lower(stripped), "’", "'")
        words = pc.if_else(is_person_mask, PERSON_MASK.lower(), lower_case).dictionary_encode()
        is_capitalised = pc.utf8_is_upper(pc.utf8_slice_codeunits(stripped, 0, 1))
        has_trailing_punctuation = pc.not_equal(
            pc.utf8_slice_codeunits(tokens, -1), pc.utf8_slice_codeunits(stripped, -1)
        )

        token_ids = encoded_tokens.indices.to_numpy()
        word_mask = is_word[token_ids]
        token_ids = token_ids[word_mask]
        caption_indices = pc.list_parent_indices(token_lists).to_numpy()[word_mask]
        return cls(
            vocabulary=words.dictionary,
            lengths=np.bincount(caption_indices, minlength=len(captions)),
            word_ids=words.indices.to_numpy()[token_ids],
            is_capitalised=to_numpy_mask(is_capitalised)[token_ids],
            has_trailing_punctuation=to_numpy_mask(has_trailing_punctuation)[token_ids],
        )

    def __getitem__(self, caption_mask: BoolArray) -> "CaptionWords":
        """Select the captions where `caption_mask` is True."""
        word_mask = np.repeat(caption_mask, self.lengths)
        return CaptionWords(
            vocabulary=self.vocabulary,
            lengths=self.lengths[caption_mask],
            word_ids=self.word_ids[word_mask],
            is_capitalised=self.is_capitalised[word_mask],
            has_trailing_punctuation=self.has_trailing_punctuation[word_mask],
        )

    @cached_property
    def caption_indices(self) -> IntArray:
        """`[words]`, the index of each word's caption."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def is_first(self) -> BoolArray:
        """`[words]`, True for the first word of each caption."""
        return np.diff(self.caption_indices, prepend=-1).astype(bool)

    @cached_property
    def is_determiner(self) -> BoolArray:
        """`[words]`. A word must follow directly, which excludes "vitamin A" and "No. 5"."""
        is_last = np.roll(self.is_first, -1)
        return self.is_in(DETERMINERS) & ~self.has_trailing_punctuation & ~is_last

    @cached_property
    def parts_of_speech(self) -> NDArray[np.uint8]:
        """`[words]`, `PartOfSpeech` values from the lexicon, corrected by the adjacent words."""
        parts = self.map_words(get_part_of_speech, np.uint8)
        parts[(parts == PartOfSpeech.DETERMINER) & ~self.is_determiner] = PartOfSpeech.OTHER
        starts_clause = self.is_first | np.roll(self.has_trailing_punctuation, 1)
        in_noun_phrase = np.isin(np.roll(parts, 1), _NOUN_PHRASE_OPENERS) & ~starts_clause
        is_ambiguous = parts == PartOfSpeech.NOUN_OR_VERB
        parts[is_ambiguous] = np.where(
            in_noun_phrase[is_ambiguous], PartOfSpeech.NOUN, PartOfSpeech.VERB
        )
        # An adjective or a verb that ends a noun phrase is its noun: "an orange", "the painting".
        starts_phrase = self.is_first | (parts == PartOfSpeech.PREPOSITION)
        ends_phrase = self.has_trailing_punctuation | np.roll(starts_phrase, -1)
        is_adjective_or_verb = np.isin(parts, (PartOfSpeech.ADJECTIVE, PartOfSpeech.VERB))
        parts[in_noun_phrase & ends_phrase & is_adjective_or_verb] = PartOfSpeech.NOUN
        return parts

    @property
    def is_noun(self) -> BoolArray:
        """`[words]`, True for nouns."""
        return np.asarray(self.parts_of_speech == PartOfSpeech.NOUN)

    def get_concepts(self) -> list[list[str]]:
        """Return the stemmed nouns of each caption."""
        is_noun = self.is_noun
        stems = iter(self.map_words(get_stem, object)[is_noun].tolist())
        noun_counts: list[int] = self.count_per_caption(is_noun).tolist()
        return [list(itertools.islice(stems, noun_count)) for noun_count in noun_counts]

    def is_in(self, words: Collection[str]) -> BoolArray:
        """Return `[words]`, True for each occurrence of one of the lower-case `words`."""
        value_set = pa.array(list(words), self.vocabulary.type)
        return to_numpy_mask(pc.is_in(self.vocabulary, value_set))[self.word_ids]

    def map_words(self, function: Callable[[str], object], dtype: DTypeLike) -> NDArray[Any]:
        """Return `function(word)` as `[words]`, calling it once per distinct word that occurs."""
        occurs = np.zeros(len(self.vocabulary), bool)
        occurs[self.word_ids] = True
        values = np.zeros(len(self.vocabulary), dtype)
        values[occurs] = list(map(function, self.vocabulary.filter(occurs).to_pylist()))
        return values[self.word_ids]

    def count_per_caption(self, word_mask: BoolArray) -> IntArray:
        """Return `[captions]`, the number of words for which `word_mask` is True."""
        return np.bincount(self.caption_indices[word_mask], minlength=len(self.lengths))

    def normalize_by_length(self, counts: IntArray) -> NDArray[np.float64]:
        """Divide `counts`, `[captions]`, by each caption's length, or by 1 if it has no words."""
        return counts / np.maximum(self.lengths, 1)

    def count_values(self, values: NDArray[Any]) -> tuple[IntArray, IntArray]:
        """Count the occurrences of each distinct value within each caption.

        Args:
            values: `[words]`, integers in `[0, 2**32)`.

        Returns:
            The caption index and the count of each distinct (caption, value) pair.
        """
        keys, counts = np.unique(self.caption_indices << 32 | values, return_counts=True)
        return keys >> 32, counts


def _strip_punctuation(tokens: pa.Array) -> pa.Array:
    """Return each token without outer punctuation, or null if it has no letter or digit."""
    # The regex is slow, and most tokens are alphanumeric.
    needs_regex = pc.invert(pc.utf8_is_alnum(tokens))
    stripped = pc.struct_field(pc.extract_regex(tokens.filter(needs_regex), _WORD_PATTERN), "word")
    return pc.replace_with_mask(tokens, needs_regex, stripped)
