"""The `cc12m data` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cc12m.cli.path_expansion import expand_user_paths
from cc12m.cli.reproduce import TableName
from cc12m.cli.worker_options import RayOption, WorkersOption

data = typer.Typer(
    no_args_is_help=True, help="Check the paper's datasets, and print download commands."
)


@data.command("check")
@expand_user_paths
def check_datasets(
    data_directory: Annotated[
        Path,
        Option(
            "--data",
            metavar="DIR",
            help="The paper scale's data directory. It does not have to exist yet.",
        ),
    ],
    table: Annotated[
        TableName, Argument(case_sensitive=False, help="The table whose datasets are required.")
    ] = TableName.ALL,
    thorough: Annotated[
        bool,
        Option("--thorough", help="Scan every shard, to count exactly and to find corruption."),
    ] = False,
    workers: WorkersOption = None,
    ray: RayOption = None,
) -> None:
    """Show which datasets are present for each table, and how to download the missing ones."""
    from cc12m.experiments.datasets.data_check import check_data
    from cc12m.experiments.tables import TABLES
    from cc12m.results.render import print_blocks
    from cc12m.workers import Workers

    tables = [name for name in TABLES if table in (name, TableName.ALL)]
    report = check_data(data_directory, tables, thorough=thorough, workers=Workers(workers, ray))
    print_blocks(report.build_blocks())
    raise typer.Exit(0 if report.is_ready else 1)
