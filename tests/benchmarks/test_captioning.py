"""Times captioning with SmolVLM, and CLIPScore, against plain transformers code."""

import random
import string
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from baselines.timing import OURS, run_benchmark
from cc12m.cache import Cache
from cc12m.errors import UserError
from cc12m.evaluation.generation.captioners import open_captioner
from cc12m.evaluation.similarity.clip_score import compute_clip_scores
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.pretrained.image_to_text import DEFAULT_PROMPT
from cc12m.models.runtime import Runtime
from fixtures import tiny_clip
from fixtures.sample_files import make_image

CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
REFERENCES_PER_IMAGE = 5


def write_images(directory, image_count):
    paths = [directory / f"{seed}.jpg" for seed in range(image_count)]
    for seed, path in enumerate(paths):
        make_image(seed, (500, 375)).save(path)
    return paths


def caption_with_cc12m(paths):
    captioner = open_captioner(CAPTIONER, runtime=Runtime.detect("cpu"))
    return [result.text for result in captioner.generate_captions(paths)]


def caption_with_transformers(directory, paths):
    """Caption one image at a time, as the model card does, but without image splitting."""
    processor = transformers.AutoProcessor.from_pretrained(directory, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        directory, dtype=Runtime.detect("cpu").dtype
    )
    content = [{"type": "image"}, {"type": "text", "text": DEFAULT_PROMPT}]
    messages = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    captions = []
    for path in paths:
        inputs = processor(Image.open(path), prompt, return_tensors="pt")
        token_ids = model.generate(**inputs, max_new_tokens=64)[0, inputs.input_ids.shape[1] :]
        captions.append(processor.decode(token_ids, skip_special_tokens=True).strip())
    return captions


@pytest.mark.parametrize("implementation", [OURS, "transformers"])
@pytest.mark.parametrize("image_count", [1, 8])
def test_captioning(benchmark, image_count, implementation, tmp_path):
    try:
        directory = resolve_snapshot(CAPTIONER).directory
    except UserError as error:
        pytest.skip(str(error))
    assert transformers.Idefics3ForConditionalGeneration  # Imported here, so that it is not timed.
    paths = write_images(tmp_path, image_count)
    if implementation == OURS:
        caption = partial(caption_with_cc12m, paths)
    else:
        caption = partial(caption_with_transformers, directory, paths)
    group = f"Captioning with SmolVLM, {image_count} synthetic images"
    captions = run_benchmark(benchmark, group, implementation, caption, rounds=1)
    assert len(captions) == image_count
    assert all(captions)


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    """A CLIP of the size of ViT-B/32, with random weights and one token per letter."""
    directory = tmp_path_factory.mktemp("clip")
    tiny_model, _ = tiny_clip.save_model("clip", directory)
    text_config = tiny_model.config.text_config
    token_ids = {name: getattr(text_config, name) for name in ("bos_token_id", "eos_token_id")}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=token_ids))
    model.save_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    transformers.CLIPProcessor(transformers.CLIPImageProcessorPil(), tokenizer).save_pretrained(
        directory
    )
    return directory


def score_with_cc12m(directory, paths, references, captions):
    names = [path.name for path in paths]
    cache = Cache(paths[0].parent / "cache")
    (scores,) = compute_clip_scores(
        paths[0].parent, names, references, [captions], model=str(directory), cache=cache
    )
    return [score.value for score in scores.values()]


@torch.inference_mode()
def score_with_transformers(directory, paths, references, captions):
    """Pad every text to the context length, as the authors' code does."""
    model = transformers.CLIPModel.from_pretrained(directory)
    processor = transformers.CLIPProcessor.from_pretrained(directory)
    texts = [
        f"A photo depicts {text}"
        for caption, image_references in zip(captions, references, strict=True)
        for text in (caption, *image_references)
    ]
    images = list(map(Image.open, paths))
    output = model(
        **processor(images, texts, padding="max_length", max_length=77, return_tensors="pt")
    )
    embeddings = output.text_embeds.view(len(paths), 1 + REFERENCES_PER_IMAGE, -1).numpy()
    image_scores = 2.5 * np.vecdot(embeddings[:, 0], output.image_embeds.numpy()).clip(min=0)
    reference_scores = np.vecdot(embeddings[:, :1], embeddings[:, 1:]).max(1)
    harmonic_means = 2 * image_scores * reference_scores / (image_scores + reference_scores)
    return [100 * image_scores.mean(), 100 * harmonic_means.mean()]


@pytest.mark.parametrize("implementation", [OURS, "transformers"])
@pytest.mark.parametrize("image_count", [4, 32])
def test_clip_score(benchmark, clip_directory, image_count, implementation, tmp_path):
    rng = random.Random(0)

    def make_captions(count):
        """With the prefix, these have 18 to 22 tokens."""
        lengths = [rng.randint(3, 7) for _ in range(count)]
        return [" ".join(rng.choices(string.ascii_lowercase, k=length)) for length in lengths]

    paths = write_images(tmp_path, image_count)
    references = [make_captions(REFERENCES_PER_IMAGE) for _ in paths]
    function = score_with_cc12m if implementation == OURS else score_with_transformers
    score = partial(function, clip_directory, paths, references, make_captions(image_count))
    group = f"CLIPScore with a random ViT-B/32, {image_count} synthetic images"
    assert np.isfinite(run_benchmark(benchmark, group, implementation, score, rounds=1)).all()
