"""Runs the installed `cc12m` command end to end, as `nox -s latest` does after a plain install.

It works in a temporary directory with an empty model cache, so every default model is downloaded.
The photos are synthetic, and cover the encodings that take separate code paths in Pillow.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

_SPLIT_SIZES = {"train": 60, "dev": 5, "test": 10}
_PHOTO_DIRECTORY = Path("flickr8k/Flicker8k_Dataset")
_SUBJECTS = ("dog", "horse", "child", "bicycle", "woman", "bird", "man")
_SCENES = ("on a beach", "in the snow", "near a wall", "under a tree", "in a field")
_SETTINGS = """\
vocabulary = 320
image_input = { side = 56, grid = 2 }
architecture = { width = 32, heads = 2, decoder_layers = 1, feed_forward = 32 }
pretrain = { steps = 60, warmup = 5, images = 8, learning_rate = 0.01, average_over = 5 }
finetune = { steps = 5, warmup = 1, images = 8 }
decoding = { beams = 2, max_tokens = 12 }
"""


def _save_rotated(image: Image.Image, path: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise for display.
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


_PHOTO_WRITERS: dict[str, Callable[[Image.Image, Path], None]] = {
    "plain": lambda image, path: image.save(path),
    "bordered": lambda image, path: ImageOps.expand(image, 40, "white").save(path),
    "grey": lambda image, path: image.convert("L").save(path),
    "cmyk": lambda image, path: image.convert("CMYK").save(path),
    "rotated": _save_rotated,
}


def _write_dataset() -> None:
    """Write a dataset in Flickr8k's layout. Every split has photos of every encoding."""
    _PHOTO_DIRECTORY.mkdir(parents=True)
    rng = np.random.default_rng(0)
    encodings = list(_PHOTO_WRITERS)
    caption_lines = []
    for split, photo_count in _SPLIT_SIZES.items():
        file_names = []
        for index in range(photo_count):
            encoding = encodings[index % len(encodings)]
            file_name = f"{split}{index}_{encoding}.jpg"
            # A smooth gradient: 4 x 4 random pixels, upscaled to pass the image size filter.
            image = Image.fromarray(rng.integers(0, 220, (4, 4, 3), np.uint8)).resize((560, 440))
            _PHOTO_WRITERS[encoding](image, _PHOTO_DIRECTORY / file_name)
            file_names.append(file_name)
            subject = _SUBJECTS[index % len(_SUBJECTS)]
            caption_lines += [
                f"{file_name}#{number}\tA {subject} stands {scene}"
                for number, scene in enumerate(_SCENES)
            ]
        Path(f"flickr8k/Flickr_8k.{split}Images.txt").write_text("\n".join(file_names))
    Path("flickr8k/Flickr8k.token.txt").write_text("\n".join(caption_lines))


def _write_crawl() -> None:
    """Write one photo of each encoding, with a caption that names a person."""
    Path("crawl").mkdir()
    for encoding in _PHOTO_WRITERS:
        photo = min(_PHOTO_DIRECTORY.glob(f"test*_{encoding}.jpg"))
        Path(f"crawl/{encoding}.jpg").write_bytes(photo.read_bytes())
        Path(f"crawl/{encoding}.txt").write_text("A blurred abstract gradient by Barack Obama")


def run_cc12m(*arguments: str, stderr: int | None = None) -> str:
    """Run the command that is installed beside this interpreter, and return its stdout.

    Raises:
        subprocess.CalledProcessError: If the exit status is not 0.
    """
    print("$ cc12m", *arguments, flush=True)
    environment = os.environ | {
        "HF_HOME": str(Path("huggingface").resolve()),
        "HF_HUB_CACHE": str(Path("huggingface/hub").resolve()),
        "CC12M_CACHE": str(Path("cache").resolve()),
        "PYTHONPATH": "",
    }
    command = [str(Path(sys.executable).with_name("cc12m")), *arguments]
    return subprocess.check_output(command, env=environment, stderr=stderr, text=True)


def expect_equal(description: str, actual: object, expected: object) -> None:
    """Exit with a message that starts with `description`, unless `actual` equals `expected`."""
    if actual != expected:
        sys.exit(f"FAILED {description}: got {actual!r}, expected {expected!r}")


def _check_reproduce_score_and_caption() -> None:
    Path("small.toml").write_text(_SETTINGS)
    run_cc12m("reproduce", "nocaps", "--scale=flickr8k", "--data=flickr8k", "--config=small.toml")
    output_directory = Path("out/flickr8k")
    row = json.loads((output_directory / "nocaps.json").read_text())["rows"][-1]
    predictions_path = output_directory / row["predictions"]
    predictions = json.loads(predictions_path.read_text())
    expect_equal("captioned test photos", len(predictions), _SPLIT_SIZES["test"])

    references_path = output_directory / "nocaps/references.json"
    result = json.loads(run_cc12m("score", str(references_path), str(predictions_path), "--json"))
    for metric in ("CIDEr", "METEOR"):
        actual = result["metrics"][metric]["value"]
        expect_equal(metric, round(actual, 6), round(row["metrics"][metric]["value"], 6))

    model_directory = output_directory / row["runs"][0]["model"]
    lines = run_cc12m("caption", str(model_directory), "crawl", "--json").splitlines()
    captioned_count = sum(bool(json.loads(line)["caption"]) for line in lines)
    expect_equal("captioned crawl photos", captioned_count, len(_PHOTO_WRITERS))


def _check_stats_and_curate() -> None:
    run_cc12m("stats", "crawl", "--out=stats")
    (corpus,) = json.loads(Path("stats/stats.json").read_text())["corpora"]
    expect_equal("pairs counted by stats", corpus["pairs"], len(_PHOTO_WRITERS))

    Path("rules.toml").write_text("models.labels = 20")  # Embedding the default 500 is slow.
    run_cc12m("curate", "crawl", "--out=curated", "--config=rules.toml")
    funnel = json.loads(Path("curated/funnel.json").read_text())
    stages = {stage["rule"]: stage for stage in funnel["stages"]}
    expect_equal("photos screened", stages["unsafe_image"]["reached"], len(_PHOTO_WRITERS))
    expect_equal("rules not applied", [rule for rule in stages if stages[rule]["why_not"]], [])
    expect_equal("some pair is kept", funnel["kept"] > 0, True)
    expect_equal("captions with a masked name", stages["person_names"]["changed"], funnel["kept"])


def main() -> None:
    """Run every command, and exit with a message at the first wrong result."""
    with tempfile.TemporaryDirectory(prefix="cc12m-smoke-") as directory, chdir(directory):
        _write_dataset()
        _write_crawl()
        _check_reproduce_score_and_caption()
        _check_stats_and_curate()
    print("All commands passed.")


if __name__ == "__main__":
    main()
