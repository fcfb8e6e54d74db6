"""Formats benchmark results as a Markdown table, for pytest's summary and for the GPU report.

This module imports only the standard library.
"""

from dataclasses import dataclass

from baselines.timing import OURS

TARGET_SPEEDUP = 2
"""The table marks a smaller speed-up with "short", which means "below the target"."""


@dataclass(frozen=True)
class BenchmarkResult:
    """The result of one implementation on one workload.

    Attributes:
        group: The workload's name.
        implementation: `OURS`, or the name of a peer.
        median_seconds: None if the benchmark failed before it was timed.
        failed: Whether the benchmark raised an exception or failed an assertion.
        note: Shown in place of a peer's name if the workload has no peer.
        flops: The floating-point operations of one call, if the benchmark counts them.
    """

    group: str
    implementation: str
    median_seconds: float | None
    failed: bool = False
    note: str | None = None
    flops: float | None = None


def get_benchmark_result(item, report):
    """Return the result of a pytest item, or None unless `report` ends a labelled benchmark."""
    fixtures = getattr(item, "funcargs", None)
    benchmark = fixtures.get("benchmark") if fixtures else None
    if report.when != "call" or report.skipped or not benchmark or benchmark.disabled:
        return None
    if "implementation" not in benchmark.extra_info:
        return None
    was_timed = benchmark.stats and benchmark.stats.stats.data
    return BenchmarkResult(
        group=benchmark.group,
        implementation=benchmark.extra_info["implementation"],
        median_seconds=benchmark.stats.stats.median if was_timed else None,
        failed=report.failed,
        note=benchmark.extra_info.get("note"),
        flops=benchmark.extra_info.get("flops"),
    )


def format_results_table(results):
    """Format a list of `BenchmarkResult` with one row for each peer of each workload."""
    results_by_group = {}
    for result in results:
        results_by_group.setdefault(result.group, {})[result.implementation] = result
    rows = []
    for group, results_by_implementation in results_by_group.items():
        rows.extend(_build_rows(group, results_by_implementation))
    return format_markdown_table(("Work", "Ours", "Peer", "Its time", "Ratio"), rows, "<><>>")


def format_markdown_table(header, rows, alignments):
    """Format rows of strings with padded columns. `alignments` has "<" or ">" for each column."""
    rows = [[cell.replace("|", r"\|").replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    separator = [
        "-" * width if alignment == "<" else "-" * (width - 1) + ":"
        for width, alignment in zip(widths, alignments, strict=True)
    ]
    lines = []
    for row in (header, separator, *rows):
        cells = zip(row, alignments, widths, strict=True)
        padded_cells = [f"{cell:{alignment}{width}}" for cell, alignment, width in cells]
        lines.append(f"| {' | '.join(padded_cells)} |")
    return "\n".join(lines)


def _build_rows(group, results_by_implementation):
    """Yield one row for each peer. Only the first row shows the workload and our time."""
    ours = results_by_implementation.get(OURS, BenchmarkResult(group, OURS, median_seconds=None))
    peers = [result for name, result in results_by_implementation.items() if name != OURS]
    if not peers:
        # The workload still needs a row. The peer column says why there is no comparison.
        reason = ours.note if ours.note else "not run"
        peers = [BenchmarkResult(group, implementation=reason, median_seconds=None)]
    for index, peer in enumerate(peers):
        first_cells = (group, _format_duration(ours.median_seconds)) if index == 0 else ("", "")
        peer_time = _format_duration(peer.median_seconds)
        yield *first_cells, peer.implementation, peer_time, _format_ratio(ours, peer)


def _format_duration(seconds):
    """Format to three significant digits, in s, ms or µs."""
    if seconds is None:
        return ""
    if seconds >= 1:
        value, unit = seconds, "s"
    elif seconds >= 1e-3:
        value, unit = seconds * 1e3, "ms"
    else:
        value, unit = seconds * 1e6, "µs"
    if value < 10:
        return f"{value:.2f} {unit}"
    if value < 100:
        return f"{value:.1f} {unit}"
    return f"{value:.0f} {unit}"


def _format_ratio(ours, peer):
    """Format the peer's time divided by ours. Mark it "short" if it is below `TARGET_SPEEDUP`."""
    if ours.failed:
        return "**FAILED**"
    if peer.failed:
        return "**PEER FAILED**"
    if not (ours.median_seconds and peer.median_seconds):
        return ""
    ratio = peer.median_seconds / ours.median_seconds
    if ratio < TARGET_SPEEDUP:
        return f"**{ratio:.2f}x short**"
    return f"{ratio:.1f}x" if ratio < 10 else f"{ratio:,.0f}x"
