"""A pytest plugin that runs one shard of the tests, and emits each result as soon as it is known.

pytest-benchmark and pytest's own reports write only at the end, so a timeout would lose them all.
"""

import gc
import sys
from dataclasses import asdict

import pytest

from baselines.results_table import get_benchmark_result
from gpu_report.events import dump_stack_on_timeout, emit_event


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="INDEX/COUNT: run every COUNT-th test")


def pytest_configure():
    dump_stack_on_timeout()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    result = yield  # `-m` and `-k` apply first.
    shard_index, shard_count = map(int, config.getoption("shard").split("/"))
    items[:] = items[shard_index::shard_count]
    return result


def pytest_collectreport(report):
    if not report.passed:
        _emit_test_result(report)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" or not report.passed:
        _emit_test_result(report)
    if result := get_benchmark_result(item, report):
        emit_event("benchmark", asdict(result))
    return report


def pytest_runtest_logfinish():
    """Release cached GPU memory if it exceeds 1 GiB, since other processes share the GPU."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2**30:
        gc.collect()
        torch.cuda.empty_cache()


def _emit_test_result(report):
    message = report.longreprtext
    if report.skipped and isinstance(report.longrepr, tuple):
        _path, _line_number, reason = report.longrepr
        message = reason.removeprefix("Skipped: ")
    emit_event("test", {"id": report.nodeid, "outcome": report.outcome, "message": message})
