"""The result record: everything needed to print, verify and rerun one table.

The field names are the keys of stored JSON files (format version 1). See docs/results.md.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, JsonValue, model_validator

from cc12m.files import read_json

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["supported", "unresolved", "contradicted"]

SIGNIFICANCE_LEVEL = 0.05
"""The level of every paired test, which corresponds to the 95% intervals."""

CUSTOM_SCALE = "custom"
"""The `scale` of a record whose models were trained on only the user's data."""


class Estimate(BaseModel, frozen=True, allow_inf_nan=False):
    """A score and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __format__(self, sign: str) -> str:
        """Format as `52.1 [49.0, 55.2]`. The format spec "+" adds a sign to each number."""
        return f"{self.value:{sign}z.1f} [{self.low:{sign}z.1f}, {self.high:{sign}z.1f}]"

    @property
    def verdict(self) -> Verdict:
        """The verdict on the claim that this value, a difference, is greater than zero."""
        if self.low > 0:
            return "supported"
        if self.high < 0:
            return "contradicted"
        return "unresolved"


class ResultColumn(BaseModel):
    """A table column: one metric on one set of images."""

    name: str
    metric: str
    images: int
    """The number of images that were scored."""
    other_set: str | None = None
    """The name of the evaluation set, or None for the table's first set."""
    frequency_band: str | None = None
    """A range such as "1 to 9", if the column scores only the images whose rarest concept is in
    that many training captions."""


class SoftwareVersions(BaseModel):
    """The version and commit of `cc12m`, and the versions of libraries that can affect a score."""

    version: str
    commit: str | None
    libraries: dict[str, str]


class TrainingSummary(SoftwareVersions):
    """How one training stage ran. A cached stage may be older than the record that includes it."""

    steps: int
    selected_step: int
    """The step whose weights were kept."""
    held_out_loss: dict[int, float]
    """By step."""
    device: str
    attention_backend: str


class SeedResult(BaseModel):
    """The model that one seed of a row trained, and its scores."""

    seed: int
    model: str
    """The model's directory, relative to the record's."""
    stages: list[TrainingSummary]
    metrics: dict[str, float] = {}
    """The score in each column. The row's score is the mean over seeds."""


class CaptionFiles(BaseModel):
    """The paths of the predictions and references for one evaluation set."""

    predictions: str
    references: str


class ConceptBand(BaseModel):
    """Recall of the concepts that occur in `least` to `most` pre-training captions, inclusive."""

    least: int
    most: int
    concepts: int
    """The number of distinct concepts."""
    mentions: int
    """The number of (evaluation image, concept) pairs whose references mention the concept."""
    recall: Estimate
    """The percentage of those pairs whose prediction also mentions the concept."""


class RowResult(BaseModel):
    """The scores and files of one table row.

    Paths are relative to the record's directory. The predictions are those of the first seed.
    """

    name: str
    metrics: dict[str, Estimate]
    """By column name."""
    predictions: str | None = None
    references: str | None = None
    other_sets: dict[str, CaptionFiles] = {}
    submission: str | None = None
    truncated_predictions: int = 0
    """The number of predictions that reached the token limit."""
    runs: list[SeedResult] = []
    concepts: list[ConceptBand] = []
    training_images: int | None = None
    """In a corpus comparison, the number of training images, summed over the row's corpora."""


class GalleryExample(BaseModel):
    """An evaluation image, its references, and each row's caption for it."""

    image: str
    references: list[str]
    captions: dict[str, str]
    novel: list[str]
    """The words for the concepts in these texts that the fine-tuning set never mentions."""


class RowComparison(BaseModel):
    """The score of row `better` minus that of row `worse`, paired by image and seed."""

    text: str
    better: str
    worse: str
    column: str
    difference: Estimate


class ClaimResult(RowComparison):
    """A comparison with a verdict, which is provisional with fewer than three seeds."""

    verdict: Verdict
    provisional: bool
    p_value: float | None = None
    """The two-sided p-value after Holm's correction, if the verdict is based on it."""


class ControlResult(RowComparison):
    """A comparison that must hold if the pipeline works."""

    holds: bool


class ReportedRow(BaseModel, extra="forbid"):
    """One system's published scores, by column name."""

    name: str
    source: str = ""
    cider: dict[str, float] = {}
    spice: dict[str, float] = {}
    recall: dict[str, float] = {}

    @property
    def has_scores(self) -> bool:
        """Whether any score of this row is transcribed."""
        return bool(self.cider or self.spice or self.recall)


class ReportedResults(BaseModel, extra="forbid"):
    """Published scores on the real datasets. They are never combined with measured scores."""

    title: str
    columns: list[str]
    paper: list[ReportedRow]
    others: list[ReportedRow] = []
    note: str

    @property
    def has_scores(self) -> bool:
        """Whether any score is transcribed."""
        return any(row.has_scores for row in (*self.paper, *self.others))


class CurationSummary(BaseModel):
    """The preset that selected a corpus from a pool of pairs, and its funnel."""

    preset: str
    input_pairs: int
    kept_pairs: int
    dropped: dict[str, int]
    """The number of rejected pairs, by rule."""


class RuleEffect(BaseModel):
    """One change to the rules in an ablation. `Record.comparisons` has its effect on the scores."""

    row: str
    """The name of the changed rules. No row has it if too few pairs changed to train a model."""
    baseline: str
    """The row without the change."""
    is_variant: bool
    """Whether `row` is `baseline` with one rule relaxed, and not another preset or no filter."""
    pairs: int
    baseline_pairs: int
    changed_pairs: int
    """The number of pairs that only one of the two keeps, or that they rewrite differently."""
    matched_row: str | None = None
    """The row that was trained on a random subset of `row`, with the size of `baseline`."""


class DatasetUsage(BaseModel):
    """The identity and sample counts of a dataset that a run read."""

    name: str
    description: str
    fingerprint: str
    references_digest: str | None = None
    """A digest of an evaluation set's captions, which `cc12m score` can compute without images."""
    images: int
    """The number of images read, including `near_duplicates` and `held_out`."""
    captions: int
    skipped: dict[str, int]
    """The number of skipped samples, by reason."""
    near_duplicates: int = 0
    held_out: int = 0
    truncated_captions: int = 0
    columns: dict[str, str] = {}
    """For a table, the columns that were read, under the keys `id`, `image` and `caption`."""
    curation: CurationSummary | None = None


class Provenance(SoftwareVersions):
    """The software, settings, data and hardware of the run that wrote a record."""

    command: str | None = None
    settings: dict[str, JsonValue]
    seeds: list[int]
    """Empty if nothing was trained."""
    data: list[DatasetUsage]
    """The first entry is the main evaluation set."""
    never_trained_on: list[str] = []
    """The evaluation sets, of any table, whose near-duplicates were removed from training data."""
    vocabulary_from: list[str] = []
    backbone_revision: str | None = None
    other_revisions: dict[str, str] = {}
    """The revision of each other pretrained model, by model name."""
    metric_signatures: dict[str, str]
    device: str | None = None
    precision: str | None = None
    attention_backend: str | None = None
    """The contrastive loss runs on the same back end."""


class Record(BaseModel):
    """The results of one table, as written by `cc12m reproduce`, `compare`, `score` and others."""

    format_version: Literal[1] = 1
    table: str
    title: str
    scale: str
    split: str
    caveat: str
    """What scores at this scale can and cannot show."""
    conclusion: str | None = None
    """A corpus comparison's answer."""
    columns: list[ResultColumn]
    rows: list[RowResult]
    claims: list[ClaimResult] = []
    comparisons: list[ClaimResult] = []
    """Comparisons of the user's own corpora with the other rows."""
    control_rows: list[RowResult] = []
    controls: list[ControlResult] = []
    curves: dict[str, dict[int, str]] = {}
    """For each corpus, a map from the number of fine-tuning steps to a row name."""
    size_curves: dict[str, list[str]] = {}
    """For each corpus, the names of the rows that were trained on its nested subsets."""
    rule_effects: list[RuleEffect] = []
    plots: dict[str, str] = {}
    """The path of each plot, by kind."""
    gallery: list[GalleryExample] = []
    per_image_scores: str
    """The path of the file of per-image scores."""
    reported: ReportedResults | None = None
    provenance: Provenance

    @model_validator(mode="before")
    @classmethod
    def _check_format_version(cls, content: object) -> object:
        match content:
            case {"format_version": int(version)} if version > 1:
                raise ValueError(f"its format, version {version}, needs a newer cc12m")
        return content

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not (self.columns and self.rows and self.provenance.data):
            raise ValueError("a record needs a column, a row and a dataset")
        for row in (*self.rows, *self.control_rows):
            for column in self.columns:
                if column.name not in row.metrics:
                    raise ValueError(f"the row {row.name!r} has no score for {column.name!r}")
        curve_row_names = {name for curve in self.curves.values() for name in curve.values()}
        curve_row_names.update(*self.size_curves.values())
        if unknown_names := curve_row_names - {row.name for row in self.rows}:
            raise ValueError(f"a curve refers to the unknown row {min(unknown_names)!r}")
        return self

    @classmethod
    def load(cls, path: Path | str) -> "Record":
        """Read and validate the JSON record at `path`.

        Raises:
            DataError: If the file is unreadable, is not a valid record, or has a newer format.
        """
        hint = "Pass a record written by this version of cc12m reproduce, score or recall"
        return read_json(Path(path), cls, hint)

    def to_dict(self) -> dict[str, Any]:
        """Return all fields as JSON values."""
        return self.model_dump(mode="json")

    def to_pandas(self) -> "pd.DataFrame":
        """Return the measured scores of `rows`, one per line. This needs pandas.

        The columns are `scale`, `row`, `column`, `value`, `low` and `high`.
        """
        import pandas as pd

        return pd.DataFrame(
            {"scale": self.scale, "row": row.name, "column": column.name}
            | row.metrics[column.name].model_dump()
            for row in self.rows
            for column in self.columns
        )

    def __repr__(self) -> str:
        size = f"{len(self.rows)} rows x {len(self.columns)} columns"
        return f"<Record {self.table} at scale {self.scale}, {size}>"

    __str__ = __repr__
