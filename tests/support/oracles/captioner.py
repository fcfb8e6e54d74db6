"""Reference captioners built from torch.nn and transformers, with a `Captioner`'s weights."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from cc12m.models.captioner import Captioner
from cc12m.models.encoders import BOUNDARY_TOKEN_ID, Dimensions
from cc12m.models.transformer import Architecture
from cc12m_kernels import upload

TINY_ARCHITECTURE = Architecture(
    width=32, heads=2, encoder_layers=1, decoder_layers=2, feed_forward=48, dropout=0.0
)
TINY_DIMENSIONS = Dimensions(image_tokens=5, feature_width=12, vocabulary=23, max_tokens=20)
_IGNORE_INDEX = -100  # The default of `cross_entropy`.


def make_random_captioner(architecture=TINY_ARCHITECTURE, dimensions=TINY_DIMENSIONS, seed=0):
    """Return a `Captioner` with noise in every parameter, so that tests detect swapped ones."""
    torch.manual_seed(seed)
    model = Captioner(architecture, dimensions)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.7 / architecture.width**0.5
    return model


def make_random_batch(dimensions, lengths, captions_per_image, seed=0):
    """Return the first four arguments of `Captioner.forward`, with random features and tokens."""
    rng = np.random.default_rng(seed)
    lengths, captions_per_image = np.asarray(lengths), np.asarray(captions_per_image)
    shape = len(captions_per_image), dimensions.image_tokens, dimensions.feature_width
    tokens = rng.integers(1, dimensions.vocabulary, lengths.sum())
    tokens[lengths.cumsum() - lengths] = BOUNDARY_TOKEN_ID
    features = rng.standard_normal(shape).astype(np.float16)
    return torch.from_numpy(features), torch.from_numpy(tokens), lengths, captions_per_image


def _set_parameters(target, weight, bias):
    target.weight.data, target.bias.data = weight.detach().clone(), bias.detach().clone()


def _copy_parameters(target, source):
    _set_parameters(target, source.weight, source.bias)


def _concatenate_qkv_parameters(layer, block):
    """Return the concatenated query, key and value weights, and biases, of an attention block."""
    projections = [block.input_projection]
    if block is not layer.self_attention:
        projections.append(layer.image_projection)
    return torch.cat([p.weight for p in projections]), torch.cat([p.bias for p in projections])


def _copy_to_torch_layer(target, source):
    """Copy one of our layers to a `TransformerEncoderLayer` or `TransformerDecoderLayer`."""
    attention_pairs = [(target.self_attn, source.self_attention)]
    if hasattr(source, "cross_attention"):
        attention_pairs.append((target.multihead_attn, source.cross_attention))
    for module, block in attention_pairs:
        weight, bias = _concatenate_qkv_parameters(source, block)
        module.in_proj_weight.data, module.in_proj_bias.data = weight.data, bias.data
        _copy_parameters(module.out_proj, block.output_projection)
        # Our layers apply dropout only to each block's output, so disable torch's other dropouts.
        module.dropout = 0.0
    target.dropout = nn.Identity()
    _copy_parameters(target.linear1, source.feed_forward.input_projection)
    _copy_parameters(target.linear2, source.feed_forward.output_projection)
    blocks = [*(block for _, block in attention_pairs), source.feed_forward]
    for number, block in enumerate(blocks, start=1):
        _copy_parameters(getattr(target, f"norm{number}"), block.norm)


def _copy_to_pegasus_layer(target, source):
    """Copy one of our layers to a Pegasus encoder or decoder layer."""
    blocks = {"self_attn": source.self_attention}
    if hasattr(source, "cross_attention"):
        blocks["encoder_attn"] = source.cross_attention
    for name, block in blocks.items():
        module = getattr(target, name)
        weights, biases = (x.chunk(3) for x in _concatenate_qkv_parameters(source, block))
        projections = module.q_proj, module.k_proj, module.v_proj
        for projection, weight, bias in zip(projections, weights, biases, strict=True):
            _set_parameters(projection, weight, bias)
        _copy_parameters(module.out_proj, block.output_projection)
        _copy_parameters(getattr(target, f"{name}_layer_norm"), block.norm)
    _copy_parameters(target.fc1, source.feed_forward.input_projection)
    _copy_parameters(target.fc2, source.feed_forward.output_projection)
    _copy_parameters(target.final_layer_norm, source.feed_forward.norm)


class PaddedCaptioner(nn.Module):
    """`torch.nn.Transformer` on image-caption pairs, padded to the batch's longest caption."""

    def __init__(self, source):
        super().__init__()
        architecture = source.architecture
        for name in ("image_input", "image_positions", "token_embedding", "text_positions"):
            setattr(self, name, copy.deepcopy(getattr(source, name)))
        if source.dimensions.tag_classes:
            self.tag_input = copy.deepcopy(source.tag_input)
            self.register_buffer("tag_token_ids", source.tag_token_ids.clone())
        self.dropout = nn.Dropout(architecture.dropout)
        self.transformer = nn.Transformer(
            architecture.width,
            architecture.heads,
            architecture.encoder_layers,
            architecture.decoder_layers,
            architecture.feed_forward,
            architecture.dropout,
            batch_first=True,
            norm_first=True,
        )
        _copy_parameters(self.transformer.encoder.norm, source.encoder_norm)
        _copy_parameters(self.transformer.decoder.norm, source.decoder_norm)
        layers = [*self.transformer.encoder.layers, *self.transformer.decoder.layers]
        for layer, source_layer in zip(layers, [*source.encoder, *source.decoder], strict=True):
            _copy_to_torch_layer(layer, source_layer)

    def forward(
        self,
        features,
        tokens,
        lengths,
        captions_per_image,
        label_smoothing=0.0,
        regions_and_tags=None,
    ):
        """Pad the packed captions and return the loss. Arguments are as in `Captioner.forward`."""
        max_length = int(lengths.max())
        starts = lengths.cumsum() - lengths
        positions = np.arange(max_length)
        token_indices = np.minimum(positions, lengths[:, None] - 1) + starts[:, None]
        is_token = positions < lengths[:, None]
        image_indices = np.arange(len(features)).repeat(captions_per_image)
        token_indices, is_token, image_indices = (
            upload(array, tokens.device) for array in (token_indices, is_token, image_indices)
        )
        input_ids = tokens[token_indices].where(is_token, BOUNDARY_TOKEN_ID)
        targets = functional.pad(input_ids[:, 1:], (0, 1), value=BOUNDARY_TOKEN_ID)
        targets = targets.where(is_token, _IGNORE_INDEX)
        causal_mask = nn.Transformer.generate_square_subsequent_mask(max_length, tokens.device)
        tags = None
        if regions_and_tags:
            class_embeddings = functional.embedding_bag(
                self.tag_token_ids, self.token_embedding.weight, padding_idx=BOUNDARY_TOKEN_ID
            )
            tag_classes = regions_and_tags["tags"][image_indices].long()
            tags = functional.embedding(tag_classes, class_embeddings)
        return self.compute_loss(
            features[image_indices], tags, input_ids, targets, causal_mask, label_smoothing
        )

    def compute_loss(self, features, tags, input_ids, targets, causal_mask, label_smoothing):
        """Run the part of `forward` that `torch.compile` can capture as one graph."""
        output_weight = self.token_embedding.weight
        image = self.image_input(self.dropout(features.to(output_weight.dtype)))
        if tags is not None:
            image = torch.cat([image, self.tag_input(self.dropout(tags))], 1)
        text = self.token_embedding(input_ids) + self.text_positions.weight[: input_ids.shape[1]]
        # Padding is on the right, so the causal mask already hides it.
        hidden_states = self.transformer(
            image + self.image_positions.weight,
            self.dropout(text),
            tgt_mask=causal_mask,
            tgt_is_causal=True,
        )
        logits = (hidden_states @ output_weight.T).flatten(0, 1)
        return functional.cross_entropy(logits, targets.flatten(), label_smoothing=label_smoothing)


class PegasusCaptioner:
    """transformers' `generate` on Pegasus, whose pre-norm layers are the same as ours."""

    def __init__(self, source, dtype=None, attn_implementation="sdpa"):
        import transformers

        self._source = source
        architecture, dimensions = source.architecture, source.dimensions
        config = transformers.PegasusConfig(
            vocab_size=dimensions.vocabulary,
            max_position_embeddings=max(dimensions.max_tokens, dimensions.image_tokens),
            d_model=architecture.width,
            encoder_layers=architecture.encoder_layers,
            decoder_layers=architecture.decoder_layers,
            encoder_attention_heads=architecture.heads,
            decoder_attention_heads=architecture.heads,
            encoder_ffn_dim=architecture.feed_forward,
            decoder_ffn_dim=architecture.feed_forward,
            activation_function="relu",
            pad_token_id=BOUNDARY_TOKEN_ID,
            eos_token_id=BOUNDARY_TOKEN_ID,
            decoder_start_token_id=BOUNDARY_TOKEN_ID,
            forced_eos_token_id=None,
            attn_implementation=attn_implementation,
        )
        self._pegasus = pegasus = transformers.PegasusForConditionalGeneration(config)
        embedding_weight = source.token_embedding.weight.data
        pegasus.to(embedding_weight.dtype).eval().requires_grad_(False)
        pegasus.lm_head.weight.copy_(embedding_weight)
        pegasus.model.decoder.embed_tokens.weight.copy_(embedding_weight)
        for stack, source_layers, norm, positions in (
            (pegasus.model.encoder, source.encoder, source.encoder_norm, source.image_positions),
            (pegasus.model.decoder, source.decoder, source.decoder_norm, source.text_positions),
        ):
            stack.embed_positions.weight[: len(positions.weight)] = positions.weight.data
            _copy_parameters(stack.layer_norm, norm)
            for layer, source_layer in zip(stack.layers, source_layers, strict=True):
                _copy_to_pegasus_layer(layer, source_layer)
        pegasus.to(dtype)

    def _embed_features(self, features):
        projection = self._source.image_input
        return projection(features.to(projection.weight.dtype))

    @torch.inference_mode()
    def compute_log_probability(self, image_features, tokens):
        """Return the log-probability of the caption `tokens` for one image."""
        output = self._pegasus(
            inputs_embeds=self._embed_features(image_features[None]),
            decoder_input_ids=torch.tensor([[BOUNDARY_TOKEN_ID, *tokens[:-1]]]),
        )
        return output.logits[0].log_softmax(1)[range(len(tokens)), tokens].sum()

    @torch.inference_mode()
    def __call__(self, features, decoding):
        """Return each image's caption, in the format of `beam_search`."""
        sequences = self._pegasus.generate(
            inputs_embeds=self._embed_features(features),
            num_beams=decoding.beams,
            min_new_tokens=1,
            max_new_tokens=decoding.max_tokens,
            length_penalty=decoding.length_penalty,
        )
        return [
            [token for token in row if token != BOUNDARY_TOKEN_ID] for row in sequences.tolist()
        ]
