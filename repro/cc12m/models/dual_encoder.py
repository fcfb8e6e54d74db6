"""The dual encoder for image-text retrieval. `encoders.py` defines the shape symbols."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from cc12m.models.encoders import (
    NO_REGIONS_OR_TAGS,
    Dimensions,
    RegionAndTagTensors,
    TextPlan,
    VisionLanguageModel,
)
from cc12m.models.transformer import Architecture, EncoderLayer
from cc12m_kernels import AttentionPlan, attention, sharded_contrastive_loss, upload

# Our choices. The logit scale starts near CLIP's initial value, and has CLIP's maximum.
_INITIAL_LOGIT_SCALE, _MAX_LOGIT_SCALE = 10.0, 100.0
_INITIAL_TOKEN_EMBEDDING_NORM = 0.1


class DualEncoderPlan(NamedTuple):
    """Everything in a forward pass that is computed on the host from a batch's lengths."""

    images: AttentionPlan
    texts: TextPlan


class BatchShard(NamedTuple):
    """Locates one rank's shard in a global batch.

    Attributes:
        rank: This process's rank in the default process group.
        pair_counts: The number of captions on each rank.
        image_count: The number of images on all ranks together.
    """

    rank: int
    pair_counts: Sequence[int]
    image_count: int


class DualEncoder(VisionLanguageModel):
    """Embeds images and texts by pooling tokens. The text encoder has `decoder_layers` layers."""

    def __init__(self, architecture: Architecture, dimensions: Dimensions) -> None:
        super().__init__(architecture, dimensions)
        self.text_encoder = nn.ModuleList(
            EncoderLayer(architecture) for _ in range(architecture.decoder_layers)
        )
        self.log_scale = nn.Parameter(torch.tensor(_INITIAL_LOGIT_SCALE).log())
        # With small initial values, tokens and positions unseen in training have little effect.
        std = _INITIAL_TOKEN_EMBEDDING_NORM * architecture.width**-0.5
        nn.init.normal_(self.token_embedding.weight, std=std)
        nn.init.zeros_(self.text_positions.weight)
        nn.init.zeros_(self.image_positions.weight)

    def embed_images(
        self,
        features: Tensor,
        regions_and_tags: RegionAndTagTensors = NO_REGIONS_OR_TAGS,
        plan: AttentionPlan | None = None,
    ) -> Tensor:
        """Return L2-normalised embeddings, `[B, W]`. The arguments are as in `Captioner.encode`."""
        tokens = self._encode_images(features, regions_and_tags, plan)
        tokens = tokens.unflatten(0, (len(features), -1)).float()
        # The global token has half of the weight, regardless of `regions_kept`.
        return functional.normalize(tokens[:, 0] + tokens[:, 1:].mean(1))

    def embed_texts(
        self, tokens: Tensor, lengths: NDArray[np.int64], plan: TextPlan | None = None
    ) -> Tensor:
        """Return L2-normalised embeddings, `[len(lengths), W]`.

        Args:
            tokens: `[T]`, the concatenated token ids of all texts.
            lengths: The token count of each text.
            plan: The `texts` plan from `plan_batch`. None builds it.
        """
        plan = plan or self._plan_texts(lengths)
        # Scaling the embeddings up makes the layers a small correction to a bag-of-words model,
        # which needs far fewer training pairs. There is no final LayerNorm, so that stop words
        # can keep a small norm.
        x = self._embed_text(plan.pad_tokens(tokens), plan.position_ids) * self.architecture.width
        self_attention_fn = partial(attention, plan=plan.self_attention)
        for layer in self.text_encoder:
            x = layer(x, self_attention_fn)
        device_lengths = upload(plan.lengths, x.device)
        sums = torch.segment_reduce(x.float(), "sum", lengths=device_lengths, unsafe=True)
        return functional.normalize(sums[:-1])  # The last sequence is padding.

    def plan_batch(
        self,
        features: Tensor,
        lengths: NDArray[np.int64],
        captions_per_image: NDArray[np.int64],
        regions_and_tags: RegionAndTagTensors,
    ) -> DualEncoderPlan:
        """Return the `plan` for `forward` with these arguments. Any thread may call this."""
        return DualEncoderPlan(
            self._plan_images(features, regions_and_tags), self._plan_texts(lengths)
        )

    def forward(
        self,
        features: Tensor,
        tokens: Tensor,
        lengths: NDArray[np.int64],
        captions_per_image: NDArray[np.int64],
        label_smoothing: float = 0.0,
        regions_and_tags: RegionAndTagTensors = NO_REGIONS_OR_TAGS,
        plan: DualEncoderPlan | None = None,
        shard: BatchShard | None = None,
    ) -> Tensor:
        """Return the mean contrastive loss. Captions of one image are not each other's negatives.

        The arguments are as in `Captioner.forward`. With `shard`, they describe this rank's shard
        of the batch, and the mean of all ranks' results is the loss of the global batch.

        Raises:
            ValueError: `label_smoothing` is not 0.
        """
        if label_smoothing:
            raise ValueError(
                f"label_smoothing must be 0 for the contrastive loss, got {label_smoothing}"
            )
        plan = plan or self.plan_batch(features, lengths, captions_per_image, regions_and_tags)
        shard = shard or BatchShard(rank=0, pair_counts=[len(lengths)], image_count=len(features))
        image_embeddings = self.embed_images(features, regions_and_tags, plan.images)
        groups = None
        if sum(shard.pair_counts) > shard.image_count:  # Repeat an image for each of its captions.
            repeated = np.arange(len(features)).repeat(captions_per_image)
            image_indices = upload(repeated, features.device)
            image_embeddings = image_embeddings.index_select(0, image_indices)
            groups = image_indices + shard.rank * shard.image_count  # Distinct between ranks.
        logit_scale = self.log_scale.exp().clamp(max=_MAX_LOGIT_SCALE)
        text_embeddings = self.embed_texts(tokens, lengths, plan.texts)
        return sharded_contrastive_loss(
            image_embeddings, text_embeddings, logit_scale, groups, pair_counts=shard.pair_counts
        )
