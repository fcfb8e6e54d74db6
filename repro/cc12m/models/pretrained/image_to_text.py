"""Captioners and vision-language models from Hugging Face, with their own preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from PIL import Image

from cc12m.errors import UserError
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.pretrained.loading import (
    load_image_processor,
    load_pretrained_model,
    load_tokenizer,
    use_transformers,
)
from cc12m.models.runtime import Runtime

# Of six prompts, this gave SmolVLM-256M-Instruct the best CIDEr on photos of Flickr8k dev.
DEFAULT_PROMPT = "Write alt text for this photo in one short sentence."

_HINT = "Specify a captioner or a chat model with image input that includes its processor files"


@dataclass(frozen=True)
class GenerationSettings:
    """The settings that affect a pretrained model's captions. Decoding never samples.

    Attributes:
        prompt: The instruction for a model with a chat template. The default is `DEFAULT_PROMPT`.
        max_tokens: The maximum number of generated tokens.
        beam_size: The number of beams. 1 is greedy decoding.
        split_images: Keep the processor's `do_image_splitting`. SmolVLM's enlarges every image to
            2,048 pixels, and then encodes up to 17 tiles instead of one.
    """

    prompt: str | None = None
    max_tokens: int = 64
    beam_size: int = 1
    split_images: bool = False


class GeneratedText(NamedTuple):
    """A caption. It is truncated if it reached `max_tokens` before an end-of-sequence token."""

    text: str
    is_truncated: bool


class ImageToTextModel:
    """A frozen captioner, such as BLIP or GIT, or a chat model with image input, such as SmolVLM.

    The weights are loaded on first use, so a run that has nothing left to caption never loads them.

    Args:
        name: A Hugging Face model name or a local directory.
        settings: The prompt and the decoding settings.
        runtime: The device and dtype to run with.

    Attributes:
        prompt: The prompt in use, or None for a model without a chat template.

    Raises:
        UserError: The model cannot be found or downloaded, or does not support `settings`.
    """

    def __init__(self, name: str, settings: GenerationSettings, runtime: Runtime) -> None:
        snapshot = resolve_snapshot(name)
        self.name = name
        self.revision = snapshot.revision
        self._directory = snapshot.directory
        self._settings = settings
        self._runtime = runtime
        with use_transformers(f"load the processor of {name}", _HINT) as transformers:
            self._processor = transformers.AutoProcessor.from_pretrained(self._directory)
        # For a model without a processor class, such as ViT-GPT2, this is only the tokenizer.
        is_chat = hasattr(self._processor, "image_processor") and self._processor.chat_template
        if settings.prompt and not is_chat:
            raise UserError(f"{name} has no chat template, so it takes no prompt. Omit --prompt.")
        self._can_split = is_chat and hasattr(self._processor.image_processor, "do_image_splitting")
        if settings.split_images and not self._can_split:
            raise UserError(f"{name} does not split images. Omit --split-images.")
        self.prompt = (settings.prompt or DEFAULT_PROMPT) if is_chat else None

    def generate_captions(self, images: Sequence[Image.Image]) -> list[GeneratedText]:
        """Caption RGB `images` in one batch. Each caption's whitespace is collapsed to spaces.

        Raises:
            UserError: The model is incomplete, cannot caption images, or runs out of memory.
        """
        model = self._model  # Loaded outside autocast.
        inputs = self._build_chat_inputs(images) if self.prompt else self._image_processor(images)
        hint = f"{_HINT}, or lower --batch-size"
        with use_transformers(f"run {self.name}", hint), self._runtime.autocast():
            sequences = model.generate(
                **inputs.to(self._runtime.device),
                do_sample=False,
                num_beams=self._settings.beam_size,
                num_return_sequences=1,
                max_new_tokens=self._settings.max_tokens,
            ).cpu()
        # A sequence starts with the prompt, or else with the decoder's start token.
        has_prompt = self.prompt and not model.config.is_encoder_decoder
        prefix_length = inputs["input_ids"].shape[1] if has_prompt else 1
        return [self._decode(token_ids) for token_ids in sequences[:, prefix_length:]]

    def _build_chat_inputs(self, images: Sequence[Image.Image]) -> Any:
        options: dict[str, Any] = {
            "padding": True,
            "padding_side": "left",
            # Without the format, an image of height 1 or 3 is inferred to be channels-first.
            "input_data_format": "channels_last",
        }
        if self._can_split and not self._settings.split_images:
            options["do_image_splitting"] = False
        instruction = {"type": "text", "text": self.prompt}
        conversations = [
            [{"role": "user", "content": [{"type": "image", "image": image}, instruction]}]
            for image in images
        ]
        with use_transformers(f"apply the chat template of {self.name}", "Check --prompt"):
            return self._processor.apply_chat_template(
                conversations,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **options,
            )

    def _decode(self, token_ids: torch.Tensor) -> GeneratedText:
        text = self._tokenizer.decode(token_ids, skip_special_tokens=True)
        # A finished sequence ends with a special token: either end-of-sequence or padding.
        last_text = self._tokenizer.decode(token_ids[-1:], skip_special_tokens=True)
        return GeneratedText(" ".join(text.split()), is_truncated=bool(last_text))

    @cached_property
    def _model(self) -> Any:
        return load_pretrained_model(
            self.name,
            self._directory,
            "AutoModelForImageTextToText",
            self._runtime,
            _HINT,
            self._runtime.dtype,
        )

    @cached_property
    def _image_processor(self) -> Any:
        return load_image_processor(self.name, self._directory, _HINT)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.name, self._directory, _HINT)
