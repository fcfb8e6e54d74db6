"""Compares a user's corpora by the models that they train."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cc12m.cache import Cache
from cc12m.data.column_names import NO_COLUMNS, ColumnNames, check_columns_found
from cc12m.data.corpus import get_columns
from cc12m.errors import UserError
from cc12m.experiments.comparison import (
    DEFAULT_SCALE,
    Contrast,
    Task,
    build_comparison_table,
    format_repeated_options,
    run_comparison,
)
from cc12m.experiments.datasets.catalog import assign_columns, check_dataset_names
from cc12m.experiments.datasets.subsets import CorpusSubset, Mixture
from cc12m.experiments.datasets.user_data import open_corpora, open_evaluation_sets
from cc12m.experiments.scales import SCALES, Scale
from cc12m.models.ranks import SINGLE_PROCESS, Ranks
from cc12m.progress import print_notice
from cc12m.results.commands import format_command
from cc12m.results.external import format_columns
from cc12m.results.record import Record
from cc12m.training.execution import DEFAULT_EXECUTION, Execution
from cc12m.workers import Workers

_Row = CorpusSubset | Mixture


def compare(
    corpora: Mapping[str, Path | str],
    evaluation_sets: Mapping[str, Path | str],
    *,
    out: Path | str,
    task: Task = "retrieval",
    match_size: bool = False,
    sizes: Sequence[float] = (1,),
    mixtures: Mapping[str, Mapping[str, float]] | None = None,
    columns: ColumnNames | Mapping[str, ColumnNames] = NO_COLUMNS,
    scale: Scale = DEFAULT_SCALE,
    seeds: int = 1,
    cache: Cache | None = None,
    workers: Workers | None = None,
    ranks: Ranks = SINGLE_PROCESS,
    execution: Execution = DEFAULT_EXECUTION,
) -> Record:
    """Train a model on each corpus for the same number of samples, and compare their scores.

    Args:
        corpora: The paths of the training corpora, by name.
        evaluation_sets: The paths of the datasets to score, by name. Their images and
            near-duplicates are removed from every corpus.
        out: The output directory. It receives `compare.md`, `compare.json`, and a directory
            `compare/` with the models and plots.
        task: "retrieval" compares dual encoders by R@10, and "captioning" captioners by CIDEr.
        match_size: Train every row on as many images as the smallest corpus has.
        sizes: Each corpus and mixture gets a row for each of these fractions of its images.
        mixtures: Additional rows by name. Each maps corpus names to their weights in a batch.
        columns: The columns to read from every table, or a mapping from a dataset's name to its
            columns. They are detected by default.
        scale: The model sizes and the training schedule. Its datasets are not used.
        seeds: The number of training runs for each row.
        cache: The stage cache. Defaults to the user's cache directory.
        workers: The worker processes or Ray cluster. Defaults to local processes.
        ranks: The distributed process group. Every rank must make this call.
        execution: Gradient accumulation, checkpoint and TensorBoard options.

    Returns:
        The record that was written to `out/compare.json`. Its `conclusion` is the answer in words.

    Raises:
        UserError: An argument is invalid, a dataset is missing, malformed or too small, or a result
            would replace a file that `cc12m` did not write.
    """
    mixtures = mixtures or {}
    check_dataset_names([*corpora, *mixtures, *evaluation_sets])
    _check_rows(list(corpora), sizes, mixtures)
    columns = assign_columns(columns, [*corpora, *evaluation_sets])
    evaluation_sources = open_evaluation_sets(evaluation_sets, columns)
    subsets = open_corpora(corpora, columns)
    actual_columns = {s.name: get_columns(s.dataset) for s in [*subsets, *evaluation_sources]}
    check_columns_found(columns.values(), actual_columns.values())
    for name, column_names in actual_columns.items():
        if column_names.to_dict() and ranks.is_main_process:
            print_notice(format_columns(name, column_names.to_dict()))

    curves = _build_rows(subsets, mixtures, sorted(sizes, reverse=True), match_size)
    row_names = {name: [row.name for row in rows] for name, rows in curves.items()}
    table = build_comparison_table(
        "compare",
        f"Corpora compared for {task}",
        rows=[row for rows in curves.values() for row in rows],
        evaluation_sets=evaluation_sources,
        task=task,
        contrasts=_build_contrasts(list(row_names.values())),
    )

    def add_size_curves(record: Record) -> None:
        record.size_curves = row_names

    command = format_command(
        "compare",
        *(f"{name}=PATH" for name in corpora),
        task=task,
        match_size=match_size,
        sizes=None if list(sizes) == [1] else ",".join(f"{size:g}" for size in sizes),
        scale=scale.name,
        config=None if scale == SCALES[scale.name] else "FILE.toml",
        seeds=seeds if seeds > 1 else None,
    )
    return run_comparison(
        table,
        scale,
        out=Path(out),
        command=f"{command} {format_repeated_options(evaluation_sets, mixtures, actual_columns)}",
        annotate=add_size_curves if len(sizes) > 1 else None,
        seeds=seeds,
        cache=cache,
        workers=workers,
        ranks=ranks,
        execution=execution,
    )


def _check_rows(
    corpus_names: Sequence[str], sizes: Sequence[float], mixtures: Mapping[str, Mapping[str, float]]
) -> None:
    if not all(0 < size <= 1 for size in sizes) or len(set(sizes)) < len(sizes):
        raise UserError(f"--sizes takes distinct fractions above 0 and up to 1, got {list(sizes)}.")
    if len(corpus_names) * len(sizes) < 2:
        raise UserError("Nothing to compare. Give two corpora, or one with --sizes 0.25,0.5,1.")
    for name, weights in mixtures.items():
        if unknown_names := weights.keys() - set(corpus_names):
            raise UserError(
                f"The mixture {name!r} names {min(unknown_names)!r}, which is not a corpus. "
                f"Use: {', '.join(corpus_names)}."
            )
        if len(weights) < 2 or not all(0 < weight < math.inf for weight in weights.values()):
            raise UserError(f"The mixture {name!r} needs two or more corpora with weights above 0.")


def _build_rows(
    corpora: Sequence[CorpusSubset],
    mixtures: Mapping[str, Mapping[str, float]],
    sizes: Sequence[float],
    match_size: bool,
) -> dict[str, list[_Row]]:
    """Return the row at each of `sizes`, for the name of each corpus and mixture."""
    size_limits = corpora if match_size else ()
    corpora_by_name = {corpus.name: replace(corpus, size_limits=size_limits) for corpus in corpora}

    def build_row(name: str, size: float) -> _Row:
        row_name = name if size == 1 else f"{name} at {100 * size:g}%"
        if name in corpora_by_name:
            return replace(corpora_by_name[name], name=row_name, fraction=size)
        total_weight = sum(mixtures[name].values())
        components: list[CorpusSubset] = []
        for corpus_name, weight in mixtures[name].items():
            batch_fraction = weight / total_weight
            # At a matched size, the components together have as many images as one corpus.
            # Their offsets keep two sets of captions for one corpus from selecting the same images.
            fraction = size * batch_fraction if match_size else size
            offset = sum(component.weight or 0 for component in components) if match_size else 0
            components.append(
                replace(
                    corpora_by_name[corpus_name],
                    name=f"{corpus_name} in {row_name}",
                    description=f"{batch_fraction:.0%} of each batch.",
                    fraction=fraction,
                    offset=offset,
                    weight=batch_fraction,
                )
            )
        return Mixture(row_name, components)

    return {
        name: [build_row(name, size) for size in sizes] for name in [*corpora_by_name, *mixtures]
    }


def _build_contrasts(curves: Sequence[Sequence[str]]) -> list[Contrast]:
    """Pair the largest rows with each other, and each with the smallest row of its own curve."""
    pairs = list(itertools.combinations((row_names[0] for row_names in curves), 2))
    pairs += [(row_names[0], row_names[-1]) for row_names in curves if len(row_names) > 1]
    return [Contrast(better, worse) for better, worse in pairs]
