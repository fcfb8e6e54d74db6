"""The SPICE wrapper, with a fake Java and fake CoreNLP jars."""

import sys

import pytest

from cc12m.errors import UserError
from cc12m.metrics.spice import SpiceUnavailableError, spice
from oracles.coco import install_fake_spice

REFERENCES = [["A dog runs!"], ["Cats.", "A cow."]]
PREDICTIONS = ["A Dog sits, waiting.", "cats"]


@pytest.fixture(autouse=True)
def spice_directory(tmp_path, monkeypatch):
    install_fake_spice(tmp_path, monkeypatch)
    return tmp_path


def test_captions_are_tokenized_and_scores_are_in_points():
    scores = spice(REFERENCES, PREDICTIONS)
    assert (scores.per_image.tolist(), scores.value) == ([50, 100], 75)
    assert scores.signature.startswith("SPICE")


def test_java_output_is_redirected_to_stderr(capfd):
    spice(REFERENCES, PREDICTIONS)
    assert capfd.readouterr() == ("", "SPICE evaluation took a while\n")


@pytest.mark.parametrize(
    ("missing_file", "reason"),
    [
        ("java", "it needs Java"),
        ("lib/stanford-corenlp-3.6.0.jar", "CoreNLP is not in .* Download it with `python -m"),
        ("lib/stanford-corenlp-3.6.0-models.jar", "CoreNLP is not in"),
    ],
)
def test_missing_dependency_is_reported_and_not_downloaded(spice_directory, missing_file, reason):
    (spice_directory / missing_file).unlink()
    with pytest.raises(SpiceUnavailableError, match=f"SPICE cannot run: .*{reason}"):
        spice(REFERENCES, PREDICTIONS)


def test_missing_pycocoevalcap_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocoevalcap.spice.get_stanford_models", None)
    with pytest.raises(SpiceUnavailableError, match="it needs pycocoevalcap"):
        spice(REFERENCES, PREDICTIONS)


def test_java_exit_status_is_reported(spice_directory):
    (spice_directory / "java").write_text("#!/bin/sh\nexit 3\n")
    with pytest.raises(SpiceUnavailableError, match="Java exited with status 3"):
        spice(REFERENCES, PREDICTIONS)


def test_unwritable_package_directory_is_reported(spice_directory):
    (spice_directory / "tmp").touch()
    with pytest.raises(SpiceUnavailableError, match="install it in a writable location"):
        spice(REFERENCES, PREDICTIONS)


def test_invalid_caption_is_reported_as_input_error():
    with pytest.raises(UserError, match=r"^predictions\[1\] is None"):
        spice(REFERENCES, ["a", None])
