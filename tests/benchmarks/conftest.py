"""Print the Markdown table that docs/performance.md excerpts, at the end of a benchmark run.

Benchmarks of the same workload share a `benchmark.group`. `extra_info["implementation"]` is "cc12m"
or a baseline's name. For a workload without a baseline, `extra_info["note"]` is shown instead.

This file must also load where only torch and pytest are installed.
"""

import gc
from collections import Counter

import pytest

from baselines.results_table import TARGET_SPEEDUP, format_results_table, get_benchmark_result

_results = []
_skip_counts = Counter()


def pytest_configure(config):
    config.addinivalue_line("markers", "compiles: fills the Triton or Inductor cache when it runs")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("benchmark_only"):
        benchmarks = {item for item in items if "benchmark" in getattr(item, "fixturenames", ())}
        config.hook.pytest_deselected(items=[item for item in items if item not in benchmarks])
        items[:] = [item for item in items if item in benchmarks]
        # Otherwise full garbage collections scan all imported modules, slowing Python baselines.
        gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and isinstance(report.longrepr, tuple):
        _path, _line, reason = report.longrepr
        _skip_counts[reason.removeprefix("Skipped: ")] += 1
    elif result := get_benchmark_result(item, report):
        _results.append(result)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    result = yield
    if _results:
        terminalreporter.section(f'median times; a ratio under {TARGET_SPEEDUP}x is marked "short"')
        for reason, count in _skip_counts.items():
            terminalreporter.line(f"Skipped {count}: {reason}")
        for line in format_results_table(_results).splitlines():
            has_bold_ratio = line.endswith("** |")  # A failure, or a ratio below the target.
            terminalreporter.line(line, red=has_bold_ratio)
    return result
