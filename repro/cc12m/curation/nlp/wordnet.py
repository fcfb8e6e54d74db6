"""Looks up English nouns in WordNet 3.0, which has rarer words than the part-of-speech lexicon."""

from enum import StrEnum
from functools import cache
from pathlib import Path

_TABLE_PATH = Path(__file__).with_name("wordnet_nouns.tsv")


class Sense(StrEnum):
    """A coarse class of a noun's meaning."""

    ORGANISM = "organism"
    """A kind of animal or plant: "Dalmatian", "Canis lupus"."""
    PRODUCT = "product"
    """A kind of object or food that is written with a capital: "Frisbee", "Camembert"."""
    COMMON = "common"
    """Any other common noun: "tutu"."""
    PERSON = "person"
    """One real or fictional person: "Desmond Tutu"."""
    PROPER = "proper"
    """Any other name: "NASA", "Lisbon", "Italian"."""


def get_senses(noun: str) -> frozenset[Sense]:
    """Return the senses of `noun`, a word or phrase in any case. They are empty if it is unlisted.

    An unlisted noun that ends in "s" is looked up as a plural.
    """
    noun = noun.lower()
    table = _load_table()
    for form in (noun, noun.removesuffix("s"), noun.removesuffix("es")):
        if form in table:
            return frozenset(map(Sense, table[form].split("\t")))
    return frozenset()


def is_name_part(word: str) -> bool:
    """Return whether `word`, in any case, occurs in the name of a person in WordNet."""
    return word.lower() in _load_name_parts()


@cache
def _load_table() -> dict[str, str]:
    """Return the tab-separated senses of each lower-case noun."""
    lines = _TABLE_PATH.read_text("utf-8").splitlines()
    return dict(line.split("\t", 1) for line in lines if not line.startswith("#"))


@cache
def _load_name_parts() -> frozenset[str]:
    names = (noun for noun, senses in _load_table().items() if Sense.PERSON in senses)
    return frozenset(word for name in names for word in name.split())
