"""Corpus statistics: pair and token counts, caption lengths, frequent words and the long tail."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc12m.curation.counting.token_counter import TOKENS, WORDS, CountArray, TokenCounter
from cc12m.curation.counting.tokenizer import tokenize
from cc12m.curation.sources import describe_sources
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.pairs import PairFile, open_pairs
from cc12m.errors import DataError, UserError
from cc12m.features.prefetch import prefetch_map
from cc12m.progress import track_progress

TokenizationMode = Literal["auto", "always", "never"]

TOP_WORD_COUNT = 100  # As in the paper's word clouds.
# Our choice. Tokenization changes under 0.1% of CC3M's words, and most words of raw alt-text.
_MAX_CHANGED_FRACTION_IF_TOKENIZED = 0.005
# Our choices.
_LONG_TAIL_MIN_RATIO = 5
_LONG_TAIL_MIN_COUNT = 3
_MAX_UNREADABLE_EXAMPLES = 10
_BATCH_BYTES = 1 << 25
_MAX_THREADS = 4


class LengthSummary(NamedTuple):
    """Caption lengths in tokens. `std` is the population standard deviation."""

    mean: float
    std: float
    median: float
    max: int


class LongTailWord(NamedTuple):
    """A word, with its counts in the `has` and `lacks` corpora of `long_tail`."""

    word: str
    has: int
    lacks: int


@dataclass(frozen=True, eq=False)
class CorpusStatistics:
    """The result of `describe`.

    Attributes:
        counts: The columns `token` and `count`, sorted by descending count.
        lengths: A histogram: element `n` is the number of captions with `n` tokens.
        tokenized: True if `describe` tokenized the text, False if it only split at whitespace.
        unreadable: The number of rows that could not be read. They do not count as pairs.
        first_unreadable: The file, position and cause of the first ten of those rows.
        sources: The columns and the split that were read, as `describe_sources` returns them.
    """

    counts: pa.Table = field(repr=False)
    lengths: CountArray = field(repr=False)
    tokenized: bool
    unreadable: int
    first_unreadable: list[str]
    sources: list[dict[str, str]]

    @property
    def pairs(self) -> int:
        """The number of readable pairs, including those with an empty caption."""
        return int(self.lengths.sum())

    @property
    def tokens(self) -> int:
        """The total number of tokens."""
        return int(self.lengths @ np.arange(len(self.lengths)))

    @property
    def types(self) -> int:
        """The number of distinct tokens."""
        return len(self.counts)

    @property
    def length(self) -> LengthSummary:
        """The mean, standard deviation, median and maximum of the caption lengths."""
        mean = self.tokens / self.pairs
        variance = self.lengths @ (np.arange(len(self.lengths)) - mean) ** 2 / self.pairs
        middle_indices = [(self.pairs - 1) // 2, self.pairs // 2]
        median = np.searchsorted(self.lengths.cumsum(), middle_indices, side="right").mean()
        return LengthSummary(mean, float(variance**0.5), float(median), len(self.lengths) - 1)

    def count(self, token: str) -> int:
        """Return the number of occurrences of `token`."""
        return int(self.get_counts(pa.array([token]))[0])

    def get_counts(self, tokens: pa.Array) -> CountArray:
        """Return the number of occurrences of each of `tokens`."""
        row_indices = pc.index_in(tokens, self.counts["token"])
        counts: CountArray = self.counts["count"].take(row_indices).fill_null(0).to_numpy()
        return counts

    def get_top_tokens(self, limit: int = TOP_WORD_COUNT) -> dict[str, int]:
        """Return the `limit` most frequent tokens with their counts."""
        return _to_count_dict(self.counts[:limit])

    def get_top_words(self, limit: int = TOP_WORD_COUNT) -> dict[str, int]:
        """Return the `limit` most frequent words with their counts.

        Punctuation, numbers, single letters and wordcloud's English stop words are excluded.
        """
        words = _select_words(self.counts)
        is_stop_word = pc.is_in(words["token"], pa.array(_load_stop_words()))
        return _to_count_dict(words.filter(pc.invert(is_stop_word))[:limit])

    def as_dict(self) -> dict[str, Any]:
        """Return this corpus's entry in stats.json, without its name."""
        lengths = np.flatnonzero(self.lengths).tolist()
        return {
            "pairs": self.pairs,
            "empty_captions": int(self.lengths[0]),
            "unreadable": self.unreadable,
            "first_unreadable": self.first_unreadable,
            "sources": self.sources,
            "tokenized": self.tokenized,
            "tokens": self.tokens,
            "types": self.types,
            "length": self.length._asdict(),
            "length_counts": {str(length): int(self.lengths[length]) for length in lengths},
            "top_tokens": self.get_top_tokens(),
            "top_words": self.get_top_words(),
        }


def describe(
    corpus: Path | str | Sequence[PairFile],
    tokenizing: TokenizationMode = "auto",
    *,
    columns: ColumnNames = NO_COLUMNS,
) -> CorpusStatistics:
    """Compute the statistics of a corpus in one pass.

    Args:
        corpus: A file, directory, glob or brace range, or the result of `open_pairs`.
        tokenizing: `always` tokenizes the text in CC3M's style, and `never` only splits it at
            whitespace. `auto` tokenizes it unless it is already in that style.
        columns: The columns to read from a table. They are detected by default.

    Raises:
        UserError: `tokenizing` is invalid, or the corpus cannot be read or has no readable row.
    """
    if tokenizing not in ("auto", "always", "never"):
        raise UserError(f"`tokenizing` must be auto, always or never, got {tokenizing!r}.")
    files = open_pairs(corpus, columns=columns) if isinstance(corpus, Path | str) else corpus
    unreadable = _UnreadableRows()
    with track_progress(
        f"Counting {files[0].path.name}", sum(file.row_count for file in files)
    ) as advance:
        batches = _concatenate_small_arrays(_iter_captions(files, unreadable, advance))
        count_batch = partial(TokenCounter.from_captions, tokenize=tokenizing != "never")
        thread_count = min(pa.cpu_count(), _MAX_THREADS)
        counter = TokenCounter.merge(prefetch_map(count_batch, batches, thread_count))
        if not counter.length_histograms[WORDS].any():
            problem = "there are no rows"
            if unreadable.count:
                problem = f"no row can be read, starting with {unreadable.examples[0]}"
            raise DataError(files[0].path, problem, "Specify a corpus of image-text pairs")
        word_count = pc.sum(counter.counts[WORDS], min_count=0).as_py()
        is_raw_text = counter.changed_word_count > _MAX_CHANGED_FRACTION_IF_TOKENIZED * word_count
        tokenized = tokenizing == "always" or is_raw_text
        unit = TOKENS if tokenized else WORDS
        sort_keys = [("count", "descending"), ("token", "ascending")]
        counts = counter.aggregate_counts(unit).sort_by(sort_keys)
    return CorpusStatistics(
        counts,
        counter.length_histograms[unit],
        tokenized,
        unreadable.count,
        unreadable.examples,
        describe_sources(files),
    )


def long_tail(
    has: CorpusStatistics, lacks: CorpusStatistics, limit: int = TOP_WORD_COUNT
) -> list[LongTailWord]:
    """Return the words that are frequent in `has`, and absent or rare in `lacks`.

    A word must occur at least three times in `has`. Both its count and its relative frequency must
    be at least five times those in `lacks`, so a larger corpus has no advantage.

    Returns:
        At most `limit` words, by descending `count in has / (count in lacks + 1)`.
    """
    words = _select_words(has.counts.filter(pc.field("count") >= _LONG_TAIL_MIN_COUNT))
    has_counts, lacks_counts = words["count"].to_numpy(), lacks.get_counts(words["token"])
    size_ratio = max(1, has.tokens / max(lacks.tokens, 1))
    candidates = np.flatnonzero(has_counts >= lacks_counts * _LONG_TAIL_MIN_RATIO * size_ratio)
    ratios = has_counts[candidates] / (lacks_counts[candidates] + 1)
    top_indices = candidates[np.argsort(-ratios, kind="stable")[:limit]].tolist()
    tokens = words["token"]
    return [
        LongTailWord(tokens[index].as_py(), int(has_counts[index]), int(lacks_counts[index]))
        for index in top_indices
    ]


def to_token(word: str) -> str:
    """Return the token that `word` is counted as.

    Raises:
        UserError: `word` is not exactly one token.
    """
    tokens = tokenize(word)
    if len(tokens) != 1:
        raise UserError(f"{word!r} is not one token, but {tokens}. Pass each token separately.")
    return tokens[0]


def _load_stop_words() -> list[str]:
    """Return `wordcloud.STOPWORDS` from its data file, because importing it imports matplotlib."""
    path = distribution("wordcloud").locate_file("wordcloud/stopwords")
    return Path(str(path)).read_text("utf-8").split()


def _select_words(counts: pa.Table) -> pa.Table:
    """Return the rows of `counts` without punctuation, numbers and single letters."""
    return counts.filter(pc.match_substring_regex(counts["token"], r"^(?:\pL[\pL\pM']+|<PERSON>)$"))


def _to_count_dict(counts: pa.Table) -> dict[str, int]:
    return dict(zip(counts["token"].to_pylist(), counts["count"].to_pylist(), strict=True))


@dataclass
class _UnreadableRows:
    count: int = 0
    examples: list[str] = field(default_factory=list)


def _iter_captions(
    files: Sequence[PairFile], unreadable: _UnreadableRows, advance: Callable[[int], None]
) -> Iterator[pa.Array]:
    """Yield the captions of the readable rows, and record the other rows in `unreadable`."""
    for file in files:
        for batch in file.batches(extra_columns=False):
            advance(len(batch))
            bad_rows = batch.filter(batch["problem"].is_valid())
            unreadable.count += len(bad_rows)
            for row in bad_rows[: _MAX_UNREADABLE_EXAMPLES - len(unreadable.examples)].to_pylist():
                message = f"{file.path}, {row['place']}: {row['problem']}"
                printable = "".join(char if char.isprintable() else " " for char in message)
                unreadable.examples.append(printable)
            yield batch["caption"].filter(batch["problem"].is_null())


def _concatenate_small_arrays(arrays: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Yield batches of about `_BATCH_BYTES`. Each distinct word is processed once per batch."""
    buffered, buffered_bytes = [], 0
    for array in arrays:
        buffered.append(array)
        buffered_bytes += array.nbytes
        if buffered_bytes >= _BATCH_BYTES:
            yield pa.concat_arrays(buffered)
            buffered, buffered_bytes = [], 0
    if buffered:
        yield pa.concat_arrays(buffered)
