"""Builds the site: static files in one directory that open from disk without network access."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from cc12m.files import read_json, write_bytes, write_text
from cc12m.output_directory import Output
from cc12m.results import comparison_report, report
from cc12m.results.commands import format_reproduce_command
from cc12m.results.external import EXTERNAL_SCALE
from cc12m.results.record import CUSTOM_SCALE
from cc12m.results.record_plots import build_plot_paths, write_plots
from cc12m.results.reported import find_comparable_results
from cc12m_leaderboard.boards import Board
from cc12m_leaderboard.corpora import build_funnel_section, build_statistics_section
from cc12m_leaderboard.discovery import DiscoveredResults, discover_results
from cc12m_leaderboard.exports import EXPORT_FORMATS
from cc12m_leaderboard.grouping import build_boards
from cc12m_leaderboard.template_helpers import IntervalAxis, highlight_words

_LEGACY_MANIFEST_NAME = ".cc12m-site"  # An earlier release listed a site's files in this file.
_MAX_PLOTTED_BOARDS = 40  # Our choice: drawing one plot takes as long as rendering 30 pages.


class _ScaleHeading(NamedTuple):
    title: str
    description: str


_SCALE_HEADINGS = {
    "paper": _ScaleHeading(
        "The paper's data", "The only scale that can show whether the paper's results reproduce."
    ),
    CUSTOM_SCALE: _ScaleHeading(
        "Corpus comparisons", "One model for each corpus, trained on the same number of samples."
    ),
    "flickr8k": _ScaleHeading(
        "Real photos", "Small proxy datasets from Flickr8k, analogous to the paper's."
    ),
    "demo": _ScaleHeading(
        "Synthetic scenes",
        "The effect is built into the data. This tests the code, not the paper's claims.",
    ),
    "external": _ScaleHeading("Other systems", "Trained elsewhere and scored here."),
}


@dataclass(frozen=True)
class Site:
    """A summary of the site that `build` wrote."""

    front_page: Path
    """The path of index.html."""
    records: int
    """The number of records that were read."""
    tables: int
    """The number of ranked tables."""
    notes: list[str]
    """Messages for the user about ignored files, duplicate rows and omitted plots."""


def build(locations: Sequence[Path], out: Path) -> Site:
    """Build the leaderboard site.

    Args:
        locations: Result files, or directories to search for them. If several records share a
            table, the first supplies its plots and the front page's verdicts.
        out: The output directory. Only files that an earlier build wrote are replaced or deleted.

    Returns:
        The path of the front page, with counts and notes for the user.

    Raises:
        UserError: If there are no results, a result file is invalid, `out` is not writable, or
            the site would overwrite an unrelated file. An existing site is then unchanged.
    """
    results = discover_results(locations)
    boards = build_boards(results.records)
    boards_by_scale: dict[str, list[Board]] = {}
    for board in boards:
        boards_by_scale.setdefault(board.record.scale, []).append(board)
    external_boards = boards_by_scale.get(EXTERNAL_SCALE, [])
    plottable_boards = [board for board in boards if build_plot_paths(board.record, "")]
    plotted_boards = plottable_boards[:_MAX_PLOTTED_BOARDS]
    has_corpora = bool(results.funnels or results.statistics)
    environment = _create_environment(boards_by_scale, has_corpora)

    with _open_site_output(out, boards).stage() as site_directory:

        def write_page(name: str, template_name: str, context: Mapping[str, object]) -> None:
            html = environment.get_template(template_name).render(context, page=name)
            write_text(site_directory / f"{name}.html", html)

        for asset in files(__package__).joinpath("static").iterdir():
            write_bytes(site_directory / asset.name, asset.read_bytes())
        gallery_images = {board: _copy_gallery_images(board, site_directory) for board in boards}
        board_with_images = next((board for board in boards if gallery_images[board]), None)
        for board in boards:
            for export in EXPORT_FORMATS:
                export_path = site_directory / f"{board.file_stem}.{export.extension}"
                write_text(export_path, export.render(board))
            context = {
                "board": board,
                "external_boards": board.select_external_boards(external_boards),
                "plots": _draw_plots(board, site_directory) if board in plotted_boards else {},
                "gallery_images": gallery_images[board],
                "board_with_images": board_with_images,
                "reported": find_comparable_results(board.record),
            }
            write_page(board.file_stem, "board.html", context)
        if has_corpora:
            write_page("corpora", "corpora.html", _build_corpora_context(results, site_directory))
        write_page("index", "index.html", {})

    notes = _build_notes(results, boards, len(plottable_boards))
    return Site(out / "index.html", len(results.records), len(boards), notes)


def _open_site_output(output_directory: Path, boards: Sequence[Board]) -> Output:
    """Return the site's output, after checking that its pages would replace no other file."""

    def list_legacy_files() -> list[str]:
        manifest_path = output_directory / _LEGACY_MANIFEST_NAME
        if not manifest_path.exists():
            return []
        return [manifest_path.name, *read_json(manifest_path, list[str], "Delete the site")]

    output = Output(
        output_directory,
        "site",
        marker="index.html",
        patterns=[f"{board.file_stem}.html" for board in boards],
        list_legacy_files=list_legacy_files,
    )
    output.check()
    return output


def _create_environment(boards_by_scale: dict[str, list[Board]], has_corpora: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    default_headings = {scale: _ScaleHeading(scale, "") for scale in boards_by_scale}
    environment.globals.update(
        boards_by_scale=boards_by_scale,
        scale_headings=default_headings | _SCALE_HEADINGS,
        has_corpora=has_corpora,
        report=report,
        comparison_report=comparison_report,
        IntervalAxis=IntervalAxis,
        export_formats=EXPORT_FORMATS,
        format_reproduce_command=format_reproduce_command,
    )
    environment.filters.update(highlight_words=highlight_words, format_value=format)
    return environment


def _draw_plots(board: Board, site_directory: Path) -> dict[str, str]:
    """Draw the board's plots and return their file names by plot kind.

    The record's own SVG files are not copied, because they may be missing or untrusted.
    """
    plots = {kind: f"{board.file_stem}.{kind}.svg" for kind in build_plot_paths(board.record, "")}
    write_plots(board.record.model_copy(update={"plots": plots}), site_directory)
    return plots


def _copy_gallery_images(board: Board, site_directory: Path) -> dict[str, str]:
    """Copy the gallery images that exist, and map their paths in the record to file names."""
    file_names = {}
    for index, example in enumerate(board.record.gallery):
        image_path = board.record_files[0].resolve_path(example.image)
        if image_path.is_file():
            file_names[example.image] = f"{board.file_stem}.{index}.jpg"
            shutil.copyfile(image_path, site_directory / file_names[example.image])
    return file_names


def _build_corpora_context(results: DiscoveredResults, site_directory: Path) -> dict[str, object]:
    return {
        "funnels": [
            build_funnel_section(path, site_directory, f"funnel.{index}")
            for index, path in enumerate(results.funnels)
        ],
        "statistics": [
            build_statistics_section(path, site_directory, f"stats.{index}")
            for index, path in enumerate(results.statistics)
        ],
    }


def _build_notes(
    results: DiscoveredResults, boards: Sequence[Board], plottable_count: int
) -> list[str]:
    notes = []
    if ignored := results.ignored_files:
        notes.append(f"JSON files that are not records: {len(ignored):,}, such as {ignored[0]}.")
    if duplicate_count := sum(board.duplicate_row_count for board in boards):
        notes.append(f"Duplicate rows omitted (same name and scores): {duplicate_count:,}.")
    if plottable_count > _MAX_PLOTTED_BOARDS:
        notes.append(
            f"Plots are drawn for the first {_MAX_PLOTTED_BOARDS} of {plottable_count:,} tables."
        )
    return notes
