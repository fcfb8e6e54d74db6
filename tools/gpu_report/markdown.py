"""Format a report as Markdown, for docs/performance.md or a bug report."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from baselines.results_table import BenchmarkResult, format_markdown_table, format_results_table
from gpu_report.report import PartResult, Report
from gpu_report.targets import format_targets_table

_INTERPRETER_NOTICE = (
    "**No GPU was found. Every part ran at tiny sizes on the CPU, with the kernels in Triton's "
    "interpreter. This checks the script: the times and scores say nothing about a GPU.**"
)
_MAX_TRACEBACKS_PER_PART = 5  # The JSON file has all of them.
_MAX_PROFILE_ROWS = 25
_MAX_KERNEL_NAME_CHARACTERS = 90


def format_report(report: Report) -> str:
    """Return the whole document. Sections without results are omitted."""
    return "\n\n".join(_iter_blocks(report)) + "\n"


def _iter_blocks(report: Report) -> Iterator[str]:
    environments = report.get_results("environment")
    if report.mode == "interpreter":
        yield "# GPU report: Triton interpreter, no GPU"
        yield _INTERPRETER_NOTICE
    elif report.mode == "gpu":
        yield f"# GPU report: {environments[0]['gpu']['name']}"
    else:
        yield "# GPU report"
    yield f"Started at {report.started_at}, and ran for {report.duration_seconds:.0f} s."
    yield from map(_format_environment, environments)

    yield "## Parts"
    rows = [
        (part.name, part.status, f"{part.duration_seconds:.0f} s", _summarize_part(part))
        for part in report.parts
    ]
    yield format_markdown_table(("Part", "Status", "Time", "Detail"), rows, "<<><")

    benchmarks = [BenchmarkResult(**payload) for payload in report.get_results("benchmark")]
    if benchmarks and report.mode == "gpu":
        yield "## Targets for an H100"
        yield format_targets_table(benchmarks)
    if benchmarks:
        yield "## Benchmarks"
        yield "Median times of the forward and backward pass. Each benchmark ran by itself."
        yield format_results_table(benchmarks)
    for profile in report.get_results("profile"):
        yield from _iter_profile_blocks(profile)
    for table in report.get_results("table"):
        yield from _iter_table_blocks(table)
    for part in report.parts:
        yield from _iter_failure_blocks(part)


def _format_environment(environment: dict[str, Any]) -> str:
    rows = []
    if gpu := environment["gpu"]:
        description = (
            f"{gpu['name']}, compute capability {gpu['compute_capability']}, "
            f"{gpu['memory_gib']} GiB, driver {gpu['driver'] or 'unknown'}"
        )
        rows.append(("GPU", description))
    rows.append(("Host", f"{environment['platform']}, {environment['cpu_count']} cores"))
    rows.append(("Commit", environment["commit"] or "unknown"))
    rows += [(name, version or "none") for name, version in environment["versions"].items()]
    return format_markdown_table(("Component", "Version"), rows, "<<")


def _summarize_part(part: PartResult) -> str:
    tests = part.results.get("test", [])
    outcome_counts = Counter(test["outcome"] for test in tests)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcome_counts.items()))
    skip_reasons = sorted({test["message"] for test in tests if test["outcome"] == "skipped"})
    if skip_reasons:
        counts += f" ({'; '.join(skip_reasons)})"
    return "; ".join(filter(None, [counts, part.detail]))


def _iter_profile_blocks(profile: dict[str, Any]) -> Iterator[str]:
    yield "## Profile of one training step"
    yield (
        f"{profile['description']}. The step takes {profile['step_ms']:.1f} ms without the "
        f"profiler. Its {profile['call_count']:,} {profile['activity']} take "
        f"{profile['total_ms']:.1f} ms in total. The most expensive are:"
    )
    rows = [
        (
            f"`{entry['name'][:_MAX_KERNEL_NAME_CHARACTERS]}`",
            str(entry["call_count"]),
            f"{entry['total_ms']:.2f} ms",
            f"{entry['total_ms'] / profile['total_ms']:.1%}",
        )
        for entry in profile["entries"][:_MAX_PROFILE_ROWS]
    ]
    yield format_markdown_table(("Name", "Calls", "Time", "Fraction"), rows, "<>>>")


def _iter_table_blocks(table: dict[str, Any]) -> Iterator[str]:
    yield "## One table, end to end"
    yield (
        f"{table['title']}, on synthetic scenes, on {table['device']} in {table['precision']} with "
        f"the {table['backend']} back end. The backbone is randomly initialised, so the scores "
        "are not comparable with any published ones."
    )
    rows = [(name, f"{score:.1f}") for name, score in table["cider"].items()]
    yield format_markdown_table(("Row", "CIDEr"), rows, "<>")


def _iter_failure_blocks(part: PartResult) -> Iterator[str]:
    failed_tests = [test for test in part.results.get("test", []) if test["outcome"] == "failed"]
    if not (failed_tests or part.logs):
        return
    yield f"## Errors in {part.name}"
    for test in failed_tests[:_MAX_TRACEBACKS_PER_PART]:
        yield f"`{test['id']}`"
        yield _format_code_block(test["message"])
    if other_tests := failed_tests[_MAX_TRACEBACKS_PER_PART:]:
        yield "These also failed. Their tracebacks are in gpu_report.json."
        yield "\n".join(f"- `{test['id']}`" for test in other_tests)
    for log in part.logs:
        yield "End of the output of a process that failed or was stopped:"
        yield _format_code_block(log)


def _format_code_block(text: str) -> str:
    return f"````text\n{text.strip()}\n````"  # Four backticks, since `text` may contain three.
