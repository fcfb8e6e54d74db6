"""Part of speech, stem and polarity of single lower-case English words.

The data comes from the two lexicon files that TextBlob ships. Its public API cannot tell whether
the lexicon contains a word, takes over 0.1 ms per polarity, and imports NLTK, so this module parses
the files. tests/curation/nlp/test_lexicon.py compares the results with that API.
"""

import re
from collections import defaultdict
from enum import IntEnum
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from xml.etree import ElementTree

PERSON_MASK = "<PERSON>"

# These closed classes are listed here because the lexicon's include misspellings and conjunctions.
_DETERMINERS = """a all an another any both each either every neither no some that the these this
    those"""
_PREPOSITIONS = """aboard about above across after against along alongside amid amidst among amongst
    around as astride at atop before behind below beneath beside besides between beyond by despite
    down during except for from in inside into like near of off on onto out outside over past per
    since through throughout till to toward towards under underneath until up upon versus via with
    within without"""
_AUXILIARY_VERBS = "am are be been being did do does had has have is was were"
DETERMINERS = frozenset(_DETERMINERS.split())
PREPOSITIONS = frozenset(_PREPOSITIONS.split())
PREPOSITION_PATTERN = "|".join(_PREPOSITIONS.split())
_AUXILIARIES = frozenset(_AUXILIARY_VERBS.split())

# Penn Treebank tags for words that are not in the lexicon, as TextBlob's PatternTagger assigns
# them. The first matching pattern applies.
_UNKNOWN_WORD_TAGS = [
    (re.compile(r"^[0-9,.:/%$-]+$"), "CD"),
    (re.compile(r"(?:ate|ify|ise|ize)$"), "VBP"),
    (re.compile(r"ed$"), "VBN"),
    (re.compile(r"-|(?:able|al|ful|ible|ient|ish|ive|less|tic|ous)$"), "JJ"),
    (re.compile(r"(?<![is])s$"), "NNS"),
    (re.compile(r"ly$"), "RB"),
    (re.compile(r"ing$"), "VBG"),
]

cache_per_word = lru_cache(maxsize=1 << 19)
"""Memoizes a function of one word. Bounded, because the vocabulary of web text is not."""


class PartOfSpeech(IntEnum):
    """A coarse part of speech."""

    OTHER = 0
    NOUN = 1
    VERB = 2
    NOUN_OR_VERB = 3
    """An ambiguous form such as "bear" or "leaves", which is resolved by the preceding word."""
    ADJECTIVE = 4
    ADVERB = 5
    NUMBER = 6
    DETERMINER = 7
    PREPOSITION = 8


_PART_OF_SPEECH_BY_TAG_PREFIX = {
    "NN": PartOfSpeech.NOUN,
    "VB": PartOfSpeech.VERB,
    "JJ": PartOfSpeech.ADJECTIVE,
    "RB": PartOfSpeech.ADVERB,
}


def _read_textblob_file(name: str) -> str:
    path = distribution("textblob").locate_file(f"textblob/en/{name}")
    return Path(str(path)).read_text("utf-8")


def _load_tags() -> dict[str, str]:
    """Return the most frequent Penn Treebank tag of each word. The keys are case-sensitive."""
    lines = map(str.strip, _read_textblob_file("en-lexicon.txt").split("\n"))
    entries = (line.split(" ") for line in lines if line and not line.startswith(";;;"))
    return {entry[0]: entry[1] for entry in entries}


_TAGS = _load_tags()


@cache_per_word
def get_part_of_speech(word: str) -> PartOfSpeech:
    """Return the most frequent part of speech of the lower-case `word`.

    The original case is not used, because titles capitalise every word.
    """
    if word == PERSON_MASK.lower():
        return PartOfSpeech.NOUN
    if word in DETERMINERS:
        return PartOfSpeech.DETERMINER
    if word in PREPOSITIONS:
        return PartOfSpeech.PREPOSITION
    tag = get_tag(word)
    if tag == "CD" or word[0].isdigit():
        return PartOfSpeech.NUMBER
    if word in _AUXILIARIES:
        return PartOfSpeech.OTHER
    if tag in ("VB", "VBP", "VBZ"):
        return PartOfSpeech.NOUN_OR_VERB
    return _PART_OF_SPEECH_BY_TAG_PREFIX.get(tag[:2], PartOfSpeech.OTHER)


def get_tag(word: str) -> str:
    """Return the Penn Treebank tag of `word`, from the lexicon or else from its suffix."""
    for form in (word, word.removesuffix("'s"), word.title()):
        if form in _TAGS:
            return _TAGS[form]
    if word.istitle():  # Possible after lower-casing: some Unicode capitals have no lower case.
        return "NNP"
    for pattern, tag in _UNKNOWN_WORD_TAGS:
        if pattern.search(word):
            return tag
    return "NN"


def is_common_word(word: str) -> bool:
    """Return whether the lexicon lists the lower-case `word`, and not as a proper noun."""
    return word in _TAGS and not _TAGS[word].startswith("NNP")


def is_proper_noun(capitalised_word: str) -> bool:
    """Return whether the lexicon lists `capitalised_word` as a singular proper noun."""
    return _TAGS.get(capitalised_word) == "NNP"


def is_singular_noun(word: str) -> bool:
    """Return whether `word` is alphabetic and the lexicon lists it as a singular common noun."""
    return word.isalpha() and _TAGS.get(word) == "NN"


@cache_per_word
def get_stem(noun: str) -> str:
    """Return the singular of `noun`, without a possessive suffix."""
    from textblob import Word  # Slow: it imports NLTK.

    noun = noun.removesuffix("'s").strip("<>")
    if get_tag(noun) not in ("NNS", "VBZ"):
        return noun
    # TextBlob maps "shoes" to "shoe" but also "cookies" to "cooky", so its result is validated.
    singular = str(Word(noun).singularize())
    return singular if singular in _TAGS else noun.removesuffix("s")


def get_plural(noun: str) -> str:
    """Return the plural of the singular `noun`."""
    from textblob import Word  # Slow: it imports NLTK.

    return str(Word(noun).pluralize())


def get_polarity(word: str) -> int:
    """Return the sentiment polarity of `word`, from -100 to 100, or 0 if it is not listed."""
    return _load_polarities().get(word, 0)


@cache
def _load_polarities() -> dict[str, int]:
    """Average each word's polarity over its senses, then over its tags, as TextBlob does."""
    senses: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in ElementTree.fromstring(_read_textblob_file("en-sentiment.xml")).iter("word"):
        senses[entry.attrib["form"]][entry.attrib["pos"]].append(float(entry.attrib["polarity"]))
    polarities, adverb_polarities = {}, {}
    for word, senses_by_tag in senses.items():
        means = {tag: sum(values) / len(values) for tag, values in senses_by_tag.items()}
        polarities[word] = sum(means.values()) / len(means)
        if "JJ" in means:
            adverb_polarities[_to_adverb(word)] = means["JJ"]
    return {word: round(100 * value) for word, value in (polarities | adverb_polarities).items()}


def _to_adverb(adjective: str) -> str:
    """Map "happy" to "happily" and "terrible" to "terribly"."""
    return re.sub("y$", "i", adjective).removesuffix("le") + "ly"
