"""Loads pretrained weights, tokenizers and image processors with transformers.

Each loader takes the model's `name` for error messages, the `directory` of its files, and a `hint`
that tells the user how to fix a failure.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from cc12m.errors import UserError
from cc12m.models.runtime import Runtime


@contextmanager
def use_transformers(action: str, hint: str) -> Iterator[Any]:
    """Yield the `transformers` module, with its warnings off.

    Raises:
        UserError: Replaces any exception. The message starts with "Could not `action`".
    """
    import transformers  # Imported lazily, because it takes seconds.

    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    # Otherwise it prints a table of unused weights, and warns about its own SigLIP defaults.
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    except Exception as error:  # Each file format raises its own exception types.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not {action} ({cause}). {hint}.") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_pretrained_model(
    name: str,
    directory: Path,
    auto_class: str,
    runtime: Runtime,
    hint: str,
    dtype: torch.dtype = torch.float32,
) -> Any:
    """Load a model with transformers' class `auto_class`, such as "AutoModel".

    Linear layers get `runtime.dtype`, and all other weights get `dtype`.

    Returns:
        The frozen model on `runtime.device`. Call it under `runtime.autocast()`.

    Raises:
        UserError: The weights are unreadable or incomplete.
    """
    with use_transformers(f"load the weights of {name}", hint) as transformers:
        model, loading_info = getattr(transformers, auto_class).from_pretrained(
            directory, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
    # transformers initialises missing weights randomly. Only the unused pooler may be missing.
    if missing_keys := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise UserError(f"{name} lacks weights, such as {min(missing_keys)}. {hint}.")
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):  # Cast once, instead of in autocast for each batch.
            module.to(runtime.dtype)
    return model.to(runtime.device).eval().requires_grad_(False)


def load_tokenizer(name: str, directory: Path, hint: str) -> Any:
    """Load a model's tokenizer.

    Raises:
        UserError: The tokenizer files are missing or unreadable.
    """
    with use_transformers(f"load the tokenizer of {name}", hint) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    # If the files are missing, transformers creates a tokenizer with only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no tokenizer. {hint}.")
    return tokenizer


def load_image_processor(
    name: str, directory: Path, hint: str
) -> Callable[[Sequence[Image.Image]], Any]:
    """Load a model's image processor.

    Returns:
        A function that converts images of any mode to the model's input tensors.

    Raises:
        UserError: The processor's configuration is missing or unreadable.
    """
    with use_transformers(f"load the image processor of {name}", hint) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(directory, backend="pil")

    def preprocess_images(images: Sequence[Image.Image]) -> Any:
        pixels = [np.array(image.convert("RGB")) for image in images]
        # Without the format, an image of height 1 or 3 is inferred to be channels-first.
        return processor(pixels, input_data_format="channels_last", return_tensors="pt")

    return preprocess_images
