"""Describes which columns and which split of the inputs a command read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from cc12m.results.external import format_column_names

if TYPE_CHECKING:  # The leaderboard formats funnels, and does not need the readers.
    from cc12m.data.pairs import PairFile


def describe_sources(files: Iterable["PairFile"]) -> list[dict[str, str]]:
    """Return each distinct selection, with those of the keys `id`, `image`, `caption` and `split`.

    Inputs without named columns or splits, such as WebDataset shards, have no entry.
    """
    sources = []
    for file in files:
        source = file.columns.to_dict()
        if file.split:
            source["split"] = file.split
        if source and source not in sources:
            sources.append(source)
    return sources


def format_sources(sources: Sequence[Mapping[str, str]]) -> str:
    """Format the result of `describe_sources`, such as `image 'url', caption 'text'`."""
    return "; ".join(map(format_column_names, sources))
