"""Behaviour that all commands share."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import cc12m.cli
from cc12m.cli import app
from fixtures.synthetic_records import write_record


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    """A temporary `HOME`, inside a temporary working directory."""
    directory = tmp_path / "home"
    directory.mkdir()
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.chdir(tmp_path)
    return directory


def test_the_version_option_prints_the_package_version():
    assert invoke_cli("--version") == f"cc12m {cc12m.__version__}\n"


def test_help_does_not_truncate_command_descriptions():
    assert "..." not in invoke_cli("-h").partition("Commands:")[2]


def test_help_shows_no_value_after_a_boolean_flag():
    assert "--json Print" in " ".join(invoke_cli("score", "-h").split())


def test_a_tilde_is_expanded_unless_it_starts_a_file_name(home_directory):
    write_record(home_directory / "records/a.json", {"a": [1, 2]})
    invoke_cli("leaderboard", "~/records", "--out=~/site")
    invoke_cli("leaderboard", "~/records", "--out=~unexpanded")
    assert (home_directory / "site/index.html").exists()
    assert Path("~unexpanded/index.html").exists()


def test_a_tilde_is_expanded_in_a_glob(home_directory):
    (home_directory / "a.csv").write_text("caption\nA zebra\n")
    assert "zebra" in invoke_cli("stats", "~/*.csv")


def test_a_tilde_is_expanded_in_the_model_argument_of_recall(home_directory):
    np.savez(home_directory / "embeddings.npz", images=np.eye(2), texts=np.eye(2))
    assert "100.0" in invoke_cli("recall", "~/embeddings.npz", "--texts-per-image", "1")


def test_a_memory_error_exits_with_a_message(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(cc12m.cli, "app", lambda **_: bytes(sys.maxsize // 2))
    with pytest.raises(SystemExit, match="error: out of memory"):
        cc12m.cli.main()
