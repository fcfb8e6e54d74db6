"""Compares `Backbone` with transformers, on tiny random models and DINOv2-small."""

import numpy as np
import pytest
import torch
import transformers

from baselines.transformers_features import TransformersFeatureExtractor, compute_token_cosines
from cc12m.data.images import load_pixels
from cc12m.errors import UserError
from cc12m.experiments.scales import FLICKR8K
from cc12m.models.backbone import Backbone, ImageInput
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.runtime import Runtime
from cc12m.models.threads import use_torch_threads
from fixtures import tiny_vision
from fixtures.sample_files import make_jpeg

FLOAT32_CPU = Runtime(torch.device("cpu"), torch.float32)


@pytest.fixture
def image_paths(tmp_path):
    paths = [tmp_path / f"{seed}.jpg" for seed in range(5)]
    for seed, path in enumerate(paths):
        path.write_bytes(make_jpeg(seed))
    return paths


def get_real_model_directory():
    return resolve_snapshot(FLICKR8K.image_input.backbone).directory


def save_random_model(directory, model_class=transformers.Dinov2Model, **config_overrides):
    """Randomise every parameter, so that omitting or swapping one changes the output."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = model_class.config_class(**sizes, image_size=70, patch_size=14, **config_overrides)
    model = model_class(config)
    for parameter in model.parameters():
        is_convolution_weight = parameter.ndim >= 4
        parameter.data.normal_(std=0.03 if is_convolution_weight else 0.3)
    model.save_pretrained(directory)
    processor = transformers.AutoImageProcessor.from_pretrained(get_real_model_directory())
    processor.save_pretrained(directory)
    return str(directory)


def compute_features(settings, runtime, paths):
    pixels = np.stack([load_pixels(path.read_bytes(), settings.side) for path in paths])
    return Backbone(settings, runtime)(pixels)


@pytest.mark.parametrize(("image_size", "grid_size"), [(70, 5), (56, 3), (90, 2)])
def test_features_match_transformers(tmp_path, image_paths, monkeypatch, image_size, grid_size):
    model = save_random_model(tmp_path / "model")
    expected = TransformersFeatureExtractor(model, image_size, grid_size)(image_paths)
    # Split the five images into three chunks.
    monkeypatch.setattr("cc12m.models.backbone._PIXELS_PER_CHUNK", 2 * image_size**2)
    actual = compute_features(ImageInput(model, image_size, grid_size), FLOAT32_CPU, image_paths)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("class_name", "config_overrides"),
    [
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("Dinov2Model", {"hidden_act": "relu"}),
        ("Dinov2WithRegistersModel", {}),
        ("Dinov2ForImageClassification", {}),
    ],
)
def test_dinov2_variants_match_transformers(tmp_path, image_paths, class_name, config_overrides):
    model_class = getattr(transformers, class_name)
    model = save_random_model(tmp_path / "model", model_class, **config_overrides)
    expected = TransformersFeatureExtractor(model, 56, 2)(image_paths)
    actual = compute_features(ImageInput(model, 56, 2), FLOAT32_CPU, image_paths)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_real_model_in_the_detected_precision_is_close_to_float32(image_paths, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    settings = FLICKR8K.image_input
    reference = TransformersFeatureExtractor(
        get_real_model_directory(), settings.side, settings.grid
    )
    actual = compute_features(settings, Runtime.detect(device), image_paths)
    assert compute_token_cosines(actual, reference(image_paths)).min() > 0.995


def test_bf16_features_are_close_to_float32(tmp_path, image_paths):
    """This also runs on CPUs where `Runtime.detect` would choose float32."""
    settings = ImageInput(tiny_vision.save_backbone(tmp_path / "model"), 56, 2)
    expected = compute_features(settings, FLOAT32_CPU, image_paths)
    actual = compute_features(settings, Runtime(torch.device("cpu"), torch.bfloat16), image_paths)
    assert not np.array_equal(actual, expected)
    assert compute_token_cosines(actual, expected).min() > 0.995


def test_thread_count_does_not_change_the_features_and_is_restored(image_paths):
    paths = 4 * image_paths  # Enough chunks for three threads.

    def compute_feature_bytes(thread_count):
        with use_torch_threads(thread_count):
            features = compute_features(FLICKR8K.image_input, Runtime.detect("cpu"), paths)
            assert torch.get_num_threads() == thread_count
        return features.tobytes()

    assert compute_feature_bytes(1) == compute_feature_bytes(3)


def test_truncated_weights_raise_a_user_error(tmp_path, image_paths):
    model = tiny_vision.save_backbone(tmp_path / "model")
    weights_path = tmp_path / "model/model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:5000])
    with pytest.raises(UserError, match="Could not load the weights"):
        compute_features(ImageInput(model, 56, 2), Runtime.detect("cpu"), image_paths)
