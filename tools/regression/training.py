"""Trains tables through the command line, from an empty cache."""

import os
import subprocess
import sys
from pathlib import Path

from cc12m.errors import DataError, UserError


def train_tables(
    working_directory: Path,
    scale: str = "demo",
    table: str = "all",
    seed_count: int = 1,
    data_directory: Path | None = None,
) -> Path:
    """Run `cc12m reproduce` in `working_directory`, and return the directory of the records.

    `working_directory` also receives the cache and, on success, the output in the file `stdout`.

    Raises:
        UserError: `working_directory` is not empty, or the command failed.
    """
    arguments = ["reproduce", table, "--scale", scale, "--seeds", str(seed_count)]
    if data_directory:
        arguments += ["--data", str(data_directory)]
    run_command(working_directory, arguments)
    return working_directory / "out" / scale


def run_command(working_directory: Path, arguments: list[str]) -> None:
    """Run `cc12m` with `arguments`, and with the files and errors that `train_tables` describes."""
    if any(working_directory.iterdir()):
        problem = "this directory is not empty, so an earlier run's results could be reused"
        raise DataError(working_directory, problem, "Give an empty directory")
    result = subprocess.run(
        [sys.executable, "-m", "cc12m", *arguments],
        cwd=working_directory,
        env=os.environ | {"CC12M_CACHE": str(working_directory / "cache")},
        stdout=subprocess.PIPE,
    )
    if result.returncode:
        raise UserError(f"`cc12m {arguments[0]}` failed, as shown above.")
    (working_directory / "stdout").write_bytes(result.stdout)
