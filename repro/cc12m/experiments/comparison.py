"""Defines and runs a table that trains one model on each of several corpora."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cc12m.cache import Cache
from cc12m.data.column_names import ColumnNames
from cc12m.data.dataset import ImageId
from cc12m.errors import DataError, UserError
from cc12m.evaluation.trained_model import Objective
from cc12m.experiments.datasets.catalog import DataSource, check_dataset_names
from cc12m.experiments.datasets.subsets import CorpusSubset, Mixture
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.experiments.pipeline.plan import TablePlan
from cc12m.experiments.pipeline.subset_stages import SubsetStages
from cc12m.experiments.reporting.record_writer import (
    RecordAnnotator,
    describe_overrides,
    open_table_output,
)
from cc12m.experiments.run import check_run_options, run_plans
from cc12m.experiments.scales import FLICKR8K, Scale
from cc12m.experiments.table import Claim, ColumnSpec, RowSpec, TableSpec
from cc12m.models.beam_search import Decoding
from cc12m.models.ranks import SINGLE_PROCESS, Ranks
from cc12m.models.runtime import Runtime
from cc12m.results.comparison_report import format_conclusion
from cc12m.results.record import CUSTOM_SCALE, Record
from cc12m.training.execution import DEFAULT_EXECUTION, Execution
from cc12m.workers import Workers

Task = Literal["retrieval", "captioning"]

DEFAULT_SCALE = FLICKR8K
"""The only scale that is tuned on real photos and small enough for a CPU."""

_OBJECTIVES: dict[Task, Objective] = {"retrieval": "matching", "captioning": "captioning"}
# Rows are compared on the first metric.
_METRICS = {"retrieval": ("R@10", "R@5", "R@1"), "captioning": ("CIDEr", "Bleu_4", "ROUGE_L")}
_MIN_RETRIEVAL_IMAGES = 11  # With fewer, every model has an R@10 of 100.


@dataclass(frozen=True)
class Contrast:
    """The hypothesis that the row named `better` scores higher than the row named `worse`."""

    better: str
    worse: str

    @property
    def text(self) -> str:
        """The hypothesis as the report words it."""
        return f"“{self.better}” beats “{self.worse}”"


def build_comparison_table(
    name: str,
    title: str,
    *,
    rows: Sequence[CorpusSubset | Mixture],
    evaluation_sets: Sequence[DataSource],
    task: Task,
    contrasts: Sequence[Contrast],
    caveat: str = "",
) -> TableSpec:
    """Define a table for `run_comparison`.

    Args:
        name: The stem of the output files.
        title: The report's heading.
        rows: The training set of each row, which has the same name.
        evaluation_sets: The datasets to score. With several, a column's name starts with its set's.
        task: Selects the model and the metrics.
        contrasts: Each is tested on the task's main metric, on every evaluation set.
        caveat: What the scores can and cannot show.

    Raises:
        UserError: `task` is unknown, there is no evaluation set, or a name is invalid or repeated.
    """
    if task not in _OBJECTIVES:
        raise UserError(f"`task` must be {' or '.join(_OBJECTIVES)}, got {task!r}.")
    if not evaluation_sets:
        raise UserError("There is no evaluation set. Add one with --eval NAME=DATASET.")
    check_dataset_names([*(row.name for row in rows), *(source.name for source in evaluation_sets)])
    row_specs = {
        row.name: RowSpec(row.components if isinstance(row, Mixture) else [row], label=row.name)
        for row in rows
    }
    columns, comparisons = {}, []
    for source in evaluation_sets:
        prefix = f"{source.name} " if len(evaluation_sets) > 1 else ""
        for metric in _METRICS[task]:
            columns[prefix + metric] = ColumnSpec(metric, evaluation_set=source)
        main_column = prefix + _METRICS[task][0]
        comparisons += [
            Claim(contrast.text, row_specs[contrast.better], row_specs[contrast.worse], main_column)
            for contrast in contrasts
        ]
    return TableSpec(
        name=name,
        title=title,
        rows=list(row_specs.values()),
        primary_evaluation_set=evaluation_sets[0],
        columns=columns,
        claims=[],
        comparisons=comparisons,
        caveat=caveat,
        objective=_OBJECTIVES[task],
        paper_split="test",
    )


def run_comparison(
    table: TableSpec,
    scale: Scale = DEFAULT_SCALE,
    *,
    out: Path,
    command: str,
    annotate: RecordAnnotator | None = None,
    seeds: int = 1,
    cache: Cache | None = None,
    workers: Workers | None = None,
    ranks: Ranks = SINGLE_PROCESS,
    execution: Execution = DEFAULT_EXECUTION,
) -> Record:
    """Train every row of `table` on the same number of samples, and score it.

    Args:
        table: The result of `build_comparison_table`.
        scale: The model sizes and the training schedule. Its datasets are not used.
        out: The output directory.
        command: The command line to store in the record.
        annotate: Modifies the record before it is written.

    The other arguments, the result and the errors are those of `reproduce`.
    """
    cache = cache or Cache()
    workers = workers or Workers()
    check_run_options(seeds, cache, execution)
    if ranks.is_main_process:
        open_table_output(table, out).check()
    features = FeatureStages(scale.image_input, cache, Runtime.detect(), workers)
    features.check_inputs(table.sources)
    if table.objective == "matching":
        _check_retrieval_sets(table.evaluation_sets, features)

    data = SubsetStages(scale, table, features, cache)
    table = replace(
        table,
        columns={**table.columns, **_build_frequency_columns(table, data)},
        decoding=_fit_decoding_to_references(table, data),
    )

    def describe_run(record: Record) -> None:
        record.scale = CUSTOM_SCALE
        record.provenance.command = command
        notes = [record.caveat, _describe_budget(table, data.scale), *describe_overrides(scale)]
        record.caveat = " ".join(notes).strip()
        for row, spec in zip(record.rows, table.rows, strict=True):
            row.training_images = sum(map(data.count_training_images, spec.pretrain))
        record.conclusion = format_conclusion(record)
        if annotate:
            annotate(record)

    plan = TablePlan(table, seeds, data, ranks, execution)
    (record,) = run_plans([plan], table.paper_split, out, describe_run, workers, ranks)
    return record


def format_repeated_options(
    evaluation_sets: Mapping[str, object],
    mixtures: Mapping[str, Mapping[str, float]],
    columns: Mapping[str, ColumnNames],
) -> str:
    """Return the `--eval`, `--mix` and column options of a command, without any path."""
    words = []
    for name in evaluation_sets:
        words += ["--eval", f"{name}=PATH"]
    for name, weights in mixtures.items():
        components = ",".join(f"{corpus}:{weight:g}" for corpus, weight in weights.items())
        words += ["--mix", f"{name}={components}"]
    for name, column_names in columns.items():
        for role, column in column_names.to_dict().items():
            words += [f"--{role}-column", f"{name}={column}"]
    return shlex.join(words)


def _check_retrieval_sets(sources: Sequence[DataSource], features: FeatureStages) -> None:
    for source in sources:
        image_count = len(features.get_store(source))
        if image_count < _MIN_RETRIEVAL_IMAGES:
            problem = f"the evaluation set {source.name!r} has only {image_count} usable images"
            hint = f"R@10 needs at least {_MIN_RETRIEVAL_IMAGES}, and hundreds for a verdict"
            raise DataError(source.dataset.path, problem, hint)


def _build_frequency_columns(table: TableSpec, data: SubsetStages) -> dict[str, ColumnSpec]:
    """Group the first evaluation set's images by the frequency of their rarest concept.

    A concept's frequency is the largest number of captions that mention it in any training set,
    so a column has the same images for every row.
    """
    source = table.primary_evaluation_set
    scorer = data.build_concept_scorer(source)
    frequencies: Counter[str] = Counter()
    for subset in table.training_sets:
        frequencies |= data.count_concepts(scorer, subset)
    ids_by_lower_bound: dict[int, set[ImageId]] = {}
    for image_id, references in data.features.get_store(source).iter_samples():
        if concepts := scorer.select_concepts(references):
            frequency = min(frequencies[concept] for concept in concepts)
            lower_bound = 10 ** (len(str(frequency)) - 1) if frequency else 0
            ids_by_lower_bound.setdefault(lower_bound, set()).add(image_id)
    main_name, main_column = next(iter(table.columns.items()))
    columns = {}
    for lower_bound, image_ids in sorted(ids_by_lower_bound.items()):
        band = f"{lower_bound:,} to {10 * lower_bound - 1:,}" if lower_bound else "0"
        columns[f"{main_name}, frequency {band}"] = replace(
            main_column, image_ids=image_ids, frequency_band=band
        )
    return columns


def _fit_decoding_to_references(table: TableSpec, data: SubsetStages) -> Decoding:
    """Return beam search settings that allow a caption as long as the longest reference."""
    longest = max(
        len(token_ids)
        for source in table.evaluation_sets
        for _, references in data.features.get_store(source).iter_samples()
        for token_ids in data.vocabulary.encode(references)
    )
    decoding = data.scale.decoding
    required = min(longest + 1, data.scale.max_tokens)  # A caption ends with a boundary token.
    return replace(decoding, max_tokens=max(decoding.max_tokens, required))


def _describe_budget(table: TableSpec, scale: Scale) -> str:
    schedule = scale.matching.pretrain if table.objective == "matching" else scale.pretrain
    return (
        f"Every model saw {schedule.steps * schedule.images:,} pairs ({schedule.steps:,} steps of "
        f"{schedule.images:,}) on frozen {Path(scale.image_input.backbone).name} features, and "
        "keeps its best checkpoint on held-out pairs of its own corpus. A larger model or budget "
        "may rank the corpora differently."
    )
