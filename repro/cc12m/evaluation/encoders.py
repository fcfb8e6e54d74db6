"""Opens a pretrained or a locally trained dual encoder as a `RetrievalEncoder`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cc12m.data.images import load_image, name_sample_on_error
from cc12m.evaluation.matching import MatchingModel
from cc12m.evaluation.similarity.cached_encoder import RetrievalEncoder
from cc12m.evaluation.similarity.embedded_dataset import Array, ModelOrigin
from cc12m.evaluation.trained_model import is_trained_model_directory
from cc12m.features.prefetch import iter_batches, prefetch_map
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from cc12m.models.runtime import Runtime

_DECODE_BATCH_SIZE = 32
# Our choice. Only a JPEG of at least twice this size is downscaled, and no benchmark has one.
_MIN_DECODED_SIZE = 1024


@dataclass
class _EncoderAdapter:
    """Implements `RetrievalEncoder` with the given functions."""

    origin: ModelOrigin
    cache_key: object
    embed_images: Callable[[Sequence[bytes], Sequence[str]], Array]
    embed_texts: Callable[[Sequence[str]], Array]
    count_truncated: Callable[[Sequence[str]], int]


def open_encoder(name: str, runtime: Runtime | None = None) -> RetrievalEncoder:
    """Open a dual encoder for `embed`.

    Args:
        name: The Hugging Face name or the directory of a CLIP or SigLIP model, or a model directory
            from `cc12m reproduce flickr30k`.
        runtime: The device and the dtype. The default is `Runtime.detect()`.

    Raises:
        UserError: The model cannot be downloaded or read, or is not a supported dual encoder.
    """
    runtime = runtime or Runtime.detect()
    if is_trained_model_directory(Path(name)):
        return _open_trained_model(name, runtime)
    return _open_pretrained_model(name, runtime)


def _open_trained_model(directory: str, runtime: Runtime) -> RetrievalEncoder:
    model = MatchingModel.load(directory, runtime)
    return _EncoderAdapter(
        origin=ModelOrigin(directory, model.fingerprint, runtime.hardware, runtime.precision),
        cache_key=[model.fingerprint, runtime.device.type, runtime.precision],
        embed_images=model.embed_images,
        embed_texts=model.embed_texts,
        count_truncated=model.count_truncated,
    )


def _open_pretrained_model(name: str, runtime: Runtime) -> RetrievalEncoder:
    model = PretrainedDualEncoder(name, runtime)

    def embed_images(contents: Sequence[bytes], sample_names: Sequence[str]) -> Array:
        # Load the tokenizer now, so that a missing one fails before all images are embedded.
        model.count_truncated([""])
        named_contents = zip(sample_names, contents, strict=True)
        images = prefetch_map(_decode_image, named_contents, _DECODE_BATCH_SIZE)
        batches = iter_batches(images, _DECODE_BATCH_SIZE)
        return np.concatenate([model.embed_images(batch) for batch in batches])

    # A local model's revision hashes only a sample of its weights, so the key also has the path.
    location = str(Path(name).resolve()) if Path(name).is_dir() else name
    return _EncoderAdapter(
        origin=ModelOrigin(name, model.revision, runtime.hardware, runtime.precision),
        cache_key=[location, model.revision, runtime.device.type, runtime.precision],
        embed_images=embed_images,
        embed_texts=model.embed_texts,
        count_truncated=model.count_truncated,
    )


def _decode_image(name_and_content: tuple[str, bytes]) -> Image.Image:
    name, content = name_and_content
    with name_sample_on_error(name):
        return load_image(content, min_size=_MIN_DECODED_SIZE)
