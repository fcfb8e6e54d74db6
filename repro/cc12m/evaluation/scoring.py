"""Scores files of predicted captions against a file of references. This does not import torch."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.dataset import DOMAINS, ImageId
from cc12m.data.formats.caption_files import ReferenceSet
from cc12m.errors import UserError
from cc12m.evaluation.caption_scoring.leaderboard_entry import LeaderboardEntry
from cc12m.evaluation.caption_scoring.loading import System, distribute_columns, load_captions
from cc12m.evaluation.caption_scoring.paired_tests import compare_systems
from cc12m.evaluation.caption_scoring.per_image import (
    check_per_image_path,
    select_worst_images,
    write_per_image_scores,
)
from cc12m.evaluation.caption_scoring.system_names import build_system_names, list_prediction_inputs
from cc12m.files import check_writable
from cc12m.metrics import METRICS, DocumentFrequencies, Scorer, Scores, ScoringWarning
from cc12m.metrics.bootstrap import RESAMPLE_COUNT
from cc12m.metrics.messages import emit_scoring_warning
from cc12m.metrics.spice import SpiceUnavailableError, spice
from cc12m.metrics.unspaced_scripts import TokenizerName
from cc12m.results import external, provenance
from cc12m.results.record import Estimate
from cc12m.results.scoring.result import PairedDifference, ScoreResult, SubsetScores, SystemScore

if TYPE_CHECKING:
    from cc12m.evaluation.caption_scoring.corpus_recall import CaptionCorpus

DomainFrequencies = Literal["whole", "own"]

_ScoresBySystem = dict[str, dict[str, Scores]]
"""For each system's name, its scores by metric. The baseline comes first."""


@dataclass(frozen=True)
class ScoreOptions:
    """Options of `score_files`.

    Attributes:
        metrics: The names of the metrics to compute.
        spice: Also compute SPICE, which needs Java.
        subset: Allow predictions for a subset of the reference images.
        frequencies: Document frequencies for CIDEr. The default is to count the references.
        domain_frequencies: Whether a nocaps domain's CIDEr uses the document frequencies of the
            whole split ("whole") or of that domain ("own").
        tokenizer: "char" scores scripts without spaces by character. See `Scorer`.
        allow_artifacts: Score captions unchanged even if most contain special tokens or a wrapper.
        images: The directory of the images, to add CLIPScore and RefCLIPScore. They need torch.
        clip_model: The name or directory of their encoder. The default is OpenAI's ViT-B/32.
        corpus: A corpus of captions, to add concept recall by frequency in that corpus.
        worst: The number of images to list in the result's `worst`.

    Raises:
        UserError: Two options conflict, or no metric is selected.
    """

    metrics: Sequence[str] = METRICS
    spice: bool = False
    subset: bool = False
    frequencies: DocumentFrequencies | None = None
    domain_frequencies: DomainFrequencies = "whole"
    tokenizer: TokenizerName | None = None
    allow_artifacts: bool = False
    images: Path | str | None = None
    clip_model: str | None = None
    corpus: Path | str | None = None
    worst: int = 0

    def __post_init__(self) -> None:
        if not (self.metrics or self.spice or self.images):
            raise UserError(f"No metric is selected. Choose from {', '.join(METRICS)}.")
        if self.frequencies and self.domain_frequencies == "own":
            raise UserError("--frequencies applies to every domain. Omit --domain-frequencies.")
        if self.spice and self.tokenizer == "char":
            raise UserError("SPICE parses only English. Omit --spice or --tokenizer char.")
        if self.corpus and self.tokenizer == "char":
            raise UserError("Concepts are English nouns. Omit --corpus or --tokenizer char.")
        if self.clip_model and not self.images:
            raise UserError("--clip-model needs the images. Add --images DIR.")
        if self.worst < 0:
            raise UserError(f"--worst must not be negative, got {self.worst}.")


def score_files(
    references: Path | str,
    predictions: Path | str | Sequence[Path | str] | None = None,
    options: ScoreOptions = ScoreOptions(),
    *,
    names: Sequence[str] = (),
    against: Path | str | None = None,
    per_image: Path | str | None = None,
    entry: LeaderboardEntry | None = None,
    columns: ColumnNames | Mapping[str, ColumnNames] = NO_COLUMNS,
) -> ScoreResult:
    """Score predicted captions, with 95% bootstrap intervals. This is `cc12m score`.

    Args:
        references: A file of reference captions, in any format that docs/formats.md lists.
        predictions: A file with one caption per image, or one such file per system. By default,
            `references` holds both.
        options: The metrics and their settings.
        names: One name for each file of `predictions`. The default is derived from its path.
        against: The predictions of the baseline for the paired tests. The default is the first
            of `predictions`.
        per_image: A .json file that receives each image's scores.
        entry: If given, a record for the leaderboard is written too.
        columns: The columns to read from every file that has them, or a mapping from
            `references`, `predictions`, `against` or `corpus` to the columns of that file.
            Several files of predictions are `predictions1`, `predictions2` and so on.

    Returns:
        The scores in points, overall and per nocaps domain. Warnings are collected in `notes`.

    Raises:
        UserError: A file is missing or malformed, the image ids do not match, the arguments
            conflict, or an output path is invalid.
    """
    references_path = Path(references)
    paths = _list_prediction_paths(predictions or references_path, against, names, entry)
    system_names = build_system_names(list(paths.values()), names)
    if per_image:
        check_per_image_path(Path(per_image), [references_path, *paths.values()])
    if entry:
        check_writable(entry.out, "--out")
    corpus_inputs = ["corpus"] if options.corpus else []
    requested_columns = distribute_columns(columns, ["references", *paths, *corpus_inputs])

    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", ScoringWarning)
        corpus = _open_corpus(options, requested_columns)
        loaded = load_captions(
            references_path,
            paths,
            requested_columns,
            other_columns={"corpus": corpus.columns} if corpus else {},
            allow_subset=options.subset,
            allow_artifacts=options.allow_artifacts,
        )
        main_system = loaded.systems[0]
        systems = dict(zip(system_names, loaded.systems, strict=True))
        if against:  # The baseline comes first.
            systems = {system_names[-1]: loaded.systems[-1]} | systems
        scores = _compute_scores(systems, loaded.references, options)
        overall = _summarize_scores(scores, has_against=bool(against))
        domains = {}
        for domain, indices in _group_by_domain(main_system.ids, loaded.references).items():
            domain_scores = _score_subset(indices, scores, systems, options)
            domains[domain] = _summarize_scores(domain_scores, has_against=bool(against))
        concepts = corpus.compute_recall(systems) if corpus else None

    main_scores = scores[system_names[0]]
    digest = external.compute_references_digest(main_system.references)
    result = ScoreResult(
        **vars(overall),
        domains=domains,
        concepts=concepts,
        signature=_build_signature(len(main_system.ids), digest, options, bool(domains)),
        signatures={metric: score.signature for metric, score in main_scores.items()},
        columns={name: read.to_dict() for name, read in loaded.columns.items() if read.to_dict()},
        notes=_extract_notes(caught_warnings),
    )
    if options.worst:
        file_names = loaded.references.file_names
        result.worst = select_worst_images(systems, scores, file_names, options.worst)
    if per_image:
        own_names = system_names[:-1] if against else system_names
        write_per_image_scores(Path(per_image), {name: systems[name] for name in own_names}, scores)
    if entry:
        dataset = entry.build_dataset_usage(references_path, digest, main_system)
        uses_domain_frequencies = options.domain_frequencies == "own"
        result.record = str(
            entry.save_record(result, dataset, main_system, main_scores, uses_domain_frequencies)
        )
    return result


def _list_prediction_paths(
    predictions: Path | str | Sequence[Path | str],
    against: Path | str | None,
    names: Sequence[str],
    entry: LeaderboardEntry | None,
) -> dict[str, Path]:
    """Return the path of each system by input name, with `against` last."""
    files = [predictions] if isinstance(predictions, Path | str) else predictions
    if names and len(names) != len(files):
        raise UserError(
            f"--name is given {len(names)} times for {len(files)} files of predictions. "
            "Give one name for each file, in the same order."
        )
    if entry and len(files) > 1:
        raise UserError("A record describes one system. Omit --out, or pass one system.")
    paths = dict(zip(list_prediction_inputs(len(files)), map(Path, files), strict=True))
    if against:
        paths["against"] = Path(against)
    return paths


def _open_corpus(
    options: ScoreOptions, columns: Mapping[str, ColumnNames]
) -> "CaptionCorpus | None":
    if not options.corpus:
        return None
    from cc12m.evaluation.caption_scoring.corpus_recall import CaptionCorpus  # Imports Arrow.

    return CaptionCorpus(Path(options.corpus), columns["corpus"])


def _compute_scores(
    systems: Mapping[str, System], references: ReferenceSet, options: ScoreOptions
) -> _ScoresBySystem:
    first_system = next(iter(systems.values()))
    scorer = Scorer(
        first_system.references,
        tokenizer=options.tokenizer,
        frequencies=options.frequencies,
        ids=first_system.ids,
    )
    scores: dict[str, dict[str, Scores]] = {
        name: scorer.score(system.predictions, options.metrics) for name, system in systems.items()
    }
    if options.spice:
        _add_spice_scores(systems, scores, is_required=not (options.metrics or options.images))
    if options.images:
        from cc12m.evaluation.similarity.clip_score import compute_clip_scores  # Imports torch.

        clip_scores = compute_clip_scores(
            Path(options.images),
            [references.file_names.get(image_id, str(image_id)) for image_id in first_system.ids],
            first_system.references,
            [system.predictions for system in systems.values()],
            model=options.clip_model,
        )
        for name, system_scores in zip(systems, clip_scores, strict=True):
            scores[name].update(system_scores)
    return scores


def _add_spice_scores(
    systems: Mapping[str, System], scores: _ScoresBySystem, is_required: bool
) -> None:
    try:
        # `Scorer` has already warned about blank references, with their image ids.
        with warnings.catch_warnings(action="ignore", category=ScoringWarning):
            spice_scores = [spice(item.references, item.predictions) for item in systems.values()]
    except SpiceUnavailableError as error:
        if is_required:
            raise
        emit_scoring_warning(str(error))
        return
    for name, spice_score in zip(systems, spice_scores, strict=True):
        scores[name]["SPICE"] = spice_score


def _group_by_domain(
    image_ids: Sequence[ImageId], references: ReferenceSet
) -> dict[str, list[int]]:
    """Return the indices into `image_ids` of each nocaps domain that has any."""
    image_domains = [references.domains.get(image_id) for image_id in image_ids]
    return {
        domain: [index for index, name in enumerate(image_domains) if name == domain]
        for domain in DOMAINS
        if domain in image_domains
    }


def _score_subset(
    indices: list[int],
    scores: _ScoresBySystem,
    systems: Mapping[str, System],
    options: ScoreOptions,
) -> _ScoresBySystem:
    """Return each system's scores on the images at `indices`.

    Only CIDEr depends on the other images being scored, so only CIDEr may need recomputing.
    """
    subset = {
        name: {metric: score[indices] for metric, score in system_scores.items()}
        for name, system_scores in scores.items()
    }
    if options.domain_frequencies == "own" and "CIDEr" in next(iter(scores.values())):
        if len(indices) == 1:
            raise UserError(
                "A domain has only one image, so it has no document frequencies of its own. "
                "Omit --domain-frequencies."
            )
        first_system = next(iter(systems.values()))
        references = [first_system.references[index] for index in indices]
        ids = [first_system.ids[index] for index in indices]
        scorer = Scorer(references, tokenizer=options.tokenizer, ids=ids)
        for name, system in systems.items():
            predictions = [system.predictions[index] for index in indices]
            subset[name].update(scorer.score(predictions, ["CIDEr"]))
    return subset


def _summarize_scores(scores: _ScoresBySystem, *, has_against: bool) -> SubsetScores:
    """Compute the intervals and the paired tests. `against`, if given, is the first system."""
    systems = compare_systems(scores)
    baseline, *others = systems.values()
    main_system = others[0] if has_against else baseline
    any_scores = next(iter(next(iter(scores.values())).values()))
    summary = SubsetScores(
        images=len(any_scores), metrics=_get_estimates(main_system), systems=systems
    )
    if has_against:
        summary.against = _get_estimates(baseline)
        summary.difference = {
            metric: PairedDifference(**vars(score.difference))
            for metric, score in main_system.items()
        }
    return summary


def _get_estimates(scores: Mapping[str, SystemScore]) -> dict[str, Estimate]:
    return {metric: Estimate(**vars(score)) for metric, score in scores.items()}


def _extract_notes(caught_warnings: Sequence[warnings.WarningMessage]) -> list[str]:
    """Return the distinct `ScoringWarning` messages, and re-emit any other warning."""
    notes = []
    for warning in caught_warnings:
        if issubclass(warning.category, ScoringWarning):
            notes.append(str(warning.message))
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    return list(dict.fromkeys(notes))


def _build_signature(
    image_count: int, references_digest: str, options: ScoreOptions, has_domains: bool
) -> str:
    """Two results have the same signature if their references and scoring settings are equal."""
    fields = {
        "cc12m": provenance.get_version(),
        "images": image_count,
        "refs": references_digest[:8],
        "tok": "ptb" if options.tokenizer is None else options.tokenizer,
        "df": options.frequencies.fingerprint if options.frequencies else "references",
    }
    if has_domains:
        fields["domain-df"] = options.domain_frequencies
    fields["resamples"] = RESAMPLE_COUNT
    return "|".join(f"{name}:{value}" for name, value in fields.items())
