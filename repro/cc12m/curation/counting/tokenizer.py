"""Tokenizes raw text in the style of CC3M's released captions, on Arrow arrays."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# The contents of RE2 character classes.
_INVISIBLE = r"\x{ad}\x{200b}-\x{200f}\x{feff}"
_WHITESPACE = r"\pZ\x00-\x1f\x7f-\x9f"

Offsets = NDArray[np.int32]
"""`[groups + 1]`. Group `i` of a flat array is `offsets[i] : offsets[i + 1]`."""


def tokenize(text: str) -> list[str]:
    """Return the tokens of `text`. "The dog's T-shirt." gives `the dog 's t - shirt .`."""
    words, _ = split_on_whitespace(pa.array([text]))
    tokens, _ = split_on_whitespace(insert_token_separators(words))
    result: list[str] = tokens.to_pylist()
    return result


def split_on_whitespace(texts: pa.Array) -> tuple[pa.Array, Offsets]:
    """Split at ASCII whitespace. Return the words of all `texts`, and each text's offsets."""
    word_lists = pc.ascii_split_whitespace(texts)
    words, offsets = word_lists.flatten(), word_lists.offsets.to_numpy()
    # Arrow returns an empty word for leading or trailing whitespace, and for an empty text.
    is_nonempty = pc.binary_length(words).to_numpy() > 0
    if is_nonempty.all():
        return words, offsets
    return words.filter(is_nonempty), compute_offsets(is_nonempty)[offsets]


def compute_offsets(sizes: NDArray[np.int32 | np.bool_]) -> Offsets:
    """Return the cumulative sum of `sizes`, with a leading 0."""
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, dtype=np.int32, out=offsets[1:])
    return offsets


def insert_token_separators(words: pa.Array) -> pa.Array:
    """Lower-case each of `words`, and insert spaces between its tokens."""
    words = pc.utf8_lower(words)
    # Regular expressions are slow, so each step runs only on the words that it can change.
    needs_splitting = pc.invert(pc.ascii_is_alnum(words))
    selected = words.filter(needs_splitting)
    substitutions, token_pattern = _build_patterns(selected)
    needs_substitution = pc.match_substring_regex(selected, f"['’{_INVISIBLE}{_WHITESPACE}]")
    substituted = selected.filter(needs_substitution)
    for pattern, replacement in substitutions:
        substituted = pc.replace_substring_regex(substituted, pattern, replacement)
    selected = pc.replace_with_mask(selected, needs_substitution, substituted)
    selected = pc.replace_substring_regex(selected, token_pattern, r"\0 ")
    selected = pc.replace_substring(selected, "<person>", "<PERSON>")
    selected = pc.replace_substring(selected, "’", "'")
    return pc.replace_with_mask(words, needs_splitting, selected)


def _build_patterns(texts: pa.Array) -> tuple[list[tuple[str, str]], str]:
    """Return the (pattern, replacement) pairs that normalize `texts`, and the token pattern.

    They reproduce CC3M's validation file: "t - shirt", "dog 's", "do not", "$19.95", "vs.".
    """
    letters, digits, marks = _collect_non_ascii_characters(texts)
    letter = f"[a-zQ{letters}]"  # "Q" is the temporary marker that `substitutions` inserts.
    word = f"[a-z0-9{letters}{digits}][a-z0-9{letters}{digits}{marks}]*"
    substitutions = [
        (f"[{_INVISIBLE}]", ""),
        (f"[{_WHITESPACE}]", " "),
        ("’", "'"),
        # RE2's \b is ASCII-only, so non-ASCII word characters are temporarily wrapped in "Q", which
        # cannot occur in lower-cased text.
        (f"[{letters}{digits}{marks}]", r"Q\0Q"),
        (r"\bcan't\b", "can not"),
        (r"\bwon't\b", "will not"),
        (rf"({letter})n't\b", r"\1 not"),
        (r"'(s|re|ve|ll|m|d)\b", r" ’\1"),  # A curly apostrophe now marks a contraction.
        ("Q", ""),
    ]
    token_patterns = (
        "<person>",
        "’[a-z]+",  # Contractions, such as 's and 're.
        rf"(?:{letter}\.){{2,}}|(?:mrs?|ms|dr|st|jr|vs|ft)\.",  # Abbreviations.
        rf"\$?[0-9]+(?:[.,][0-9]+)+(?:{word})?|\$[0-9](?:{word})?",  # Numbers and prices.
        rf"{word}(?:'{word})*",
        r"\.\.+|--+",  # Ellipses and dashes.
        f"[^ ][{marks}]*",  # Any other character, with its combining marks.
    )
    return substitutions, "|".join(token_patterns)


def _collect_non_ascii_characters(texts: pa.Array) -> list[str]:
    """Return the non-ASCII letters, digits and combining marks in `texts`, as three strings.

    They replace the full Unicode classes, which take RE2 40 ms to compile.
    """
    text = "".join(texts.filter(pc.invert(pc.string_is_ascii(texts))).to_pylist())
    text += "é²\u0301"  # One of each category, because a character class must not be empty.
    characters = [character for character in set(text) if not character.isascii()]
    return [
        "".join(char for char in characters if unicodedata.category(char).startswith(category))
        for category in "LNM"  # The Unicode categories Letter, Number and Mark.
    ]
