"""The record of a run, funnel.json: how many pairs each rule received, changed and rejected."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from cc12m.curation.sources import format_sources
from cc12m.results.blocks import Block, Heading, TableBlock


class RuleCounts(BaseModel):
    """The pair counts of one rule.

    Attributes:
        rule: The rule's name.
        summary: What it keeps or rewrites.
        reached: The pairs that it received.
        rejected: The pairs that it removed.
        changed: The pairs whose caption it rewrote.
        not_applied: The pairs that it passed on without evaluating them.
        why_not: The reason for `not_applied`, or an empty string.
    """

    rule: str
    summary: str
    reached: int = 0
    rejected: int = 0
    changed: int = 0
    not_applied: int = 0
    why_not: str = ""

    def add(self, other: "RuleCounts") -> None:
        """Add the same rule's counts from another shard, in place."""
        self.reached += other.reached
        self.rejected += other.rejected
        self.changed += other.changed
        self.not_applied += other.not_applied
        self.why_not = self.why_not or other.why_not

    @property
    def remaining(self) -> int:
        """The number of pairs passed on to the next rule."""
        return self.reached - self.rejected

    @property
    def not_applied_note(self) -> str:
        """The report text for `not_applied` and `why_not`, or an empty string."""
        if not self.why_not:
            return ""
        if self.not_applied < self.reached:
            return f"not applied to {self.not_applied:,}: {self.why_not}"
        return f"not applied: {self.why_not}"


class Funnel(BaseModel):
    """The result of `curate`. `kept + rejected + unreadable == pairs`.

    Attributes:
        version: The version of cc12m that ran.
        inputs: The paths of the input files.
        stages: The counts of each rule, in execution order.
        overridden: The settings that differ from the preset's, by dotted key.
        settings: All settings.
        models: The revision of each model that ran, by name.
        sources: The columns and the split that were read, as `describe_sources` returns them.
    """

    format_version: int = 1
    version: str
    preset: str
    inputs: list[str]
    pairs: int
    kept: int
    rejected: int
    unreadable: int
    stages: list[RuleCounts]
    overridden: dict[str, Any]
    settings: dict[str, Any]
    models: dict[str, str]
    sources: list[dict[str, str]] = []

    def iter_report_blocks(self) -> Iterator[Block]:
        """Yield the report: a heading, a table with one row per rule, and the totals."""
        yield Heading(f"Curation with the {self.preset} preset", level=1)
        rows = [
            ("input", "", "", "", f"{self.pairs:,}"),
            ("unreadable", "", "", f"{self.unreadable:,}", f"{self.pairs - self.unreadable:,}"),
            *map(_format_row, self.stages),
        ]
        yield TableBlock(
            ("Rule", "Description", "Changed", "Rejected", "Remaining"), rows, range(2, 5)
        )
        kept_fraction = self.kept / max(self.pairs, 1)
        yield (
            f"Of {self.pairs:,} pairs, {self.kept:,} were kept ({kept_fraction:.1%}), "
            f"{self.rejected:,} rejected and {self.unreadable:,} unreadable."
        )
        if self.sources:
            yield f"Columns read: {format_sources(self.sources)}."
        if self.overridden:
            yield f"Changed from the preset: {', '.join(self.overridden)}."


def _format_row(counts: RuleCounts) -> tuple[str, ...]:
    remaining = f"{counts.remaining:,}"
    if counts.why_not and counts.not_applied == counts.reached:
        return counts.rule, counts.not_applied_note, "", "", remaining
    description = "; ".join(filter(None, (counts.summary, counts.not_applied_note)))
    if counts.changed:
        return counts.rule, description, f"{counts.changed:,}", "", remaining
    return counts.rule, description, "", f"{counts.rejected:,}", remaining
