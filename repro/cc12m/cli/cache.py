"""`cc12m cache`, and the `--cache` option of the other commands."""

import time
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cc12m.errors import UserError

if TYPE_CHECKING:
    from cc12m.cache import Cache
    from cc12m.cache.entries import CacheEntry
    from cc12m.results.blocks import TableBlock

_SECONDS_PER_DAY = 24 * 3600

CacheOption = Annotated[
    Path | None,
    Option(
        "--cache",
        metavar="DIR",
        envvar="CC12M_CACHE",
        help="The cache directory for finished stages.",
        show_default="cc12m in the user cache directory",
    ),
]


def open_cache(directory: Path | None) -> "Cache":
    """Return the cache in `directory`, or the default cache if it is None."""
    from cc12m.cache import Cache

    return Cache(directory) if directory else Cache()


def cache(
    stages: Annotated[
        list[str] | None,
        Argument(metavar="STAGE", help="Select these stages, such as models, models/KEY, or all."),
    ] = None,
    older_than: Annotated[
        float | None,
        Option(min=0, metavar="DAYS", help="Select entries unused for at least this many days."),
    ] = None,
    unfinished: Annotated[
        bool,
        Option("--unfinished", help="Select entries of interrupted runs, including checkpoints."),
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Delete the selected entries, except those in use.")
    ] = False,
    cache_directory: CacheOption = None,
) -> None:
    """List or prune the entries of the cache."""
    from cc12m.cache.entries import list_entries, prune_entry
    from cc12m.results.render import print_blocks

    has_filter = bool(stages) or older_than is not None or unfinished
    if prune and not has_filter:
        raise UserError("--prune needs a selection: STAGE, all, --older-than DAYS or --unfinished.")
    root = open_cache(cache_directory).root
    if cache_directory and not root.is_dir():
        raise UserError(f"The cache path {root} is not a directory.")
    entries = _select_stages(list_entries(root), stages or ["all"], root)
    if unfinished:
        entries = [entry for entry in entries if not entry.finished]
    if older_than is not None:
        entries = [entry for entry in entries if _get_days_unused(entry) >= older_than]

    if prune:
        removed = [entry for entry in entries if prune_entry(root, entry)]
        message = f"Removed {len(removed)} from {root}, {_format_total_size(removed)} in total."
        if len(removed) < len(entries):
            message += f" Kept because they are in use: {len(entries) - len(removed)}."
        print_blocks([message])
        return
    footer = f"{len(entries)} in {root}, {_format_total_size(entries)} in total."
    if not entries:
        print_blocks([footer])
    elif has_filter:
        print_blocks([_build_entry_table(entries), footer])
    else:
        print_blocks([_build_summary_table(entries), footer])


def _select_stages(
    entries: list["CacheEntry"], stages: list[str], root: Path
) -> list["CacheEntry"]:
    """Return the entries that `stages` selects by `NAME`, by `NAME/KEY` or with `all`."""
    valid_names = {"all", *(name for entry in entries for name in (entry.name, entry.stage))}
    for stage in stages:
        if stage not in valid_names:
            raise UserError(f"{root} has no stage {stage!r}. `cc12m cache all` lists the stages.")
    if "all" in stages:
        return entries
    return [entry for entry in entries if entry.name in stages or entry.stage in stages]


def _build_entry_table(entries: list["CacheEntry"]) -> "TableBlock":
    from cc12m.results.blocks import TableBlock

    header = ["Stage", "Size", "Days unused", "State", "Description"]
    rows = [
        [
            entry.stage,
            _format_total_size([entry]),
            f"{_get_days_unused(entry):.1f}",
            _format_state(entry),
            entry.label,
        ]
        for entry in entries
    ]
    return TableBlock(header, rows, numeric_columns=range(1, 3))


def _build_summary_table(entries: list["CacheEntry"]) -> "TableBlock":
    from cc12m.results.blocks import TableBlock

    header = ["Stage", "Size", "Finished", "Unfinished", "In use"]
    rows = []
    for name, group in groupby(entries, lambda entry: entry.name):
        stage_entries = list(group)
        finished_count = sum(entry.finished for entry in stage_entries)
        in_use_count = sum(entry.in_use for entry in stage_entries)
        counts = finished_count, len(stage_entries) - finished_count, in_use_count
        rows.append([name, _format_total_size(stage_entries), *map(str, counts)])
    return TableBlock(header, rows, numeric_columns=range(1, 5))


def _format_total_size(entries: list["CacheEntry"]) -> str:
    from rich.filesize import decimal

    return decimal(sum(entry.size_bytes for entry in entries))


def _get_days_unused(entry: "CacheEntry") -> float:
    if entry.in_use:
        return 0
    return max(0, time.time() - entry.last_used) / _SECONDS_PER_DAY


def _format_state(entry: "CacheEntry") -> str:
    state = "finished" if entry.finished else "unfinished"
    return f"{state}, in use" if entry.in_use else state
