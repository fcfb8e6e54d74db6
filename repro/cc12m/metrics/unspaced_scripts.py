"""Detect and tokenise scripts that are written without spaces between words.

The PTB tokenizer reads a whole clause of such text as one word, so unrelated captions get the same
score as correct ones.
"""

import re
from collections.abc import Sequence
from itertools import filterfalse, islice
from typing import Literal, get_args

from cc12m.errors import UserError
from cc12m.metrics import _scorer
from cc12m.metrics.messages import emit_scoring_warning

TokenizerName = Literal["ptb", "char"]

_UNSPACED_RANGES = (
    "\u0e00-\u0fff"  # Thai, Lao and Tibetan
    "\u1000-\u109f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf"  # Tai Le, New Tai Lue and Tai Tham
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese and Javanese
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\uff66-\uff9f"  # Iteration marks, kana and Bopomofo
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\ua000-\ua48f"  # Yi
)
_UNSPACED_CHARACTER_PATTERN = re.compile(f"([{_UNSPACED_RANGES}])")

# After word segmentation, a Chinese or Japanese word averages about two letters, and a Thai word
# about three. A higher mean than this indicates clauses.
_MAX_MEAN_LETTERS_PER_WORD = 5
# A few captions in another script are common in web data, and hardly change a corpus score.
_MAX_IGNORED_FRACTION = 0.01


def validate_tokenizer(tokenizer: TokenizerName | None) -> None:
    """Raise a `UserError` unless `tokenizer` is None or a known name."""
    if tokenizer is not None and tokenizer not in get_args(TokenizerName):
        raise UserError(f"tokenizer must be 'ptb' or 'char', got {tokenizer!r}.")


def tokenize_characters(captions: Sequence[str], thread_count: int) -> list[str]:
    """Make each character of an unspaced script one token, and apply PTB to the other text.

    Returns:
        The tokens of each caption, joined by spaces.
    """
    # Each list alternates between other text and one unspaced character. The characters bypass the
    # PTB tokenizer, which deletes Khmer, Myanmar and Tibetan vowel signs, and rare Han characters.
    split_captions = [_UNSPACED_CHARACTER_PATTERN.split(caption) for caption in captions]
    other_texts = [text for segments in split_captions for text in segments[::2]]
    other_tokens = iter(
        _scorer.TokenizedCaptions(other_texts, tokenized=False, thread_count=thread_count).tolist()
    )
    for segments in split_captions:
        segments[::2] = islice(other_tokens, len(segments[::2]))
    return [" ".join(filter(None, segments)) for segments in split_captions]


def check_word_segmentation(captions: Sequence[str], name: str, *, is_strict: bool) -> None:
    """Check that `captions` have spaces between their words.

    Args:
        captions: Captions that will not be split into characters.
        name: What the captions are, such as `references`, for the message.
        is_strict: Whether a failed check can be an error, instead of only a warning.

    Raises:
        UserError: If `is_strict` is set and more than half of the captions lack the spaces.

    Warns:
        ScoringWarning: In any other case where more than 1% of the captions lack the spaces.
    """
    unsegmented = _find_unsegmented(captions)
    if len(unsegmented) <= _MAX_IGNORED_FRACTION * len(captions):
        return
    message = (
        f"{len(unsegmented):,} of {len(captions):,} {name} have no spaces between words, such as "
        f"{unsegmented[0][:40]!r}, so a whole clause would count as one word. To score by "
        'character, pass --tokenizer char, or tokenizer="char" to Scorer, COCOEvalCap or tokenize.'
    )
    if is_strict and 2 * len(unsegmented) > len(captions):
        raise UserError(message)
    emit_scoring_warning(message)


def _find_unsegmented(captions: Sequence[str]) -> list[str]:
    """Return the captions that are mainly in an unspaced script, unless they are split into words.

    That is decided for all of them together, because one caption may consist of long words.
    """
    script_captions = []
    letter_count = word_count = single_word_count = 0
    for caption in filterfalse(str.isascii, captions):
        words = caption.split()
        script_words = list(filter(_UNSPACED_CHARACTER_PATTERN.search, words))
        script_letters = list(filter(str.isalpha, _UNSPACED_CHARACTER_PATTERN.findall(caption)))
        other_word_count = len(words) - len(script_words)
        if len(script_letters) > max(1, other_word_count):
            script_captions.append(caption)
            letter_count += len(script_letters)
            word_count += len(script_words)
            if len(script_words) == 1:
                single_word_count += 1
    has_long_words = letter_count > _MAX_MEAN_LETTERS_PER_WORD * word_count
    if has_long_words or 2 * single_word_count > len(script_captions):
        return script_captions
    return []
