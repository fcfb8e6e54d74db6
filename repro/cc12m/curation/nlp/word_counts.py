"""Word counts in a reference corpus, for the `rare_word` rule."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import wordfreq

from cc12m.errors import DataError
from cc12m.files import read_text

# Our choice: about the size of English Wikipedia. The lowest frequency that wordfreq lists, 1e-8,
# then corresponds to a count of 20.
_REFERENCE_CORPUS_WORDS = 2e9
_COLUMN_DETECTION_ROWS = 100
_LETTER_RUN = re.compile(r"[^\W\d_]+")
_COUNT = re.compile(r"(\d{1,19})(?:\.0)?")
_FORMAT_HINT = "Provide a file with a word and its count on each line"


def split_letter_runs(word: str) -> list[str]:
    """Return the normalized, case-folded runs of letters in `word`: "8GB" gives `["gb"]`."""
    return _LETTER_RUN.findall(unicodedata.normalize("NFKC", word).casefold())


@cache
def load_reference_counts() -> dict[str, float]:
    """Return wordfreq's English frequencies, scaled to counts in two billion words."""
    frequencies = wordfreq.get_frequency_dict("en", wordlist="large")
    return {word: frequency * _REFERENCE_CORPUS_WORDS for word, frequency in frequencies.items()}


def read_word_counts(path: Path) -> Counter[str]:
    """Read a delimited file of words and counts, and return the count of each run of letters.

    The count may be the first column, as in the output of `uniq -c`. Titles and a header are
    skipped.

    Raises:
        DataError: The file is unreadable, has no counts, or has a word without an integer count.
    """
    counts: Counter[str] = Counter()
    rows = _iter_rows(path)
    first_rows = list(itertools.islice(rows, _COLUMN_DETECTION_ROWS))
    count_column = _detect_count_column([cells for _, cells in first_rows])
    word_column = 1 - count_column
    header_seen = False
    for line_number, cells in itertools.chain(first_rows, rows):
        if len(cells) > 1 and (count := _COUNT.fullmatch(cells[count_column])):
            for run in split_letter_runs(cells[word_column]):
                counts[run] += int(count[1])
        elif (counts or header_seen) and split_letter_runs("".join(cells)):
            problem = "the word has no integer count"
            raise DataError(path, problem, _FORMAT_HINT, f"line {line_number}")
        elif len(cells) > 1:
            header_seen = True
    if not counts:
        raise DataError(path, "found no counts", _FORMAT_HINT)
    return counts


def _detect_count_column(rows: list[list[str]]) -> int:
    """Return the index of the count column, 0 or 1.

    Numbers in column 0 are not counts if they increase, like ranks or ids. Rows with a third cell
    are ignored, because their first cell may be an id too.
    """
    pairs = [cells for cells in rows if len(cells) == 2]
    first, second = (
        [int(match[1]) for cells in pairs if (match := _COUNT.fullmatch(cells[column]))]
        for column in (0, 1)
    )
    is_increasing = first == sorted(first) and 2 * len(set(first)) > len(first)
    return 0 if len(first) > len(second) and not is_increasing else 1


def _iter_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the non-empty cells of each row."""
    lines = read_text(path.expanduser(), _FORMAT_HINT).split("\n")
    delimiter = max("\t,;| ", key=lambda candidate: sum(candidate in line for line in lines))
    reader = csv.reader(
        (f"{line}\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if delimiter in ",;" else csv.QUOTE_NONE,
    )
    try:
        for row in reader:
            yield reader.line_num, [cell.strip(' "') for cell in row if cell.strip(' "')]
    except csv.Error as error:
        raise DataError(path, str(error), _FORMAT_HINT, f"line {reader.line_num}") from error
