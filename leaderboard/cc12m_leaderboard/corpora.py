"""Builds the sections of corpora.html from the output of `cc12m curate` and `cc12m stats`."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from cc12m.curation.funnel import Funnel
from cc12m.curation.funnel_chart import draw_funnel_chart
from cc12m.errors import DataError
from cc12m.files import read_json
from cc12m.results.blocks import Block, ImageBlock, TableBlock

_MAX_LONG_TAIL_WORDS = 20
_PLOT_ALT_TEXTS = {"word_clouds.png": "Word clouds", "lengths.png": "Caption lengths"}


class _LengthSummary(BaseModel):
    mean: float
    std: float


class _CorpusSummary(BaseModel):
    name: str
    pairs: int
    tokens: int
    types: int
    length: _LengthSummary


class _WordCounts(BaseModel):
    word: str
    has: int
    lacks: int


class _LongTail(BaseModel):
    has: str
    lacks: str
    words: list[_WordCounts]


class _StatisticsFile(BaseModel):
    """The fields of stats.json that the site shows."""

    corpora: list[_CorpusSummary]
    long_tail: list[_LongTail]


@dataclass(frozen=True)
class CorpusSection:
    """One section of corpora.html."""

    title: str
    blocks: Sequence[Block]
    collapsed_blocks: Sequence[Block] = ()
    """Shown in a `<details>` element that is initially closed."""


def build_funnel_section(path: Path, site_directory: Path, file_stem: str) -> CorpusSection:
    """Build the section for the funnel.json at `path`, titled with the name of its directory.

    Writes the funnel's chart to `site_directory` as `{file_stem}.svg`.

    Raises:
        DataError: If the file is invalid or has a newer format version.
    """
    funnel = read_json(path, Funnel, "Pass a funnel.json written by cc12m curate")
    if funnel.format_version > Funnel.model_fields["format_version"].default:
        problem = f"format version {funnel.format_version} is not supported"
        raise DataError(path, problem, "Upgrade cc12m")
    chart = ImageBlock("Pairs remaining after each rule", f"{file_stem}.svg")
    draw_funnel_chart(funnel, site_directory / chart.path)
    blocks = list(funnel.iter_report_blocks())
    paragraphs = [block for block in blocks if isinstance(block, str)]
    tables = [block for block in blocks if isinstance(block, TableBlock)]
    return CorpusSection(path.absolute().parent.name, [*paragraphs, chart], tables)


def build_statistics_section(path: Path, site_directory: Path, file_stem: str) -> CorpusSection:
    """Build the section for the stats.json at `path`.

    Copies the plots in that file's directory to `site_directory`, prefixed with `file_stem`.

    Raises:
        DataError: If the file is invalid.
    """
    statistics = read_json(path, _StatisticsFile, "Pass a stats.json written by cc12m stats")
    corpora = statistics.corpora
    rows = [
        [
            corpus.name,
            f"{corpus.pairs:,}",
            f"{corpus.tokens:,}",
            f"{corpus.types:,}",
            f"{corpus.length.mean:.1f} ± {corpus.length.std:.1f}",
        ]
        for corpus in corpora
    ]
    table = TableBlock(["Corpus", "Pairs", "Tokens", "Token types", "Length"], rows, range(1, 5))
    title = ", ".join(corpus.name for corpus in corpora)
    long_tails = [_describe_long_tail(tail) for tail in statistics.long_tail if tail.words]
    plots = _copy_plots(path.parent, site_directory, file_stem)
    return CorpusSection(title, [table, *long_tails, *plots])


def _describe_long_tail(tail: _LongTail) -> str:
    words = ", ".join(
        f"{counts.word} ({counts.has:,} to {counts.lacks:,})"
        for counts in tail.words[:_MAX_LONG_TAIL_WORDS]
    )
    return f"Words that {tail.has} has and {tail.lacks} lacks, with both counts: {words}."


def _copy_plots(source_directory: Path, site_directory: Path, file_stem: str) -> list[ImageBlock]:
    images = []
    for name, alt_text in _PLOT_ALT_TEXTS.items():
        if (source_directory / name).is_file():
            image = ImageBlock(alt_text, f"{file_stem}-{name}")
            shutil.copyfile(source_directory / name, site_directory / image.path)
            images.append(image)
    return images
