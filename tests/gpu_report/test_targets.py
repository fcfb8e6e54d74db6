"""The table that compares benchmark results with the targets."""

from baselines.results_table import BenchmarkResult
from baselines.timing import AUTOTUNED, OURS
from gpu_report.targets import format_targets_table


def get_rows(workload, results):
    """Return the cells after the first, in each row of `workload`."""
    results = [BenchmarkResult(f"{workload}, GPU", **fields) for fields in results]
    lines = format_targets_table(results).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return [row[1:] for row in rows if row[0] == workload]


def test_both_variants_are_compared_with_the_fastest_peer_that_passed():
    seconds = {OURS: 3, AUTOTUNED: 2, "SDPA, math": 9, "varlen_attn": 5, "FlexAttention": 1}
    seconds["(lower bound: a copy)"] = 1.6
    results = [{"implementation": name, "median_seconds": x} for name, x in seconds.items()]
    results.append({"implementation": "SDPA, cuDNN", "median_seconds": 1, "failed": True})
    assert get_rows("Attention, causal, 12 tokens each", results) == [
        ["varlen_attn", "speed-up ≥ 2", "**1.67 missed**", "2.50"],
        ["(lower bound: a copy)", "time ratio ≤ 1.4", "**1.88 missed**", "1.25"],
    ]


def test_throughput_needs_no_peer_and_missing_results_are_unmeasured():
    results = [{"implementation": OURS, "median_seconds": 0.1, "flops": 30e12}]
    assert get_rows("Captioner step, paper size, CC3M's lengths", results) == [
        ["", "speed-up ≥ 2", "unmeasured", "unmeasured"],
        ["", "TFLOP/s ≥ 280", "300.00", "unmeasured"],
    ]
