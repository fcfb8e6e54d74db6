"""Parses the command line, detects the GPU, and runs the selected parts."""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpu_report.markdown import format_report
from gpu_report.parts import Part, build_environment_part, build_parts
from gpu_report.report import PartResult, Report, write_report
from gpu_report.scheduler import run_parts

# Leaves time to stop the last part and write the report within ten minutes.
_TOTAL_TIMEOUT_SECONDS = 570


def main() -> int:
    """Write the report. Return 1 if a part failed or timed out, and 0 otherwise."""
    with tempfile.TemporaryDirectory(prefix="gpu-report-", ignore_cleanup_errors=True) as name:
        work_directory = Path(name)
        all_parts = build_parts(interpreted=False, work_directory=work_directory)
        options = _parse_options([part.name for part in all_parts])
        # SystemExit lets the scheduler stop the subprocesses and write the results so far.
        # By shell convention, the exit code is 128 plus the signal number.
        signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))
        report = _run_report(options, work_directory)
    print(f"Wrote {options.out / 'gpu_report.md'} and gpu_report.json", file=sys.stderr)
    return 1 if report.has_failures else 0


def _parse_options(part_names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python tools/gpu_report",
        description="Run the GPU tests, the benchmarks, a profile and one table. Without a GPU, "
        "run them at tiny sizes in Triton's interpreter.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("out/gpu_report"),
        metavar="DIR",
        help="output directory for gpu_report.md and gpu_report.json (default: %(default)s)",
    )
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=part_names,
        default=part_names,
        metavar="PART",
        help="run only these parts, and any that they wait for: %(choices)s",
    )
    parser.add_argument(
        "--timeout-factor",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="multiply every timeout, which are chosen for an H100 with 16 CPU cores",
    )
    options = parser.parse_args()
    if not options.timeout_factor > 0:
        parser.error(f"--timeout-factor must be positive, got {options.timeout_factor}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create the --out directory: {error}")
    return options


def _run_report(options: argparse.Namespace, work_directory: Path) -> Report:
    report = Report(started_at=datetime.now(UTC).isoformat(timespec="seconds"))
    start_time = time.monotonic()
    deadline = start_time + _TOTAL_TIMEOUT_SECONDS * options.timeout_factor
    printed_statuses: dict[str, str] = {}

    def run_and_record(parts: Sequence[Part]) -> None:
        earlier_results = report.parts

        def record_results(results: list[PartResult]) -> None:
            report.parts = [*earlier_results, *results]
            report.duration_seconds = round(time.monotonic() - start_time, 1)
            write_report(report, format_report(report), options.out)
            for result in results:
                if result.status != printed_statuses.get(result.name, "pending"):
                    printed_statuses[result.name] = result.status
                    line = f"{report.duration_seconds:5.0f} s  {result.name}: {result.status}"
                    print(f"{line} ({result.detail})" if result.detail else line, file=sys.stderr)

        scaled_parts = [
            replace(part, timeout_seconds=part.timeout_seconds * options.timeout_factor)
            for part in parts
        ]
        run_parts(scaled_parts, work_directory, deadline, record_results)

    run_and_record([build_environment_part()])
    if environments := report.get_results("environment"):
        interpreted = environments[0]["gpu"] is None
        report.mode = "interpreter" if interpreted else "gpu"
        parts = build_parts(interpreted, work_directory)
        selected = [part for part in parts if part.name in options.parts]
        names = {name for part in selected for name in (part.name, *part.waits_for)}
        run_and_record([part for part in parts if part.name in names])
    return report
