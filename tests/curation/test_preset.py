"""The preset files, and overriding their values."""

import re

import pytest

from cc12m.curation.preset import PRESET_DIRECTORY, Preset
from cc12m.errors import UserError


@pytest.mark.parametrize("name", ["cc12m", "cc3m"])
def test_each_value_cites_its_source(name):
    lines = (PRESET_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8").splitlines()
    assignments = [line for line in lines if re.match(r"(?!name)[\w.]+ = ", line)]
    assert len(assignments) > 10
    source_comment = re.compile("# (Sharma|Changpinyo|our choice)")
    assert [line for line in assignments if not source_comment.search(line)] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("length.min_wrds = 4", "length.min_words"),
        ("length.min_words = 300", "exceeds max_words"),
        ("repetition.max_share = 20", "repetition.max_share"),
        ("crop.ends = ['(']", "crop.ends"),
        ("crop.ends = ['x*']", "every caption"),
        ("name = 'cc3m'", "--preset"),
    ],
)
def test_invalid_override_is_reported(text, message, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        Preset.load("cc12m", tmp_path / "config.toml")
