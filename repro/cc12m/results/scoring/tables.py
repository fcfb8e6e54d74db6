"""Lays out a `ScoreResult` as a paper's tables, with one row per system, for every format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cc12m.results.record import SIGNIFICANCE_LEVEL, Estimate
from cc12m.results.scoring.result import OVERALL, CorpusRecall, ScoreResult, SystemScore

# The metrics that the nocaps benchmark reports for each domain.
_NOCAPS_METRICS = ("CIDEr", "SPICE")


@dataclass(frozen=True)
class TableOptions:
    """What the tables show.

    Attributes:
        show_intervals: Add the 95% interval to each score.
        show_all_by_domain: Show every metric for each nocaps domain, not only CIDEr and SPICE.
    """

    show_intervals: bool = False
    show_all_by_domain: bool = False

    def format_estimate(self, estimate: Estimate, sign: str = "") -> tuple[str, str]:
        """Return the value and the interval, which is empty unless intervals are shown."""
        value, _, interval = format(estimate, sign).partition(" ")
        return value, interval if self.show_intervals else ""


@dataclass(frozen=True)
class ScoreColumn:
    """Each system's score for one metric on one subset. `group` names the subset, if any."""

    group: str
    name: str
    scores: Mapping[str, SystemScore]

    @property
    def header(self) -> str:
        """The group and the name, for formats with one row of headers."""
        return self.name if self.group in ("", OVERALL) else f"{self.group} {self.name}"

    def is_best(self, system: str) -> bool:
        """Return whether `system` has the highest printed score of several systems."""
        values = {name: round(score.value, 1) for name, score in self.scores.items()}
        return len(values) > 1 and values[system] == max(values.values())


@dataclass(frozen=True)
class SystemsTable:
    """A table whose first system is the baseline. `description` starts its caption."""

    description: str
    systems: list[str]
    columns: list[ScoreColumn]

    def format_caption(self, options: TableOptions) -> str:
        """Return the description, and the meaning of the brackets, bold type and marks."""
        sentences = [self.description]
        if options.show_intervals:
            sentences.append("Brackets show 95% bootstrap intervals over images.")
        if len(self.systems) > 1:
            sentences.append(
                "The best score is in bold. An asterisk marks a difference from "
                f"{self.systems[0]} with p < {SIGNIFICANCE_LEVEL} ({self.describe_test()})."
            )
        return " ".join(sentences)

    def describe_test(self) -> str:
        """Return the name of the test, with the correction if there are several comparisons."""
        if len(self.systems) > 2:
            return "paired bootstrap over images, with Holm's correction in each column"
        return "paired bootstrap over images"


def iter_tables(result: ScoreResult, options: TableOptions) -> Iterator[SystemsTable]:
    """Yield the table of the metrics, then that of concept recall if `result` has it."""
    yield build_metrics_table(result, options)
    if result.concepts:
        yield build_concepts_table(result.concepts)


def build_metrics_table(result: ScoreResult, options: TableOptions) -> SystemsTable:
    """Return the table of the metrics. The domains come first, as in the nocaps paper."""
    subsets = result.subsets
    subsets[OVERALL] = subsets.pop(OVERALL)
    columns = [
        ScoreColumn(
            label if result.domains else "", _get_metric_label(metric), subset.select_metric(metric)
        )
        for label, subset in subsets.items()
        for metric in subset.metrics
        if label == OVERALL or options.show_all_by_domain or metric in _NOCAPS_METRICS
    ]
    return SystemsTable(f"Scores on {result.images:,} images.", list(result.systems), columns)


def build_concepts_table(concepts: CorpusRecall) -> SystemsTable:
    """Return the table of concept recall, with one column per frequency band."""
    description = (
        f"Concept recall in percent, by how many of the {concepts.captions:,} captions of "
        f"{concepts.corpus} mention the concept. n is the number of mentions in the references."
    )
    columns = [
        ScoreColumn(band.label, f"(n={band.mentions:,})", band.recall) for band in concepts.bands
    ]
    return SystemsTable(description, list(concepts.bands[0].recall), columns)


def _get_metric_label(metric: str) -> str:
    """Return the header that papers use, such as `B@4` for `Bleu_4`."""
    return metric.replace("Bleu_", "B@").replace("ROUGE_L", "ROUGE-L")
