"""The declarative definition of a table: its rows, columns, claims and controls."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from cc12m.data.dataset import ImageId
from cc12m.errors import UserError
from cc12m.evaluation.trained_model import Objective
from cc12m.experiments.datasets.catalog import NO_PRETRAINING, DataSource
from cc12m.files import slugify
from cc12m.models.beam_search import Decoding
from cc12m.training.schedule import Schedule


@dataclass(frozen=True)
class RowSpec:
    """One row of a table: a model, defined by the datasets that it trains on.

    Attributes:
        pretrain: The pre-training corpora. If empty, the model trains from scratch on `finetune`.
        finetune: The fine-tuning set. If None, the pre-trained model is evaluated directly.
        shuffle_captions: Pre-train with the captions assigned to the wrong images, as a control.
        finetune_steps: Overrides the table's number of fine-tuning steps.
        name_template: Overrides the default `name`. `{}` is replaced by `pretraining_name`.
        label: Overrides `name` with literal text, which may contain braces.
    """

    pretrain: Sequence[DataSource] = ()
    finetune: DataSource | None = None
    shuffle_captions: bool = False
    finetune_steps: int | None = None
    name_template: str | None = None
    label: str | None = None

    @property
    def pretraining_name(self) -> str:
        """A description of the pre-training data, such as "CC3M + CC12M"."""
        if not self.pretrain:
            return NO_PRETRAINING
        corpus_names = " + ".join(source.name for source in self.pretrain)
        return f"shuffled {corpus_names}" if self.shuffle_captions else corpus_names

    @property
    def name(self) -> str:
        """The row's name in records and reports, such as "CC12M, fine-tuned"."""
        if self.label:
            return self.label
        if self.name_template:
            return self.name_template.format(self.pretraining_name)
        if not self.pretrain:
            return self.pretraining_name
        suffix = "fine-tuned" if self.finetune else "not fine-tuned"
        return f"{self.pretraining_name}, {suffix}"

    def has_same_finetuning(self, other: "RowSpec") -> bool:
        """Return whether both rows fine-tune on the same dataset for the same number of steps."""
        return self.finetune == other.finetune and self.finetune_steps == other.finetune_steps


@dataclass(frozen=True)
class ColumnSpec:
    """One column of a table: a metric on an evaluation set, or on a subset of it.

    Attributes:
        metric: The metric's name, such as "CIDEr" or "R@1".
        image_ids: The subset to score, or None for all images. CIDEr's document frequencies
            always come from the whole evaluation set.
        evaluation_set: The dataset to score, or None for the table's primary evaluation set.
        frequency_band: The label of the range of concept frequencies that selected `image_ids`.
    """

    metric: str
    image_ids: Container[ImageId] | None = None
    evaluation_set: DataSource | None = None
    frequency_band: str | None = None


@dataclass(frozen=True)
class Claim:
    """The hypothesis that row `better` scores higher than row `worse` in the named `column`."""

    text: str
    better: RowSpec
    worse: RowSpec
    column: str


@dataclass(frozen=True)
class Control:
    """A claim whose verdict is known in advance, and so tests the pipeline itself."""

    claim: Claim
    expect_supported: bool


def build_controls(pretrained: RowSpec, from_scratch: RowSpec, column: str) -> list[Control]:
    """Build a positive and a negative control, for synthetic data on which pre-training helps.

    Args:
        pretrained: A row that must beat `from_scratch`, except with shuffled captions.
        from_scratch: The baseline without pre-training.
        column: The name of the column to compare.
    """
    shuffled = replace(pretrained, shuffle_captions=True)
    positive = Claim("Pre-training raises the score", pretrained, from_scratch, column)
    negative = Claim("On shuffled captions it does not", shuffled, from_scratch, column)
    return [Control(positive, expect_supported=True), Control(negative, expect_supported=False)]


@dataclass(frozen=True)
class TableSpec:
    """Everything that `reproduce` needs to train, score and report one table.

    Attributes:
        name: The stem of the table's output files.
        title: The heading of the table's report.
        rows: The models to train, in report order.
        primary_evaluation_set: The dataset for columns whose `evaluation_set` is None.
        columns: The columns by name, in report order.
        claims: The paper's claims.
        controls: Checks of the pipeline, for synthetic data.
        comparisons: Claims about the user's corpora. Their verdicts are corrected for their number.
        caveat: What the scores can and cannot show, for the top of the report.
        objective: Whether the rows are captioners or dual encoders.
        finetune: Overrides the scale's fine-tuning schedule.
        decoding: Overrides the scale's beam search settings.
        concept_recall_set: The evaluation set for concept recall by pre-training frequency, and
            for the gallery.
        submission_set: Test images to caption for an evaluation server, which has the references.
        paper_split: The name of the evaluated split at the `paper` scale.
    """

    name: str
    title: str
    rows: Sequence[RowSpec]
    primary_evaluation_set: DataSource
    columns: Mapping[str, ColumnSpec]
    claims: Sequence[Claim]
    controls: Sequence[Control] = ()
    comparisons: Sequence[Claim] = ()
    caveat: str = ""
    objective: Objective = "captioning"
    finetune: Schedule | None = None
    decoding: Decoding | None = None
    concept_recall_set: DataSource | None = None
    submission_set: DataSource | None = None
    paper_split: str = "val"

    @property
    def control_rows(self) -> list[RowSpec]:
        """The rows that the controls use and that are not in `rows`."""
        claims = [control.claim for control in self.controls]
        return [
            row for claim in claims for row in (claim.better, claim.worse) if row not in self.rows
        ]

    @property
    def all_rows(self) -> list[RowSpec]:
        """`rows`, followed by `control_rows`."""
        return [*self.rows, *self.control_rows]

    @property
    def evaluation_sets(self) -> list[DataSource]:
        """The distinct datasets that the columns score, starting with the primary one."""
        column_sets = map(self.get_evaluation_set, self.columns)
        return list(dict.fromkeys([self.primary_evaluation_set, *column_sets]))

    @property
    def training_sets(self) -> list[DataSource]:
        """The distinct training sets. The small fine-tuning sets come first, to fail fast."""
        finetuning_sets = [row.finetune for row in self.all_rows if row.finetune]
        corpora = [source for row in self.all_rows for source in row.pretrain]
        return list(dict.fromkeys([*finetuning_sets, *corpora]))

    @property
    def sources(self) -> list[DataSource]:
        """Every dataset that the table reads."""
        submission_sets = [self.submission_set] if self.submission_set else []
        return [*self.evaluation_sets, *submission_sets, *self.training_sets]

    def get_evaluation_set(self, column: str) -> DataSource:
        """Return the dataset that the column named `column` scores."""
        evaluation_set = self.columns[column].evaluation_set
        return self.primary_evaluation_set if evaluation_set is None else evaluation_set

    def add_corpus(self, corpus: DataSource, template_corpus: DataSource) -> "TableSpec":
        """Return a copy of the table with rows and comparisons for a user's corpus.

        Args:
            corpus: The corpus to add.
            template_corpus: Each row that pre-trains on only this corpus is repeated with `corpus`,
                and the new row is compared with every existing row that has the same fine-tuning.

        Raises:
            UserError: No row pre-trains on only `template_corpus`, or a new row's name is in use.
        """
        new_rows = [
            replace(row, pretrain=[corpus])
            for row in self.rows
            if list(row.pretrain) == [template_corpus]
        ]
        if not new_rows:
            raise UserError(
                f"Cannot add a corpus to the {self.name} table: none of its rows pre-trains on "
                f"only {template_corpus.name}."
            )
        used_slugs = {slugify(row.name) for row in self.all_rows}
        if any(slugify(row.name) in used_slugs for row in new_rows):
            raise UserError(f"A row already has the name {corpus.name!r}. Choose a different one.")
        comparisons = list(self.comparisons)
        for row in new_rows:
            comparisons += [
                Claim(f"“{row.name}” beats “{other.name}”", row, other, column)
                for column in self._select_comparison_columns(row)
                for other in self.rows
                if other.has_same_finetuning(row)
            ]
        # Comparisons with no pre-training come first: they show whether the corpus helps at all.
        comparisons.sort(key=lambda comparison: bool(comparison.worse.pretrain))
        return replace(self, rows=[*self.rows, *new_rows], comparisons=comparisons)

    def _select_comparison_columns(self, row: RowSpec) -> list[str]:
        """Return the columns of the claims about rows with the same fine-tuning as `row`.

        Without such claims, return the first column that is named after its metric.
        """
        claim_columns = [
            claim.column for claim in self.claims if claim.better.has_same_finetuning(row)
        ]
        if claim_columns:
            return list(dict.fromkeys(claim_columns))
        return [name for name, column in self.columns.items() if name == column.metric][:1]
