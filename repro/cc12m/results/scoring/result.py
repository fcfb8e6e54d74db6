"""The result of `cc12m score`. The field names are the keys of the command's JSON output."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from cc12m.results.record import SIGNIFICANCE_LEVEL, Estimate

if TYPE_CHECKING:
    import pandas as pd

OVERALL = "overall"


class PairedDifference(Estimate, frozen=True):
    """A system's score minus the baseline's, on the same resampled images."""

    p: float
    """The two-sided p-value of a paired bootstrap."""


class CorrectedDifference(PairedDifference, frozen=True):
    """A paired difference, tested together with the other systems' for that metric and subset."""

    p_holm: float
    """`p` after Holm's correction for the number of systems."""
    is_p_bound: bool
    """Whether `p_holm` is the lowest that the resamples can give, and so is an upper bound."""


class SystemScore(Estimate, frozen=True):
    """One system's score. The baseline has no `difference`."""

    difference: CorrectedDifference | None = None

    @property
    def is_significant(self) -> bool:
        """Whether the score differs from the baseline's at `SIGNIFICANCE_LEVEL`."""
        return self.difference is not None and self.difference.p_holm < SIGNIFICANCE_LEVEL


class SubsetScores(BaseModel):
    """The scores on one set of images, by metric."""

    images: int
    """The number of images."""
    metrics: dict[str, Estimate]
    """The scores of the first file of predictions."""
    against: dict[str, Estimate] | None = None
    """The scores of the system that `against` names, if any."""
    difference: dict[str, PairedDifference] | None = None
    """`metrics` minus `against`."""
    systems: dict[str, dict[str, SystemScore]]
    """The scores of every system, by name. The first is the baseline."""

    def select_metric(self, metric: str) -> dict[str, SystemScore]:
        """Return each system's score for `metric`."""
        return {name: scores[metric] for name, scores in self.systems.items()}


class CorpusBand(BaseModel):
    """The concepts that `least` to `most` captions of the corpus mention, inclusive."""

    least: int
    most: int
    concepts: int
    """The number of distinct concepts."""
    mentions: int
    """The number of (image, concept) pairs whose references mention the concept."""
    recall: dict[str, SystemScore]
    """For each system, the percentage of those pairs whose prediction also mentions the concept."""

    @property
    def label(self) -> str:
        """The range of frequencies, such as `10 to 99`."""
        return f"{self.least:,} to {self.most:,}" if self.most else "0"


class CorpusRecall(BaseModel):
    """Recall of the references' concepts, by their frequency in a corpus."""

    corpus: str
    """The name of the corpus's file or directory."""
    captions: int
    """The number of captions that were read from the corpus."""
    bands: list[CorpusBand]
    plot: str | None = None
    """The path of the plot, if one was written."""


class ImageExample(BaseModel):
    """One image's references, and each system's caption and score."""

    image_id: int | str
    file_name: str | None
    metric: str
    references: list[str]
    captions: dict[str, str]
    scores: dict[str, float]


class ScoreResult(SubsetScores):
    """The scores on all images, and on each nocaps domain if the references have domains."""

    domains: dict[str, SubsetScores]
    concepts: CorpusRecall | None = None
    worst: list[ImageExample] | None = None
    """The images with the lowest scores or, for several systems, the largest range of scores."""
    signature: str
    """The version, a digest of the references, and the source of the document frequencies."""
    signatures: dict[str, str]
    """The settings of each metric."""
    columns: dict[str, dict[str, str]] = {}
    """For each input that is a table, the name of its `id`, `image` and `caption` column."""
    notes: list[str]
    record: str | None = None
    """The path of the record, if one was written."""

    @property
    def subsets(self) -> dict[str, SubsetScores]:
        """The overall scores, then each domain's, under the labels that tables show."""
        domains = {get_domain_label(domain): subset for domain, subset in self.domains.items()}
        return {OVERALL: self, **domains}

    def to_dict(self) -> dict[str, Any]:
        """Return what `cc12m score --json` prints."""
        return self.model_dump(exclude_none=True)

    def to_rows(self) -> list[dict[str, object]]:
        """Return one row for each system, subset and metric. This is `--format csv`.

        `n` is the number of images or, for concept recall, of mentions.
        """
        rows = []
        for subset, count, metric, scores in self._iter_columns():
            for system, score in scores.items():
                labels = {"system": system, "subset": subset, "n": count, "metric": metric}
                rows.append(labels | _flatten_score(score))
        return rows

    def to_pandas(self) -> "pd.DataFrame":
        """Return the result of `to_rows` as a data frame. pandas must be installed."""
        import pandas as pd

        return pd.DataFrame(self.to_rows())

    def __repr_args__(self) -> Iterator[tuple[str, object]]:
        yield "images", self.images
        yield "systems", list(self.systems)
        yield "metrics", {name: round(score.value, 1) for name, score in self.metrics.items()}

    def _iter_columns(self) -> Iterator[tuple[str, int, str, dict[str, SystemScore]]]:
        for label, subset in self.subsets.items():
            for metric in subset.metrics:
                yield label, subset.images, metric, subset.select_metric(metric)
        if self.concepts:
            for band in self.concepts.bands:
                yield f"frequency {band.label}", band.mentions, "concept recall", band.recall


def get_domain_label(domain: str) -> str:
    """Return the paper's spelling of a nocaps domain. The annotations have `out-domain`."""
    return "out-of-domain" if domain == "out-domain" else domain


def _flatten_score(score: SystemScore) -> dict[str, object]:
    difference = vars(score.difference) if score.difference else {}
    return {
        "value": score.value,
        "low": score.low,
        "high": score.high,
        "difference": difference.get("value"),
        "difference_low": difference.get("low"),
        "difference_high": difference.get("high"),
        "p": difference.get("p"),
        "p_holm": difference.get("p_holm"),
    }
