"""`cc12m search`, with a demo model."""

import json
import shutil

import pytest

from cc12m.cache import Cache
from cc12m.errors import DataError
from cc12m.evaluation.matching import MatchingModel
from cc12m.evaluation.search import PhotoIndex

MODEL = "flickr30k/large-corpus-fine-tuned/seed-0"
OTHER_MODEL = "flickr30k/no-pre-training/seed-0"


@pytest.fixture
def album(demo_directory, demo_output_directory, tmp_path):
    """Copy 40 photos to a subdirectory of `album`, and return their references by path."""
    (photo_directory,) = demo_directory.glob("cache/derived/*/flickr30k/flickr30k-images")
    (tmp_path / "album/2026").mkdir(parents=True)
    references = json.loads((demo_output_directory / "flickr30k/references.json").read_text())
    captions_by_path = {}
    for image in references["images"][:40]:
        path = shutil.copy(photo_directory / image["file_name"], tmp_path / "album/2026")
        captions_by_path[path] = [
            annotation["caption"]
            for annotation in references["annotations"]
            if annotation["image_id"] == image["id"]
        ]
    return captions_by_path


@pytest.fixture
def build_index(album, demo_output_directory, tmp_path):
    """A function that indexes the album."""

    def build(model=MODEL, cache_name="cache"):
        model = MatchingModel.load(demo_output_directory / model)
        return PhotoIndex(model, tmp_path / "album", Cache(tmp_path / cache_name))

    return build


def compute_cosines(index):
    return {result.path: result.cosine for result in index.search("a dog and a cat", top=99)}


def test_a_photo_is_found_by_its_description(run_cli, demo_output_directory, album, tmp_path):
    (tmp_path / "album/IMG_1.HEIC").write_text("unreadable")
    photo, captions = next(iter(album.items()))
    words = max(captions, key=len).split()
    model_directory = demo_output_directory / MODEL
    result = run_cli(tmp_path, "search", model_directory, tmp_path / "album", *words, "--top", 3)
    assert result.returncode == 0, result.stderr
    cosines, paths = zip(*(line.split("\t") for line in result.stdout.splitlines()), strict=True)
    assert len(paths) == 3
    assert photo in paths
    assert float(cosines[0]) >= float(cosines[1]) >= float(cosines[2])
    assert "IMG_1.HEIC: not an image" in result.stderr


def test_only_changed_photos_are_embedded_again(build_index, capsys):
    paths = build_index().paths
    paths[0].unlink()
    shutil.copy(paths[2], paths[1])
    capsys.readouterr()
    actual = compute_cosines(build_index())
    assert "Embedding 1 photos" in capsys.readouterr().err
    assert actual == pytest.approx(compute_cosines(build_index(cache_name="empty")), abs=0.02)
    assert len(actual) == 39


def test_a_corrupt_cache_file_is_rebuilt(build_index, tmp_path):
    expected = compute_cosines(build_index())
    next(tmp_path.glob("cache/search/*")).write_text("corrupt")
    assert compute_cosines(build_index()) == pytest.approx(expected, abs=0.02)


def test_another_model_does_not_reuse_the_cached_embeddings(build_index):
    cosines = compute_cosines(build_index())
    actual = compute_cosines(build_index(OTHER_MODEL))
    assert actual != pytest.approx(cosines, abs=0.02)
    expected = compute_cosines(build_index(OTHER_MODEL, cache_name="empty"))
    assert actual == pytest.approx(expected, abs=0.02)


def test_a_single_string_is_one_text(demo_output_directory):
    model = MatchingModel.load(demo_output_directory / MODEL)
    assert model.embed_texts("a dog").tolist() == model.embed_texts(["a dog"]).tolist()


def test_a_directory_without_photos_is_an_error(demo_output_directory, tmp_path):
    with pytest.raises(DataError, match="none of the 0 image files"):
        PhotoIndex(MatchingModel.load(demo_output_directory / MODEL), tmp_path)
