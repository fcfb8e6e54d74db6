"""Opens a pretrained or a locally trained captioning model as a `FileCaptioner`."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from PIL import Image

from cc12m.data.dataset import read_sample_file
from cc12m.data.images import CorruptImageError, load_image, name_sample_on_error
from cc12m.errors import UserError
from cc12m.evaluation.captioning import CaptionModel
from cc12m.evaluation.generation.file_captioner import FileCaption, FileCaptioner, UnreadableFile
from cc12m.evaluation.trained_model import is_trained_model_directory
from cc12m.features.prefetch import iter_batches, prefetch_map
from cc12m.models.pretrained.image_to_text import GenerationSettings, ImageToTextModel
from cc12m.models.runtime import Runtime

# A decoding step reads all weights once, whatever the batch size. The CUDA value is unmeasured.
_BATCH_SIZES = {"cpu": 8, "cuda": 32}
# The largest size that SmolVLM's processor uses.
_MIN_DECODED_SIZE = 2048


def open_captioner(
    name: str,
    settings: GenerationSettings | None = None,
    batch_size: int | None = None,
    runtime: Runtime | None = None,
) -> FileCaptioner:
    """Open a model that captions image files.

    Args:
        name: The Hugging Face name or the directory of a captioner or a vision-language model, or
            a model directory from `cc12m reproduce`.
        settings: The prompt and the decoding settings of a Hugging Face model.
        batch_size: The number of images per batch of a Hugging Face model.
        runtime: The device and the dtype. The default is `Runtime.detect()`.

    Raises:
        UserError: The model cannot be downloaded or read, or `settings` do not apply to it.
    """
    runtime = runtime or Runtime.detect()
    if not is_trained_model_directory(Path(name)):
        return _open_pretrained_model(name, settings or GenerationSettings(), batch_size, runtime)
    if settings or batch_size:
        raise UserError(
            f"{name} decodes with the settings in its config.json. Omit --prompt, --max-tokens, "
            "--beam-size, --split-images and --batch-size."
        )
    model = CaptionModel.load(name, runtime)
    model_settings = {"model": name, "revision": model.fingerprint, "precision": runtime.precision}
    return FileCaptioner(model_settings, model.generate_captions)


def _open_pretrained_model(
    name: str, settings: GenerationSettings, batch_size: int | None, runtime: Runtime
) -> FileCaptioner:
    model = ImageToTextModel(name, settings, runtime)
    # The tiles of one split image already fill a batch.
    default_batch_size = 1 if settings.split_images else _BATCH_SIZES[runtime.device.type]
    batch_size = batch_size or default_batch_size

    def generate_captions(paths: Iterable[Path]) -> Iterator[FileCaption | UnreadableFile]:
        for batch in iter_batches(prefetch_map(_read_image, paths, batch_size), batch_size):
            yield from (result for result in batch if isinstance(result, UnreadableFile))
            if readable := [result for result in batch if isinstance(result, tuple)]:
                captions = model.generate_captions([image for _, image in readable])
                for (path, _), caption in zip(readable, captions, strict=True):
                    yield FileCaption(path, caption.text, caption.is_truncated)

    model_settings = {
        "model": name,
        "revision": model.revision,
        "precision": runtime.precision,
        **asdict(settings),
        "prompt": model.prompt,
    }
    return FileCaptioner(model_settings, generate_captions)


def _read_image(path: Path) -> tuple[Path, Image.Image] | UnreadableFile:
    try:
        content = read_sample_file(path)
        with name_sample_on_error(path):
            return path, load_image(content, _MIN_DECODED_SIZE)
    except OSError as error:
        return UnreadableFile(path, str(error.strerror).lower())
    except CorruptImageError as error:
        return UnreadableFile(path, str(error))
