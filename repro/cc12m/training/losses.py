"""Computes a model's loss on a training batch, or on held-out data."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cc12m.features.loader import ImageCaptionPairs, Indices, TrainingBatch, iter_sequential_batches
from cc12m.models.captioner import Captioner
from cc12m.models.dual_encoder import DualEncoder
from cc12m.models.encoders import RegionAndTagTensors
from cc12m.models.ranks import Ranks
from cc12m.models.runtime import Runtime
from cc12m_kernels import upload


class NotFiniteError(ArithmeticError):
    """A value is NaN or infinite, so the trainer's state must not be saved. All ranks raise it.

    Args:
        quantity: The value's name, which is the message.
        step: The step that computed the value, if it may be earlier than the current one.
    """

    def __init__(self, quantity: str, step: int | None = None) -> None:
        super().__init__(quantity)
        self.step = step


class DeviceBatch(NamedTuple):
    """A `TrainingBatch` on a model's device.

    Attributes:
        options: Keyword arguments of the model's `forward`, such as its attention plans.
    """

    features: Tensor
    tokens: Tensor
    lengths: Indices
    captions_per_image: Indices
    regions_and_tags: RegionAndTagTensors
    options: dict[str, Any]


def prepare_batch(model: nn.Module, batch: TrainingBatch, **options: Any) -> DeviceBatch:
    """Copy `batch` to the device of `model` and plan its attention, without waiting for the device.

    Any thread may call this. All threads share a GPU's default stream, so the copies finish before
    any kernel that is launched after this returns.
    """
    device = next(model.parameters()).device
    lengths, captions_per_image = batch.lengths, batch.captions_per_image
    # A new thread's current GPU is 0, where pinning memory would create a second CUDA context.
    with torch.accelerator.device_index(device.index):
        features, tokens = upload(batch.features, device), upload(batch.tokens, device)
        regions_and_tags = {
            name: upload(array, device) for name, array in batch.regions_and_tags.items()
        }
        if isinstance(model, Captioner | DualEncoder):
            options["plan"] = model.plan_batch(
                features, lengths, captions_per_image, regions_and_tags
            )
    return DeviceBatch(features, tokens, lengths, captions_per_image, regions_and_tags, options)


def compute_batch_loss(
    model: nn.Module, batch: DeviceBatch, label_smoothing: float, runtime: Runtime
) -> Tensor:
    """Call `model`, which has the signature of `Captioner.forward`, under autocast."""
    with runtime.autocast():
        loss: Tensor = model(
            batch.features,
            batch.tokens,
            batch.lengths,
            batch.captions_per_image,
            label_smoothing,
            batch.regions_and_tags,
            **batch.options,
        )
    return loss


@torch.no_grad()
def compute_held_out_loss(
    model: nn.Module,
    held_out: Sequence[ImageCaptionPairs],
    batch_size: int,
    runtime: Runtime,
    ranks: Ranks,
) -> float:
    """Return the token-weighted mean loss of `model`, which is in evaluation mode, on `held_out`.

    If the datasets have weights, the result is the weighted mean of their losses, as in training.
    All ranks must call this. A contrastive loss depends on `batch_size`.

    Raises:
        NotFiniteError: The loss is not finite.
    """
    if weights := [pairs.weight for pairs in held_out if pairs.weight]:
        losses = [
            _compute_mean_loss(model, [pairs], batch_size, runtime, ranks) for pairs in held_out
        ]
        loss = statistics.fmean(losses, weights)
    else:
        loss = _compute_mean_loss(model, held_out, batch_size, runtime, ranks)
    if not math.isfinite(loss):
        raise NotFiniteError("held-out loss")
    return loss


def _compute_mean_loss(
    model: nn.Module,
    datasets: Sequence[ImageCaptionPairs],
    batch_size: int,
    runtime: Runtime,
    ranks: Ranks,
) -> float:
    loss_sum, token_count = 0.0, 0
    for batch in iter_sequential_batches(datasets, batch_size, ranks.rank, ranks.world_size):
        device_batch = prepare_batch(model, batch)
        batch_loss = compute_batch_loss(model, device_batch, label_smoothing=0.0, runtime=runtime)
        loss_sum += batch_loss.item() * len(batch.tokens)
        token_count += len(batch.tokens)
    return sum(ranks.all_gather_object(loss_sum)) / sum(ranks.all_gather_object(token_count))
