"""The report's files and exit status, with small substitutes for its parts.

`nox -s gpu_report` runs the real parts.
"""

import json
import signal
import sys

import pytest

from gpu_report import REPOSITORY_ROOT, cli
from gpu_report.parts import Part, _build_pytest_commands

_PYTHON_PATH = f"{REPOSITORY_ROOT / 'tools'}:{REPOSITORY_ROOT / 'tests/support'}"
_ENVIRONMENT_EVENT = {
    "gpu": {"name": "Example GPU", "compute_capability": "9.0", "memory_gib": 80, "driver": None},
    "platform": "Linux",
    "cpu_count": 16,
    "commit": None,
    "versions": {"torch": "1.2.3"},
}
_BENCHMARKS = """
import os
import pytest
from baselines.timing import label_benchmark

@pytest.mark.parametrize("implementation", ["cc12m", "raises", "works", "crashes", "unreached"])
def test_workload(benchmark, implementation):
    label_benchmark(benchmark, "Workload", implementation)
    if implementation == "raises":
        raise RuntimeError("no kernel for this shape")
    if implementation == "crashes":
        os._exit(3)
    benchmark.pedantic(lambda: None)
"""
_NUMBERED_TESTS = """
import pytest

@pytest.mark.parametrize("number", range(8))
def test_number(number):
    pass
"""


@pytest.fixture
def run_report(tmp_path, monkeypatch):
    """A function that runs the command on one test file, and returns its status and two files."""

    def run(test_source, *pytest_arguments, shard_count=1, gpu=_ENVIRONMENT_EVENT["gpu"]):
        test_path, output_directory = tmp_path / "test_example.py", tmp_path / "out"
        test_path.write_text(test_source)
        environment = {"PYTHONPATH": _PYTHON_PATH}
        event = _ENVIRONMENT_EVENT | {"gpu": gpu}
        script = f"from gpu_report.events import emit_event; emit_event('environment', {event!r})"
        environment_part = Part("environment", [["-c", script]], 60, environment)
        commands = _build_pytest_commands([str(test_path), *pytest_arguments], shard_count)
        parts = [Part("example", commands, 120, environment)]
        monkeypatch.setattr(cli, "build_environment_part", lambda: environment_part)
        monkeypatch.setattr(cli, "build_parts", lambda interpreted, work_directory: parts)
        monkeypatch.setattr(sys, "argv", ["gpu_report", "--out", str(output_directory)])
        monkeypatch.setattr(signal, "signal", lambda signal_number, handler: None)

        exit_status = cli.main()
        json_path, markdown_path = sorted(output_directory.iterdir())
        return exit_status, json.loads(json_path.read_text()), markdown_path.read_text()

    return run


def test_peers_that_fail_or_crash_do_not_lose_other_times(run_report):
    exit_status, report, markdown = run_report(_BENCHMARKS)
    assert exit_status == 1
    benchmarks = report["parts"][1]["results"]["benchmark"]
    assert [(x["implementation"], x["failed"], bool(x["median_seconds"])) for x in benchmarks] == [
        ("cc12m", False, True),
        ("raises", True, False),
        ("works", False, True),
    ]
    assert markdown.count("**PEER FAILED**") == 1
    assert "RuntimeError: no kernel for this shape" in markdown
    assert "# GPU report: Example GPU" in markdown
    assert "1.2.3" in markdown


def test_shards_run_each_selected_test_exactly_once(run_report):
    exit_status, report, _ = run_report(_NUMBERED_TESTS, "-k", "not [2]", shard_count=2)
    assert exit_status == 0
    numbers = [int(test["id"][-2]) for test in report["parts"][1]["results"]["test"]]
    assert numbers == [0, 3, 5, 7, 1, 4, 6]


def test_report_without_a_gpu_is_labelled(run_report):
    _, report, markdown = run_report(_NUMBERED_TESTS, gpu=None)
    assert report["mode"] == "interpreter"
    assert "**No GPU was found." in markdown
