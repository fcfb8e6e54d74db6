"""`cc12m` and `cc12m-scorer` install the same code. `nox -s scorer` tests a real install."""

import json
import signal
import sys
import tomllib
from pathlib import Path

import pytest

import cc12m.cli
from cc12m.results import provenance

ROOT = Path(__file__).parents[1]
FULL, SCORER = (
    tomllib.loads((ROOT / directory / "pyproject.toml").read_text())
    for directory in (".", "packaging/scorer")
)


@pytest.fixture
def install_metadata(tmp_path, monkeypatch):
    """Hide the installed distributions, and return a function that adds one from a git commit."""
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(provenance, "__file__", str(tmp_path / "cc12m/results/provenance.py"))

    def install(name, commit):
        directory = tmp_path / f"{name.replace('-', '_')}-1.0.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (directory / "direct_url.json").write_text(json.dumps({"vcs_info": {"commit_id": commit}}))

    return install


def test_the_full_extra_has_the_dependencies_of_the_full_distribution():
    assert SCORER["project"]["optional-dependencies"]["full"] == FULL["project"]["dependencies"]


def test_both_distributions_are_built_alike():
    assert SCORER["build-system"] == FULL["build-system"]
    for key in ("requires-python", "scripts"):
        assert SCORER["project"][key] == FULL["project"][key]
    for key in ("dynamic", "package-data"):
        assert SCORER["tool"]["setuptools"][key] == FULL["tool"]["setuptools"][key]


@pytest.mark.parametrize(
    ("commits", "expected"),
    [
        ({"cc12m-scorer": "abc"}, "abc"),
        ({"cc12m-scorer": "abc", "cc12m": "abc"}, "abc"),
        ({"cc12m-scorer": "abc", "cc12m": "def"}, None),
    ],
)
def test_provenance_has_only_what_is_known(install_metadata, commits, expected):
    install_metadata("numpy", None)
    for name, commit in commits.items():
        install_metadata(name, commit)
    versions = provenance.get_software_versions.__wrapped__()
    assert (versions.commit, versions.libraries) == (expected, {"numpy": "1.0"})


@pytest.mark.parametrize(
    ("name", "error_type", "message"),
    [
        ("cc12m", ModuleNotFoundError, "absent_library"),
        ("cc12m-scorer", SystemExit, r"(?s)absent_library.*pip install 'cc12m-scorer\[full\]'"),
    ],
)
def test_a_missing_library_gets_a_hint_only_in_the_small_install(
    install_metadata, monkeypatch, name, error_type, message
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(cc12m.cli, "app", lambda **_: __import__("absent_library"))
    install_metadata(name, None)
    with pytest.raises(error_type, match=message):
        cc12m.cli.main()
