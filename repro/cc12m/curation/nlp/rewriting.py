"""The `Entity` type, and basic rewrites of one caption: markup removal, masking and clean-up."""

import html
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cc12m.curation.nlp.lexicon import PERSON_MASK

EntityKind = Literal["person", "organisation", "place", "other"]


class Entity(NamedTuple):
    """The named entity at `caption[start:end]`."""

    start: int
    end: int
    kind: EntityKind


_HTML_TAG = re.compile(
    r"</?(?:a|abbr|b|big|blockquote|br|center|cite|code|div|em|font|h\d|hr|i|img|li|mark|ol|p|q"
    r"|small|span|strong|su[bp]|u|ul)\b[^<>]*>",
    re.IGNORECASE,
)
# The length is bounded because html.unescape raises on a number with thousands of digits.
_HTML_CHARACTER_REFERENCE = re.compile(r"&#?\w{1,32};")
_QUOTED_CSV_CELL = re.compile(r'"([^"]*(?:""[^"]*)+)"')


def strip_markup(caption: str) -> str:
    """Remove HTML and leftover CSV quoting from `caption`, and collapse its whitespace."""
    if cell := _QUOTED_CSV_CELL.fullmatch(caption):
        caption = cell[1].replace('""', '"')
    for _ in range(2):  # Web pages often escape text twice.
        caption = _HTML_CHARACTER_REFERENCE.sub(lambda match: html.unescape(match[0]), caption)
    return " ".join(_HTML_TAG.sub(" ", caption).replace("\0", " ").split())


def mask_person_names(caption: str, entities: Sequence[Entity]) -> str:
    """Replace each person in `entities`, which are sorted by offset, with `<PERSON>`."""
    for start, end, kind in reversed(entities):
        if kind == "person" and end - start > 1:  # One letter, as in "(front L)", is not a name.
            caption = caption[:start] + PERSON_MASK + caption[end:]
    return caption


_CLEANUP_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\s+", " "),
        (r"\([^\w()]*\)|\[\W?\]|\" ?\"|“ ?”", " "),  # Empty brackets and quotes.
        (r"(?<= )-(?=\w)", ""),  # A hyphen at the start of a word.
        (r" +(?=[,.;:!?)](?!\w)|['’]s\b)", ""),  # Spaces before punctuation or "'s".
        (r"(?:[,;:]| [-–—|])+(?=[,.;:!?]|$)", ""),  # Separators that separate nothing.
        (r"^[\s,.;:|–—-]+|[\s,;:|–—-]+$", ""),  # Leading and trailing separators.
        (r"(?<!\.)\.\.(?!\.)", "."),
        (r" +", " "),
        (r"(?<=\() | -(?= - )", ""),  # A space after "(", and a repeated dash.
        (r"\b([Aa]) (?=[aeio])(?!eu|one\b)", r"\1n "),  # "a" before a vowel.
        (r"\b([Aa])n (?=[b-df-gj-np-tv-z][a-z])", r"\1 "),  # "an" before a consonant.
    ]
]


def clean_up_caption(caption: str) -> str:
    """Fix the spaces, punctuation and articles of a caption from which phrases were removed."""
    for pattern, replacement in _CLEANUP_SUBSTITUTIONS:
        caption = pattern.sub(replacement, caption)
    return caption
