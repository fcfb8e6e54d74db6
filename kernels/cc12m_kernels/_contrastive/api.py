"""Defines `contrastive_loss` and `sharded_contrastive_loss`, and validates their arguments."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from cc12m_kernels._backends import Backend
from cc12m_kernels._contrastive.operators import ContrastiveLossFunction
from cc12m_kernels._contrastive.shards import Shards
from cc12m_kernels._dtypes import autocast, check_floating_dtype, get_accumulation_dtype


def contrastive_loss(
    image: Tensor,
    text: Tensor,
    logit_scale: Tensor | float,
    groups: Tensor | None = None,
    *,
    backend: Backend | None = None,
) -> Tensor:
    """Compute the symmetric cross-entropy of `logit_scale * image @ text.T`, as in CLIP.

    Memory is linear in the batch size. Under autocast, the embeddings are cast as they are for a
    matmul. The gradients are computed in this call, so evaluate under `torch.no_grad()`.

    Args:
        image: `[pairs, width]`, with any strides. Normalise it first to get cosine similarities.
        text: The same shape and dtype as `image`. Row `i` is the positive for row `i` of `image`.
        logit_scale: The multiplier, not its logarithm.
        groups: An integer id for each pair. Pairs with equal ids, such as two captions of one
            image, are not negatives of each other.
        backend: "triton", "torch", or None for `default_backend(image.device)`.

    Returns:
        The mean of the image-to-text and text-to-image losses, in float32, or in float64 for
        float64 inputs. It has first derivatives for `image`, `text` and `logit_scale`.

    Raises:
        TypeError: If `logit_scale` or `groups` has the wrong type.
        ValueError: If shapes, dtypes or devices do not match, or `backend` does not support them.
    """
    return _compute_loss(image, text, logit_scale, groups, backend, shards=None)


def sharded_contrastive_loss(
    image: Tensor,
    text: Tensor,
    logit_scale: Tensor | float,
    groups: Tensor | None = None,
    *,
    pair_counts: Sequence[int],
    process_group: "distributed.ProcessGroup | None" = None,
    backend: Backend | None = None,
) -> Tensor:
    """Compute this rank's part of `contrastive_loss` on a batch that is divided among ranks.

    Each rank computes only the logits of its own images. All ranks must call this in the same grad
    mode, and backpropagate the same multiple of its result. It never synchronises with a GPU.

    Args:
        image: `[pair_counts[rank], width]`, this rank's image embeddings.
        text: This rank's text embeddings, with the same shape and dtype.
        logit_scale: The multiplier, not its logarithm. It must be equal on all ranks.
        groups: An integer id for each of this rank's pairs, or None on all ranks. Equal ids are
            one group even if they are on different ranks.
        pair_counts: The number of pairs on each rank, in rank order. They may differ, or be 0.
            With only one count, no process group is needed.
        process_group: The ranks that share the batch, or None for the default group.
        backend: As in `contrastive_loss`.

    Returns:
        The loss of this rank's pairs, weighted so that its mean over the ranks is the whole
        batch's loss. The mean of a model's gradients over the ranks, which
        DistributedDataParallel computes, is then the whole batch's gradient.

    Raises:
        TypeError: If `logit_scale`, `groups` or a pair count has the wrong type.
        ValueError: As in `contrastive_loss`, or if `pair_counts` does not match `process_group`
            and `image`.
    """
    pair_counts = tuple(map(operator.index, pair_counts))
    if not any(pair_counts) or min(pair_counts) < 0:
        raise ValueError(f"pair_counts must be non-negative and not all 0, got {list(pair_counts)}")
    rank, world_size = 0, 1
    if len(pair_counts) > 1:
        rank = distributed.get_rank(process_group)
        world_size = distributed.get_world_size(process_group)
    if len(pair_counts) != world_size:
        raise ValueError(
            f"pair_counts has {len(pair_counts)} counts, but process_group has {world_size} ranks"
        )
    if image.shape[:1] != (pair_counts[rank],):
        raise ValueError(
            f"pair_counts[{rank}] is {pair_counts[rank]}, but image has shape {list(image.shape)}"
        )
    shards = Shards(pair_counts, rank, process_group) if world_size > 1 else None
    return _compute_loss(image, text, logit_scale, groups, backend, shards)


def _compute_loss(
    image: Tensor,
    text: Tensor,
    logit_scale: Tensor | float,
    groups: Tensor | None,
    backend: Backend | None,
    shards: Shards | None,
) -> Tensor:
    image, text = autocast(image), autocast(text)
    _check_embeddings(image, text, allow_no_pairs=shards is not None)
    if groups is not None:
        _check_groups(groups, image)
        groups = groups.to(torch.int64).contiguous()
    scale = _to_scalar_tensor(logit_scale, get_accumulation_dtype(image.dtype), image.device)
    needs_grad = torch.is_grad_enabled() and any(x.requires_grad for x in (image, text, scale))
    loss_sum: Tensor = ContrastiveLossFunction.apply(  # type: ignore[no-untyped-call]
        image, text, scale, groups, backend, needs_grad, shards
    )
    # Each pair has a row and a column. The mean of the ranks' results is the batch's mean loss.
    pairs_per_rank = len(image) if shards is None else sum(shards.pair_counts) / shards.world_size
    return loss_sum / (2 * pairs_per_rank)


def _to_scalar_tensor(
    logit_scale: Tensor | float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    if isinstance(logit_scale, int | float):
        # Unlike `torch.tensor`, this does not synchronise with the device.
        return torch.ones((), dtype=dtype, device=device) * logit_scale
    if not isinstance(logit_scale, Tensor):
        raise TypeError(
            f"logit_scale must be a tensor or a number, got {type(logit_scale).__name__}"
        )
    if logit_scale.numel() != 1:
        raise ValueError(f"logit_scale must be a scalar, got shape {list(logit_scale.shape)}")
    return logit_scale.reshape(()).to(device, dtype)


def _check_embeddings(image: Tensor, text: Tensor, allow_no_pairs: bool) -> None:
    if image.ndim != 2 or image.shape[1] == 0 or (image.shape[0] == 0 and not allow_no_pairs):
        raise ValueError(f"image must be [pairs, width] and non-empty, got {list(image.shape)}")
    check_floating_dtype(image, "image")
    if text.shape != image.shape:
        raise ValueError(f"text has shape {list(text.shape)}, but image has {list(image.shape)}")
    if text.dtype != image.dtype:
        raise ValueError(f"text is {text.dtype}, but image is {image.dtype}")
    if text.device != image.device:
        raise ValueError(f"text is on {text.device}, but image is on {image.device}")


def _check_groups(groups: Tensor, image: Tensor) -> None:
    if not isinstance(groups, Tensor):
        raise TypeError(f"groups must be a tensor, got {type(groups).__name__}")
    if groups.is_floating_point() or groups.dtype == torch.bool or groups.shape != image.shape[:1]:
        raise ValueError(
            f"groups must contain one integer for each of the {len(image)} pairs, "
            f"got {groups.dtype} of shape {list(groups.shape)}"
        )
    if groups.device != image.device:
        raise ValueError(f"groups is on {groups.device}, but image is on {image.device}")
