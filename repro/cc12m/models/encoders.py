"""The base class of the captioner and the dual encoder: the image encoder and text embeddings.

Shapes: B images, I tokens per image, F backbone feature width, T text tokens in the batch,
W model width.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from cc12m.models.transformer import (
    RESIDUAL_INIT_STD,
    Architecture,
    EncoderLayer,
    build_linear,
    dropout,
)
from cc12m.models.weight_keys import register_weight_key_hooks
from cc12m_kernels import AttentionPlan, attention, upload

BOUNDARY_TOKEN_ID = 0
"""The token that both starts and ends a caption (BOS and EOS)."""
_MAX_TOKENS_PER_TAG = 8

RegionAndTagTensors = Mapping[str, Tensor]
"""Optional model inputs in addition to the backbone features.

    regions  `[B, 16, region_width]`, region features that replace the backbone's grid
    boxes    `[B, 16, 4]`, each region's left, top, right and bottom as fractions of the image size
    tags     `[B, 16]`, a classifier's top-k class indices
"""
NO_REGIONS_OR_TAGS: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Dimensions:
    """The model sizes that depend on the data.

    Attributes:
        image_tokens: Tokens per image, including any regions and tags.
        feature_width: The width of the backbone features.
        vocabulary: The vocabulary size.
        max_tokens: The maximum caption length, including the boundary token.
        region_width: The width of the region features. None uses the backbone's grid.
        tag_classes: The tagger's number of classes. None disables tags.
    """

    image_tokens: int
    feature_width: int
    vocabulary: int
    max_tokens: int
    region_width: int | None = None
    tag_classes: int | None = None


class TextPlan(NamedTuple):
    """The layout of a batch's packed texts, which are followed by one padding sequence.

    Attributes:
        lengths: The token count of each sequence, including the padding sequence.
        position_ids: Each token's index within its sequence, on the device.
        self_attention: The attention plan of the sequences.
    """

    lengths: NDArray[np.int64]
    position_ids: Tensor
    self_attention: AttentionPlan

    def pad_tokens(self, tokens: Tensor) -> Tensor:
        """Append the padding sequence to `tokens`, `[T]`."""
        return functional.pad(tokens, (0, int(self.lengths[-1])))


class VisionLanguageModel(nn.Module):
    """An image encoder over frozen features, with token and position embeddings for text.

    A few `state_dict` keys differ from the attribute names: see `weight_keys.py`.
    """

    tag_token_ids: Tensor

    def __init__(self, architecture: Architecture, dimensions: Dimensions) -> None:
        super().__init__()
        self.architecture, self.dimensions = architecture, dimensions
        width = architecture.width
        self.image_input = build_linear(dimensions.feature_width, width, RESIDUAL_INIT_STD)
        self.image_positions = nn.Embedding(dimensions.image_tokens, width)
        self.encoder = nn.ModuleList(
            EncoderLayer(architecture) for _ in range(architecture.encoder_layers)
        )
        self.encoder_norm = nn.LayerNorm(width)
        self.token_embedding = nn.Embedding(dimensions.vocabulary, width)
        self.text_positions = nn.Embedding(dimensions.max_tokens, width)
        if dimensions.region_width:
            self.region_input = build_linear(dimensions.region_width, width, RESIDUAL_INIT_STD)
            self.box_input = build_linear(5, width)  # Four coordinates and the area.
        if dimensions.tag_classes:
            padding = torch.full((dimensions.tag_classes, _MAX_TOKENS_PER_TAG), BOUNDARY_TOKEN_ID)
            self.register_buffer("tag_token_ids", padding)
            self.tag_input = build_linear(width, width)
        register_weight_key_hooks(self)

    def set_tag_token_ids(self, token_ids: Sequence[Sequence[int]]) -> None:
        """Store each class's tokenized name, so that tags and captions share token embeddings.

        Args:
            token_ids: One sequence per class, of which the first 8 tokens are used.
        """
        for row, class_token_ids in zip(self.tag_token_ids, token_ids, strict=True):
            row[: len(class_token_ids)] = torch.tensor(class_token_ids[:_MAX_TOKENS_PER_TAG])

    def build_attention_plan(
        self,
        query_lengths: NDArray[np.int64],
        key_lengths: NDArray[np.int64] | None = None,
        causal: bool = False,
    ) -> AttentionPlan:
        """Return an `AttentionPlan` with these arguments on the model's device."""
        device = self.token_embedding.weight.device
        return AttentionPlan(query_lengths, key_lengths, causal=causal, device=device)

    def _plan_images(
        self, features: Tensor, regions_and_tags: RegionAndTagTensors
    ) -> AttentionPlan:
        """Return the image encoder's attention plan, which depends on `self.training`."""
        region_count = self._count_regions(features, regions_and_tags)
        if self.training and self.architecture.regions_kept:
            region_count = min(region_count, self.architecture.regions_kept)
        tag_count = regions_and_tags["tags"].shape[1] if self.dimensions.tag_classes else 0
        return self.build_attention_plan(np.full(len(features), 1 + region_count + tag_count))

    def _plan_texts(self, lengths: NDArray[np.int64], causal: bool = False) -> TextPlan:
        """Append one padding sequence to the texts of `lengths`, and return their plan.

        On a CPU, oneDNN compiles a kernel for each new bf16 matmul shape. The padding, under 1/32
        of the tokens, rounds the token count up so that few shapes occur. On a GPU it is empty.
        """
        device = self.token_embedding.weight.device
        token_count, padding_length = int(lengths.sum()), 0
        if device.type == "cpu":
            multiple = 1 << max(0, token_count.bit_length() - 6)
            padding_length = -token_count % multiple
        positions = np.arange(token_count) - (lengths.cumsum() - lengths).repeat(lengths)
        position_ids = upload(np.pad(positions, (0, padding_length)), device)
        lengths = np.append(lengths, padding_length)
        return TextPlan(lengths, position_ids, self.build_attention_plan(lengths, causal=causal))

    def _count_regions(self, features: Tensor, regions_and_tags: RegionAndTagTensors) -> int:
        if self.dimensions.region_width:
            return regions_and_tags["regions"].shape[1]
        return features.shape[1] - 1

    def _encode_images(
        self, features: Tensor, regions_and_tags: RegionAndTagTensors, plan: AttentionPlan | None
    ) -> Tensor:
        """Encode `features`, `[B, 1 + grid * grid, F]`, into packed tokens, `[B * I, W]`."""
        plan = plan or self._plan_images(features, regions_and_tags)
        self_attention_fn = partial(attention, plan=plan)
        x = self._embed_image_tokens(features, regions_and_tags).flatten(0, 1)
        for layer in self.encoder:
            x = layer(x, self_attention_fn)
        encoded: Tensor = self.encoder_norm(x)
        return encoded

    def _embed_image_tokens(
        self, features: Tensor, regions_and_tags: RegionAndTagTensors
    ) -> Tensor:
        """Return the encoder input `[B, I, W]`: the global token, the regions, then any tags."""
        dtype, region_width = self.token_embedding.weight.dtype, self.dimensions.region_width
        region_count = self._count_regions(features, regions_and_tags)
        kept = self._sample_region_indices(len(features), region_count)
        positions = _select_regions(
            self.image_positions.weight[None, : 1 + region_count], kept, has_global_token=True
        )
        if region_width:
            regions = _select_regions(regions_and_tags["regions"], kept).to(dtype)
            boxes = _select_regions(regions_and_tags["boxes"], kept).to(dtype)
            # Unlike backbone features, detector features are not normalised.
            regions = functional.layer_norm(regions, (region_width,))
            areas = (boxes[..., 2:] - boxes[..., :2]).prod(-1, keepdim=True)
            x = self.region_input(self._apply_dropout(regions))
            x = x + self.box_input(torch.cat([boxes, areas], 2))
            global_token = self.image_input(self._apply_dropout(features[:, :1].to(dtype)))
            x = torch.cat([global_token, x], 1)
        else:  # Grid cells have fixed boxes, so the position embeddings encode their geometry.
            features = _select_regions(features, kept, has_global_token=True)
            x = self.image_input(self._apply_dropout(features.to(dtype)))
        tokens: Tensor = x + positions
        if not self.dimensions.tag_classes:
            return tokens
        class_embeddings = functional.embedding_bag(
            self.tag_token_ids, self.token_embedding.weight, padding_idx=BOUNDARY_TOKEN_ID
        )
        tags = functional.embedding(regions_and_tags["tags"].long(), class_embeddings)
        tags = self.tag_input(self._apply_dropout(tags))
        return torch.cat([tokens, tags + self.image_positions.weight[1 + region_count :]], 1)

    def _sample_region_indices(self, batch_size: int, region_count: int) -> Tensor | None:
        """Return the `[B, regions_kept]` regions to train on, or None to use all regions."""
        kept_count = self.architecture.regions_kept
        if not (self.training and kept_count):
            return None
        device = self.token_embedding.weight.device
        return torch.rand(batch_size, region_count, device=device).argsort(1)[:, :kept_count]

    def _embed_text(self, tokens: Tensor, position_ids: Tensor) -> Tensor:
        return self._apply_dropout(self.token_embedding(tokens) + self.text_positions(position_ids))

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return dropout(x, self.architecture.dropout if self.training else 0)


def _select_regions(
    x: Tensor, region_indices: Tensor | None, has_global_token: bool = False
) -> Tensor:
    """Gather `region_indices`, `[B, K]`, along dim 1 of `x`, whose batch size is B or 1.

    With `has_global_token`, index 0 of that dim is not a region, and is always kept.
    """
    if region_indices is None:
        return x
    if has_global_token:
        region_indices = functional.pad(region_indices + 1, (1, 0))
    batch_indices = torch.arange(len(x), device=x.device)[:, None]
    return x[batch_indices, region_indices]
