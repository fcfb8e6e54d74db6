"""Reads the files of `cc12m score`, validates them, and aligns predictions with references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cc12m.data.column_names import NO_COLUMNS, ColumnNames, check_columns_found
from cc12m.data.dataset import ImageId
from cc12m.data.formats.caption_files import (
    PredictionSet,
    ReferenceSet,
    read_predictions,
    read_references,
)
from cc12m.errors import DataError, UserError
from cc12m.evaluation.caption_scoring.validation import ArtifactChecker, check_single_references
from cc12m.metrics.align import AlignedCaptions, ImageIdMatcher, align
from cc12m.metrics.messages import emit_scoring_warning

System = AlignedCaptions[ImageId]
"""One system's predictions, aligned with the references."""
_Pairs = Sequence[tuple[ImageId, str]]


@dataclass(frozen=True)
class LoadedCaptions:
    """The contents of the input files.

    Attributes:
        references: The reference set that the predictions match.
        systems: One entry for each predictions file. All have the same images.
        columns: The columns that were read, by input name.
    """

    references: ReferenceSet
    systems: list[System]
    columns: dict[str, ColumnNames]


def load_captions(
    references_path: Path,
    prediction_paths: Mapping[str, Path],
    requested: Mapping[str, ColumnNames],
    *,
    other_columns: Mapping[str, ColumnNames],
    allow_subset: bool,
    allow_artifacts: bool,
) -> LoadedCaptions:
    """Read, validate and align all files.

    Args:
        references_path: The file of the input named `references`.
        prediction_paths: The file of each system, by input name. The first selects the split of
            the references. A file may be `references_path`.
        requested: The result of `distribute_columns`.
        other_columns: The columns that were read from any other inputs, by input name.
        allow_subset: Allow predictions for only some of the reference images.
        allow_artifacts: Score captions that mostly have artifacts, instead of raising an error.

    Raises:
        UserError: A file is missing or malformed, a column does not exist, or the ids do not match.

    Warns:
        ScoringWarning: Something was dropped, or may make the scores misleading.
    """
    first_name = next(iter(prediction_paths))
    # Row numbers can serve as ids only if the references and predictions share their rows.
    combined_names = [
        name
        for name, path in prediction_paths.items()
        if path.resolve() == references_path.resolve()
    ]
    allow_row_numbers = len(combined_names) == len(prediction_paths)
    candidates = read_references(
        references_path, requested["references"], allow_row_numbers=allow_row_numbers
    )
    predictions = {
        name: read_predictions(path, requested[name], allow_row_numbers=allow_row_numbers)
        for name, path in prediction_paths.items()
    }
    references = _select_reference_set(candidates, predictions[first_name].pairs)
    for name, path in prediction_paths.items():
        if requested[name].id_column is None:
            predictions[name] = _select_prediction_ids(path, predictions[name], references)
    actual_columns = {"references": references.columns}
    actual_columns |= {name: predictions[name].columns for name in predictions}
    actual_columns |= other_columns
    shared_requests = [request for request in requested.values() if request.allow_missing]
    check_columns_found(shared_requests, actual_columns.values())
    for name in combined_names:
        _check_separate_columns(references_path, references, predictions[name])
        # A table with one row per reference repeats each image's prediction.
        distinct_pairs = list(dict.fromkeys(predictions[name].pairs))
        predictions[name] = replace(predictions[name], pairs=distinct_pairs)

    _report_reference_set(references_path.name, references)
    if not combined_names:
        check_single_references(references_path, references.captions, predictions[first_name].pairs)
    reference_texts = [text for texts in references.captions.values() for text in texts]
    artifact_checker = ArtifactChecker(reference_texts, allow_artifacts=allow_artifacts)
    artifact_checker.check_references(references_path)
    systems: list[System] = []
    for name, path in prediction_paths.items():
        pairs = _drop_flagged_images(predictions[name].pairs, references)
        artifact_checker.check_predictions(path, [caption for _, caption in pairs])
        system = _align_predictions(path, pairs, references, allow_subset)
        _report_suspicious_predictions(path.name, system)
        if systems:
            _check_same_images(path, systems[0], system)
        systems.append(system)
    scored_count, reference_count = len(systems[0].ids), len(references.captions)
    if scored_count < reference_count:
        emit_scoring_warning(f"Scored {scored_count:,} of {reference_count:,} reference images.")
    return LoadedCaptions(references, systems, actual_columns)


def distribute_columns(
    columns: ColumnNames | Mapping[str, ColumnNames], input_names: Sequence[str]
) -> dict[str, ColumnNames]:
    """Return the requested columns of each input. A single `columns` applies to all that have them.

    Raises:
        UserError: A key of `columns` is not in `input_names`.
    """
    if isinstance(columns, ColumnNames):
        return dict.fromkeys(input_names, replace(columns, allow_missing=True))
    if unknown_names := columns.keys() - set(input_names):
        raise UserError(
            f"columns has the key {min(unknown_names)!r}. Use one of: {', '.join(input_names)}."
        )
    return {name: columns.get(name, NO_COLUMNS) for name in input_names}


def _select_reference_set(candidates: Sequence[ReferenceSet], pairs: _Pairs) -> ReferenceSet:
    """Of a file's splits and id columns, return the first that matches the most predicted ids."""
    if len(candidates) == 1:
        return candidates[0]
    match_counts = []
    for candidate in candidates:
        match_count = _count_matches(candidate, pairs)
        if match_count == len(pairs):
            return candidate
        match_counts.append(match_count)
    return candidates[match_counts.index(max(match_counts))]


def _select_prediction_ids(
    path: Path, predictions: PredictionSet, references: ReferenceSet
) -> PredictionSet:
    """Use the file name column as the id if the detected id column matches no reference."""
    columns = predictions.columns
    if columns.image_column in (None, columns.id_column):
        return predictions
    if _count_matches(references, predictions.pairs) > 0:
        return predictions
    return read_predictions(path, replace(columns, id_column=columns.image_column))


def _count_matches(references: ReferenceSet, pairs: _Pairs) -> int:
    matcher = ImageIdMatcher(references.captions, references.file_names)
    return sum(map(bool, matcher.find_matches([image_id for image_id, _ in pairs])))


def _check_separate_columns(
    path: Path, references: ReferenceSet, predictions: PredictionSet
) -> None:
    """Reject a file whose predictions would be scored against themselves."""
    reference_columns = references.columns.caption_column
    prediction_column = predictions.columns.caption_column
    # A format without columns has only one caption field.
    if reference_columns is None or prediction_column in reference_columns.split(","):
        raise DataError(
            path,
            "the references and the predictions would be the same captions",
            "Pass a separate file of predictions, or name both columns with "
            "--caption-column references=COLUMN --caption-column predictions=COLUMN",
        )


def _report_reference_set(file_name: str, references: ReferenceSet) -> None:
    if references.split:
        emit_scoring_warning(
            f"Read the {references.split} split of {file_name}, keyed by {references.keyed_by}."
        )
    elif references.is_url_list:
        emit_scoring_warning(f"The image ids in {file_name} are {references.keyed_by}.")
    if references.flagged_caption_count:
        emit_scoring_warning(
            f"Dropped {references.flagged_caption_count:,} references that {file_name} flags as "
            f"precanned or rejected, and {len(references.flagged_images):,} images that have no "
            "other reference."
        )
    if references.uncaptioned_count:
        emit_scoring_warning(
            f"{file_name} lists {references.uncaptioned_count:,} more images, "
            "which have no captions."
        )


def _drop_flagged_images(pairs: _Pairs, references: ReferenceSet) -> _Pairs:
    """Remove the predictions for images whose references were all dropped."""
    flagged_images = references.flagged_images
    if not flagged_images:
        return pairs
    file_names = {image_id: name for image_id, name in flagged_images.items() if name is not None}
    matcher = ImageIdMatcher(
        [*references.captions, *flagged_images], references.file_names | file_names
    )
    all_matches = matcher.find_matches([image_id for image_id, _ in pairs])
    return [
        pair
        for pair, matches in zip(pairs, all_matches, strict=True)
        if len(matches) != 1 or matches[0] not in flagged_images
    ]


def _align_predictions(
    path: Path, pairs: _Pairs, references: ReferenceSet, allow_subset: bool
) -> System:
    try:
        return align(
            references.captions,
            pairs,
            subset=allow_subset,
            subset_hint="add --subset",
            unknown_id_hint="Check that both are from the same split, or use --id-column",
            file_names=references.file_names,
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _report_suspicious_predictions(file_name: str, system: System) -> None:
    if blank_count := sum(not caption.strip() for caption in system.predictions):
        emit_scoring_warning(f"{file_name} has {blank_count:,} blank captions, which score 0.")
    copy_count = sum(
        prediction in references
        for prediction, references in zip(system.predictions, system.references, strict=True)
    )
    if 2 * copy_count > len(system.ids):
        emit_scoring_warning(
            f"{copy_count:,} captions in {file_name} are copies of one of their references."
        )


def _check_same_images(path: Path, first_system: System, system: System) -> None:
    if unshared_ids := set(first_system.ids) ^ set(system.ids):
        problem = (
            f"{len(unshared_ids):,} images are in only one of this file and the first system's, "
            f"such as {min(unshared_ids, key=str)!r}"
        )
        raise DataError(path, problem, "A paired test needs the same images")
