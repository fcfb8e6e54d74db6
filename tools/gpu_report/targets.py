"""Compares the benchmark results with the project's targets for an H100."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from baselines.results_table import BenchmarkResult, format_markdown_table
from baselines.timing import AUTOTUNED, OURS

_FLOPS_PER_TERAFLOP = 1e12


@dataclass(frozen=True)
class Target:
    """A bound on one measure of our time for one workload.

    Attributes:
        workload: The benchmark's group, without the device at its end.
        measure: "speed-up" is the peer's time divided by ours, and "time ratio" is its inverse.
        bound: The maximum for "time ratio", and otherwise the minimum.
        peers: The starts of the peers' names. The fastest of those that ran is used.
    """

    workload: str
    measure: Literal["speed-up", "time ratio", "TFLOP/s"]
    bound: float
    peers: tuple[str, ...] = ()


_SHORT_ATTENTION = [
    f"Attention, causal, {lengths}"
    for lengths in ("12 tokens each", "24 tokens each", "12 ± 5 tokens", "24 ± 19 tokens")
]
_LOSS = "Contrastive loss, 32,768 pairs, bfloat16"
_STEPS = [f"Captioner step, paper size, {corpus}'s lengths" for corpus in ("CC12M", "CC3M")]

TARGETS = (
    *(Target(name, "speed-up", 2, ("SDPA", "varlen_attn")) for name in _SHORT_ATTENTION),
    *(Target(name, "time ratio", 1.4, ("(lower bound",)) for name in _SHORT_ATTENTION),
    Target("Attention, causal, 128 tokens each", "speed-up", 1, ("SDPA, flash", "varlen_attn")),
    Target(_LOSS, "speed-up", 2, ("memeff",)),
    Target(_LOSS, "speed-up", 2, ("two matrices, eager",)),
    Target(_LOSS, "speed-up", 1, ("one matrix, compiled",)),
    *(Target(name, "speed-up", 2, ("nn.Transformer",)) for name in _STEPS),
    *(Target(name, "TFLOP/s", 280) for name in _STEPS),
    Target("Image features, paper size", "time ratio", 1.5, ("(lower bound",)),
)


def format_targets_table(results: Sequence[BenchmarkResult]) -> str:
    """Format one row for each target, with its value without and with autotuning."""
    rows = []
    for target in TARGETS:
        timed = {
            result.implementation: result
            for result in results
            if result.group == f"{target.workload}, GPU"
            and result.median_seconds
            and not result.failed
        }
        peers = [result for name, result in timed.items() if name.startswith(target.peers)]
        peer = min(peers, key=operator.attrgetter("median_seconds"), default=None)
        relation = "≤" if target.measure == "time ratio" else "≥"
        rows.append(
            (
                target.workload,
                peer.implementation if peer else "",
                f"{target.measure} {relation} {target.bound:g}",
                *(_format_value(target, timed.get(name), peer) for name in (OURS, AUTOTUNED)),
            )
        )
    return format_markdown_table(("Work", "Peer", "Target", "Default", "Autotuned"), rows, "<<<>>")


def _format_value(
    target: Target, ours: BenchmarkResult | None, peer: BenchmarkResult | None
) -> str:
    if ours is None or (target.peers and peer is None):
        return "unmeasured"
    if target.measure == "TFLOP/s":
        value = ours.flops / ours.median_seconds / _FLOPS_PER_TERAFLOP
    elif target.measure == "speed-up":
        value = peer.median_seconds / ours.median_seconds
    else:
        value = ours.median_seconds / peer.median_seconds
    is_met = value <= target.bound if target.measure == "time ratio" else value >= target.bound
    return f"{value:.2f}" if is_met else f"**{value:.2f} missed**"
