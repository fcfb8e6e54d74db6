"""The entry point of `cc12m ablate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cc12m.cache import Cache
from cc12m.config import find_changed_settings
from cc12m.curation.ablation.holdout import read_groups, select_held_out
from cc12m.curation.ablation.pool import Pool
from cc12m.curation.ablation.pool_images import PoolImageDataset, group_captions
from cc12m.curation.ablation.variants import iter_variants
from cc12m.curation.nlp.words import BoolArray
from cc12m.curation.preset import Preset
from cc12m.data.column_names import NO_COLUMNS, ColumnNames, check_columns_found
from cc12m.data.corpus import get_columns
from cc12m.data.pairs import open_pairs
from cc12m.errors import UserError
from cc12m.experiments.ablation.rows import UNFILTERED_NAME, AblationRows, build_rows
from cc12m.experiments.comparison import (
    Task,
    build_comparison_table,
    format_repeated_options,
    run_comparison,
)
from cc12m.experiments.datasets.catalog import DataSource, assign_columns, check_dataset_names
from cc12m.experiments.datasets.user_data import open_evaluation_sets
from cc12m.experiments.run import check_run_options
from cc12m.experiments.scales import FLICKR8K, SCALES, Scale
from cc12m.models.ranks import SINGLE_PROCESS, Ranks
from cc12m.results.ablation_report import format_ablation_conclusion
from cc12m.results.commands import format_command
from cc12m.results.comparison_report import get_main_columns
from cc12m.results.record import Record
from cc12m.training.execution import DEFAULT_EXECUTION, Execution
from cc12m.workers import Workers

ABLATION_SCALE = FLICKR8K.replace(
    image_input=replace(FLICKR8K.image_input, side=112),
    vocabulary=8192,  # Alt-text has many more distinct words than Flickr8k's captions.
    matching=FLICKR8K.matching.replace(
        # With this much regularisation, recall stays near its peak over many steps, so a row's
        # score depends little on which checkpoint its few held-out pairs select.
        architecture=replace(
            FLICKR8K.matching.architecture, width=256, encoder_layers=0, dropout=0.5, regions_kept=2
        ),
        pretrain=FLICKR8K.matching.pretrain.replace(
            steps=300, learning_rate=2e-3, warmup=10, average_over=80, select_every=30
        ),
    ),
)
"""The default settings. They are small, because an ablation trains over a dozen models per seed."""

_POOL_NAME, _HELD_OUT_NAME = "pool", "held-out"


def ablate(
    pool: Path | str,
    evaluation_sets: Mapping[str, Path | str] | None = None,
    *,
    out: Path | str,
    holdout: float = 0.1,
    group_column: str | None = None,
    skip: Sequence[str] = (),
    rules: Path | str | None = None,
    note: str = "",
    task: Task = "retrieval",
    columns: ColumnNames | Mapping[str, ColumnNames] = NO_COLUMNS,
    scale: Scale = ABLATION_SCALE,
    seeds: int = 1,
    cache: Cache | None = None,
    workers: Workers | None = None,
    ranks: Ranks = SINGLE_PROCESS,
    execution: Execution = DEFAULT_EXECUTION,
) -> Record:
    """Measure the effect of each curation rule on the pairs kept, and on the models they train.

    Args:
        pool: Unfiltered images and captions, in any format that `curate` reads.
        evaluation_sets: The paths of more datasets to score, by name.
        out: The output directory. It receives `ablate.md`, `ablate.json` and `ablate/`.
        holdout: The fraction of the pool to score on. It is neither filtered nor trained on.
        group_column: Pairs with the same value in this column are held out together. Without it,
            pairs with the same image are.
        skip: The names of rules to disable in every row.
        rules: A TOML file that overrides the settings of both presets.
        note: A description of the pool, which the report shows beside the scores.
        columns: The columns to read from every table, or a mapping from "pool" or an evaluation
            set's name to its columns. They are detected by default.

    The other arguments are those of `compare`.

    Returns:
        The record that was written to `out/ablate.json`. `rule_effects` lists the changes, and
        `comparisons` has their verdicts.

    Raises:
        UserError: An argument is invalid, a dataset is missing or malformed, a preset keeps too few
            pairs, or a result would replace a file that `cc12m` did not write.
    """
    evaluation_sets, cache, workers = evaluation_sets or {}, cache or Cache(), workers or Workers()
    if not 0 < holdout < 1:
        raise UserError(f"--holdout takes a fraction above 0 and below 1, got {holdout}.")
    check_run_options(seeds, cache, execution)
    rules_path = Path(rules) if rules else None
    strict, relaxed = (Preset.load(name, rules_path).without(skip) for name in ("cc3m", "cc12m"))
    variants = list(iter_variants(strict, relaxed))
    reserved_names = [_POOL_NAME, _HELD_OUT_NAME, strict.name, relaxed.name, UNFILTERED_NAME]
    check_dataset_names(evaluation_sets, reserved_names)

    columns = assign_columns(columns, [_POOL_NAME, *evaluation_sets])
    files = open_pairs(pool, columns[_POOL_NAME])
    other_sources = open_evaluation_sets(evaluation_sets, columns)
    actual_columns = {_POOL_NAME: files[0].columns}
    actual_columns |= {source.name: get_columns(source.dataset) for source in other_sources}
    check_columns_found(columns.values(), actual_columns.values())
    groups = read_groups(files, group_column) if group_column else None

    curated_pool = Pool(files, [strict, relaxed, *(v.preset for v in variants)], cache, workers)
    is_training, is_held_out = _split_pool(curated_pool, groups, holdout)

    def create_source(name: str, description: str, row_mask: BoolArray) -> DataSource:
        captions = group_captions(curated_pool.image_ids, curated_pool.select(row_mask).captions)
        return DataSource(name, description, PoolImageDataset(Path(pool), files, captions))

    corpus = create_source(_POOL_NAME, "the pairs that are not held out.", is_training)
    description = f"unfiltered pairs of the pool, held out by {group_column or 'image'}."
    held_out = create_source(_HELD_OUT_NAME, description, is_held_out)
    rows = build_rows(curated_pool, corpus, is_training, strict, relaxed)
    table = build_comparison_table(
        "ablate",
        f"The effect of each curation rule on {task}",
        rows=list(rows.subsets.values()),
        evaluation_sets=[held_out, *other_sources],
        task=task,
        contrasts=rows.contrasts,
        caveat=_build_caveat(note, curated_pool, rows),
    )

    def add_effects(record: Record) -> None:
        record.rule_effects = rows.effects
        record.conclusion = format_ablation_conclusion(record, get_main_columns(record))
        record.provenance.other_revisions |= curated_pool.model_revisions

    base_scale = _find_base_scale(scale)
    command = format_command(
        "ablate",
        "POOL",
        holdout=f"{holdout:g}",
        group_column=group_column,
        skip=",".join(skip),
        rules="FILE.toml" if rules else None,
        task=task,
        scale=None if base_scale is ABLATION_SCALE else base_scale.name,
        config=None if scale == base_scale else "FILE.toml",
        seeds=seeds if seeds > 1 else None,
    )
    return run_comparison(
        table,
        scale,
        out=Path(out),
        command=f"{command} {format_repeated_options(evaluation_sets, {}, actual_columns)}".strip(),
        annotate=add_effects,
        seeds=seeds,
        cache=cache,
        workers=workers,
        ranks=ranks,
        execution=execution,
    )


def _find_base_scale(scale: Scale) -> Scale:
    """Return the built-in settings that `scale` was derived from: those with fewer differences."""
    candidates = SCALES[scale.name], ABLATION_SCALE
    return min(candidates, key=lambda candidate: len(find_changed_settings(scale, candidate)))


def _split_pool(
    pool: Pool, column_values: Sequence[str] | None, fraction: float
) -> tuple[BoolArray, BoolArray]:
    """Return the masks of the training rows and of the held-out rows.

    A row's group is its value in `column_values`, or its image if it has none.
    """
    image_ids = pool.image_ids.to_pylist()
    rows = zip(column_values or image_ids, image_ids, pool.is_usable, strict=True)
    groups = [(value or image_id) if is_usable else None for value, image_id, is_usable in rows]
    is_held_out = select_held_out(groups, fraction)
    return pool.is_usable & ~is_held_out, is_held_out


def _build_caveat(note: str, pool: Pool, rows: AblationRows) -> str:
    sentences = [
        note,
        "The held-out captions are unfiltered, so their style is closest to the unfiltered row's.",
    ]
    if unusable_count := int((~pool.is_usable).sum()):
        sentences.append(f"Rows of the pool without a caption or an image: {unusable_count:,}.")
    if rows.not_applied:
        entries = "; ".join(f"{rule} ({reason})" for rule, reason in rows.not_applied.items())
        sentences.append(f"Rules that were not applied to every pair: {entries}.")
    return " ".join(sentences).strip()
