"""Pre-norm Transformer layers on packed tokens: sequences are concatenated, without padding.

Shapes: T tokens in the batch, W model width, H heads, D head dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cc12m_kernels import compile_when_enabled

SelfAttentionFn = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps query, key and value `[T, H, D]` to `[T, H, D]`. It holds the sequence boundaries."""
CrossAttentionFn = Callable[[Tensor], Tensor]
"""Maps a query `[T, H, D]` to `[T, H, D]`. It holds the image keys and values."""

RESIDUAL_INIT_STD = 0.02
"""The initial standard deviation of weights that write to the residual stream. Our choice."""


@dataclass(frozen=True)
class Architecture:
    """The Transformer hyperparameters.

    Attributes:
        width: The model width W.
        heads: The number of attention heads.
        encoder_layers: The number of image encoder layers.
        decoder_layers: The number of text layers, in the captioner or the dual encoder.
        feed_forward: The hidden width of the feed-forward blocks.
        dropout: The dropout probability.
        regions_kept: The number of regions sampled per image in training. None keeps all.

    Raises:
        ValueError: A value is out of range, or `heads` does not divide `width`.
    """

    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    feed_forward: int
    dropout: float
    regions_kept: int | None = None

    def __post_init__(self) -> None:
        for name in ("width", "heads", "feed_forward"):
            if (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be positive, got {value}")
        for name in ("encoder_layers", "decoder_layers", "regions_kept"):
            if (value := getattr(self, name)) is not None and value < 0:
                raise ValueError(f"{name} must not be negative, got {value}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and less than 1, got {self.dropout}")
        if self.width % self.heads:
            raise ValueError(f"width {self.width} does not divide into {self.heads} heads")


def build_linear(in_features: int, out_features: int, std: float | None = None) -> nn.Linear:
    """Return a linear layer with zero bias and normally distributed weights.

    Args:
        in_features: The input width.
        out_features: The output width.
        std: The weights' standard deviation. The default preserves the input variance.
    """
    layer = nn.Linear(in_features, out_features)
    nn.init.normal_(layer.weight, std=std or in_features**-0.5)
    nn.init.zeros_(layer.bias)
    return layer


def dropout(x: Tensor, probability: float, residual: Tensor | None = None) -> Tensor:
    """Zero elements of `x` with `probability`, rescale the rest, and add `residual` if given."""
    if probability and not x.is_cuda:
        mask = _sample_cpu_dropout_mask(x, probability)
        return x * mask if residual is None else torch.addcmul(residual, x, mask)
    if probability:
        x = functional.dropout(x, probability)
    return x if residual is None else residual + x


def _sample_cpu_dropout_mask(x: Tensor, probability: float) -> Tensor:
    """Return a mask like `x` whose values are 0 or `1 / (1 - probability)`."""
    # The CPU generator is sequential, so split each 64-bit sample into four 16-bit samples.
    random_bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    samples = random_bits.view(torch.int16)[: x.numel()].view(x.shape)
    threshold = max(1, round(probability * 2**16)) - 2**15
    # This computes `samples >= threshold`. Comparison operators are slower on the CPU.
    mask = samples.clamp_(threshold - 1, threshold).sub_(threshold - 1).to(x.dtype)
    mask *= 1 / (1 - probability)
    return mask


class ResidualBlock(nn.Module):
    """Computes `x + dropout(output_projection(inner_fn(input_projection(norm(x)))))`.

    Args:
        architecture: Gives the model width and the dropout probability.
        inner_input_width: The width of `inner_fn`'s input.
        inner_output_width: The width of `inner_fn`'s output.
    """

    def __init__(
        self, architecture: Architecture, inner_input_width: int, inner_output_width: int
    ) -> None:
        super().__init__()
        width = architecture.width
        self.norm = nn.LayerNorm(width)
        self.input_projection = build_linear(width, inner_input_width)
        self.output_projection = build_linear(inner_output_width, width, RESIDUAL_INIT_STD)
        self.dropout_probability = architecture.dropout

    def forward(self, x: Tensor, inner_fn: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply the block to `x`, `[T, W]`. `inner_fn` is an attention or activation function."""
        update = self.output_projection(inner_fn(self.input_projection(self.norm(x))))
        return dropout(update, self.dropout_probability if self.training else 0, residual=x)


class EncoderLayer(nn.Module):
    """Self-attention, then a ReLU feed-forward block."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, hidden_width = architecture.width, architecture.feed_forward
        self.head_count = architecture.heads
        self.self_attention = ResidualBlock(architecture, 3 * width, width)
        self.feed_forward = ResidualBlock(architecture, hidden_width, hidden_width)

    @compile_when_enabled
    def forward(self, x: Tensor, self_attention_fn: SelfAttentionFn) -> Tensor:
        """Apply the layer to `x`, `[T, W]`."""
        return self._apply_feed_forward(self._apply_self_attention(x, self_attention_fn))

    def _split_heads(self, projected: Tensor, tensor_count: int) -> tuple[Tensor, ...]:
        """Split `[T, tensor_count * W]` into `tensor_count` views of shape `[T, H, D]`."""
        return projected.view(len(projected), tensor_count, self.head_count, -1).unbind(1)

    def _apply_self_attention(self, x: Tensor, self_attention_fn: SelfAttentionFn) -> Tensor:
        output: Tensor = self.self_attention(
            x, lambda qkv: self_attention_fn(*self._split_heads(qkv, 3)).flatten(1)
        )
        return output

    def _apply_feed_forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.feed_forward(x, torch.relu_)
        return output


class DecoderLayer(EncoderLayer):
    """Self-attention, cross-attention to the image tokens, then a feed-forward block."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width = architecture.width
        self.cross_attention = ResidualBlock(architecture, width, width)
        self.image_projection = build_linear(width, 2 * width)

    def compute_image_key_value(self, image_tokens: Tensor) -> tuple[Tensor, ...]:
        """Project encoded `image_tokens`, `[N, W]`, to a key and a value, both `[N, H, D]`."""
        return self._split_heads(self.image_projection(image_tokens), 2)

    @compile_when_enabled
    def decode(
        self, x: Tensor, self_attention_fn: SelfAttentionFn, cross_attention_fn: CrossAttentionFn
    ) -> Tensor:
        """Apply the layer to the text tokens `x`, `[T, W]`."""
        x = self._apply_self_attention(x, self_attention_fn)
        x = self.cross_attention(
            x,
            lambda query: cross_attention_fn(query.unflatten(1, (self.head_count, -1))).flatten(1),
        )
        return self._apply_feed_forward(x)
