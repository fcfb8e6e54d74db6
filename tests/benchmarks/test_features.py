"""Times feature extraction at the `flickr8k` scale, from image files to disk, against transformers.

The baseline uses our precision, and its fastest attention implementation and batch size.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from baselines import transformers_features
from baselines.kernel_timing import GPU_MARKS, GPU_TARGET, USE_INTERPRETER, get_target_label
from baselines.timing import OURS, label_benchmark
from baselines.transformers_features import TransformersFeatureExtractor, compute_token_cosines
from cc12m.data.datasets.coco import write_coco_captions
from cc12m.experiments.scales import FLICKR8K, PAPER
from cc12m.models.backbone import Backbone
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.runtime import Runtime
from extract_features import extract_features
from fixtures.random_backbone import save_random_backbone

SETTINGS = FLICKR8K.image_input
RUNTIME = Runtime.detect()
ON_GPU = RUNTIME.device.type == "cuda"
SMALL_IMAGE_COUNT = 8
LARGE_IMAGE_COUNT = 4096 if ON_GPU else 160
BASELINE = "transformers"
RESIDENT_INPUT = "(lower bound: the model on resident input)"


def write_dataset(directory, image_paths):
    """Write a COCO captions file, and return its path and the image directory."""
    images = [{"id": index, "file_name": path.name} for index, path in enumerate(image_paths)]
    write_coco_captions(directory / "captions.json", images, [["a photo"]] * len(image_paths))
    return directory / "captions.json", image_paths[0].parent


def get_baseline_arguments(precision=RUNTIME.precision):
    model_directory = resolve_snapshot(SETTINGS.backbone).directory
    return model_directory, SETTINGS.side, SETTINGS.grid, RUNTIME.device.type, precision


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    """Generated JPEGs with the dimensions and approximate file size of Flickr8k's photos."""
    directory = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 24, (375, 500, 3), np.uint8)
    for index in range(LARGE_IMAGE_COUNT):
        smooth = Image.fromarray(rng.integers(0, 200, (6, 8, 3), np.uint8)).resize((500, 375))
        pixels = np.minimum(smooth, 220) + noise
        Image.fromarray(pixels).save(directory / f"{index:05}.jpg", quality=95)
    return sorted(directory.iterdir())


@pytest.fixture(scope="module")
def fastest_baseline(image_paths):
    """The fastest baseline extractor, its attention implementation and its batch size."""
    extractors = {
        attention: TransformersFeatureExtractor(*get_baseline_arguments(), attention)
        for attention in ("sdpa", "eager")
    }

    def measure_seconds_per_image(candidate):
        attention, batch_size = candidate
        pixel_values = extractors[attention].preprocess(image_paths[:batch_size])
        durations = []
        # One batch to warm up, then about 24 images, but at least one batch.
        for _ in range(1 + max(1, 24 // batch_size)):
            start = time.perf_counter()
            extractors[attention].encode(pixel_values)
            durations.append(time.perf_counter() - start)
        return min(durations) / batch_size

    candidates = itertools.product(extractors, (128, 512) if ON_GPU else (4, 8, 32))
    attention, batch_size = min(candidates, key=measure_seconds_per_image)
    return extractors[attention], attention, batch_size


@pytest.fixture(scope="module")
def float32_features(image_paths):
    extractor = TransformersFeatureExtractor(*get_baseline_arguments("float32"))
    return extractor(image_paths[:SMALL_IMAGE_COUNT])


@pytest.mark.parametrize("implementation", [OURS, BASELINE])
def test_throughput(
    benchmark, implementation, image_paths, fastest_baseline, float32_features, tmp_path
):
    baseline, attention, batch_size = fastest_baseline
    backbone = Backbone(SETTINGS, RUNTIME)
    dataset_paths = write_dataset(tmp_path, image_paths)
    backbone(np.zeros((backbone.batch_size, SETTINGS.side, SETTINGS.side, 3), np.uint8))  # Warm up.

    def run_cc12m():
        return extract_features(backbone, *dataset_paths, Path(tempfile.mkdtemp(dir=tmp_path)))

    def run_baseline():
        features = baseline(image_paths, batch_size)
        np.save(tmp_path / "features.npy", features)
        return features

    benchmark.group = f"Image features, Python, {LARGE_IMAGE_COUNT:,} generated photos"
    benchmark.extra_info.update(
        implementation=implementation, attention=attention, batch_size=batch_size
    )
    features = benchmark.pedantic(run_cc12m if implementation == OURS else run_baseline, rounds=3)
    assert len(features) == LARGE_IMAGE_COUNT
    assert compute_token_cosines(features[:SMALL_IMAGE_COUNT], float32_features).min() > 0.99


@pytest.mark.parametrize("implementation", [OURS, BASELINE])
def test_new_process_latency(
    benchmark, implementation, image_paths, fastest_baseline, float32_features, tmp_path
):
    _, attention, batch_size = fastest_baseline
    output_path = tmp_path / "features.npy"
    paths = image_paths[:SMALL_IMAGE_COUNT]
    if implementation == OURS:
        script = Path(__file__).parents[1] / "support/extract_features.py"
        arguments = [*write_dataset(tmp_path, paths), output_path]
    else:
        script = transformers_features.__file__
        arguments = [*get_baseline_arguments(), attention, batch_size, output_path, *paths]
    benchmark.group = f"Image features, a new process, {SMALL_IMAGE_COUNT} generated photos"
    benchmark.extra_info["implementation"] = implementation
    command = [sys.executable, str(script), *map(str, arguments)]
    benchmark.pedantic(subprocess.run, [command], {"check": True}, rounds=2)
    assert compute_token_cosines(np.load(output_path), float32_features).min() > 0.99


@pytest.fixture(scope="module")
def paper_backbone(tmp_path_factory):
    """A random model of dinov2-base's size or, without a GPU, a tiny one."""
    directory = tmp_path_factory.mktemp("backbone")
    width, layer_count = (64, 1) if USE_INTERPRETER else (768, 12)
    save_random_backbone(directory, width, layer_count)
    return Backbone(replace(PAPER.image_input, backbone=str(directory)), RUNTIME)


@pytest.mark.parametrize(
    "implementation", [pytest.param(name, marks=GPU_MARKS) for name in (OURS, RESIDENT_INPUT)]
)
def test_throughput_against_the_model_alone(
    benchmark, implementation, image_paths, paper_backbone, tmp_path
):
    group = f"Image features, paper size, {get_target_label(GPU_TARGET)}"
    label_benchmark(benchmark, group, implementation)
    # Each photo is linked several times, so that the set-up is a small part of the time.
    sources = image_paths[:SMALL_IMAGE_COUNT] if USE_INTERPRETER else image_paths * 4
    paths = [tmp_path / f"{index:05}.jpg" for index in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.hardlink_to(source)
    dataset_paths = write_dataset(tmp_path, paths)
    batch_size, side = paper_backbone.batch_size, paper_backbone.image_size
    images = torch.randn(batch_size, 3, side, side, device=RUNTIME.device, dtype=RUNTIME.dtype)

    def run_cc12m():
        output_directory = Path(tempfile.mkdtemp(dir=tmp_path))
        return len(extract_features(paper_backbone, *dataset_paths, output_directory))

    @torch.inference_mode()
    def run_model():
        class_tokens = [
            paper_backbone._model(images[: len(paths) - start]).pooler_output.clone()
            for start in range(0, len(paths), batch_size)
        ]
        return len(torch.cat(class_tokens).cpu())  # The copy waits for the GPU.

    run = run_cc12m if implementation == OURS else run_model
    assert benchmark.pedantic(run, rounds=2, warmup_rounds=1) == len(paths)
