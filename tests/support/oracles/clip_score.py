"""CLIPScore by the paper's definitions, on a CLIP forward pass in NumPy that reads the weights.

Only the tokenizer comes from transformers. The model must have one layer in each encoder.
"""

import numpy as np
import safetensors.numpy
from PIL import Image
from transformers import CLIPTokenizer

from fixtures import tiny_clip

_MEAN = [0.48145466, 0.4578275, 0.40821073]
_STD = [0.26862954, 0.26130258, 0.27577711]
_IMAGE_SIZE, _PATCH_SIZE, _HEAD_COUNT = 16, 8, 2


class ReferenceClipScorer:
    """Scores one caption at a time with the `tiny_clip` model in `directory`."""

    def __init__(self, directory):
        weights = safetensors.numpy.load_file(directory / "model.safetensors")
        self._weights = {name: value.astype(np.float64) for name, value in weights.items()}
        self._tokenizer = CLIPTokenizer.from_pretrained(directory)

    def score_caption(self, image_path, caption, references):
        """Return CLIPScore and RefCLIPScore, on the paper's scale."""
        text = self._embed_text(caption)
        clip_score = 2.5 * max(text @ self._embed_image(image_path), 0)
        reference_score = max(0, *(text @ self._embed_text(other) for other in references))
        if min(clip_score, reference_score) == 0:
            return clip_score, 0
        return clip_score, 2 / (1 / clip_score + 1 / reference_score)

    def _embed_text(self, text):
        *token_ids, end_token_id = self._tokenizer(f"A photo depicts {text}").input_ids
        token_ids = [*token_ids[: tiny_clip.CONTEXT_LENGTH - 1], end_token_id]
        states = self._weights["text_model.embeddings.token_embedding.weight"][token_ids]
        states += self._weights["text_model.embeddings.position_embedding.weight"][: len(states)]
        # With one layer, only the last token matters, and the causal mask hides nothing from it.
        state = self._apply_layer("text_model", states)[-1]
        return self._project("text_projection", "text_model.final_layer_norm", state)

    def _embed_image(self, path):
        image = Image.open(path)
        width, height = (_IMAGE_SIZE * side // min(image.size) for side in image.size)
        left, top = round((width - _IMAGE_SIZE) / 2), round((height - _IMAGE_SIZE) / 2)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
        pixels = (pixels[top : top + _IMAGE_SIZE, left : left + _IMAGE_SIZE] / 255 - _MEAN) / _STD
        patches = pixels.reshape(2, _PATCH_SIZE, 2, _PATCH_SIZE, 3)
        kernel = self._weights["vision_model.embeddings.patch_embedding.weight"]
        states = np.einsum("iyjxc,dcyx->ijd", patches, kernel).reshape(4, -1)
        states = np.vstack([self._weights["vision_model.embeddings.class_embedding"], states])
        states += self._weights["vision_model.embeddings.position_embedding.weight"]
        states = self._apply_layer_norm("vision_model.pre_layrnorm", states)
        state = self._apply_layer("vision_model", states)[0]
        return self._project("visual_projection", "vision_model.post_layernorm", state)

    def _apply_layer(self, encoder, states):
        layer = f"{encoder}.encoder.layers.0"
        inputs = self._apply_layer_norm(f"{layer}.layer_norm1", states)
        queries, keys, values = (
            self._apply_linear(f"{layer}.self_attn.{name}_proj", inputs).reshape(
                len(states), _HEAD_COUNT, -1
            )
            for name in "qkv"
        )
        weights = np.exp(np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(keys.shape[-1]))
        weights /= weights.sum(-1, keepdims=True)
        attended = np.einsum("hqk,khd->qhd", weights, values).reshape(states.shape)
        states = states + self._apply_linear(f"{layer}.self_attn.out_proj", attended)
        inputs = self._apply_layer_norm(f"{layer}.layer_norm2", states)
        hidden = self._apply_linear(f"{layer}.mlp.fc1", inputs)
        quick_gelu = hidden / (1 + np.exp(-1.702 * hidden))
        return states + self._apply_linear(f"{layer}.mlp.fc2", quick_gelu)

    def _project(self, projection, layer_norm, state):
        embedding = self._weights[f"{projection}.weight"] @ self._apply_layer_norm(
            layer_norm, state
        )
        return embedding / np.linalg.norm(embedding)

    def _apply_linear(self, name, inputs):
        return inputs @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _apply_layer_norm(self, name, inputs):
        centered = inputs - inputs.mean(-1, keepdims=True)
        normalized = centered / np.sqrt(centered.var(-1, keepdims=True) + 1e-5)
        return normalized * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
