"""The entry points that run tables, from opening their datasets to writing their records."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from cc12m.cache import Cache
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.datasets.layout import EvaluationSplit
from cc12m.errors import UserError
from cc12m.experiments.datasets.catalog import DataCatalog, open_catalog
from cc12m.experiments.pipeline.data_stages import DataStages
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.experiments.pipeline.plan import TablePlan
from cc12m.experiments.pipeline.scheduler import run_parallel, run_sequential
from cc12m.experiments.reporting.record_writer import (
    RecordAnnotator,
    describe_overrides,
    open_table_output,
    write_record,
)
from cc12m.experiments.reporting.table_results import TableResults
from cc12m.experiments.scales import DEMO, Scale
from cc12m.experiments.table import TableSpec
from cc12m.files import check_writable, handle_disk_full
from cc12m.models.ranks import SINGLE_PROCESS, Ranks
from cc12m.models.runtime import Runtime
from cc12m.results import provenance
from cc12m.results.commands import format_reproduce_command
from cc12m.results.record import Record
from cc12m.training.execution import DEFAULT_EXECUTION, Execution
from cc12m.workers import Workers

TableFactory = Callable[[DataCatalog], TableSpec]

_DISK_FULL_HINT = "Free some disk space or choose another --out. The trained models stay cached"


def reproduce(
    table_factory: TableFactory,
    scale: Scale = DEMO,
    *,
    out: Path,
    data: Path | None = None,
    split: EvaluationSplit = "test",
    seeds: int = 1,
    cache: Cache | None = None,
    corpora: Mapping[str, Path] | None = None,
    columns: ColumnNames | Mapping[str, ColumnNames] = NO_COLUMNS,
    workers: Workers | None = None,
    ranks: Ranks = SINGLE_PROCESS,
    execution: Execution = DEFAULT_EXECUTION,
) -> Record:
    """Train and score every row of one table, and test its claims. Cached stages are reused.

    Args:
        table_factory: Builds the table's definition, such as `cc12m.experiments.nocaps.nocaps`.
        scale: The datasets, model sizes and training schedules.
        out: The output directory. It receives `TABLE.md`, `TABLE.json`, and a directory `TABLE/`
            with the predictions and models.
        data: The data directory. Required at the `flickr8k` and `paper` scales.
        split: The split of a proxy dataset to score. Tune on "dev", and report "test".
        seeds: The number of training runs for each row, with seeds 0 to `seeds - 1`.
        cache: The stage cache. Defaults to the user's cache directory.
        corpora: Additional pre-training corpora by name. Each adds rows and comparisons.
        columns: The columns to read from each of `corpora` that is a table, or a mapping from a
            corpus's name to its columns. They are detected by default.
        workers: The worker processes or Ray cluster. Defaults to local processes.
        ranks: The distributed process group. Every rank must make this call and receives the
            record. Only the main process writes to `out`.
        execution: Gradient accumulation, checkpoint and TensorBoard options.

    Returns:
        The record that was written to `out/TABLE.json`.

    Raises:
        UserError: An argument is invalid, a dataset is missing or malformed, the disk is full, or
            a result would replace a file that `cc12m` did not write.
    """
    (record,) = reproduce_each(
        [table_factory],
        scale,
        out=out,
        data=data,
        split=split,
        seeds=seeds,
        cache=cache,
        corpora=corpora,
        columns=columns,
        workers=workers,
        ranks=ranks,
        execution=execution,
    )
    return record


def reproduce_each(
    table_factories: Sequence[TableFactory],
    scale: Scale = DEMO,
    *,
    out: Path,
    data: Path | None = None,
    split: EvaluationSplit = "test",
    seeds: int = 1,
    cache: Cache | None = None,
    corpora: Mapping[str, Path] | None = None,
    columns: ColumnNames | Mapping[str, ColumnNames] = NO_COLUMNS,
    workers: Workers | None = None,
    ranks: Ranks = SINGLE_PROCESS,
    execution: Execution = DEFAULT_EXECUTION,
) -> Generator[Record, None, None]:
    """Run several tables. The datasets of all of them are validated before any training starts.

    `table_factories` has one function for each table. The other arguments and the errors are those
    of `reproduce`.

    Yields:
        Each table's record, in order, as soon as it has been written.
    """
    cache = cache or Cache()
    workers = workers or Workers()
    check_run_options(seeds, cache, execution)

    catalog = open_catalog(scale, data, split, cache)
    tables = [replace(factory(catalog), caveat=catalog.caveat) for factory in table_factories]
    for corpus in catalog.open_user_corpora(corpora or {}, columns):
        tables = [table.add_corpus(corpus, template_corpus=catalog.cc12m) for table in tables]
    if ranks.is_main_process:
        for table in tables:
            open_table_output(table, out).check()

    feature_stages = FeatureStages(scale.image_input, cache, Runtime.detect(), workers)
    evaluation_sets = [source for table in tables for source in table.evaluation_sets]
    # A source with a parent is replaced by the parent, which contains all of its images.
    excluded_sources = dict.fromkeys(
        source.parent or source for source in [*catalog.available_evaluation_sets, *evaluation_sets]
    )
    data_stages = DataStages(
        scale, list(excluded_sources), catalog.vocabulary_sources, feature_stages, cache
    )
    feature_stages.check_inputs([source for table in tables for source in table.sources])

    plans = [TablePlan(table, seeds, data_stages, ranks, execution) for table in tables]
    annotate = partial(_describe_command, scale=scale, corpus_names=list(corpora or {}))
    yield from run_plans(plans, split, out, annotate, workers, ranks)


def check_run_options(seeds: int, cache: Cache, execution: Execution) -> None:
    """Raise `UserError` if an option would make a run fail later. Call it before any other work."""
    if seeds < 1:
        raise UserError(f"`seeds` must be at least 1, got {seeds}.")
    execution.check_tensorboard()
    check_writable(cache.root, "--cache")
    # This call caches the git commit, which could otherwise change during a long run.
    provenance.get_software_versions()


def run_plans(
    plans: Sequence[TablePlan],
    split: str,
    output_directory: Path,
    annotate: RecordAnnotator,
    workers: Workers,
    ranks: Ranks,
) -> Generator[Record, None, None]:
    """Run the stages of `plans`, which share their data stages, and yield each written record.

    Every rank must make this call. The other arguments are those of `write_record` and `reproduce`.
    """
    # Created before training, so that an evaluation set that cannot be scored fails early.
    results = {plan: TableResults(plan) for plan in plans if ranks.is_main_process}
    if ranks.world_size == 1 and all(map(_trains_small_models_on_cpu, plans)):
        finished_plans = run_parallel(plans, workers)
    else:
        finished_plans = run_sequential(plans)
    with closing(finished_plans):
        for plan in finished_plans:
            record = None
            if ranks.is_main_process:
                with handle_disk_full(output_directory, _DISK_FULL_HINT):
                    record = write_record(results.pop(plan), split, output_directory, annotate)
            record = ranks.broadcast_object(record)
            assert record is not None
            yield record


def _trains_small_models_on_cpu(plan: TablePlan) -> bool:
    return plan.data.features.runtime.device.type == "cpu" and plan.data.scale.name != "paper"


def _describe_command(record: Record, scale: Scale, corpus_names: Sequence[str]) -> None:
    """Add the overridden settings and the `cc12m reproduce` command to `record`."""
    overrides = describe_overrides(scale)
    record.caveat = " ".join([record.caveat, *overrides])
    record.provenance.command = format_reproduce_command(
        record, corpus_names, has_config_file=bool(overrides)
    )
