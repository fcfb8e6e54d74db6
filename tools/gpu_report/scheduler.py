"""Run parts in subprocesses, enforce their timeouts, and collect results while they run."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from gpu_report import REPOSITORY_ROOT
from gpu_report.events import EVENTS_FILE_VARIABLE, read_events
from gpu_report.parts import Part
from gpu_report.report import PartResult, Status

_POLL_INTERVAL_SECONDS = 0.25
_TERMINATION_TIMEOUT_SECONDS = 2
_MAX_LOG_CHARACTERS = 6000


class _Process:
    """Runs one command of a part, in a new process group."""

    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str], path_prefix: Path
    ) -> None:
        self.events_path = path_prefix.with_suffix(".jsonl")
        self._log_path = path_prefix.with_suffix(".log")
        with self._log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                # -P keeps the repository root off the path. transformers would mistake its
                # `kernels` directory for the third-party package of that name.
                [sys.executable, "-P", *arguments],
                cwd=REPOSITORY_ROOT,
                env={**os.environ, **environment, EVENTS_FILE_VARIABLE: str(self.events_path)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def send_signal(self, signal_number: int) -> None:
        """Signal the whole group, which includes any compiler and worker processes."""
        with suppress(ProcessLookupError, PermissionError):  # The group has already exited.
            os.killpg(self.popen.pid, signal_number)

    def read_log_tail(self) -> str:
        return self._log_path.read_text(encoding="utf-8", errors="replace")[-_MAX_LOG_CHARACTERS:]


class _RunningPart:
    """The processes of a part that has started. Keeps its `PartResult` up to date."""

    def __init__(
        self, part: Part, result: PartResult, timeout_seconds: float, work_directory: Path
    ) -> None:
        self._result = result
        self._timeout_seconds = timeout_seconds
        self._start_time = time.monotonic()
        self._processes = [
            _Process(arguments, part.environment, work_directory / f"{part.name}-{index}")
            for index, arguments in enumerate(part.commands)
        ]
        result.status = "running"

    def poll(self) -> None:
        """Collect new results, and finish the part if it has exited or timed out."""
        exit_codes = [process.popen.poll() for process in self._processes]
        if None not in exit_codes:
            if any(exit_codes):
                self.finish("failed", f"exit codes {exit_codes}")
            else:
                self.finish("passed", "")
        elif time.monotonic() - self._start_time > self._timeout_seconds:
            self.finish("timed out", f"stopped after {self._timeout_seconds:.0f} s")
        else:
            self._collect_results()

    def finish(self, status: Status, detail: str) -> None:
        """Stop any process that is still running, and record the part's final state."""
        running = [process for process in self._processes if process.popen.poll() is None]
        for process in running:
            process.send_signal(signal.SIGTERM)
        kill_time = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
        for process in running:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(max(0, kill_time - time.monotonic()))
            process.send_signal(signal.SIGKILL)
            # Once it has exited, its GPU memory is free for the next part.
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(_TERMINATION_TIMEOUT_SECONDS)

        self._collect_results()
        self._result.status, self._result.detail = status, detail
        self._result.duration_seconds = round(time.monotonic() - self._start_time, 1)
        self._result.logs = [
            process.read_log_tail() for process in self._processes if process.popen.returncode != 0
        ]

    def _collect_results(self) -> None:
        self._result.results = {}
        for process in self._processes:
            for kind, payload in read_events(process.events_path):
                self._result.results.setdefault(kind, []).append(payload)


def run_parts(
    parts: Sequence[Part],
    work_directory: Path,
    deadline: float,
    on_update: Callable[[list[PartResult]], None],
) -> None:
    """Run each part as soon as the parts that it waits for have finished, with any status.

    Args:
        parts: In starting order.
        work_directory: Receives the logs and event files of the subprocesses.
        deadline: The `time.monotonic()` value at which all parts time out.
        on_update: Called with the results of all parts after each change, even if the run is
            interrupted.
    """
    results = {part.name: PartResult(part.name) for part in parts}
    running: dict[str, _RunningPart] = {}
    previous_state = None
    try:
        while not all(result.is_finished for result in results.values()):
            for index, part in enumerate(parts):
                result = results[part.name]
                if result.status == "running":
                    running[part.name].poll()
                elif result.status == "pending" and _can_start(part, parts[:index], results):
                    timeout_seconds = min(part.timeout_seconds, deadline - time.monotonic())
                    if missing := [name for name in part.required_modules if not find_spec(name)]:
                        result.status = "skipped"
                        result.detail = f"not installed: {', '.join(missing)}"
                    elif timeout_seconds <= 0:
                        result.status = "timed out"
                        result.detail = "not started, because the total timeout had expired"
                    else:
                        running[part.name] = _RunningPart(
                            part, result, timeout_seconds, work_directory
                        )
            state = [  # The status and the number of events of each part.
                (result.status, sum(map(len, result.results.values())))
                for result in results.values()
            ]
            if state != previous_state:
                on_update(list(results.values()))
                previous_state = state
            time.sleep(_POLL_INTERVAL_SECONDS)
    finally:
        for name, running_part in running.items():
            if not results[name].is_finished:
                running_part.finish("interrupted", "the report was stopped")
        on_update(list(results.values()))


def _can_start(part: Part, earlier_parts: Sequence[Part], results: dict[str, PartResult]) -> bool:
    """Return whether every earlier part that must not overlap with `part` has finished."""
    return all(
        results[earlier.name].is_finished
        for earlier in earlier_parts
        if part.exclusive or earlier.exclusive or earlier.name in part.waits_for
    )
