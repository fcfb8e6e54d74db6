"""Converts a token classifier's probabilities to the named entities of one caption."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cc12m.curation.nlp.entity_candidate import EntityCandidate
from cc12m.curation.nlp.lexicon import PERSON_MASK, is_common_word
from cc12m.curation.nlp.rewriting import Entity, EntityKind
from cc12m.curation.nlp.wordnet import Sense, get_senses

_THING_KINDS: tuple[EntityKind, ...] = ("organisation", "place", "other")
CLASSES: tuple[EntityKind | None, ...] = (None, "person", *_THING_KINDS)
WORD_PATTERN = re.compile(rf"{PERSON_MASK}|[^\W_]+(?:['’](?![sS]\b)[^\W_]+)?")

_PERSON_CLASS = CLASSES.index("person")
# Our choice: the probability that suffices if the dictionary lists a word only as a person.
_MIN_KNOWN_PERSON_PROBABILITY = 0.005
_TRAILING_INITIAL = re.compile(r"\b(\w|St|Mt)$")
# The parts of a name that the model often omits: "F. W." before it, "IV" or "the Great" after it.
_LEADING_INITIALS = re.compile(r"(?<![\w.])(?:[A-Z]\. ?){1,3}$")
_MAX_INITIALS_LENGTH = len("A. B. C. ")
_NAME_SUFFIX = re.compile(
    r"(?: (?:II|III|IV|VI{1,3}|IX|X[IVX]{1,4})\b)?"
    r"(?: the [A-Z][a-z]+\b(?! [A-Z]))?"
    r"(?:,? [JS]r\b)?"
)


def decode_entities(
    caption: str, probabilities: NDArray[np.float32], min_person_probability: float
) -> list[Entity]:
    """Return the entities of `caption`, sorted by offset.

    Args:
        caption: The text, in its original letter case.
        probabilities: `[characters, CLASSES]`. A word is classified by its first character.
        min_person_probability: A word is a person's name at or above this probability.
    """
    words = list(WORD_PATTERN.finditer(caption))
    kinds = _classify_words(caption, words, probabilities, min_person_probability)
    if not any(kinds):
        return []
    _complete_names(caption, words, kinds)
    entities = [
        _correct_entity(caption, entity, probabilities)
        for entity in _merge_words(caption, words, kinds)
    ]
    return _merge_overlaps([entity for entity in entities if entity])


def _classify_words(
    caption: str,
    words: list[re.Match[str]],
    probabilities: NDArray[np.float32],
    min_person_probability: float,
) -> list[EntityKind | None]:
    """Return the kind of each word, or None for a word that is in no entity."""
    word_probabilities = probabilities[[word.start() for word in words]]
    person_probabilities: list[float] = word_probabilities[:, _PERSON_CLASS].tolist()
    word_probabilities[:, _PERSON_CLASS] = 0
    kinds = [CLASSES[index] for index in word_probabilities.argmax(1).tolist()]
    names = {PERSON_MASK}
    for index, (word, probability) in enumerate(zip(words, person_probabilities, strict=True)):
        if probability >= min_person_probability:
            kinds[index] = "person"
            if _is_distinctive(word[0]):
                names.add(word[0])
        elif probability >= _MIN_KNOWN_PERSON_PROBABILITY and word[0].istitle():
            candidate = EntityCandidate(caption, Entity(*word.span(), "person"), probability)
            if candidate.is_known_person():
                kinds[index] = "person"
    # A distinctive word that is tagged as a person once is a person throughout the caption.
    return ["person" if word[0] in names else kind for word, kind in zip(words, kinds, strict=True)]


def _correct_entity(
    caption: str, entity: Entity, probabilities: NDArray[np.float32]
) -> Entity | None:
    """Return `entity` with its kind and span corrected, or None if it is a common noun."""
    if PERSON_MASK in caption[entity.start : entity.end]:
        return entity
    class_probabilities = probabilities[entity.start : entity.end].max(0)
    candidate = EntityCandidate(caption, entity, float(class_probabilities[_PERSON_CLASS]))
    if candidate.is_common_noun():
        return None
    if entity.kind != "person":
        return entity
    if candidate.is_named_thing():
        thing_index = int(class_probabilities[-len(_THING_KINDS) :].argmax())
        return entity._replace(kind=_THING_KINDS[thing_index])
    return _extend_name(caption, entity)


def _is_distinctive(word: str) -> bool:
    return len(word) > 2 and (word[0].isupper() or not is_common_word(word))


def _complete_names(
    caption: str, words: list[re.Match[str]], kinds: list[EntityKind | None]
) -> None:
    """Set `kinds` to "person" for the parts of people's names that the model missed."""
    forward_pairs = [(index, index + 1) for index in range(len(words) - 1)]
    backward_pairs = [(right, left) for left, right in reversed(forward_pairs)]
    for name_index, index in forward_pairs + backward_pairs:
        if kinds[name_index] != "person" or kinds[index] == "person":
            continue
        left, right = sorted((name_index, index))
        separator = caption[words[left].end() : words[right].start()]
        if _continues_name(words[index][0], separator, is_entity=kinds[index] is not None):
            kinds[index] = "person"


def _continues_name(word: str, separator: str, is_entity: bool) -> bool:
    """Return whether `word` is part of the person's name that `separator` joins it to."""
    if not word.istitle() or is_common_word(word.lower()):
        return False
    if separator == "-":  # Models tag "Bradford" in "Ann Hooper-Bradford" as a location.
        return True
    senses = get_senses(word)
    return separator == " " and is_entity and (not senses or Sense.PERSON in senses)


def _merge_words(
    caption: str, words: list[re.Match[str]], kinds: list[EntityKind | None]
) -> Iterator[Entity]:
    """Yield an entity for each run of adjacent words of one kind."""
    entity = None
    for word, kind in zip(words, kinds, strict=True):
        if entity and entity.kind == kind and _can_extend(caption, entity, word.start()):
            entity = entity._replace(end=word.end())
            continue
        if entity:
            yield entity
        entity = Entity(*word.span(), kind) if kind else None
    if entity:
        yield entity


def _can_extend(caption: str, entity: Entity, word_start: int) -> bool:
    """Return whether the text between `entity` and the next word can be part of one name."""
    separator = caption[entity.end : word_start]
    if separator == " & ":
        return entity.kind != "person"
    if separator in (".", ". "):
        return _TRAILING_INITIAL.search(caption, entity.start, entity.end) is not None
    return separator in (" ", "-")


def _extend_name(caption: str, person: Entity) -> Entity:
    """Extend `person` over its initials, regnal number, epithet and "Jr"."""
    start, end, _ = person
    if initials := _LEADING_INITIALS.search(caption, max(0, start - _MAX_INITIALS_LENGTH), start):
        start = initials.start()
    if suffix := _NAME_SUFFIX.match(caption, end):
        end = suffix.end()
    return Entity(start, end, "person")


def _merge_overlaps(entities: list[Entity]) -> list[Entity]:
    """Merge each entity that an extended name overlaps into that name."""
    merged: list[Entity] = []
    for entity in entities:
        while merged and entity.start < merged[-1].end:
            previous = merged.pop()
            start = min(previous.start, entity.start)
            entity = Entity(start, max(previous.end, entity.end), "person")
        merged.append(entity)
    return merged
