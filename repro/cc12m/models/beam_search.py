"""Batched beam search with a key-value cache.

Shapes: B unfinished images, K beams, S steps so far, V vocabulary size, H heads, D head dimension.

An image's beams are stacked along the query axis. They share one copy of the image's keys and
values, and one append-only cache of the tokens of all its beams. An attention mask selects each
beam's ancestors, so reordering the beams permutes the mask and never copies the cache.

The host synchronises with the device at most once per token, to learn which images have finished.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cc12m.models.captioner import Captioner
from cc12m.models.encoders import BOUNDARY_TOKEN_ID, NO_REGIONS_OR_TAGS, RegionAndTagTensors
from cc12m_kernels import AttentionPlan, attention, upload

_MAX_TOPK_BLOCK_SIZE = 64
_MIN_CACHE_CAPACITY = 64


@dataclass(frozen=True)
class Decoding:
    """Beam search settings.

    Attributes:
        beams: The beam width.
        length_penalty: A finished caption scores `log_probability / length**length_penalty`.
        max_tokens: The maximum number of tokens to generate.

    Raises:
        ValueError: A value is out of range.
    """

    beams: int
    length_penalty: float
    max_tokens: int

    def __post_init__(self) -> None:
        for name in ("beams", "max_tokens"):
            if (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be positive, got {value}")
        if self.length_penalty < 0:
            raise ValueError(f"length_penalty must not be negative, got {self.length_penalty}")


class _RowCompactor:
    """Removes the rows of finished images in place, by copying the last unfinished rows there."""

    def __init__(self, is_finished: NDArray[np.bool_], device: torch.device) -> None:
        self._row_count = row_count = np.count_nonzero(~is_finished)
        self._destination_indices = upload(np.flatnonzero(is_finished[:row_count]), device)
        self._source_indices = upload(np.flatnonzero(~is_finished[row_count:]) + row_count, device)

    def __call__(self, x: Tensor) -> Tensor:
        x.index_copy_(0, self._destination_indices, x.index_select(0, self._source_indices))
        return x[: self._row_count]


class _KeyValueCache:
    """One layer's self-attention keys and values, `[B, S * K, 2, H, D]`, in a growing buffer."""

    def __init__(self) -> None:
        self.buffer = torch.empty(0, 0, 0, 0, 0)

    def append_and_attend(
        self, query: Tensor, key: Tensor, value: Tensor, ancestor_mask: Tensor
    ) -> Tensor:
        """Cache this step's `key` and `value`, and return the attention output, `[B * K, H, D]`."""
        batch_size, beam_count, cache_length = ancestor_mask.shape
        if cache_length > (capacity := self.buffer.shape[1]):
            new_capacity = max(2 * cache_length, _MIN_CACHE_CAPACITY)
            new_buffer = key.new_empty(batch_size, new_capacity, 2, *key.shape[1:])
            if capacity:
                new_buffer[:, :capacity] = self.buffer
            self.buffer = new_buffer
        keys, values = self.buffer[:, :cache_length].unbind(2)
        query, key, value = (x.unflatten(0, (batch_size, beam_count)) for x in (query, key, value))
        keys[:, -beam_count:], values[:, -beam_count:] = key, value
        query, keys, values = (x.transpose(1, 2) for x in (query, keys, values))
        output = functional.scaled_dot_product_attention(
            query, keys, values, ancestor_mask[:, None]
        )
        return output.transpose(1, 2).flatten(0, 1)


class _IncrementalDecoder:
    """Runs a captioner's decoder one token at a time, and owns the caches."""

    def __init__(
        self, model: Captioner, features: Tensor, regions_and_tags: RegionAndTagTensors
    ) -> None:
        self._model = model
        self._tokens_per_image = model.dimensions.image_tokens
        self._image_key_values = model.encode(features, regions_and_tags)
        self._caches = [_KeyValueCache() for _ in self._image_key_values]
        self._ancestor_mask = features.new_empty(len(features), 1, 0, dtype=torch.bool)
        self._plans: dict[tuple[int, int], AttentionPlan] = {}

    def _get_cross_attention_plan(self, batch_size: int, beam_count: int) -> AttentionPlan:
        if (batch_size, beam_count) not in self._plans:
            self._plans[batch_size, beam_count] = self._model.build_attention_plan(
                np.full(batch_size, beam_count), np.full(batch_size, self._tokens_per_image)
            )
        return self._plans[batch_size, beam_count]

    def step(self, tokens: Tensor) -> Tensor:
        """Return next-token log-probabilities, `[B, K, V]`, for the beams' `[B, K, S]` tokens."""
        batch_size, beam_count, length = tokens.shape
        identity = torch.eye(beam_count, dtype=torch.bool, device=tokens.device)
        mask = torch.cat([self._ancestor_mask, identity.expand(batch_size, -1, -1)], 2)
        self._ancestor_mask = mask
        plan = self._get_cross_attention_plan(batch_size, beam_count)
        hidden_states = self._model.decode(
            tokens[:, :, -1].flatten(),
            tokens.new_full((1,), length - 1),
            [partial(cache.append_and_attend, ancestor_mask=mask) for cache in self._caches],
            [partial(attention, key=k, value=v, plan=plan) for k, v in self._image_key_values],
        )
        output_weight = self._model.token_embedding.weight
        logits = (hidden_states @ output_weight.T).to(output_weight.dtype)
        return torch.log_softmax(logits, 1, out=logits).view(batch_size, beam_count, -1)

    def reorder_beams(self, parent_indices: Tensor) -> None:
        """Make beam `k` of image `b` continue from beam `parent_indices[b, k]`."""
        self._ancestor_mask = self._ancestor_mask.take_along_dim(parent_indices[:, :, None], 1)

    def remove_finished_images(self, compact_rows: _RowCompactor) -> None:
        """Apply `compact_rows` to all per-image state."""
        self._ancestor_mask = compact_rows(self._ancestor_mask)
        self._image_key_values = [
            tuple(
                compact_rows(x.unflatten(0, (-1, self._tokens_per_image))).flatten(0, 1)
                for x in key_value
            )
            for key_value in self._image_key_values
        ]
        for cache in self._caches:
            cache.buffer = compact_rows(cache.buffer)


@torch.inference_mode()
def beam_search(
    model: Captioner,
    features: Tensor,
    decoding: Decoding,
    regions_and_tags: RegionAndTagTensors = NO_REGIONS_OR_TAGS,
) -> list[list[int]]:
    """Generate the highest-scoring caption of each image.

    An image is finished when `decoding.beams` finished captions score at least as high as its best
    active beam at its current length. This is transformers' default, `early_stopping=False`.
    Stopping as soon as that many captions finish would let poor short captions exclude the best.

    Args:
        model: A captioner in evaluation mode.
        features: Backbone features, `[B, 1 + grid * grid, feature_width]`.
        decoding: The beam width, length penalty and maximum length.
        regions_and_tags: Required if the model's dimensions include regions or tags.

    Returns:
        Each image's token ids, without boundary tokens. No caption is empty.
    """
    beam_count, batch_size, device = decoding.beams, len(features), features.device
    max_length = min(decoding.max_tokens, model.dimensions.max_tokens)
    decoder = _IncrementalDecoder(model, features, regions_and_tags)
    # All beams would start identically, so the first step uses one beam per image.
    tokens = torch.full((batch_size, 1, 1), BOUNDARY_TOKEN_ID, device=device)
    scores = torch.zeros(batch_size, 1, device=device)
    # Each image's best finished caption, padded with boundary tokens.
    captions = torch.full((batch_size, max_length), BOUNDARY_TOKEN_ID, device=device)
    # The scores of each image's best finished captions, in descending order.
    finished_scores = torch.full((batch_size, beam_count), -torch.inf, device=device)
    image_indices = torch.arange(batch_size, device=device)

    for length in range(1, max_length + 1):
        log_probs = decoder.step(tokens)
        if length == 1:
            log_probs[:, :, BOUNDARY_TOKEN_ID] = -torch.inf
        # At most K candidates are boundary tokens, so 2K candidates include K that continue.
        scores, parent_indices, next_tokens = _select_candidates(scores, log_probs, 2 * beam_count)
        prefixes = tokens.take_along_dim(parent_indices[:, :, None], 1)
        tokens = torch.cat([prefixes, next_tokens[:, :, None]], 2)
        has_ended = (next_tokens == BOUNDARY_TOKEN_ID) | (length == max_length)

        length_divisor = length**decoding.length_penalty
        ended_scores = scores.where(has_ended, -torch.inf)[:, :beam_count] / length_divisor
        best_scores, best_indices = ended_scores.max(1)
        best_tokens = tokens.take_along_dim(best_indices[:, None, None], 1)[:, 0, 1:]
        is_improved = best_scores > finished_scores[:, 0]
        captions[image_indices, :length] = best_tokens.where(
            is_improved[:, None], captions[image_indices, :length]
        )
        if length == max_length:
            break
        finished_scores = torch.cat([finished_scores, ended_scores], 1).topk(beam_count).values

        active_count = min(beam_count, next_tokens.shape[1])
        scores, active_beam_indices = scores.masked_fill(has_ended, -torch.inf).topk(active_count)
        tokens = tokens.take_along_dim(active_beam_indices[:, :, None], 1)
        decoder.reorder_beams(parent_indices.gather(1, active_beam_indices))
        if length == 1:  # No caption is empty, so no image has finished.
            continue

        # A beam's log-probability never increases, so this bounds its final score.
        best_possible_score = scores[:, 0] / max_length**decoding.length_penalty
        beams_cannot_improve = finished_scores[:, -1] >= scores[:, 0] / length_divisor
        best_is_final = finished_scores[:, 0] >= best_possible_score
        is_finished = (beams_cannot_improve | best_is_final).cpu().numpy()
        if is_finished.all():
            break
        if is_finished.any():
            compact_rows = _RowCompactor(is_finished, device)
            decoder.remove_finished_images(compact_rows)
            tokens, scores, finished_scores, image_indices = map(
                compact_rows, (tokens, scores, finished_scores, image_indices)
            )
    return [row[row != BOUNDARY_TOKEN_ID].tolist() for row in captions.cpu().numpy()]


def _select_candidates(
    beam_scores: Tensor, log_probs: Tensor, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores, beam indices and token ids of each image's top `k` of K * V candidates."""
    batch_size, beam_count, vocab_size = log_probs.shape
    k = min(k, beam_count * vocab_size)
    # `amax` is much faster than `topk`. So split the vocabulary into blocks, and search only the
    # `k` blocks with the highest maxima, which must contain the top `k` candidates.
    block_size = math.gcd(vocab_size, _MAX_TOPK_BLOCK_SIZE)
    blocks = log_probs.unflatten(2, (-1, block_size))
    block_maxima = (blocks.amax(3) + beam_scores[:, :, None]).flatten(1)
    block_indices = block_maxima.topk(min(k, block_maxima.shape[1])).indices
    batch_indices = torch.arange(batch_size, device=beam_scores.device)[:, None]
    candidates = blocks.flatten(1, 2)[batch_indices, block_indices]
    candidates += beam_scores.gather(1, block_indices // blocks.shape[2])[:, :, None]
    top_scores, top_indices = candidates.flatten(1).topk(k)
    block_starts = block_indices.gather(1, top_indices // block_size) * block_size
    flat_indices = block_starts + top_indices % block_size
    return top_scores, flat_indices // vocab_size, flat_indices % vocab_size
