"""Compares the statistics of several corpora, as JSON, tables and plots."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cc12m.curation.sources import format_sources
from cc12m.curation.statistics import CorpusStatistics, LongTailWord, long_tail
from cc12m.errors import DataError
from cc12m.files import read_json, read_text, write_json, write_text
from cc12m.output_directory import Output
from cc12m.results.blocks import Block, Heading, ImageBlock, TableBlock
from cc12m.results.render import render_markdown

_MAX_TABLE_ROWS = 20
_TITLE = "Corpus statistics"
_JSON_FILE = "stats.json"
_REPORT_FILE = "stats.md"
_WORD_CLOUDS_FILE = "word_clouds.png"
_LENGTHS_FILE = "lengths.png"


@dataclass(frozen=True)
class Comparison:
    """A report on one or more corpora.

    Attributes:
        corpora: The statistics by corpus name. Each later corpus is compared with the first.
        tokens: Tokens whose counts are reported for every corpus.
    """

    corpora: Mapping[str, CorpusStatistics]
    tokens: Sequence[str] = ()

    @cached_property
    def long_tails(self) -> dict[tuple[str, str], list[LongTailWord]]:
        """The result of `long_tail` in both directions, by the names of `has` and `lacks`."""
        first, *others = self.corpora
        return {
            (has, lacks): long_tail(self.corpora[has], self.corpora[lacks])
            for other in others
            for has, lacks in ((other, first), (first, other))
        }

    def as_dict(self) -> dict[str, Any]:
        """Return the content of stats.json."""
        corpora = self.corpora.items()
        return {
            "corpora": [{"name": name, **corpus.as_dict()} for name, corpus in corpora],
            "long_tail": [
                {"has": has, "lacks": lacks, "words": [entry._asdict() for entry in entries]}
                for (has, lacks), entries in self.long_tails.items()
            ],
            "words": {
                token: {name: corpus.count(token) for name, corpus in corpora}
                for token in self.tokens
            },
        }

    def iter_report_blocks(self) -> Iterator[Block]:
        """Yield the tables of the summary, the frequent words, the long tails and `tokens`."""
        names, corpora = list(self.corpora), self.corpora.values()
        numeric_columns = range(1, len(names) + 1)
        summaries = list(map(_format_summary, corpora))
        rows = [[label, *(summary[label] for summary in summaries)] for label in summaries[0]]
        yield TableBlock(["", *names], rows, numeric_columns)

        yield Heading("Most frequent words, without stop words")
        top_words = [corpus.get_top_words(_MAX_TABLE_ROWS) for corpus in corpora]
        columns = [[f"{word} ({count:,})" for word, count in top.items()] for top in top_words]
        yield TableBlock(names, list(itertools.zip_longest(*columns, fillvalue="")), range(0))

        for (has, lacks), entries in self.long_tails.items():
            yield Heading(f"Words that {has} has and {lacks} lacks")
            rows = [
                [entry.word, f"{entry.lacks:,}", f"{entry.has:,}"]
                for entry in entries[:_MAX_TABLE_ROWS]
            ]
            yield TableBlock(["Word", lacks, has], rows, range(1, 3)) if rows else "None."

        if self.tokens:
            yield Heading("Requested words")
            rows = [
                [token, *(f"{corpus.count(token):,}" for corpus in corpora)]
                for token in self.tokens
            ]
            yield TableBlock(["Word", *names], rows, numeric_columns)

    def write(self, output_directory: Path) -> None:
        """Write stats.md, stats.json, word_clouds.png and lengths.png to `output_directory`.

        Raises:
            DataError: One of those files exists, and an earlier call did not write it.
        """
        from cc12m.curation.statistics_plots import draw_length_histograms, draw_word_clouds

        blocks = [
            Heading(_TITLE, level=1),
            *self.iter_report_blocks(),
            Heading("Plots"),
            ImageBlock("Word clouds", _WORD_CLOUDS_FILE),
            ImageBlock("Caption lengths", _LENGTHS_FILE),
        ]
        with open_statistics_output(output_directory).stage() as staging_directory:
            draw_word_clouds(staging_directory / _WORD_CLOUDS_FILE, self.corpora)
            draw_length_histograms(staging_directory / _LENGTHS_FILE, self.corpora)
            write_text(staging_directory / _REPORT_FILE, render_markdown(blocks))
            write_json(staging_directory / _JSON_FILE, self.as_dict(), indent=2)


def open_statistics_output(directory: Path) -> Output:
    """Return the `Output` for the files that `Comparison.write` creates in `directory`."""
    other_files = [_REPORT_FILE, _WORD_CLOUDS_FILE, _LENGTHS_FILE]

    def list_legacy_files() -> list[str]:
        try:
            keys = read_json(directory / _JSON_FILE, dict[str, Any], "").keys()
            has_title = read_text(directory / _REPORT_FILE, "").startswith(f"# {_TITLE}")
        except DataError:
            return []
        if has_title and keys == {"corpora", "long_tail", "words"}:
            return [_JSON_FILE, *other_files]
        return []

    return Output(
        directory,
        "stats",
        marker=_JSON_FILE,
        patterns=other_files,
        list_legacy_files=list_legacy_files,
    )


def _format_summary(corpus: CorpusStatistics) -> dict[str, str]:
    """Return one column of the summary table, by row label."""
    length = corpus.length
    return {
        "Columns read": format_sources(corpus.sources),
        "Pairs": f"{corpus.pairs:,}",
        "Pairs with an empty caption": f"{corpus.lengths[0]:,}",
        "Unreadable rows (excluded)": f"{corpus.unreadable:,}",
        "Tokenization": "CC3M style" if corpus.tokenized else "whitespace only",
        "Tokens": f"{corpus.tokens:,}",
        "Token types": f"{corpus.types:,}",
        "Tokens per type": f"{corpus.tokens / max(corpus.types, 1):,.1f}",
        "Length": f"{length.mean:.1f} ± {length.std:.1f}",
        "Median length": f"{length.median:g}",
        "Maximum length": f"{length.max:,}",
    }
