"""Identifies captions that need no named-entity model, such as "A dog runs on the beach"."""

from itertools import pairwise

from cc12m.curation.nlp.entity_decoding import WORD_PATTERN
from cc12m.curation.nlp.lexicon import (
    DETERMINERS,
    PREPOSITIONS,
    PartOfSpeech,
    cache_per_word,
    get_part_of_speech,
    is_common_word,
)
from cc12m.curation.nlp.wordnet import Sense, get_senses, is_name_part

_FUNCTION_WORDS = DETERMINERS | PREPOSITIONS
_NAME_SENSES = frozenset({Sense.PERSON, Sense.PROPER})


def may_contain_name(caption: str) -> bool:
    """Return False only if `caption` consists of dictionary words that are not written as names.

    Args:
        caption: The result of `normalize_caption`, which capitalises known lower-case names.
    """
    words = WORD_PATTERN.findall(caption)
    if words and not _is_ambiguous_first_word(words[0].lower()):
        words[0] = words[0].lower()
    if not all(map(_is_lower_case_dictionary_word, words)):
        return True
    return any(_may_be_full_name(left, right) for left, right in pairwise(words))


@cache_per_word
def _is_lower_case_dictionary_word(word: str) -> bool:
    if word.isdigit():
        return True
    return word.islower() and (is_common_word(word) or get_senses(word) == {Sense.COMMON})


def _may_be_full_name(left: str, right: str) -> bool:
    """Return True for the dictionary words "bill gates", but not for "young man"."""
    if not all(is_name_part(word) and word not in _FUNCTION_WORDS for word in (left, right)):
        return False
    return get_part_of_speech(left) != PartOfSpeech.ADJECTIVE


def _is_ambiguous_first_word(word: str) -> bool:
    """Return whether the capital of `word` may mark a name, and not just the caption's start."""
    if word in _FUNCTION_WORDS:
        return False
    return is_name_part(word) or not _NAME_SENSES.isdisjoint(get_senses(word))
