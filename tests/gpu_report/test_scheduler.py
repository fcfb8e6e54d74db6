"""Timeouts, failures and ordering of the report's parts, with real subprocesses."""

import copy
import os
import time

import pytest

from gpu_report import REPOSITORY_ROOT
from gpu_report.events import read_events
from gpu_report.parts import Part
from gpu_report.scheduler import run_parts

_ENVIRONMENT = {"PYTHONPATH": str(REPOSITORY_ROOT / "tools")}
_SCRIPT_PREFIX = """
import os, time
from gpu_report.events import dump_stack_on_timeout, emit_event
dump_stack_on_timeout()
"""
_EMIT_AND_HANG = """
def wait_forever():
    emit_event("test", {"pid": os.getpid()})
    time.sleep(600)
wait_forever()
"""
_EMIT_INTERVAL = """
start = time.time()
time.sleep(0.6)
emit_event("test", {"start": start, "end": time.time()})
"""


def build_part(name, script, timeout_seconds=60, **options):
    return Part(name, [["-c", _SCRIPT_PREFIX + script]], timeout_seconds, _ENVIRONMENT, **options)


def record_updates(parts, work_directory, total_timeout_seconds=120):
    """Return the results by part name at each update."""
    updates = []

    def record_update(results):
        updates.append({result.name: copy.deepcopy(result) for result in results})

    run_parts(parts, work_directory, time.monotonic() + total_timeout_seconds, record_update)
    return updates


def test_timeout_keeps_earlier_results_and_logs_the_stack(tmp_path):
    parts = [build_part("hangs", _EMIT_AND_HANG, 4), build_part("next", "", exclusive=True)]
    updates = record_updates(parts, tmp_path)
    assert any(
        update["hangs"].status == "running" and update["hangs"].results for update in updates
    )
    result = updates[-1]["hangs"]
    assert result.status == "timed out"
    assert len(result.results["test"]) == 1
    assert "in wait_forever" in result.logs[0]
    assert updates[-1]["next"].status == "passed"


def test_failure_keeps_its_traceback_and_later_parts_run(tmp_path):
    parts = [build_part("fails", "1 / 0"), build_part("next", "", waits_for=["fails"])]
    results = record_updates(parts, tmp_path)[-1]
    assert [result.status for result in results.values()] == ["failed", "passed"]
    assert "ZeroDivisionError" in results["fails"].logs[0]


def test_part_with_a_missing_dependency_is_skipped(tmp_path):
    needs_module = build_part("needs", "1 / 0", required_modules=["json", "no_such_module"])
    results = record_updates([needs_module, build_part("next", "")], tmp_path)[-1]
    assert [result.status for result in results.values()] == ["skipped", "passed"]
    assert results["needs"].detail == "not installed: no_such_module"


def test_exclusive_part_overlaps_with_no_other_part(tmp_path):
    parts = [
        build_part("before", _EMIT_INTERVAL),
        build_part("exclusive", _EMIT_INTERVAL, exclusive=True),
        build_part("after", _EMIT_INTERVAL),
    ]
    results = record_updates(parts, tmp_path)[-1]
    before, exclusive, after = (result.results["test"][0] for result in results.values())
    assert before["end"] <= exclusive["start"]
    assert exclusive["end"] <= after["start"]


def test_other_parts_run_concurrently(tmp_path):
    signal_path = repr(str(tmp_path / "signal"))
    parts = [
        build_part("waits", f"while not os.path.exists({signal_path}): time.sleep(0.05)", 20),
        build_part("signals", f"open({signal_path}, 'w').close()"),
    ]
    assert record_updates(parts, tmp_path)[-1]["waits"].status == "passed"


def test_total_timeout_stops_running_parts_and_starts_no_more(tmp_path):
    parts = [build_part("hangs", _EMIT_AND_HANG), build_part("next", "", exclusive=True)]
    results = record_updates(parts, tmp_path, total_timeout_seconds=0.5)[-1]
    assert [result.status for result in results.values()] == ["timed out", "timed out"]
    assert "not started" in results["next"].detail


def test_interruption_stops_the_subprocess_and_reports_its_results(tmp_path):
    results_seen = []

    def interrupt_after_first_event(results):
        results_seen.append(results[0])
        if results[0].status == "running" and results[0].results:
            raise KeyboardInterrupt

    parts = [build_part("hangs", _EMIT_AND_HANG)]
    with pytest.raises(KeyboardInterrupt):
        run_parts(parts, tmp_path, time.monotonic() + 60, interrupt_after_first_event)
    assert results_seen[-1].status == "interrupted"
    with pytest.raises(ProcessLookupError):
        os.kill(results_seen[-1].results["test"][0]["pid"], 0)


def test_incomplete_last_event_is_ignored(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"kind": "test", "payload": {"id": 1}}\n{"kind": "te')
    assert read_events(path) == [("test", {"id": 1})]
