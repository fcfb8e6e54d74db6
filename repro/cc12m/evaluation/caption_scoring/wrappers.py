"""Finds a prefix or suffix that generation added to the predictions, such as an echoed prompt."""

import re
from collections import Counter
from collections.abc import Sequence

from cc12m.metrics import tokenize

# A token is a word, a line break, or one other character.
_TOKEN_PATTERN = re.compile(r"\w+|\n|[^\w\s]")
# Ordinary captions have these too, so they do not delimit a wrapper.
_SENTENCE_PUNCTUATION = frozenset(".,!'\"-。，、")
_SENTENCE_ENDS = frozenset(".!。")
# A wrapper is in at least this fraction of the distinct predictions.
_MIN_WRAPPED_FRACTION = 0.9
# Fewer distinct predictions than this can share a prefix by chance.
_MIN_DISTINCT_COUNT = 10
# Only about this many predictions are tokenised, so the time does not grow with the file.
_SAMPLE_SIZE = 200


class WrapperFinder:
    """Finds text that nearly every prediction starts or ends with, and that no reference contains.

    Args:
        references: All reference captions.
    """

    def __init__(self, references: Sequence[str]) -> None:
        self._references = references

    def find_wrappers(self, predictions: Sequence[str]) -> list[str]:
        """Return the prefix and the suffix of `predictions` that are wrappers, if any."""
        distinct = list(dict.fromkeys(map(str.strip, predictions)))
        if len(distinct) < _MIN_DISTINCT_COUNT:
            return []
        sample = distinct[:: max(1, len(distinct) // _SAMPLE_SIZE)]
        token_lists = [list(_TOKEN_PATTERN.finditer(caption)) for caption in sample]
        wrappers = []
        if prefix := self._trim_affix(_find_common_prefix(token_lists), is_prefix=True):
            wrappers.append(prefix[-1].string[: prefix[-1].end()].strip())
        reversed_lists = [tokens[::-1] for tokens in token_lists]
        if suffix := self._trim_affix(_find_common_prefix(reversed_lists), is_prefix=False):
            wrappers.append(suffix[-1].string[suffix[-1].start() :].strip())
        # Punctuation that the PTB tokenizer removes does not affect a score.
        return [
            wrapper
            for wrapper, ptb_tokens in zip(wrappers, tokenize(wrappers), strict=True)
            if ptb_tokens and not self._occurs_in_references(wrapper)
        ]

    def _trim_affix(self, tokens: list[re.Match[str]], is_prefix: bool) -> list[re.Match[str]]:
        """Remove the innermost tokens that may belong to the caption, such as a leading `a`.

        A wrapper ends at markup, at a line break, or at a word that no reference has. A prefix
        also ends at the end of a sentence.
        """
        for index in reversed(range(len(tokens))):
            text = tokens[index][0]
            if is_prefix and text in _SENTENCE_ENDS:
                return tokens[: index + 1]
            if text in _SENTENCE_PUNCTUATION:
                continue
            if not text.isalnum() or not self._occurs_in_references(text):
                return tokens[: index + 1]
        return []

    def _occurs_in_references(self, text: str) -> bool:
        lower_text = text.lower()
        return any(lower_text in reference.lower() for reference in self._references)


def _find_common_prefix(token_lists: list[list[re.Match[str]]]) -> list[re.Match[str]]:
    """Return the longest prefix that nearly all `token_lists` share, taken from one of them."""
    min_count = _MIN_WRAPPED_FRACTION * len(token_lists)
    length = 0
    while True:
        longer_lists = [tokens for tokens in token_lists if len(tokens) > length]
        counts = Counter(tokens[length][0] for tokens in longer_lists)
        if max(counts.values(), default=0) < min_count:
            return token_lists[0][:length]
        ((next_token, _),) = counts.most_common(1)
        token_lists = [tokens for tokens in longer_lists if tokens[length][0] == next_token]
        length += 1
