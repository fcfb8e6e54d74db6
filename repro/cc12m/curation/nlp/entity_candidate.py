"""Corrects the named-entity model with a dictionary and the words around each entity.

The model was trained on news. In captions it tags rare nouns, breeds and storms as people.
"""

import re
from dataclasses import dataclass

from wordfreq import zipf_frequency

from cc12m.curation.nlp import eponyms
from cc12m.curation.nlp.lexicon import (
    PartOfSpeech,
    get_part_of_speech,
    is_common_word,
    is_proper_noun,
)
from cc12m.curation.nlp.rewriting import Entity
from cc12m.curation.nlp.wordnet import Sense, get_senses, is_name_part

# Levels of the model's probability that an entity is a person. They are our choices. The higher
# the level, the stronger the evidence against a person that it overrules.
_CERTAIN = 0.99
_CONFIDENT = 0.9
_LIKELY = 0.7

_MAX_ACRONYM_LENGTH = 5
_CONTEXT_LENGTH = 60
_MIN_FREQUENT_WORD_ZIPF = 4.5  # About 30 occurrences per million words.
_COMMON_SENSES = frozenset({Sense.ORGANISM, Sense.PRODUCT, Sense.COMMON})
_INDEFINITE_ARTICLES = ("a", "an")
_DETERMINERS = (*_INDEFINITE_ARTICLES, "the", "its", "her", "his", "their")
# "A young Churchill" is a person, despite its article.
_PERSON_ADJECTIVES = ("young", "younger", "older", "teenage", "elderly", "pregnant")
# The noun after a breed, as in "a Sheltie dog".
_BREED_NOUNS = ("dog", "puppy", "cat", "kitten", "horse", "pony")
_NEXT_WORD = re.compile(r" ([^\W_]+)")
_PLURAL_OR_VERB = re.compile(r"[^s]s$")
_CAPITALISED_WORD_BEFORE = re.compile(r"[A-Z]\w*[-. ]+$")
_CAPITALISED_WORD_AFTER = re.compile(r"-|(?:['’]s)? [A-Z\d]")
_TITLES = "capt col dr gen gov jr lady lt miss mr mrs ms pres prof rev sgt sir sr st"
_TITLE_WORDS = frozenset(("our", "the", *_TITLES.split()))


@dataclass(frozen=True)
class EntityCandidate:
    """An entity that the model proposes, in its context.

    Attributes:
        caption: The text that contains `entity`, in its original letter case.
        entity: The span, and the kind that the model gave it.
        person_probability: The highest probability that one of its words is a person's name.
    """

    caption: str
    entity: Entity
    person_probability: float

    def is_common_noun(self) -> bool:
        """Return whether it is a kind of thing, such as "tutu" or "Dalmatian", and not a name."""
        senses = get_senses(self._text)
        if self._text.islower():
            return self._is_lower_case_noun(senses)
        if Sense.PERSON in senses:
            return False
        if self.entity.kind == "person" and (self._is_title() or self._is_frequent_first_word()):
            return True
        if self._find_determiner() in _INDEFINITE_ARTICLES and self._is_count_noun(senses):
            return True
        if not senses:
            return self._ends_with_organism()
        if not senses & _COMMON_SENSES:
            return False
        if self.entity.kind == "person":
            return self._is_noun_despite_person_tag(senses)
        if self.entity.kind == "other":
            return Sense.ORGANISM in senses or Sense.PROPER not in senses
        # "Frisbee" is no organisation, but "Apple" and "Turkey" may be one.
        return senses <= {Sense.ORGANISM, Sense.PRODUCT} and not is_name_part(self._text)

    def is_named_thing(self) -> bool:
        """Return whether a supposed person is an organisation, a place or an object: "NASA"."""
        context = (self._text_before, self._text, self._text_after)
        if eponyms.is_thing_name(*context) or eponyms.is_animal_name(*context):
            return True
        senses = get_senses(self._text)
        if " " in self._text and senses == {Sense.PROPER}:  # "Monte Carlo"
            return True
        if self._text.isupper() and senses == {Sense.PROPER} and not is_name_part(self._text):
            return True
        if self.person_probability >= _CERTAIN:
            return False
        if eponyms.is_probable_thing_name(self._text_before, self._text_after):
            return True
        follows_article = self._text_before.lower().split()[-1:] == ["the"]
        if follows_article and Sense.PERSON not in senses:
            return True
        if self._find_determiner() == "the" and self._precedes_noun():
            return True  # "the Galileo probe"
        *first_words, last_word = self._text.split()
        if Sense.PERSON in senses or is_name_part(last_word):
            return False
        if first_words:
            return eponyms.is_landmark_noun(last_word)
        return self._is_acronym() or Sense.PROPER in senses or self.person_probability < _LIKELY

    def is_known_person(self) -> bool:
        """Return whether it stands alone and the dictionary lists it only as a person."""
        if get_senses(self._text) != {Sense.PERSON} or is_common_word(self._text.lower()):
            return False
        # Things are named after people: "the Hindenburg", "Apollo 11", "St Paul's Cathedral".
        return not (
            self._find_determiner()
            or self._precedes_noun()
            or _CAPITALISED_WORD_BEFORE.search(self._text_before)
            or _CAPITALISED_WORD_AFTER.match(self.caption, self.entity.end)
        )

    @property
    def _text(self) -> str:
        return self.caption[self.entity.start : self.entity.end]

    @property
    def _text_before(self) -> str:
        return self.caption[max(0, self.entity.start - _CONTEXT_LENGTH) : self.entity.start]

    @property
    def _text_after(self) -> str:
        return self.caption[self.entity.end : self.entity.end + _CONTEXT_LENGTH]

    def _is_title(self) -> bool:
        """Return whether it is a form of address without a name, such as "Pres" or "Our Lady"."""
        return _TITLE_WORDS.issuperset(self._text.lower().split())

    def _is_frequent_first_word(self) -> bool:
        """Return whether it is a frequent word, capitalised only as the start of the caption."""
        word = self._text.lower()
        if self.entity.start > 0 or not is_common_word(word):
            return False
        if is_name_part(word) or is_proper_noun(word.title()):
            return False
        return zipf_frequency(word, "en") >= _MIN_FREQUENT_WORD_ZIPF

    def _is_lower_case_noun(self, senses: frozenset[Sense]) -> bool:
        """Return whether lower-case text is a common noun, and not a name without its capitals."""
        words = self._text.split()
        has_capitals = not self.caption.islower()
        if senses & _COMMON_SENSES:
            return has_capitals or bool(self._find_determiner()) or not is_name_part(self._text)
        if senses:
            return False
        if len(words) > 1:  # "jean capris"
            return has_capitals and all(get_senses(word) & _COMMON_SENSES for word in words)
        if self._find_determiner() and not self._precedes_noun():  # "a kangaroo and her joey"
            return True
        if not has_capitals or is_name_part(self._text):
            return False
        return self.person_probability < _CERTAIN

    def _is_count_noun(self, senses: frozenset[Sense]) -> bool:
        """Return whether capitalised text after "a" or "an" is a kind of thing: "A Yorkie runs"."""
        if Sense.ORGANISM in senses or Sense.PRODUCT in senses:
            return True
        if self._precedes_noun():
            return False
        if " " in self._text:
            return self.entity.kind != "person" or self._ends_with_organism()
        return self.person_probability < _CERTAIN or not is_proper_noun(self._text)

    def _ends_with_organism(self) -> bool:
        """Return whether it is an unlisted breed or species, such as "Jack Russell Terrier"."""
        last_word = self._text.split()[-1]
        senses = get_senses(last_word)
        if Sense.ORGANISM not in senses or is_name_part(last_word) or " of " in self._text:
            return False
        if self._find_determiner() in _INDEFINITE_ARTICLES and not self._precedes_noun():
            return True
        if self.entity.kind == "person":  # "Jack Sparrow" is a person.
            return self.person_probability < _CERTAIN
        return self.entity.kind != "place" and senses == {Sense.ORGANISM}

    def _is_noun_despite_person_tag(self, senses: frozenset[Sense]) -> bool:
        """Weigh the dictionary against the model for a noun that may be a name: "Rice", "Joker"."""
        if is_name_part(self._text):
            return self.person_probability < _LIKELY
        if Sense.PRODUCT in senses:
            return True
        # A capital is no evidence of a name at the start of a caption, nor in a species' name.
        if self.entity.start == 0 or Sense.ORGANISM in senses:
            return self.person_probability < _CERTAIN
        return self.person_probability < _CONFIDENT

    def _is_acronym(self) -> bool:
        is_short = len(self._text) <= _MAX_ACRONYM_LENGTH
        return is_short and self._text.isupper() and not self.caption.isupper()

    def _find_determiner(self) -> str:
        """Return the determiner before the entity and its adjectives, or "" if there is none."""
        for word in reversed(self._text_before.lower().split()):
            if word in _DETERMINERS:
                return word
            if not word.isalpha() or (word in _PERSON_ADJECTIVES and not self._text.islower()):
                break
            if word not in ("and", "baby") and get_part_of_speech(word) != PartOfSpeech.ADJECTIVE:
                break
        return ""

    def _precedes_noun(self) -> bool:
        """Return whether the entity modifies what follows it, as in "an Obama poster"."""
        next_word = _NEXT_WORD.match(self.caption, self.entity.end)
        if not next_word:
            return False
        word = next_word[1].lower()
        # The lexicon tags "jumps" as a plural noun, but after a singular noun it is a verb.
        if word in _BREED_NOUNS or _PLURAL_OR_VERB.search(word):
            return False
        modifiable_parts = (PartOfSpeech.NOUN, PartOfSpeech.ADJECTIVE, PartOfSpeech.NUMBER)
        return get_part_of_speech(word) in modifiable_parts
