"""Fixtures for the CLI tests. The demo tables are trained once per session, from an empty cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from regression.training import train_tables


def _run_cli(working_directory, *arguments, **extra_environment):
    environment = os.environ | {"CC12M_CACHE": str(working_directory / "cache")} | extra_environment
    command = [sys.executable, "-m", "cc12m", *map(str, arguments)]
    return subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs `cc12m` in a working directory, which also contains its cache."""
    return _run_cli


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The working directory of `cc12m reproduce all`.

    If the regression check ran earlier in the same nox invocation, its directory is reused.
    """
    regression_directory = os.environ.get("CC12M_DEMO_HOME")
    if regression_directory and Path(regression_directory, "stdout").exists():
        return Path(regression_directory)
    directory = tmp_path_factory.mktemp("demo")
    train_tables(directory)
    return directory


@pytest.fixture(scope="session")
def demo_output_directory(demo_directory):
    """The directory of the demo tables' records and models."""
    return demo_directory / "out/demo"
