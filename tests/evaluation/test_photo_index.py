"""The cache of `PhotoIndex`, with a released model."""

import os
from pathlib import Path

import pytest
from PIL import Image

from cc12m.cache import Cache
from cc12m.evaluation.matching import MatchingModel
from cc12m.evaluation.search import PhotoIndex

MODEL_DIRECTORY = Path(__file__).parents[1] / "released/synthetic-v1/dual-encoder"


def test_a_photo_replaced_by_one_of_equal_size_and_time_is_embedded_again(tmp_path):
    model = MatchingModel.load(MODEL_DIRECTORY)
    album = tmp_path / "album"
    album.mkdir()
    (album / "broken-link.jpg").symlink_to(tmp_path / "missing")

    def compute_cosine(colour, cache_name):
        Image.new("RGB", (32, 32), colour).save(album / "photo.bmp")
        os.utime(album / "photo.bmp", ns=(0, 0))
        index = PhotoIndex(model, album, Cache(tmp_path / cache_name))
        assert list(index.errors) == [album / "broken-link.jpg"]
        return index.search("a red square")[0].cosine

    red_cosine = compute_cosine("red", "cache")
    blue_cosine = compute_cosine("blue", "cache")
    assert blue_cosine != red_cosine
    assert blue_cosine == pytest.approx(compute_cosine("blue", "empty cache"))
