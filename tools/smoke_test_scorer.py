"""Tests an environment that has only `cc12m-scorer`, for `nox -s scorer` and for cibuildwheel.

The oracle is pycocoevalcap's Python code, which is installed for METEOR's tables.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import chdir
from importlib import metadata
from pathlib import Path

import numpy as np
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from cc12m import Scorer, cocoeval
from smoke_test import expect_equal, run_cc12m

_MAX_INSTALLED_MEGABYTES = 300
_IMAGE_COUNT = 60
_VOCABULARY = ("a", "dog", "horse", "child", "runs", "stands", "on", "the", "beach", "snow")
_COMMANDS_THAT_NEED_MORE_LIBRARIES = (
    "reproduce nocaps",
    "compare mine=predictions.csv --eval test=references.json",
    "ablate predictions.csv",
    "data check --data .",
    "curate predictions.csv --out curated",
    "stats predictions.csv",
    "caption model 0.jpg",
    "recall model references.json",
    "leaderboard out",
    "score references.json predictions.parquet",
    "score references.json predictions.csv --corpus predictions.csv",
    "score references.json predictions.csv --images .",
)


def _write_captions() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Write references as JSON and predictions as CSV, and return pycocoevalcap's two dicts."""
    rng = random.Random(0)

    def generate_captions(count: int) -> list[str]:
        return [" ".join(rng.choices(_VOCABULARY, k=8)) for _ in range(count)]

    gts = {f"{index}.jpg": generate_captions(5) for index in range(_IMAGE_COUNT)}
    res = {name: generate_captions(1) for name in gts}
    Path("references.json").write_text(json.dumps(gts))
    rows = [f"{name},{caption}\n" for name, (caption,) in res.items()]
    Path("predictions.csv").write_text("image,caption\n" + "".join(rows))
    return gts, res


def _check_score() -> None:
    gts, res = _write_captions()
    expected = {
        "Bleu_4": Bleu().compute_score(gts, res, verbose=0)[0][-1],
        "ROUGE_L": Rouge().compute_score(gts, res)[0],
        "CIDEr": Cider().compute_score(gts, res)[0],
        "METEOR": cocoeval.Meteor().compute_score(gts, res)[0],  # The original needs Java.
    }
    arguments = "score", "references.json", "predictions.csv"
    command_scores = json.loads(run_cc12m(*arguments, "--json"))["metrics"]
    api_scores = Scorer(gts).score(res)
    for metric, fraction in expected.items():
        points = round(100 * fraction, 6)
        expect_equal(f"the command's {metric}", round(command_scores[metric]["value"], 6), points)
        expect_equal(f"Scorer's {metric}", round(api_scores[metric].value, 6), points)
    report = run_cc12m(*arguments, "--out", "out")
    expect_equal("the report has CIDEr", f"{api_scores['CIDEr']:.1f}" in report, True)


def _check_recall() -> None:
    images = np.eye(_IMAGE_COUNT)
    texts = images.repeat(5, axis=0)
    texts[::5] = np.roll(images, 1, axis=0)  # Each image's first text matches another image.
    np.savez("embeddings.npz", images=images, texts=texts)
    for pairing in (["--texts-per-image", "5"], ["references.json"]):
        result = json.loads(run_cc12m("recall", "embeddings.npz", *pairing, "--json"))
        expect_equal("R@1", result["metrics"]["R@1"]["value"], 80)


def _check_install_hints() -> None:
    Path("predictions.parquet").touch()
    for index in range(_IMAGE_COUNT):
        Image.new("RGB", (64, 64)).save(f"{index}.jpg")
    for command in _COMMANDS_THAT_NEED_MORE_LIBRARIES:
        try:
            output = run_cc12m(*command.split(), stderr=subprocess.STDOUT)
        except subprocess.CalledProcessError as error:
            output = error.output
        if "Traceback" in output or "pip install 'cc12m-scorer[full]'" not in output:
            sys.exit(f"FAILED `cc12m {command}` does not say what to install:\n{output}")


def _check_installed_size() -> None:
    byte_count = sum(
        Path(file.locate()).stat().st_size
        for distribution in metadata.distributions()
        if distribution.name not in ("pip", "setuptools")
        for file in distribution.files or ()
    )
    megabytes = byte_count / 1e6
    print(f"Installed size with NumPy {np.__version__}: {megabytes:.0f} MB")
    if megabytes > _MAX_INSTALLED_MEGABYTES:
        sys.exit(f"FAILED the installed size exceeds {_MAX_INSTALLED_MEGABYTES} MB")


def main() -> None:
    """Run every check, and exit with a message at the first wrong result."""
    with tempfile.TemporaryDirectory(prefix="cc12m-smoke-") as directory, chdir(directory):
        os.environ["CC12M_CACHE"] = str(Path("cache").resolve())
        _check_installed_size()
        _check_score()
        _check_recall()
        _check_install_hints()
    print("All checks passed.")


if __name__ == "__main__":
    main()
