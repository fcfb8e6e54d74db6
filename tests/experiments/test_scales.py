"""Validation of a scale's settings."""

import pytest

from cc12m.experiments.scales import FLICKR8K, PAPER, configured
from cc12m.models.beam_search import Decoding


@pytest.mark.parametrize(("key", "value"), [("lr", 1), ("steps", -1)])
def test_unknown_key_or_invalid_value_is_rejected(key, value):
    with pytest.raises(ValueError, match=key):
        PAPER.pretrain.model_copy(update={key: value})


def test_decoding_length_cannot_exceed_the_training_length():
    def set_decoding_length(max_tokens):
        decoding = Decoding(beams=1, length_penalty=1.0, max_tokens=max_tokens)
        return PAPER.model_copy(update={"decoding": decoding})

    assert set_decoding_length(256).decoding.max_tokens == PAPER.max_tokens
    with pytest.raises(ValueError, match=r"decoding\.max_tokens \(257\) is more than max_tokens"):
        set_decoding_length(257)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"steps": 120}, (10, 15, 10)),
        ({"steps": 2400}, (200, 300, 200)),
        ({"steps": 1}, (1, 1, 1)),
        ({"steps": 120, "warmup": 100}, (100, 15, 10)),
        ({"images": 2}, (100, 150, 100)),
    ],
)
def test_step_counts_follow_steps_unless_they_are_set(tmp_path, overrides, expected):
    """The scale has 1,200 steps, warmup 100, average_over 150 and select_every 100."""
    path = tmp_path / "settings.toml"
    path.write_text("\n".join(f"pretrain.{key} = {value}" for key, value in overrides.items()))
    scale = configured(FLICKR8K, path)
    schedule = scale.pretrain
    assert (schedule.warmup, schedule.average_over, schedule.select_every) == expected
    assert schedule == FLICKR8K.pretrain.model_copy(update=overrides)
    assert scale.replace(pretrain=FLICKR8K.pretrain) == FLICKR8K


def test_nested_schedule_follows_steps_and_keeps_disabled_settings(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(
        "[matching]\npretrain = {steps = 35, Select-Every = false}\nfinetune.steps = 80"
    )
    matching = configured(FLICKR8K, path).matching
    assert (matching.pretrain.warmup, matching.pretrain.select_every) == (2, None)
    assert (matching.finetune.warmup, matching.finetune.select_every) == (8, None)
