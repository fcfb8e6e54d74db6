import pytest

from cc12m.errors import DataError
from cc12m.experiments.scales import DEMO, PAPER, configured


@pytest.fixture
def load_scale(tmp_path):
    def load_scale(text, scale=DEMO):
        (tmp_path / "s.toml").write_text(text, encoding="utf-8-sig")
        return configured(scale, tmp_path / "s.toml")

    return load_scale


def test_only_the_named_settings_change(load_scale):
    changed = load_scale(
        "vocabulary = 512\n[pretrain]\nLearning-Rate = 1\n[matching.architecture]\nheads = 2"
    )
    expected = DEMO.model_dump() | {"vocabulary": 512}
    expected["pretrain"]["learning_rate"] = 1
    expected["matching"]["architecture"]["heads"] = 2
    assert changed.model_dump() == expected
    assert load_scale("") == DEMO


def test_false_sets_a_setting_to_none(load_scale):
    assert load_scale("image_input.tagger = false", PAPER).image_input.tagger is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[finetune]\nstep = 5", "finetune.step: no such setting. The nearest is finetune.steps"),
        ("[pretrian]\nsteps = 5", "The nearest is pretrain\\."),
        ("[finetune]\nlr = 0.1", "The nearest is finetune.learning_rate"),
        ("[finetune]\nbatch_size = 8", "The nearest is finetune.images"),
        ("beams = 5", "The nearest is decoding.beams"),
        ("[image_input]\ntags = 'x'", "The nearest is image_input.tagger"),
        ("pretrain.steps = 0", "pretrain.steps: input should be greater than 0"),
        ("pretrain.steps = true", "pretrain.steps: this setting is not a boolean"),
        ("pretrain.learning_rate = inf", "finite"),
        ("architecture.heads = 0", "must be positive"),
        ("architecture.heads = 5", "does not divide"),
        ("image_input.grid = 99", "grid must be between 1 and"),
        ("matching.pretrain.label_smoothing = 0.1", "label_smoothing = 0"),
        ("pretrain = 5", "pretrain: input should be"),
        ("name = 'flickr8k'\ndemo_sizes = false", "name cannot be overridden"),
        ("steps: 5", r"not valid TOML .*line 1"),
    ],
)
def test_an_invalid_override_raises_an_error_that_states_the_cause(load_scale, text, message):
    with pytest.raises(DataError, match=message):
        load_scale(text)
