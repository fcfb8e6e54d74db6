"""A reference dual encoder built from torch.nn layers, with a `DualEncoder`'s weights."""

import copy

import torch
from torch import nn
from torch.nn import functional


def _build_torch_layer(source, architecture):
    """Return a `TransformerEncoderLayer` that shares the parameters of the layer `source`."""
    layer = nn.TransformerEncoderLayer(
        architecture.width,
        architecture.heads,
        architecture.feed_forward,
        dropout=0.0,
        batch_first=True,
        norm_first=True,
    )
    layer.dropout1 = layer.dropout2 = nn.Dropout(architecture.dropout)
    attention, feed_forward = source.self_attention, source.feed_forward
    layer.self_attn.in_proj_weight = attention.input_projection.weight
    layer.self_attn.in_proj_bias = attention.input_projection.bias
    layer.self_attn.out_proj = attention.output_projection
    layer.linear1, layer.linear2 = feed_forward.input_projection, feed_forward.output_projection
    layer.norm1, layer.norm2 = attention.norm, feed_forward.norm
    return layer


class PaddedDualEncoder(nn.Module):
    """Pads captions to the batch's longest, and materialises the full logit matrix.

    Attributes:
        source: A copy of the given `DualEncoder`. It holds the parameters and their gradients.
    """

    def __init__(self, source):
        super().__init__()
        self.source = source = copy.deepcopy(source)
        architecture = source.architecture
        self.dropout = nn.Dropout(architecture.dropout)
        self.image_layers = nn.Sequential(
            *(_build_torch_layer(layer, architecture) for layer in source.encoder)
        )
        self.text_layers = nn.ModuleList(
            _build_torch_layer(layer, architecture) for layer in source.text_encoder
        )

    def forward(
        self,
        features,
        tokens,
        lengths,
        captions_per_image,
        label_smoothing=0.0,
        regions_and_tags=None,
    ):
        """Return the contrastive loss. The last two arguments are ignored."""
        images, texts = self._embed_images(features), self._embed_texts(tokens, lengths)
        image_indices = torch.repeat_interleave(torch.from_numpy(captions_per_image))
        targets = torch.arange(len(image_indices))
        is_same_image = image_indices[:, None] == image_indices
        is_excluded = is_same_image & (targets[:, None] != targets)
        logits = self.source.log_scale.exp() * images[image_indices] @ texts.T
        logits = logits.masked_fill(is_excluded, -torch.inf)
        image_to_text_loss = functional.cross_entropy(logits, targets)
        return (image_to_text_loss + functional.cross_entropy(logits.T, targets)) / 2

    def _embed_images(self, features):
        source = self.source
        positions = source.image_positions.weight
        if self.training and (kept_count := source.architecture.regions_kept):
            # Keep the global token, at index 0, and a random subset of the regions.
            permutations = torch.rand(len(features), len(positions) - 1).argsort(1)
            token_indices = functional.pad(1 + permutations[:, :kept_count], (1, 0))
            features = features.take_along_dim(token_indices[:, :, None], 1)
            positions = positions[token_indices]
        x = source.image_input(self.dropout(features.to(positions.dtype))) + positions
        global_token, regions = source.encoder_norm(self.image_layers(x)).tensor_split([1], dim=1)
        return functional.normalize(global_token.mean(1) + regions.mean(1))

    def _embed_texts(self, tokens, lengths):
        source = self.source
        input_ids = nn.utils.rnn.pad_sequence(tokens.split(lengths.tolist()), batch_first=True)
        max_length = input_ids.shape[1]
        is_padding = torch.arange(max_length) >= torch.from_numpy(lengths)[:, None]
        x = source.token_embedding(input_ids) + source.text_positions.weight[:max_length]
        x = source.architecture.width * self.dropout(x)
        for layer in self.text_layers:
            x = layer(x, src_key_padding_mask=is_padding)
        return functional.normalize(x.masked_fill(is_padding[:, :, None], 0).sum(1))
