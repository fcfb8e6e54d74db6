"""The encoder-decoder captioner. `encoders.py` defines the shape symbols."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from cc12m.models.encoders import (
    NO_REGIONS_OR_TAGS,
    Dimensions,
    RegionAndTagTensors,
    TextPlan,
    VisionLanguageModel,
)
from cc12m.models.transformer import Architecture, CrossAttentionFn, DecoderLayer, SelfAttentionFn
from cc12m_kernels import AttentionPlan, attention, linear_cross_entropy


class CaptionerPlan(NamedTuple):
    """Everything in a forward pass that is computed on the host from a batch's lengths."""

    images: AttentionPlan
    texts: TextPlan
    cross_attention: AttentionPlan


class Captioner(VisionLanguageModel):
    """An encoder-decoder Transformer whose output projection is tied to its token embedding."""

    def __init__(self, architecture: Architecture, dimensions: Dimensions) -> None:
        super().__init__(architecture, dimensions)
        layers = [DecoderLayer(architecture) for _ in range(architecture.decoder_layers)]
        self.decoder = cast(Sequence[DecoderLayer], nn.ModuleList(layers))
        self.decoder_norm = nn.LayerNorm(architecture.width)
        for embedding in (self.image_positions, self.token_embedding, self.text_positions):
            nn.init.normal_(embedding.weight, std=architecture.width**-0.5)

    def encode(
        self,
        features: Tensor,
        regions_and_tags: RegionAndTagTensors = NO_REGIONS_OR_TAGS,
        plan: AttentionPlan | None = None,
    ) -> list[tuple[Tensor, ...]]:
        """Encode a batch of images.

        Args:
            features: Backbone features, `[B, 1 + grid * grid, F]`.
            regions_and_tags: Required if the model's dimensions include regions or tags.
            plan: The `images` plan from `plan_batch`. None builds it.

        Returns:
            Each decoder layer's cross-attention key and value, both `[B * I, heads, head_dim]`.
        """
        image_tokens = self._encode_images(features, regions_and_tags, plan)
        return [layer.compute_image_key_value(image_tokens) for layer in self.decoder]

    def decode(
        self,
        tokens: Tensor,
        position_ids: Tensor,
        self_attention_fns: Sequence[SelfAttentionFn],
        cross_attention_fns: Sequence[CrossAttentionFn],
    ) -> Tensor:
        """Run the decoder. Training and beam search differ only in the attention functions.

        Args:
            tokens: Token ids, `[T]`.
            position_ids: `[T]`, or `[1]` if all tokens have the same position.
            self_attention_fns: One per decoder layer.
            cross_attention_fns: One per decoder layer.

        Returns:
            The final hidden states, `[T, W]`.
        """
        x = self._embed_text(tokens, position_ids)
        for layer, self_attention_fn, cross_attention_fn in zip(
            self.decoder, self_attention_fns, cross_attention_fns, strict=True
        ):
            x = layer.decode(x, self_attention_fn, cross_attention_fn)
        hidden_states: Tensor = self.decoder_norm(x)
        return hidden_states

    def plan_batch(
        self,
        features: Tensor,
        lengths: NDArray[np.int64],
        captions_per_image: NDArray[np.int64],
        regions_and_tags: RegionAndTagTensors,
    ) -> CaptionerPlan:
        """Return the `plan` for `forward` with these arguments. Any thread may call this."""
        images = self._plan_images(features, regions_and_tags)
        texts = self._plan_texts(lengths, causal=True)
        # An image's captions form one cross-attention query sequence, so it is encoded only once.
        # The padding sequence attends to the last image.
        first_caption_indices = captions_per_image.cumsum() - captions_per_image
        query_lengths = np.add.reduceat(texts.lengths, first_caption_indices)
        key_lengths = np.full(len(features), images.key_tokens // len(features))
        return CaptionerPlan(images, texts, self.build_attention_plan(query_lengths, key_lengths))

    def forward(
        self,
        features: Tensor,
        tokens: Tensor,
        lengths: NDArray[np.int64],
        captions_per_image: NDArray[np.int64],
        label_smoothing: float = 0.0,
        regions_and_tags: RegionAndTagTensors = NO_REGIONS_OR_TAGS,
        plan: CaptionerPlan | None = None,
    ) -> Tensor:
        """Return the mean cross-entropy per token.

        Args:
            features: Backbone features, `[B, 1 + grid * grid, F]`.
            tokens: `[T]`, all captions in image order, each starting with the boundary token.
            lengths: The token count of each caption.
            captions_per_image: `[B]`, the caption count of each image.
            label_smoothing: As in `torch.nn.functional.cross_entropy`.
            regions_and_tags: Required if the model's dimensions include regions or tags.
            plan: The result of `plan_batch`, if it was called in advance.
        """
        plan = plan or self.plan_batch(features, lengths, captions_per_image, regions_and_tags)
        image_key_values = self.encode(features, regions_and_tags, plan.images)
        cross_attention = partial(attention, plan=plan.cross_attention)
        hidden_states = self.decode(
            plan.texts.pad_tokens(tokens),
            plan.texts.position_ids,
            [partial(attention, plan=plan.texts.self_attention)] * len(self.decoder),
            [partial(cross_attention, key=key, value=value) for key, value in image_key_values],
        )
        # A caption's final target is the boundary token that starts the next caption. The last
        # caption wraps around to the first.
        targets = tokens.roll(-1)
        output_weight = self.token_embedding.weight
        return linear_cross_entropy(hidden_states, output_weight, targets, label_smoothing)
