"""CC3M's rewrite of named entities: removes the optional ones, and replaces others by hypernyms."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cc12m.curation.nlp.lexicon import (
    PREPOSITION_PATTERN,
    PartOfSpeech,
    get_part_of_speech,
    get_plural,
    is_common_word,
)
from cc12m.curation.nlp.rewriting import Entity, EntityKind, clean_up_caption

# During the rewrite, each entity is replaced by a placeholder: NUL, its kind, its index, NUL.
_SAME_KIND_PLACEHOLDER = r"\0(?P=kind)\d+\0"
# A mention is a list of entities of one kind, with its preposition, article and possessive suffix.
_MENTION = re.compile(
    rf"(?P<preposition>\b(?i:{PREPOSITION_PATTERN}) )?(?P<article>\b(?i:the|an?) )?"
    rf"(?P<placeholders>\0(?P<kind>[a-z]+)\d+\0"
    rf"(?:, {_SAME_KIND_PLACEHOLDER})*(?:,? (?:and|&) {_SAME_KIND_PLACEHOLDER})?)"
    r"(?P<possessive>['’]s?(?!\w))?"
)
_HONORIFIC = re.compile(r"\b(?:Mrs?|Ms|Dr|Sir|St)\.? (?=\0)")
_PREVIOUS_WORD = re.compile(r"([^\W_]+) $")
_NEXT_WORD = re.compile(r"[ -]([^\W_]+|\0)")
_REPEATED_WORD = re.compile(r"\b(\w+)(?:, \1)*,?(?: and \1\b)+", re.IGNORECASE)  # "man and man"
_ENTITY_SUFFIX = re.compile(r"(?<=\.\w)\.(?= [a-z])| (?:19|20)\d\d\b(?![-/])")
_COPULAS = (" is ", " are ", " was ", " were ")
_MAX_WORD_LENGTH = 40


@dataclass(frozen=True)
class HypernymRewriter:
    """Removes or generalises the named entities of a caption.

    Attributes:
        hypernyms: The default replacement for each kind of entity.
        head_nouns: An entity that contains one of these is replaced by it: "Golden Gate Bridge"
            becomes "bridge".
    """

    hypernyms: Mapping[EntityKind, str]
    head_nouns: Collection[str]

    def rewrite_caption(self, caption: str, entities: Sequence[Entity]) -> str:
        """Return `caption` without the names in `entities`, which are sorted by offset."""
        entities = [entity for entity in entities if _is_name(caption, entity)]
        if not entities:
            return caption
        entities = [
            _extend_over_suffix(caption, entity, next_entity)
            for entity, next_entity in zip(entities, [*entities[1:], None], strict=True)
        ]
        nouns = [self._get_hypernym(caption[start:end], kind) for start, end, kind in entities]
        for index, (start, end, kind) in reversed(list(enumerate(entities))):
            caption = f"{caption[:start]}\0{kind}{index}\0{caption[end:]}"
        caption = _HONORIFIC.sub("", caption)
        caption = _MENTION.sub(lambda mention: self._rewrite_mention(mention, nouns), caption)
        return _REPEATED_WORD.sub(_merge_repeated_noun, clean_up_caption(caption))

    def _get_hypernym(self, name: str, kind: EntityKind) -> str:
        head_nouns = [word for word in name.lower().split() if word in self.head_nouns]
        return head_nouns[-1] if head_nouns and kind != "person" else self.hypernyms[kind]

    def _rewrite_mention(self, mention: re.Match[str], entity_nouns: list[str]) -> str:
        """Return the text that replaces `mention`. `entity_nouns` has each entity's hypernym."""
        text, (start, end) = mention.string, mention.span()
        preposition, article, placeholders, kind, possessive = mention.groups("")
        nouns = [entity_nouns[int(index)] for index in re.findall(r"\d+", placeholders)]
        previous_word = _PREVIOUS_WORD.search(text, max(0, start - _MAX_WORD_LENGTH), start)
        previous_part = _classify_adjacent_word(previous_word)
        next_part = _classify_adjacent_word(_NEXT_WORD.match(text, end))
        prefix = preposition + article
        is_generic = kind != "person" and nouns[0] not in self.head_nouns

        if possessive and is_generic:  # "London's skyline"
            return f"{preposition}the "
        # "waves" in "Ada Lovelace waves" is tagged as a noun, so a person counts as a modifier only
        # after an article or an adjective.
        can_modify = (
            kind != "person" or article or (not prefix and previous_part == PartOfSpeech.ADJECTIVE)
        )
        precedes_noun_phrase = next_part in (PartOfSpeech.NOUN, PartOfSpeech.ADJECTIVE)
        if can_modify and precedes_noun_phrase and not possessive:
            return prefix  # "a British Airways aircraft"
        if not prefix and previous_part == PartOfSpeech.NOUN:  # "actor Harrison Ford"
            return possessive
        if is_generic and kind != "organisation":
            is_adjunct = preposition and not text.endswith(_COPULAS, 0, start)
            is_trailing_item = text.endswith(", ", 0, start) and not text.startswith(" ", end)
            if is_adjunct or is_trailing_item:  # "a tram in Lisbon", "a villa, Phuket."
                return ""
        if kind == "place":  # "Paris, France" is one location.
            nouns = nouns[:1]
        return prefix + " and ".join(nouns) + ("'s" if possessive else "")


def _is_name(caption: str, entity: Entity) -> bool:
    """Return False for the model's false positives: the "L" of "(L)", and title-cased words."""
    name = caption[entity.start : entity.end].lower()
    is_common_phrase = entity.kind == "other" and all(map(is_common_word, name.split()))
    return len(name) > 1 and not is_common_phrase


def _extend_over_suffix(caption: str, entity: Entity, next_entity: Entity | None) -> Entity:
    """Include what the model omits: the last period of "U.S.", or the year of "World Cup 2012"."""
    suffix = _ENTITY_SUFFIX.match(caption, entity.end)
    if not suffix or (next_entity and next_entity.start < suffix.end()):
        return entity
    return entity._replace(end=suffix.end())


def _classify_adjacent_word(match: re.Match[str] | None) -> PartOfSpeech:
    if not match:
        return PartOfSpeech.OTHER
    return PartOfSpeech.NOUN if match[1] == "\0" else get_part_of_speech(match[1].lower())


def _merge_repeated_noun(match: re.Match[str]) -> str:
    """Map "actor and actor" to "actors". Plurals and other parts of speech are unchanged."""
    word = match[1]
    is_noun = get_part_of_speech(word.lower()) == PartOfSpeech.NOUN
    return get_plural(word) if is_noun and not re.search(r"[^s]s$", word) else match[0]
