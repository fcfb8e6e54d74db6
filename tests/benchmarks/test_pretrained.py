"""Times the pretrained models against transformers, with the same weights and precision."""

import random
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from baselines.timing import OURS, run_benchmark
from cc12m.curation.nlp.entity_finder import EntityFinder
from cc12m.curation.preset import Preset
from cc12m.errors import UserError
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.runtime import Runtime
from fixtures.sample_files import make_image

MODELS = Preset.load("cc12m").models
RUNTIME = Runtime.detect("cpu")
NAMES = ["Maria Lopez", "John Carter", "Anna Schmidt", "David Chen", "Sarah Miller"]
ACTIONS = ["walks a dog in the park", "opens the door", "and a friend sit on a wall", "smiles"]
SUFFIXES = [
    "at night",
    "after a long day of work",
    "in the rain",
    "with a cup of tea",
    "near the sea",
]


def resolve_model_or_skip(name):
    try:
        return resolve_snapshot(name).directory
    except UserError as error:
        pytest.skip(str(error))


def make_captions_and_names(caption_count):
    """Return captions whose lengths vary like alt-text's, and the person that each one names."""
    rng = random.Random(0)
    names = rng.choices(NAMES, k=caption_count)
    captions = []
    for name in names:
        suffixes = rng.sample(SUFFIXES, min(len(SUFFIXES), int(rng.expovariate(0.5))))
        captions.append(" ".join([name, rng.choice(ACTIONS), *suffixes]))
    return captions, names


def find_names_with_cc12m(finder, captions):
    return [
        [caption[entity.start : entity.end] for entity in entities if entity.kind == "person"]
        for caption, entities in zip(captions, finder.find_entities(captions), strict=True)
    ]


def find_names_with_pipeline(pipeline, captions):
    return [
        [entity["word"] for entity in entities if entity["entity_group"] == "PER"]
        for entities in pipeline(captions, batch_size=16, aggregation_strategy="first")
    ]


@pytest.mark.parametrize("implementation", [OURS, "transformers' pipeline"])
@pytest.mark.parametrize(("caption_count", "rounds"), [(8, 5), (128, 2)])
def test_named_entity_recognition(benchmark, caption_count, rounds, implementation):
    directory = resolve_model_or_skip(MODELS.entities)
    captions, names = make_captions_and_names(caption_count)
    if implementation == OURS:
        finder = EntityFinder(MODELS.entities, RUNTIME)
        find_names = partial(find_names_with_cc12m, finder, captions)
    else:
        pipeline = transformers.pipeline("ner", str(directory), dtype=RUNTIME.dtype, device="cpu")
        find_names = partial(find_names_with_pipeline, pipeline, captions)
    group = f"Finding names, {caption_count} synthetic captions"
    actual = run_benchmark(benchmark, group, implementation, find_names, rounds)
    assert actual == [[name] for name in names]


@pytest.mark.parametrize("implementation", [OURS, "transformers"])
def test_image_embedding(benchmark, implementation):
    directory = resolve_model_or_skip(MODELS.image_text)
    images = [make_image(seed, (500, 375)) for seed in range(8)]
    embed_with_cc12m = partial(
        PretrainedDualEncoder(MODELS.image_text, RUNTIME).embed_images, images
    )
    group = f"Embedding with SigLIP, {len(images)} synthetic images"
    if implementation == OURS:
        run_benchmark(benchmark, group, implementation, embed_with_cc12m, rounds=3)
        return
    model = transformers.SiglipVisionModel.from_pretrained(directory, dtype=RUNTIME.dtype)
    processor = transformers.AutoImageProcessor.from_pretrained(directory, backend="pil")

    @torch.inference_mode()
    def embed_with_transformers():
        inputs = processor(images, return_tensors="pt").to(RUNTIME.dtype)
        return torch.nn.functional.normalize(model(**inputs).pooler_output.float()).numpy()

    expected = run_benchmark(benchmark, group, implementation, embed_with_transformers, rounds=3)
    assert np.vecdot(expected, embed_with_cc12m()).min() > 0.99
