"""Feature extraction from image files and bytes: error messages and decoding."""

from unittest.mock import patch

import pytest
import torch

from cc12m.data.images import load_pixels
from cc12m.errors import UserError
from cc12m.features import image_extractor
from cc12m.features.image_extractor import ImageFeatureExtractor
from cc12m.models.backbone import ImageInput
from cc12m.models.runtime import Runtime
from fixtures import tiny_vision
from fixtures.sample_files import make_jpeg

CONTENTS = [make_jpeg(seed) for seed in range(3)]


@pytest.fixture
def failing_extractor(tmp_path, monkeypatch):
    """An extractor whose image decoder raises `TypeError` for `CONTENTS[1]`."""

    def load_or_fail(content, image_size):
        if content == CONTENTS[1]:
            raise TypeError("decoder bug")
        return load_pixels(content, image_size)

    monkeypatch.setattr(image_extractor, "load_pixels", load_or_fail)
    settings = ImageInput(tiny_vision.save_backbone(tmp_path / "backbone"), side=28, grid=2)
    return ImageFeatureExtractor(settings, Runtime(torch.device("cpu"), torch.float32))


def test_an_image_is_decoded_once_for_models_with_the_same_input_size(tmp_path):
    backbone = tiny_vision.save_backbone(tmp_path / "backbone")
    settings = ImageInput(
        backbone, side=32, grid=2, tagger=tiny_vision.save_tagger(tmp_path / "tagger")
    )
    extractor = ImageFeatureExtractor(settings, Runtime(torch.device("cpu"), torch.float32))
    with patch.object(image_extractor, "load_pixels", wraps=load_pixels) as load:
        features, arrays = extractor.extract_from_bytes(CONTENTS)
    assert load.call_count == len(features) == len(arrays["tags"]) == len(CONTENTS)


def test_an_unexpected_exception_names_the_file(failing_extractor, tmp_path):
    paths = [tmp_path / f"{index}.jpg" for index in range(len(CONTENTS))]
    for path, content in zip(paths, CONTENTS, strict=True):
        path.write_bytes(content)
    with pytest.raises(UserError, match=r"1\.jpg \(TypeError: decoder bug\)"):
        list(failing_extractor.extract_features(paths))


@pytest.mark.parametrize(
    ("sample_names", "expected"), [(None, "sample at index 1 "), (["a", "b", "c"], "sample b ")]
)
def test_an_unexpected_exception_identifies_the_bytes(failing_extractor, sample_names, expected):
    with pytest.raises(UserError, match=expected):
        failing_extractor.extract_from_bytes(CONTENTS, sample_names)
