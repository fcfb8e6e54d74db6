"""Converts captions to the letter case of news text, on which named-entity models are trained."""

import re

from cc12m.curation.nlp.entity_decoding import WORD_PATTERN
from cc12m.curation.nlp.lexicon import PERSON_MASK, is_common_word, is_proper_noun
from cc12m.curation.nlp.wordnet import Sense, get_senses

_SYMBOL = re.compile(r"[^\w\s!-~‘-‟–—…]")
_MASK_REPLACEMENT = "Jonathan"  # A name with the length of `PERSON_MASK`.


def normalize_caption(caption: str) -> str:
    """Capitalise the probable names in `caption`. The model misses "ada lovelace" and "ADA".

    The result has the length of `caption`, so that offsets apply to both.
    """
    words = list(WORD_PATTERN.finditer(caption))
    # Capitalising every unknown word would make the model tag "koi" and "cowgirl" as names.
    is_name = [_is_lower_case_name(word[0]) for word in words]
    should_capitalise = is_name.copy()
    for index in range(len(words) - 1):
        left, right = words[index], words[index + 1]
        if caption[left.end() : right.start()] not in (" ", "-"):
            continue
        if is_name[index] and _can_be_surname(right[0]):
            should_capitalise[index + 1] = True
        if is_name[index + 1] and _can_be_given_name(left[0], right[0]):
            should_capitalise[index] = True

    characters = list(caption)
    for word, capitalise in zip(words, should_capitalise, strict=True):
        replacement = word[0]
        if word[0] == PERSON_MASK:
            replacement = _MASK_REPLACEMENT
        elif capitalise or (word[0].isupper() and len(word[0]) > 2):
            replacement = word[0].title()
        if len(replacement) == len(word[0]):  # The capital of "ß" has two letters.
            characters[word.start() : word.end()] = replacement
    # BERT splits only at spaces and punctuation, so a name next to an emoji would become [UNK].
    return _SYMBOL.sub(" ", "".join(characters)).replace("/", ",")


def _is_lower_case_name(word: str) -> bool:
    return word.islower() and is_proper_noun(word.title()) and not is_common_word(word)


def _can_be_surname(word: str) -> bool:
    return word.islower() and (is_proper_noun(word.title()) or not is_common_word(word))


def _can_be_given_name(word: str, surname: str) -> bool:
    """Return True for the unknown word in "barack obama", and for "frank" in "frank sinatra"."""
    if not word.islower():
        return False
    if not is_common_word(word) and not get_senses(word):
        return True
    return Sense.PERSON in get_senses(f"{word} {surname}")
