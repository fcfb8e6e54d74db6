"""The command line of `nox -s regression`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cc12m.errors import UserError
from regression.loss_curves import CURVES_PATH, write_loss_curves
from regression.runner import RegressionRunner

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def run_regression(
    flickr8k: Annotated[
        bool, Option("--flickr8k", help="Also retrain the flickr8k tables.")
    ] = False,
    ablation: Annotated[
        bool, Option("--ablation", help="Retrain or update only the Wikipedia ablation.")
    ] = False,
    update: Annotated[
        bool, Option("--update", help="Train three seeds, and replace the committed records.")
    ] = False,
    update_from: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Replace the records with a finished run's. Repeatable."),
    ] = None,
    update_loss_curves: Annotated[
        bool, Option("--update-loss-curves", help="Only replace the stored loss curves.")
    ] = False,
    pages: Annotated[
        bool, Option("--pages", help="Only regenerate the marked tables of README.md and docs/.")
    ] = False,
    table: Annotated[str, Option(metavar="NAME", help="Check only this table.")] = "all",
    data: Annotated[
        Path | None,
        Option(metavar="DIR", envvar="CC12M_TEST_DATA", help="The directory of real datasets."),
    ] = None,
    demo_home: Annotated[Path | None, Option(envvar="CC12M_DEMO_HOME", hidden=True)] = None,
) -> None:
    """Retrain the demo tables, rescore predictions, and compare with leaderboard/results."""
    runner = RegressionRunner(Path.cwd(), data, flickr8k, table, demo_home)
    if ablation and (update or update_from):
        runner.update_ablation(update_from[-1] if update_from else None)
    elif update or update_from:
        runner.update_records(update_from or ())
    elif update_loss_curves:
        write_loss_curves()
        print(f"Updated {CURVES_PATH}")
    elif pages:
        runner.update_pages()
    elif failures := (runner.check_ablation() if ablation else runner.run_checks()).failures:
        sys.exit(
            f"{len(failures):,} checks failed. If the change is intended, run with --update, or "
            "with --update-loss-curves."
        )


if __name__ == "__main__":
    try:
        app(prog_name="nox -s regression --")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
