"""Caption metrics as a torchmetrics `Metric`. This is the only module here that imports torch."""

import json
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, distributed
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from cc12m.errors import UserError
from cc12m.metrics.align import align
from cc12m.metrics.caption_containers import References, list_references
from cc12m.metrics.captions import validate_captions
from cc12m.metrics.frequencies import DocumentFrequencies
from cc12m.metrics.messages import describe_value
from cc12m.metrics.scorer import METRICS, Scorer, resolve_metric_names
from cc12m.metrics.unspaced_scripts import TokenizerName


class CaptionMetrics(Metric):
    """Collects predictions from all batches and ranks, and scores them as one corpus.

    An image that a padded sampler repeats is counted once, with its first prediction.

    Args:
        references: The references of the whole evaluation set, the same on every rank. See
            `Scorer`. The image ids are the keys of a dict, or the indices of a list.
        metrics: See `Scorer.score`.
        subset: Whether to score the images that have a prediction if some have none.
        tokenized: See `Scorer`.
        tokenizer: See `Scorer`.
        frequencies: CIDEr's document frequencies. By default, counted on the scored images.
        kwargs: Passed to `torchmetrics.Metric`.

    Raises:
        UserError: If a metric is unknown or `references` is invalid.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    # torchmetrics gathers only tensors, so each batch is one line of JSON in a uint8 tensor.
    encoded_batches: list[Tensor]

    def __init__(
        self,
        references: References,
        metrics: Sequence[str] = METRICS,
        *,
        subset: bool = False,
        tokenized: bool = False,
        tokenizer: TokenizerName | None = None,
        frequencies: DocumentFrequencies | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._metric_names = resolve_metric_names(metrics)
        self._allow_subset = subset
        self._create_scorer = partial(
            Scorer, tokenized=tokenized, tokenizer=tokenizer, frequencies=frequencies
        )
        self._create_scorer(references)  # Report invalid references now, not after an epoch.
        if not isinstance(references, Mapping):
            references = dict(enumerate(references))
        self._references = dict(zip(references, list_references(references), strict=True))
        self.add_state("encoded_batches", default=[], dist_reduce_fx="cat")

    def update(self, predictions: Sequence[str], image_ids: Sequence[object] | Tensor) -> None:
        """Store a batch.

        Args:
            predictions: One decoded caption per image.
            image_ids: The id of each image, as integers or strings.

        Raises:
            UserError: If a prediction is not a string, or the two lengths differ.
        """
        if isinstance(predictions, str):
            raise UserError(f"predictions is {describe_value(predictions)}. Pass a list.")
        validate_captions(predictions, "predictions")
        if len(predictions) != len(image_ids):
            raise UserError(
                f"predictions has length {len(predictions)} and image_ids has length "
                f"{len(image_ids)}. Pass one id per prediction."
            )
        if isinstance(image_ids, Tensor):
            image_ids = image_ids.tolist()
        self._append_batch(list(zip(image_ids, predictions, strict=True)))

    def forward(self, *args: Any, **kwargs: Any) -> None:
        """Call `update`. No score is returned, because a batch's CIDEr would mislead."""
        self.update(*args, **kwargs)

    def sync(self, *args: Any, **kwargs: Any) -> None:
        """Gather the predictions of all ranks. See `torchmetrics.Metric.sync`."""
        # For a rank without a batch, torchmetrics would send float32 where the others send uint8.
        if len(self.encoded_batches) == 0:
            self._append_batch([])
        super().sync(*args, **kwargs)

    def compute(self) -> dict[str, Tensor]:
        """Return each metric's corpus score in points, as a float64 scalar on the CPU.

        Every rank must call this, and each gets the same result or the same error.

        Raises:
            UserError: If an image id is unknown, an image has no prediction and `subset` is not
                set, or `reset` was not called between two epochs.
        """
        lines = dim_zero_cat(self.encoded_batches).cpu().numpy().tobytes().splitlines()
        predictions = _remove_repeats(list(map(json.loads, lines)))
        aligned = align(self._references, predictions.items(), subset=self._allow_subset)
        scorer = self._create_scorer(aligned.references, ids=aligned.ids)
        scores = scorer.score(aligned.predictions, self._metric_names).to_dict()
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in scores.items()}

    def _append_batch(self, pairs: list[tuple[object, str]]) -> None:
        line = json.dumps([(_convert_id(image_id), caption) for image_id, caption in pairs]) + "\n"
        encoded = torch.frombuffer(bytearray(line, "ascii"), dtype=torch.uint8)
        self.encoded_batches.append(encoded.to(self.device))


def _convert_id(image_id: Any) -> int | str:
    """Return `image_id` as an `int` if it is any integer scalar, and otherwise as a string."""
    try:
        return operator.index(image_id)
    except TypeError:
        return str(image_id)


def _remove_repeats(batches: Sequence[Sequence[tuple[int | str, str]]]) -> dict[int | str, str]:
    """Return the first caption of each image id.

    `DistributedSampler` puts a repeat on a higher rank than its original, so that is the original.

    Raises:
        UserError: If more captions differ from their image's first than padding can explain.
    """
    pairs = list(chain.from_iterable(batches))
    captions: dict[int | str, str] = {}
    for image_id, caption in pairs:
        captions.setdefault(image_id, caption)
    conflict_count = sum(caption != captions[image_id] for image_id, caption in pairs)
    # Samplers pad only with several ranks, and by less than one batch of all ranks together.
    world_size = distributed.get_world_size() if distributed.is_initialized() else 1
    is_padding = (
        world_size > 1
        and conflict_count < world_size * max(map(len, batches))
        and len(pairs) < 2 * len(captions)
    )
    if conflict_count > 0 and not is_padding:
        raise UserError(
            f"There are {len(pairs)} predictions for {len(captions)} images, and some differ for "
            "the same image. Pass each image once per epoch, and call reset() between epochs."
        )
    return captions
