"""Time one implementation of a workload, for the table in `results_table.py`."""

import compileall
import subprocess
import sys
from functools import cache
from importlib.resources import files

OURS = "cc12m"
"""The name of this project's implementation. Any other name is a peer's."""
AUTOTUNED = "(ours, autotuned)"
"""Our kernels with autotuning enabled. The table lists them among the peers."""


def label_benchmark(benchmark, group, implementation):
    """Assign a benchmark to its row of the table. Call it first, so that a failure has a row too.

    Args:
        benchmark: The pytest-benchmark fixture.
        group: The name of the workload, shared by all implementations that are compared.
        implementation: `OURS`, or the name of a peer.
    """
    benchmark.group = group
    benchmark.extra_info["implementation"] = implementation


def run_benchmark(benchmark, group, implementation, function, rounds):
    """Time `rounds` calls of `function`, and return its result.

    There is one warm-up call, except for functions so slow that `rounds` is 1 or 2.
    """
    _compile_bytecode()
    label_benchmark(benchmark, group, implementation)
    return benchmark.pedantic(function, rounds=rounds, warmup_rounds=1 if rounds > 2 else 0)


@cache
def _compile_bytecode():
    """Compile our packages to bytecode, as pip did for the peers.

    Otherwise PYTHONDONTWRITEBYTECODE would slow only our start-up.
    """
    for package in ("cc12m", "cc12m_leaderboard"):
        compileall.compile_dir(files(package), quiet=2)


def run_python(*arguments):
    """Run a new Python process, assert that it succeeds, and return its standard output."""
    command = [sys.executable, *map(str, arguments)]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def run_cc12m(*arguments):
    """Run the `cc12m` command in a new process, and return its standard output."""
    return run_python("-m", "cc12m", *arguments)
