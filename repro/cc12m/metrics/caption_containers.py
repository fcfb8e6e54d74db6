"""Convert pycocoevalcap's dicts and COCO's result lists to the lists that `Scorer` scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from cc12m.errors import UserError
from cc12m.metrics.align import align
from cc12m.metrics.messages import describe_value

# A string, or a COCO annotation with a "caption" key.
Caption = str | Mapping[str, Any]
References = Sequence[Sequence[str]] | Mapping[Any, Sequence[Caption]]
Predictions = Sequence[Caption] | Mapping[Any, Caption | Sequence[Caption]]


def list_references(references: Mapping[Any, Sequence[Caption]]) -> list[Any]:
    """Return the values of `references`, with each annotation replaced by its caption.

    Invalid values are returned unchanged, for `prepare_references` to report.
    """
    return [
        list(map(_get_text, captions)) if isinstance(captions, (list, tuple)) else captions
        for captions in references.values()
    ]


def list_predictions(
    predictions: Predictions, references: Sequence[Sequence[str]], ids: Sequence[object] | None
) -> Any:
    """Return the texts of `predictions` in the order of `references`.

    Predictions without image ids are returned unchanged, for `prepare_predictions` to validate.

    Args:
        predictions: See `Scorer.score`.
        references: For each image, its reference captions.
        ids: The id of each image in `references`. By default, its index.

    Raises:
        UserError: If an image id is unknown, duplicated or missing.
    """
    pairs: list[tuple[object, object]] = []
    if isinstance(predictions, Mapping):
        for image_id, value in predictions.items():
            captions = value if isinstance(value, (list, tuple)) else [value]
            pairs += [(image_id, _get_text(caption)) for caption in captions]
    elif isinstance(predictions, list) and predictions and isinstance(predictions[0], Mapping):
        pairs = [_parse_coco_result(result, index) for index, result in enumerate(predictions)]
    else:
        return predictions
    image_ids = range(len(references)) if ids is None else ids
    references_by_id = dict(zip(image_ids, references, strict=True))
    return align(references_by_id, pairs, subset_hint="restrict the references").predictions


def _get_text(caption: object) -> object:
    if isinstance(caption, Mapping) and "caption" in caption:
        return caption["caption"]
    return caption


def _parse_coco_result(result: object, index: int) -> tuple[object, object]:
    match result:
        case {"image_id": image_id, "caption": caption}:
            return image_id, caption
    raise UserError(
        f"predictions[{index}] is {describe_value(result)}. "
        'Pass COCO results, as in [{"image_id": 42, "caption": "a dog"}].'
    )
