"""The vectorized text rules agree with a row-by-row implementation in datatrove."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from baselines.datatrove_pipeline import UNSUPPORTED_RULES, run_pipeline
from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from fixtures.alt_text import generate_captions, read_datatrove_outcomes, read_outcomes

EDGE_CASE_TOKENS = [
    *("A", "a", "the", "The", "the,", "(the)", "No.", "dog", "Dog's", "dog’s", "bear", "orange"),
    *("on", "of", "in", "running", "3", "8GB", "<PERSON>", "<PERSON>'s", "café", "cafe\u0301"),
    *("—", "...", "🐕", "\t", "\n", "\u00a0", "\u2003", "&amp;", "<br>", "stock photo", "ÉCOLE"),
    *("best", "awful", "shit", "xqzvk", "東京", "red-hot", "Photo:", "a/b", "'", "\u200b"),
]


def assert_same_outcomes(captions, preset_name, tmp_path):
    """Run both implementations, and return the distinct outcomes: "kept" and the reject reasons."""
    (tmp_path / "in").mkdir()
    table = pa.table({"id": list(map(str, range(len(captions)))), "caption": captions})
    pq.write_table(table, tmp_path / "in/0.parquet")
    run_pipeline(preset_name, tmp_path / "in", tmp_path / "expected")
    preset = Preset.load(preset_name).without(UNSUPPORTED_RULES)
    curate(tmp_path / "in", tmp_path / "actual", preset)
    outcomes = read_outcomes(tmp_path / "actual")
    assert outcomes == read_datatrove_outcomes(tmp_path / "expected")
    return {detail if status == "rejected" else status for _, (status, detail) in outcomes}


@pytest.mark.parametrize(("preset_name", "min_outcome_count"), [("cc12m", 7), ("cc3m", 12)])
def test_outcomes_match_on_synthetic_captions(preset_name, min_outcome_count, tmp_path):
    rng = random.Random(0)
    captions = [" ".join(rng.choices(EDGE_CASE_TOKENS, k=rng.randint(1, 14))) for _ in range(6000)]
    captions += generate_captions(3000)
    assert len(assert_same_outcomes(captions, preset_name, tmp_path)) >= min_outcome_count


@pytest.mark.parametrize("preset_name", ["cc12m", "cc3m"])
def test_outcomes_match_on_web_alt_text(real_data, preset_name, tmp_path):
    captions = pq.read_table(real_data / "alttext/web_10000.parquet")["TEXT"].to_pylist()
    assert "kept" in assert_same_outcomes(captions, preset_name, tmp_path)
