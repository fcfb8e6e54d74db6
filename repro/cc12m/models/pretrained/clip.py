"""CLIP and SigLIP models from Hugging Face, with their own preprocessing."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cc12m.errors import UserError
from cc12m.files import read_json
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.pretrained.loading import (
    load_image_processor,
    load_pretrained_model,
    load_tokenizer,
)
from cc12m.models.pretrained.onednn import is_packing_faster, pack_linear_layers_
from cc12m.models.runtime import Runtime

T = TypeVar("T")

_MODEL_TYPES = ("clip", "siglip", "siglip2")
_HINT = "Specify a CLIP or SigLIP model that includes its processor files"


class PretrainedDualEncoder:
    """A frozen CLIP or SigLIP model. A pair's logit is `logit_scale * cosine + logit_bias`.

    The files are resolved on construction and the weights are loaded on first use, so a run whose
    results are all cached never loads them.

    Args:
        name: A Hugging Face model name or a local directory.
        runtime: The device and dtype to run with.

    Raises:
        UserError: The model cannot be found or downloaded, or has another model type.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        snapshot = resolve_snapshot(name)
        self.name = name
        self.revision = snapshot.revision
        self._directory = snapshot.directory
        self._runtime = runtime
        config = read_json(self._directory / "config.json", dict[str, Any], _HINT)
        if (model_type := config.get("model_type")) not in _MODEL_TYPES:
            raise UserError(f"{name} is a model of type {model_type}. {_HINT}.")
        self._is_siglip = model_type != "clip"
        # On the CPU, small batches keep the activations in the cache.
        self._image_batch_size = 128 if runtime.device.type == "cuda" else 8
        self._text_batch_size = 4 * self._image_batch_size

    @property
    def logit_scale(self) -> float:
        """The multiplier of the cosine similarity, not its logarithm."""
        return float(self._model.logit_scale.exp())

    @property
    def logit_bias(self) -> float:
        """SigLIP's learned bias, or 0 for CLIP."""
        return float(self._model.logit_bias) if self._is_siglip else 0.0

    def embed_images(self, images: Sequence[Image.Image]) -> NDArray[np.float32]:
        """Return L2-normalised embeddings, `[len(images), embedding_dim]`."""
        return self._embed_in_batches(
            self._model.get_image_features, self._image_processor, images, self._image_batch_size
        )

    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return L2-normalised embeddings, `[len(texts), embedding_dim]`, truncating long texts."""
        return self._embed_in_batches(
            self._model.get_text_features, self._tokenize_batch, texts, self._text_batch_size
        )

    def count_truncated(self, texts: Sequence[str]) -> int:
        """Return the number of `texts` that exceed the model's context length."""
        if not texts:
            return 0
        token_ids = self._tokenizer(_lowercase_texts(texts), verbose=False)["input_ids"]
        return sum(len(ids) > self._context_length for ids in token_ids)

    def _tokenize_batch(self, texts: Sequence[str]) -> Any:
        # SigLIP was trained with unmasked padding to the full length, and pools the last position.
        return self._tokenizer(
            _lowercase_texts(texts),
            truncation=True,
            max_length=self._context_length,
            padding="max_length" if self._is_siglip else "longest",
            padding_side="right",
            return_attention_mask=not self._is_siglip,
            return_tensors="pt",
        )

    def _embed_in_batches(
        self,
        encode: Callable[..., Any],
        preprocess: Callable[[Sequence[T]], Any],
        items: Sequence[T],
        batch_size: int,
    ) -> NDArray[np.float32]:
        config = self._model.config
        width = config.text_config.projection_size if self._is_siglip else config.projection_dim
        embeddings = np.empty((len(items), width), np.float32)
        for start in range(0, len(items), batch_size):
            inputs = preprocess(items[start : start + batch_size]).to(self._runtime.device)
            with torch.inference_mode(), self._runtime.autocast():
                pooled = encode(**inputs).pooler_output.float()
            normalized = torch.nn.functional.normalize(pooled)
            embeddings[start : start + batch_size] = normalized.cpu().numpy()
        return embeddings

    @property
    def _context_length(self) -> int:
        return int(self._model.config.text_config.max_position_embeddings)

    @cached_property
    def _model(self) -> Any:
        model = load_pretrained_model(self.name, self._directory, "AutoModel", self._runtime, _HINT)
        if self._is_siglip:
            model.vision_model.head.register_forward_pre_hook(_use_sequence_first_memory_layout)
        if is_packing_faster(self._runtime):
            pack_linear_layers_(model)
        return model

    @cached_property
    def _image_processor(self) -> Any:
        return load_image_processor(self.name, self._directory, _HINT)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.name, self._directory, _HINT)


def _lowercase_texts(texts: Sequence[str]) -> list[str]:
    # CLIP and SigLIP were trained on lowercase text, but SigLIP 2's tokenizer may keep the case.
    return [text.lower() for text in texts]


def _use_sequence_first_memory_layout(
    module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]
) -> tuple[torch.Tensor, ...]:
    """Change the strides of the pooling head's input, but not its shape.

    With batch-first strides, `nn.MultiheadAttention` copies its weights once per patch.
    """
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1), *inputs[1:]
