"""The command `cc12m stats`."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cc12m.cli.column_options import (
    CaptionColumnOption,
    IdColumnOption,
    ImageColumnOption,
    parse_column_options,
)
from cc12m.data.column_names import check_columns_found
from cc12m.errors import UserError

_MAX_CORPORA = 8
# Commas separate the words of --words, except for the thousands separator in "1,000".
_WORD = re.compile(r"(?:[^\s,]|(?<=\d),(?=\d{3}\b))+")
_NAMED_CORPUS = re.compile(r"([^=/]+)=(.+)")


def stats(
    corpora: Annotated[
        list[str],
        Argument(
            metavar="CORPUS",
            help="A table, shard, directory, or quoted glob or range. Prefix NAME= to name it.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the report, word clouds and a length plot to DIR."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    words: Annotated[
        list[str] | None, Option(metavar="A,B", help="Also count these words in each corpus.")
    ] = None,
    tokenize: Annotated[
        Literal["auto", "always", "never"],
        Option(case_sensitive=False, help="With auto, text that is already tokenized is kept."),
    ] = "auto",
    id_column: IdColumnOption = None,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
) -> None:
    """Count a corpus's pairs and words, and compare vocabularies."""
    from cc12m.curation.statistics import describe, to_token
    from cc12m.curation.statistics_report import Comparison, open_statistics_output
    from cc12m.data.pairs import open_pairs
    from cc12m.progress import print_notice
    from cc12m.results.render import print_blocks

    tokens = [to_token(word) for word in _WORD.findall(" ".join(words or ()))]
    locations = _group_by_name(corpora)
    columns = parse_column_options(list(locations), id_column, image_column, caption_column)
    files_by_name = {name: open_pairs(locations[name], columns=columns[name]) for name in locations}
    check_columns_found(
        columns.values(), (file.columns for files in files_by_name.values() for file in files)
    )
    if out:
        open_statistics_output(out).check()
    statistics = {name: describe(files, tokenize) for name, files in files_by_name.items()}
    for name, corpus in statistics.items():
        if corpus.unreadable:
            print_notice(
                f"note: {name}: unreadable rows excluded: {corpus.unreadable:,}, starting with"
            )
            print_notice("\n".join(f"  {row}" for row in corpus.first_unreadable))
    comparison = Comparison(statistics, tokens)
    if as_json:
        print(json.dumps(comparison.as_dict(), indent=2))
    else:
        print_blocks(comparison.iter_report_blocks())
    if out:
        comparison.write(out)
        print_notice(f"Wrote {out / 'stats.md'}, its plots and stats.json")


def _group_by_name(arguments: list[str]) -> dict[str, list[str]]:
    """Map each corpus name to its locations.

    Without `NAME=`, the name is the stem of the path. If the path does not exist (a glob or a
    range) or its stem is not unique, the name is the whole argument.
    """
    arguments = list(map(os.path.expanduser, arguments))
    stems = [Path(argument).resolve().stem for argument in arguments]
    corpora: dict[str, list[str]] = {}
    for argument, stem in zip(arguments, stems, strict=True):
        exists = Path(argument).exists()
        if not exists and (match := _NAMED_CORPUS.fullmatch(argument)):
            name, location = match[1], os.path.expanduser(match[2])  # noqa: PTH111
        elif exists and stems.count(stem) == 1:
            name, location = stem, argument
        else:
            name, location = argument, argument
        corpora.setdefault(name, []).append(location)
    if len(corpora) > _MAX_CORPORA:
        raise UserError(
            f"Got {len(corpora):,} corpora, but at most {_MAX_CORPORA} can be compared. "
            "If the files are one corpus, pass their directory, or put the glob in quotes."
        )
    return corpora
