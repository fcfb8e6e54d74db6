"""Runs a preset's rules on each shard of the input, and merges the results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cc12m import __version__
from cc12m.config import flatten_settings
from cc12m.curation.execution.output_writer import CuratedCorpusWriter
from cc12m.curation.execution.rule_log import RuleLog
from cc12m.curation.execution.rule_runner import (
    RuleRunner,
    observe_corpus,
    run_rules,
    split_runners,
)
from cc12m.curation.execution.shard_processor import CurationCounts, ShardProcessor, ShardResult
from cc12m.curation.execution.sharding import InputSchema
from cc12m.curation.execution.staging import FUNNEL_FILE, stage_output
from cc12m.curation.funnel import Funnel
from cc12m.curation.funnel_chart import draw_funnel_chart
from cc12m.curation.preset import Preset, PresetName
from cc12m.curation.sources import describe_sources
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.pairs import open_pairs
from cc12m.errors import DataError
from cc12m.files import check_writable, write_json, write_text
from cc12m.progress import print_notice, track_progress
from cc12m.results.render import render_markdown
from cc12m.workers import Workers

_NAME_MASKING_RULES = ("person_names", "hypernyms")


def curate(
    inputs: Sequence[Path | str] | Path | str,
    out: Path | str,
    preset: Preset | PresetName = "cc12m",
    *,
    before_download: bool = False,
    carry: Sequence[str] = (),
    rejects: Path | str | None = None,
    rewrites: Path | str | None = None,
    columns: ColumnNames = NO_COLUMNS,
    workers: Workers = Workers(),  # noqa: B008 (it is frozen)
) -> Funnel:
    """Filter and rewrite image-text pairs, and write the kept pairs, the rejects and the funnel.

    Args:
        inputs: Files, directories, globs or brace ranges of pairs.
        out: A new or empty directory, or that of an interrupted run, which is then resumed.
        preset: The rules to run, or the name of a built-in preset.
        before_download: Disable `person_names` and all later rules, to filter a list of URLs whose
            download is curated afterwards.
        carry: Extra input columns to copy, unchanged, to the kept pairs.
        rejects: A new CSV file outside `out` that receives the rejected rows with their unmasked
            text. `out/rejected.csv` has only their positions and reasons.
        rewrites: A new CSV file outside `out` that receives each caption before and after each
            rule that changed it.
        columns: The columns to read from a table. They are detected by default.
        workers: The local processes or the Ray cluster that process the shards.

    Returns:
        The counts of each rule, as written to funnel.json.

    Raises:
        UserError: An input cannot be read, `out` cannot be used, or a required model is missing.
    """
    preset = preset if isinstance(preset, Preset) else Preset.load(preset)
    files = open_pairs(inputs, columns)
    schema = InputSchema(files, carry)
    if before_download:
        if schema.has_images:
            problem = "this input already has images"
            raise DataError(files[0].path, problem, "Remove --before-download")
        preset = _disable_final_rewrites(preset)
    rejects_path = _check_log_path(rejects, "--rejects", out)
    rewrites_path = _check_log_path(rewrites, "--rewrites", out)
    if rejects_path and rewrites_path and rejects_path.resolve() == rewrites_path.resolve():
        raise DataError(rewrites_path, "--rejects names this file too", "Pass two different paths")
    workers.check_connection()
    locations = [inputs] if isinstance(inputs, Path | str) else inputs
    input_paths = [*map(Path, locations), *(file.path for file in files)]
    with stage_output(Path(out), input_paths) as staging:
        processor = ShardProcessor(preset, schema, staging.root, rewrites_path is not None)
        counts = CurationCounts.from_runners(processor.runners)
        for rule_counts in counts.rules.values():
            if rule_counts.why_not:
                print_notice(f"{rule_counts.rule} is {rule_counts.not_applied_note}")
        shards = list(map(ShardResult, processor.process_files(files, workers)))
        for shard in shards:
            counts.add(shard.counts)
        if counts.unreadable:
            print_notice(f"Unreadable rows: {counts.unreadable:,}, first {counts.first_unreadable}")
        _, deferred_runners = split_runners(processor.runners)
        with CuratedCorpusWriter(staging, schema, rejects_path, rewrites_path) as writer:
            _merge_shards(shards, deferred_runners, counts, writer)
        funnel = Funnel(
            version=__version__,
            preset=preset.name,
            inputs=[str(file.path) for file in files],
            pairs=counts.pairs,
            kept=writer.kept_count,
            rejected=sum(rule_counts.rejected for rule_counts in counts.rules.values()),
            unreadable=counts.unreadable,
            stages=list(counts.rules.values()),
            overridden=_get_overridden_settings(preset),
            settings=preset.model_dump(mode="json"),
            models=counts.model_revisions,
            sources=describe_sources(files),
        )
        draw_funnel_chart(funnel, staging.directory / "funnel.svg")
        write_text(staging.directory / "funnel.md", render_markdown(funnel.iter_report_blocks()))
        write_json(staging.directory / FUNNEL_FILE, funnel, indent=2)
    if not funnel.kept:
        print_notice(_explain_empty_result(funnel))
    elif not any(
        stage.rule in _NAME_MASKING_RULES and not stage.why_not for stage in funnel.stages
    ):
        print_notice("No rule masked names, so the kept captions may contain people's names.")
    return funnel


def _check_log_path(log_path: Path | str | None, option: str, out: Path | str) -> Path | None:
    """Return `log_path`, the value of `option`, if it is a new file outside `out`."""
    if log_path is None:
        return None
    path = Path(log_path)
    if path.resolve().is_relative_to(Path(out).resolve()):
        problem = "this file will contain unmasked names, so it must be outside --out"
        raise DataError(path, problem, f"Pass another path to {option}")
    if path.exists():
        raise DataError(path, "this file exists", f"Remove it, or pass another path to {option}")
    check_writable(path.parent, option)
    return path


def _explain_empty_result(funnel: Funnel) -> str:
    stage = max(funnel.stages, key=lambda stage: stage.rejected)
    if not stage.rejected:
        return "No pair was kept, because the input has no readable row."
    return (
        f"No pair was kept. The rule {stage.rule} ({stage.summary}) rejected the most: "
        f"{stage.rejected:,} of {funnel.pairs:,}. Add --skip {stage.rule}, or change its settings "
        "with --config."
    )


def _disable_final_rewrites(preset: Preset) -> Preset:
    """Disable `person_names` and all later rules.

    The run on the download needs the original text: CC3M's filters reject lower-cased captions.
    """
    names = list(preset.rules)
    return preset.without(names[names.index("person_names") :])


def _get_overridden_settings(preset: Preset) -> dict[str, Any]:
    """Return the settings that differ from the built-in preset's, by dotted key."""
    settings = flatten_settings(preset.model_dump(mode="json"))
    defaults = flatten_settings(Preset.load(preset.name).model_dump(mode="json"))
    return {key: value for key, value in settings.items() if value != defaults.get(key)}


def _merge_shards(
    shards: list[ShardResult],
    deferred_runners: list[RuleRunner],
    counts: CurationCounts,
    writer: CuratedCorpusWriter,
) -> None:
    """Apply the rules that need the whole corpus, and pass each shard to `writer`."""
    observe_corpus(deferred_runners, (batch for shard in shards for batch in shard.read_kept()))
    with track_progress("Merging", counts.pairs) as advance:
        for shard in shards:
            log = RuleLog()
            kept = [
                run_rules(deferred_runners, batch, counts.rules, log) for batch in shard.read_kept()
            ]
            writer.add_shard(shard, kept, log)
            advance(shard.counts.pairs)
