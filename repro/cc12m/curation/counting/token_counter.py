"""Counts whitespace-separated words and CC3M-style tokens in one pass over a corpus.

Both are counted because only the totals show whether the corpus was already tokenized.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cc12m.curation.counting.tokenizer import (
    Offsets,
    compute_offsets,
    insert_token_separators,
    split_on_whitespace,
)

WORDS, TOKENS = "words", "tokens"
_UNITS = (WORDS, TOKENS)
_MIN_COMPACTION_ROWS = 1 << 20

CountArray = NDArray[np.int64]


@dataclass
class TokenCounter:
    """Holds the frequencies and caption lengths of a set of captions, in `WORDS` and `TOKENS`.

    Attributes:
        counts: The columns `text`, `words` and `tokens`: how often the text occurs as a word and
            as a token. A text may have several rows.
        length_histograms: For each unit, element `n` is the number of captions of length `n`.
        changed_word_count: The number of word occurrences that tokenization changed.
    """

    counts: pa.Table
    length_histograms: dict[str, CountArray]
    changed_word_count: int = 0

    @classmethod
    def from_captions(cls, captions: pa.Array, tokenize: bool = True) -> Self:
        """Count the words and tokens of `captions`.

        Args:
            captions: An array of type `pa.string()`, without nulls.
            tokenize: If False, each word counts as one token.
        """
        # A token never spans whitespace, so each distinct segment is tokenized only once.
        segments, first_segment_indices = _split_after_spaces(captions)
        encoded = segments.dictionary_encode()

        def compute_length_histogram(offsets: Offsets) -> CountArray:
            """Count the captions of each length. `offsets` has one group per distinct segment."""
            segment_lengths = pa.array(np.diff(offsets)).take(encoded.indices).to_numpy()
            lengths = np.add.reduceat(segment_lengths, first_segment_indices, dtype=np.int32)
            return np.bincount(lengths)

        words, word_offsets = split_on_whitespace(pc.ascii_rtrim(encoded.dictionary, " "))
        word_counts = np.bincount(encoded.indices.to_numpy()).repeat(np.diff(word_offsets))
        word_histogram = compute_length_histogram(word_offsets)
        if not tokenize:
            table = _build_table(words, word_counts, word_counts)
            return cls(table, dict.fromkeys(_UNITS, word_histogram))

        # Only the words that tokenization changes are split. Each other word is one token.
        separated = pc.ascii_trim(insert_token_separators(words), " ")
        is_changed = pc.not_equal(separated, words).to_numpy(zero_copy_only=False)
        tokens, token_offsets = split_on_whitespace(separated.filter(is_changed))
        tokens_per_word = np.ones(len(words), np.int32)
        tokens_per_word[is_changed] = np.diff(token_offsets)
        token_counts = word_counts[is_changed].repeat(tokens_per_word[is_changed])
        token_histogram = compute_length_histogram(compute_offsets(tokens_per_word)[word_offsets])
        tables = [
            _build_table(words, word_counts, np.where(is_changed, 0, word_counts)),
            _build_table(tokens, np.zeros_like(token_counts), token_counts),
        ]
        return cls(
            counts=pa.concat_tables(tables),
            length_histograms={WORDS: word_histogram, TOKENS: token_histogram},
            changed_word_count=int(word_counts[is_changed].sum()),
        )

    @classmethod
    def merge(cls, counters: Iterable[Self]) -> Self:
        """Return the sum of `counters`, which are consumed one at a time."""
        total = cls.from_captions(pa.array([], pa.string()), tokenize=False)
        compacted_row_count = 0
        for counter in counters:
            total.counts = pa.concat_tables([total.counts, counter.counts])
            for unit in _UNITS:
                total.length_histograms[unit] = _add_histograms(
                    total.length_histograms[unit], counter.length_histograms[unit]
                )
            total.changed_word_count += counter.changed_word_count
            # Compacting whenever the table has doubled keeps both time and memory linear.
            if len(total.counts) > 2 * max(compacted_row_count, _MIN_COMPACTION_ROWS):
                total.counts = _sum_by_text(total.counts, _UNITS)
                compacted_row_count = len(total.counts)
        return total

    def aggregate_counts(self, unit: str) -> pa.Table:
        """Return the columns `token` and `count`, with one row per distinct text of `unit`."""
        nonzero = self.counts.select(["text", unit]).filter(pc.greater(self.counts[unit], 0))
        return _sum_by_text(nonzero, [unit]).rename_columns(["token", "count"])


def _split_after_spaces(captions: pa.Array) -> tuple[pa.Array, NDArray[np.intp]]:
    """Return segments that each end in a space, and the index of each caption's first segment.

    The segments are new offsets into one buffer. Arrow's split copies each word, and takes three
    times as long.
    """
    texts = pc.binary_join_element_wise(captions, "", " ")  # Appends a space to each caption.
    _, offset_buffer, data_buffer = texts.buffers()
    caption_offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1)
    byte_count = int(caption_offsets[-1])
    is_boundary = np.ones(byte_count + 1, np.bool_)
    np.equal(np.frombuffer(data_buffer, np.uint8, byte_count), ord(" "), out=is_boundary[1:])
    segment_offsets = np.flatnonzero(is_boundary).astype(np.int32)
    buffers = [None, pa.py_buffer(segment_offsets), data_buffer]
    segments = pa.Array.from_buffers(pa.string(), len(segment_offsets) - 1, buffers)
    return segments, segment_offsets.searchsorted(caption_offsets[:-1])


def _build_table(texts: pa.Array, word_counts: CountArray, token_counts: CountArray) -> pa.Table:
    return pa.table({"text": texts, WORDS: word_counts, TOKENS: token_counts})


def _sum_by_text(counts: pa.Table, units: Sequence[str]) -> pa.Table:
    sums = counts.group_by("text", use_threads=False).aggregate([(unit, "sum") for unit in units])
    return pa.table({"text": sums["text"], **{unit: sums[f"{unit}_sum"] for unit in units}})


def _add_histograms(first: CountArray, second: CountArray) -> CountArray:
    size = max(len(first), len(second))
    return np.pad(first, (0, size - len(first))) + np.pad(second, (0, size - len(second)))
