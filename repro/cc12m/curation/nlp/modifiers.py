"""Removes dates, durations, numbers and units, which an image does not show, as CC3M does."""

import re

from cc12m.curation.nlp.lexicon import PREPOSITION_PATTERN
from cc12m.curation.nlp.rewriting import clean_up_caption

_MONTH = (
    r"(?:(?:January|February|March|April|May|June|July|August|September|October|November|"
    r"December)\b"
    r"|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?)"
)
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?\b(?![.,]\d{3}\b)"  # Not the start of 1,000.
_YEAR = r"(?:1[5-9]|20)\d\d(?:'?s)?\b"
_TIME_PREPOSITION = (
    r"(?:[Oo]n|[Ii]n|[Aa]t|of|from|since|until|during|for|before|after|by|circa) (?:the )?"
)
_NUMBER_WORD = (
    r"(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|"
    r"eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion)\b"
)
_NUMERAL = r"[$£€#]?\d+(?:[.,:/-]\d+)*"
_NUMBER = rf"(?:{_NUMERAL}(?:st|nd|rd|th)?(?: ?[x×] ?{_NUMERAL})*|(?i:{_NUMBER_WORD}))"
_TIME_UNIT = r"(?:second|minute|hour|day|week|month|year|decade)s?\b"
_UNIT = (
    rf"(?:(?:[cmk]?m|[km]?g|ml|l|oz|lbs?|ft|sq|mph|[kmgt]b|k|inch(?:es)?|foot|feet|percent|"
    rf"(?:met(?:er|re)|mile|yard|acre|pound|ounce|gram|lit(?:er|re)|gallon|ton)s?|{_TIME_UNIT})\b"
    r"(?:[ -](?:old|long|tall|high|wide)\b)?|[%\"”])"
)
_DATE = (
    rf"(?:{_WEEKDAY},? )?(?:{_MONTH} {_DAY}(?:,? {_YEAR})?|{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?"
    rf"|{_MONTH},? {_YEAR}|\d+[/.-]\d+[/.-]\d+)"
)
_AT_PHRASE_END = rf"(?=$|[^\w ]| [^\w]| (?:{PREPOSITION_PATTERN}|and|when)\b)"
_MODIFIERS = [
    rf"(?:{_TIME_PREPOSITION})?{_DATE}",
    rf"{_TIME_PREPOSITION}(?:{_WEEKDAY}|{_MONTH}|{_YEAR}|[\d:]+ ?[ap]\.?m\b){_AT_PHRASE_END}",
    rf"(?:for|after|in|over|within) (?:{_NUMBER}|an?|one) {_TIME_UNIT}{_AT_PHRASE_END}",
    rf"(?:{_NUMBER}|an?|one) {_TIME_UNIT} ago\b",
    r"#\d+\b",
    rf"(?<=\(){_YEAR}(?: ?[-–] ?{_YEAR})?(?=\))",
    # A number before a noun, with its unit or hyphenated suffix: "12 inch", "8-year-old".
    rf"(?<![.,:/-]){_NUMBER}(?:[ -]?(?i:{_UNIT})|-[a-z-]+|(?! (?i:{_UNIT})))"
    rf"(?!{_AT_PHRASE_END})(?= )",
]
_ANY_MODIFIER = re.compile(rf"(?<!\w)(?:{'|'.join(_MODIFIERS)})")
MODIFIER_PREFILTER = rf"\pN|\b(?:{_MONTH}|{_WEEKDAY}|(?i:{_NUMBER_WORD})|(?:an?|one) {_TIME_UNIT})"
"""An RE2 pattern that matches every caption that `drop_modifiers` can change."""


def drop_modifiers(caption: str) -> str:
    """Remove dates, durations, and the numbers and units that modify a noun, from `caption`."""
    shortened = _ANY_MODIFIER.sub("", caption)
    return caption if shortened == caption else clean_up_caption(shortened)
