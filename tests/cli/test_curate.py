"""The commands `cc12m curate` and `cc12m demo-pool`."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.errors import UserError
from fixtures.alt_text import read_outcomes
from fixtures.sample_files import make_jpeg, write_tar


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def tsv_path(tmp_path):
    path = tmp_path / "in.tsv"
    path.write_text(
        "http://example.com/0.jpg\tA dog on a beach\nhttp://example.com/1.jpg\tA red car\n"
    )
    return path


def test_text_rules_run_without_torch(tsv_path, tmp_path):
    command = ["-X", "importtime", "-m", "cc12m", "curate", tsv_path, "--out", tmp_path / "out"]
    result = subprocess.run(
        [sys.executable, *command, "--skip", "person_names"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pyarrow" in imported_modules
    assert "torch" not in imported_modules
    assert "No rule masked names" in result.stderr
    assert "Of 2 pairs, 2 were kept" in result.stdout


def test_config_overrides_the_preset(tsv_path, tmp_path):
    (tmp_path / "config.toml").write_text("[length]\nmin_words = 4")
    options = [
        "--preset",
        "CC3M",
        "--config",
        tmp_path / "config.toml",
        "--skip",
        "hypernyms,Lower-Case",
    ]
    assert "length.min_words" in invoke_cli("curate", tsv_path, "--out", tmp_path / "out", *options)
    assert read_outcomes(tmp_path / "out") == [
        (0, ("kept", "A dog on a beach")),
        (1, ("rejected", "length")),
    ]


def test_before_download_defers_rewriting_to_the_second_run(tsv_path, tmp_path):
    invoke_cli("curate", tsv_path, "--out", tmp_path / "list", "--preset=cc3m", "--before-download")
    assert read_outcomes(tmp_path / "list")[0] == (0, ("kept", "A dog on a beach"))
    options = ["--preset=cc3m", "--skip=hypernyms"]
    invoke_cli("curate", tmp_path / "list", "--out", tmp_path / "out", *options)
    assert read_outcomes(tmp_path / "out") == [(0, ("kept", "a dog on a beach"))]


def test_before_download_rejects_an_input_with_images(tmp_path):
    shard = write_tar(
        tmp_path / "0.tar", {"0.jpg": make_jpeg(0), "0.txt": "A photo of Ada Lovelace"}
    )
    with pytest.raises(UserError, match="Remove --before-download"):
        invoke_cli("curate", shard, "--out", tmp_path / "out", "--before-download")


def test_unknown_rule_error_lists_the_rules(tsv_path, tmp_path):
    with pytest.raises(UserError, match="person_names"):
        invoke_cli("curate", tsv_path, "--out", tmp_path / "out", "--skip", "names")


def test_demo_pool_output_can_be_curated(tmp_path):
    invoke_cli("demo-pool", "--out", tmp_path / "pool", "--pairs", 20)
    skip = "unsafe_image,agreement,person_names"
    assert "Of 20 pairs" in invoke_cli(
        "curate", tmp_path / "pool", "--out", tmp_path / "out", "--skip", skip
    )


def test_an_empty_result_names_the_rule_and_can_be_rerun(tsv_path, tmp_path):
    (tmp_path / "config.toml").write_text("[length]\nmin_words = 9")
    arguments = ["curate", tsv_path, "--out", tmp_path / "out", "--skip=person_names"]
    arguments += ["--config", tmp_path / "config.toml"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1
    assert "rejected the most: 2 of 2. Add --skip length" in result.stderr
    assert "2 were kept" in invoke_cli(*arguments, "--skip=length")
