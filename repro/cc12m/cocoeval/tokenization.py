"""pycocoevalcap's `PTBTokenizer`, which reads captions from COCO annotations."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any

from cc12m.errors import UserError
from cc12m.metrics import tokenize
from cc12m.metrics.align import Id
from cc12m.metrics.captions import validate_captions
from cc12m.metrics.messages import describe_value

Annotations = Sequence[Mapping[str, Any]]


class PTBTokenizer:
    """The Penn Treebank tokenizer, with pycocoevalcap's interface."""

    def __init__(self, verbose: bool = True) -> None:
        """`verbose` is accepted for compatibility. Nothing is printed."""

    def tokenize(self, captions_for_image: Mapping[Id, Annotations]) -> dict[Id, list[str]]:
        """Tokenise the captions of each image.

        Args:
            captions_for_image: For each image id, a list of dicts with a "caption" key.

        Returns:
            The tokenised captions by image id. As in pycocoevalcap, images that have no captions
            are omitted.

        Raises:
            UserError: If an annotation has no caption, or a caption is invalid.
        """
        captions_by_id = {
            image_id: extract_captions(image_id, annotations)
            for image_id, annotations in captions_for_image.items()
        }
        try:
            tokenized = iter(tokenize(list(chain.from_iterable(captions_by_id.values()))))
        except UserError:
            # Validate again by image, so that the error has an image id instead of a flat index.
            for image_id, captions in captions_by_id.items():
                validate_captions(captions, f"captions[image {image_id!r}]")
            raise
        return {
            image_id: list(islice(tokenized, len(captions)))
            for image_id, captions in captions_by_id.items()
            if captions
        }


def extract_captions(image_id: object, annotations: Annotations) -> list[str]:
    """Return the "caption" value of each of one image's `annotations`.

    Raises:
        UserError: If `annotations` is not a list of dicts with that key.
    """
    try:
        return [annotation["caption"] for annotation in annotations]
    except (KeyError, TypeError, IndexError):
        raise UserError(
            f"Image {image_id!r} has {describe_value(annotations)}. "
            'Pass a list of annotations, as in [{"caption": "a dog"}].'
        ) from None
