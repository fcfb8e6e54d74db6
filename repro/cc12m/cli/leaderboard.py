"""`cc12m leaderboard`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def leaderboard(
    results: Annotated[
        list[Path],
        Argument(
            metavar="RESULTS",
            help="Records, or output directories of reproduce, score, recall, curate or stats.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The site's output directory.")] = Path(
        "out/leaderboard"
    ),
) -> None:
    """Build a static site from records, with Markdown, LaTeX and CSV exports."""
    from cc12m.progress import print_notice
    from cc12m_leaderboard.site import build

    site = build(results, out)
    for note in site.notes:
        print_notice(f"note: {note}")
    print_notice(f"Records: {site.records:,}. Tables: {site.tables:,}. Open this in a browser:")
    print(site.front_page)
