import json

import pytest
from typer.testing import CliRunner

from cc12m.cli import app


@pytest.fixture
def run_score(tmp_path, monkeypatch):
    """A function that runs `cc12m score` in `tmp_path`, and returns its standard output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def save_captions(tmp_path):
    """A function that writes one entry per image to `NAME.json`, and returns the path."""

    def save(name, entries):
        path = tmp_path / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dict(enumerate(entries))))
        return path

    return save
