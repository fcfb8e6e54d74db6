"""Detects things and animals that have a person's name, from the words next to the name."""

import re

from cc12m.curation.nlp.lexicon import PartOfSpeech, get_part_of_speech


def _join_alternatives(words: str) -> str:
    """Return a regular expression that matches any one of the whitespace-separated `words`."""
    return f"(?:{'|'.join(words.split())})"


_SHIP_PREFIX = re.compile(r"(?:HM[ACNZ]*S|USS|RMS)\b")
_PROPER_PREFIXES = _join_alternatives(
    r"Cape Cyclone Fort Hurricane Lake Mount Mt\.? Rio River Tropical\sStorm Typhoon"
)
_VEHICLES_AND_CELESTIAL_BODIES = _join_alternatives(
    r"""aircraft\scarrier airship asteroid battleship comet corvette cruiser destroyer frigate
    gunboat locomotive schooner sloop spacecraft steamer steamship submarine supercarrier
    tanker warship"""
)
_SETTLEMENTS = _join_alternatives("city island municipality port province town village")
_THING_PREFIX = re.compile(
    rf"\b(?:{_SHIP_PREFIX.pattern}|{_PROPER_PREFIXES}|{_VEHICLES_AND_CELESTIAL_BODIES}"
    rf"|{_SETTLEMENTS} of) (?:\w+ [A-Z]\. )?$"
)
# Nouns that often follow a real person's name, as in "Obama's reaction", must not be listed here.
_SCIENTIFIC_TERMS = _join_alternatives(
    "algorithm cipher comet crater disease equation palsy paradox syndrome theorem"
)
_SCIENTIFIC_SUFFIX = re.compile(rf"(?:['’]s)? {_SCIENTIFIC_TERMS}s?\b", re.IGNORECASE)

_WORK_PREFIX = re.compile(r"\b(?:album|film|movie|musical|novel|opera|painting|poem|series) \"?$")
_LANDMARK_NOUNS = _join_alternatives(
    """Abbey Academy Airport Arch Arena Avenue Basilica Boulevard Bridge Building Canal Castle
    Cathedral Center Centre Chapel Church Collection College Dam Dynasty Empire Falls Foundation
    Fountain Gallery Gardens Glacier Hall Highway Hospital Hotel Institute Island Library Mausoleum
    Memorial Monument Mosque Museum Observatory Palace Park Prize River Road School Shrine Square
    Stadium Station Street Temple Theater Theatre Tower University"""
)
_LANDMARK_SUFFIX = re.compile(rf"(?:['’]s|(?: [A-Z]\w*){{0,2}}) {_LANDMARK_NOUNS}\b")

_ANIMALS = _join_alternatives(
    """bear cat chimpanzee cow dog dolphin elephant gorilla hippo horse kitten mare orca panda
    parrot pony puppy racehorse sheep stallion"""
)
_ANIMAL_PREFIX = re.compile(rf"\b{_ANIMALS}(?:,? (?:named|called))? $")
_ANIMAL_APPOSITION = re.compile(rf",? the (?:\w+ )?(?i:{_ANIMALS})\b(?: (\w+))?")


def is_thing_name(text_before: str, name: str, text_after: str) -> bool:
    """Return whether the context rules out a person: "Hurricane Isabel", "Crohn's disease"."""
    return bool(
        _THING_PREFIX.search(text_before)
        or _SHIP_PREFIX.match(name)
        or _SCIENTIFIC_SUFFIX.match(text_after)
    )


def is_probable_thing_name(text_before: str, text_after: str) -> bool:
    """Return whether the context suggests a work or a landmark: "Rod Laver Arena".

    This evidence is weaker than that of `is_thing_name`: "Taylor Swift Stadium Tour" matches too.
    """
    return bool(_WORK_PREFIX.search(text_before) or _LANDMARK_SUFFIX.match(text_after))


def is_landmark_noun(word: str) -> bool:
    """Return whether `word` is a capitalised noun such as "Bridge" or "University"."""
    return re.fullmatch(_LANDMARK_NOUNS, word) is not None


def is_animal_name(text_before: str, name: str, text_after: str) -> bool:
    """Return whether the context names a species: "her dog Max", "Dolly, the cloned sheep"."""
    if " " not in name and _ANIMAL_PREFIX.search(text_before):
        return True
    apposition = _ANIMAL_APPOSITION.match(text_after)
    if not apposition:
        return False
    next_word = apposition[1]  # "Ann, the dog trainer" is a person.
    return not next_word or get_part_of_speech(next_word.lower()) != PartOfSpeech.NOUN
