"""Writes a finished table's record, report and plots."""

import glob
import json
from collections.abc import Callable
from pathlib import Path

from cc12m.config import find_changed_settings
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.reporting.gallery import write_gallery
from cc12m.experiments.reporting.table_results import TableResults
from cc12m.experiments.reporting.verdicts import (
    evaluate_claims,
    evaluate_comparisons,
    evaluate_control,
)
from cc12m.experiments.scales import SCALES, Scale
from cc12m.experiments.table import TableSpec
from cc12m.files import slugify, write_json, write_text
from cc12m.results import provenance
from cc12m.results.comparison_report import build_comparison_report
from cc12m.results.external import compute_references_digest
from cc12m.results.record import (
    DatasetUsage,
    Provenance,
    Record,
)
from cc12m.results.record_output import MODEL_FILE_PATTERNS, RecordOutput
from cc12m.results.record_plots import build_plot_paths, write_plots
from cc12m.results.render import render_markdown
from cc12m.results.report import build_report
from cc12m.results.reported import load_reported_results
from cc12m_kernels import default_backend

RecordAnnotator = Callable[[Record], None]
"""Modifies a record before its report and plots are written, for example to add the command."""


def open_table_output(table: TableSpec, output_directory: Path) -> RecordOutput:
    """Return the output of `table` in `output_directory`. Call its `check` before training."""
    stem = glob.escape(table.name)
    set_suffixes = [""]
    set_suffixes += [f"-{slugify(source.name)}" for source in table.evaluation_sets]
    patterns = [f"{stem}.md", f"{stem}/curve.svg", f"{stem}/concepts.svg", f"{stem}/sizes.svg"]
    patterns.append(f"{stem}/gallery/[0-9].jpg")
    patterns += [f"{stem}/references{suffix}.json" for suffix in set_suffixes]
    for row in table.all_rows:
        row_directory = f"{stem}/{slugify(row.name)}"
        patterns.append(f"{row_directory}/submission.json")
        patterns += [f"{row_directory}/predictions{suffix}.json" for suffix in set_suffixes]
        patterns += [f"{row_directory}/seed-*/**/{name}" for name in MODEL_FILE_PATTERNS]
    return RecordOutput(output_directory, table.name, patterns)


def write_record(
    results: TableResults, split: str, output_directory: Path, annotate: RecordAnnotator
) -> Record:
    """Write a finished table's record, report, plots, predictions and models.

    Args:
        results: The table's results. All stages of its plan must have finished.
        split: The evaluated split of the proxy datasets. The `paper` scale uses the table's own.
        output_directory: Receives `TABLE.json`, `TABLE.md` and the directory `TABLE/`.
        annotate: Adds the fields that depend on the command.

    Returns:
        The record that was written to `TABLE.json`.

    Raises:
        DataError: A file would replace one that `cc12m` did not write.
    """
    with open_table_output(results.plan.table, output_directory).stage() as staging_directory:
        return _write_table_files(results, split, staging_directory, annotate)


def describe_overrides(scale: Scale) -> list[str]:
    """Return a sentence that lists the settings that differ from the built-in scale's, if any."""
    changed_settings = find_changed_settings(scale, SCALES[scale.name])
    overrides = [f"{key} = {json.dumps(value)}" for key, value in changed_settings.items()]
    if not overrides:
        return []
    return [f"These settings differ from the scale's defaults: {', '.join(overrides)}."]


def _write_table_files(
    results: TableResults, split: str, output_directory: Path, annotate: RecordAnnotator
) -> Record:
    table, data = results.plan.table, results.plan.data
    usages = _describe_datasets(results)
    run_provenance = _build_provenance(results, list(usages.values()))
    if data.scale.name == "paper":
        split = table.paper_split
        if split_author := table.primary_evaluation_set.split_author:
            split = f"{split_author} {split}"

    record = Record(
        table=table.name,
        title=table.title,
        scale=data.scale.name,
        split=split,
        caveat=" ".join([table.caveat, *_describe_missing_images(table, usages)]).strip(),
        columns=list(results.columns.values()),
        rows=[results.write_row(row, output_directory) for row in table.rows],
        claims=evaluate_claims(table.claims, results),
        comparisons=evaluate_comparisons(table.comparisons, results),
        control_rows=[results.write_row(row, output_directory) for row in table.control_rows],
        controls=[evaluate_control(control, results) for control in table.controls],
        curves=_build_finetuning_curves(table),
        per_image_scores=f"{table.name}/scores.json",
        reported=load_reported_results(table.name),
        provenance=run_provenance,
    )
    annotate(record)
    record.plots = build_plot_paths(record, table.name)
    record.gallery = write_gallery(results, output_directory)
    results.write_references(output_directory)
    results.write_per_image_scores(output_directory / record.per_image_scores)
    write_plots(record, output_directory)
    report = build_comparison_report(record) if record.conclusion else build_report(record)
    write_text(output_directory / f"{table.name}.md", render_markdown(report))
    write_json(output_directory / f"{table.name}.json", record, indent=2)
    return record


def _describe_datasets(results: TableResults) -> dict[DataSource, DatasetUsage]:
    table, data = results.plan.table, results.plan.data
    usages = {
        source: data.describe_usage(source, is_training_set=source in table.training_sets)
        for source in table.sources
    }
    for source in table.evaluation_sets:
        usages[source].truncated_captions = results.count_truncated_references(source)
        references = (captions for _, captions in data.features.get_store(source).iter_samples())
        usages[source].references_digest = compute_references_digest(references)
    return usages


def _build_provenance(results: TableResults, usages: list[DatasetUsage]) -> Provenance:
    data = results.plan.data
    extractor, runtime = data.features.extractor, data.features.runtime
    return Provenance(
        **dict(provenance.get_software_versions()),
        settings=data.scale.model_dump(mode="json"),
        seeds=list(range(results.plan.seed_count)),
        data=usages,
        never_trained_on=[source.name for source in data.excluded_sources],
        vocabulary_from=[source.name for source in data.vocabulary_sources],
        backbone_revision=extractor.backbone.revision,
        other_revisions={
            model.name: model.revision for model in extractor.auxiliary_models.values()
        },
        metric_signatures=results.metric_signatures,
        device=runtime.hardware,
        precision=runtime.precision,
        attention_backend=default_backend(runtime.device),
    )


def _describe_missing_images(table: TableSpec, usages: dict[DataSource, DatasetUsage]) -> list[str]:
    """Return a caveat sentence for each evaluation set that has missing or unreadable images."""
    sentences = []
    for source, usage in usages.items():
        if source in table.training_sets:
            continue
        expected_count = source.dataset.sample_count
        if source.published_image_count is not None:
            expected_count = source.published_image_count
        if usage.images >= expected_count:
            continue
        sentences.append(
            f"Only {usage.images:,} of the {expected_count:,} evaluation images of "
            f"{source.name} were usable."
        )
        if source is table.submission_set:
            skipped_count = expected_count - usage.images
            sentences.append(f"Empty captions in each submission file: {skipped_count:,}.")
    return sentences


def _build_finetuning_curves(table: TableSpec) -> dict[str, dict[int, str]]:
    """Index the row names by pre-training name and then by number of fine-tuning steps.

    The result is empty unless the table varies the number of fine-tuning steps.
    """
    if not any(row.finetune_steps for row in table.rows):
        return {}
    curves: dict[str, dict[int, str]] = {}
    for row in table.rows:
        if row.finetune_steps:
            curves.setdefault(row.pretraining_name, {})[row.finetune_steps] = row.name
        elif not row.finetune:
            curves.setdefault(row.pretraining_name, {})[0] = row.name
    return curves
