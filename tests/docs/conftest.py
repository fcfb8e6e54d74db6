"""Generates a small file for every path that the manual's examples use."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cc12m.cli import app
from cc12m.curation.rules.image import AgreementFilter
from cc12m.experiments.scales import DEMO, FLICKR8K, configured
from fixtures import tiny_captioners, tiny_clip
from fixtures.manual import ROOT
from fixtures.sample_files import make_jpeg, write_flickr8k, write_photos, write_tar

_SUBJECTS = ("dog", "horse", "child", "bicycle", "woman", "bird", "man", "house")
_SCENES = ("on a beach", "in the snow", "near a wall", "under a tree", "in a field")


def _make_captions(image_index):
    subject = _SUBJECTS[image_index % len(_SUBJECTS)]
    return [f"A {subject} stands {scene}" for scene in _SCENES]


def _keep_all_pairs(batch):
    return np.ones(len(batch), bool)


def _write_scoring_inputs():
    """Write captions for 60 images, because CIDEr warns below 50, and random embeddings."""
    images = range(60)
    Path("references.json").write_text(json.dumps({n: _make_captions(n) for n in images}))
    for name in ("predictions.json", "mine.json"):
        Path(name).write_text(json.dumps({n: _make_captions(n)[0] for n in images}))
    vectors = np.random.default_rng(0).normal(size=(60, 8))
    np.savez("embeddings.npz", images=vectors[:10], texts=vectors[10:])


def _write_corpora():
    rows = [(f"https://example.com/{n}.jpg", _make_captions(n)[0]) for n in range(20)]
    for name in ("cc12m.tsv", "urls.tsv"):
        Path(name).write_text("".join(f"{url}\t{text}\n" for url, text in rows))
    for name in ("Train_GCC-training.tsv", "Validation_GCC-1.1.0-Validation.tsv"):
        Path(name).write_text("".join(f"{text}\t{url}\n" for url, text in rows))
    table = pa.Table.from_pylist([{"URL": url, "TEXT": text} for url, text in rows])
    pq.write_table(table, "web_10000.parquet")

    metadata = json.dumps({"original_width": 640, "original_height": 480})
    members = {
        f"{n}.{extension}": content
        for n in range(4)
        for extension, content in {
            "jpg": make_jpeg(n),
            "json": metadata,
            "txt": _make_captions(n)[0],
        }.items()
    }
    for directory in ("crawl", "shards"):
        write_tar(Path(directory, "00000.tar"), members)

    photos = {f"{n}.jpg": n for n in range(100, 110)}
    write_photos(Path("album"), photos)
    lines = [f"{name},{_make_captions(n)[0]}\n" for name, n in photos.items()]
    Path("album/captions.csv").write_text("image,caption\n" + "".join(lines))
    for directory, seeds in {"recaptioned": range(200, 210), "test": range(300, 312)}.items():
        write_photos(Path(directory), {f"{n}.jpg": n for n in seeds})
        lines = [f"{n}.jpg,photo {n},{_make_captions(n)[0]}\n" for n in seeds]
        header = "image,title,caption" if directory == "test" else "image,alt_text,description"
        Path(directory, "captions.csv").write_text(f"{header}\n{''.join(lines)}")
    Path("photo.jpg").write_bytes(make_jpeg(100))


@pytest.fixture(scope="module")
def small_scales():
    """Shrink `DEMO` and `FLICKR8K` in place, because functions hold them as default arguments."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Starting a worker takes longer than training.
        for scale in (DEMO, FLICKR8K):
            small = configured(scale, Path(__file__).with_name("small.toml"))
            if scale.demo_sizes:
                sizes = {"coco": 12, "cc3m": 12, "cc12m": 12, "per_domain": 3}
                small = small.model_copy(update={"demo_sizes": sizes})
            for name, value in small:
                patch.setitem(vars(scale), name, value)
        yield


@pytest.fixture(scope="module")
def example_files(small_scales, tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    with contextlib.chdir(directory):
        _write_scoring_inputs()
        _write_corpora()
        counts = {"train": 48, "dev": 8, "test": 8}
        captions = {
            split: [_make_captions(n) for n in range(count)] for split, count in counts.items()
        }
        write_flickr8k(Path("flickr8k"), captions)
        # A local directory takes precedence over the model of that name on Hugging Face.
        tiny_clip.save_model("siglip", Path("google/siglip-base-patch16-224"))
        tiny_clip.save_model("clip", Path("openai/clip-vit-base-patch32"))
        tiny_captioners.save_model("smolvlm", Path("HuggingFaceTB/SmolVLM-256M-Instruct"))
        for table in ("nocaps", "flickr30k"):
            arguments = ["reproduce", table, "--scale", "flickr8k", "--data", "flickr8k"]
            app(arguments, standalone_mode=False)
    return directory


@pytest.fixture
def workspace(example_files, tmp_path, monkeypatch):
    """Change to a fresh copy of `example_files`, in which one example runs."""
    # The random SigLIP matches no caption to its image, so `curate` would keep nothing.
    monkeypatch.setattr(AgreementFilter, "build_function", lambda *_: _keep_all_pairs)
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "workspace"))
    Path("leaderboard").symlink_to(ROOT / "leaderboard")  # For nox's sessions.
