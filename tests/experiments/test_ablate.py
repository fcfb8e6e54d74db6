"""`cc12m ablate` on synthetic scenes, with one rule that is planted to drop the long tail."""

import csv
import json
from types import SimpleNamespace

import pyarrow as pa
import pytest
from typer.testing import CliRunner

import cc12m
from cc12m.cache import Cache
from cc12m.cli import app
from cc12m.curation.ablation.pool import CuratedPairs
from cc12m.errors import UserError
from cc12m.experiments.ablation.rows import AblationRows
from cc12m.experiments.ablation.run import ABLATION_SCALE, _find_base_scale
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.scales import SCALES
from cc12m.workers import Workers
from fixtures.paper_datasets import get_dataset_usage
from fixtures.tile_scenes import NOUNS, write_scenes

PAIR_COUNT, GROUP_SIZE, HOLDOUT = 500, 4, 0.2
TAIL_NOUNS = set(NOUNS[9:])
# The scenes are PNG files with lower-case captions, and the test loads no pretrained model.
SKIPPED_RULES = [
    *("image_format", "capitalisation", "preposition", "variety"),
    *("unsafe_image", "agreement", "person_names", "hypernyms"),
]
PLANTED_ROW, DECOY_ROW = "cc12m without rare_word", "cc12m without aspect_ratio"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with the pool, and with settings that make `rare_word` reject `TAIL_NOUNS`.

    As a decoy, `aspect_ratio` rejects every third pair, whatever its content.
    """
    root = tmp_path_factory.mktemp("ablate")
    indices = range(PAIR_COUNT)
    write_scenes(
        root / "pool",
        indices,
        page=lambda _: [index // GROUP_SIZE for index in indices],
        original_width=lambda _: [500 if index % 3 else 5000 for index in indices],
        original_height=lambda _: [500] * PAIR_COUNT,
    )
    frequent_words = {"a", "and", *NOUNS} - TAIL_NOUNS
    (root / "counts.tsv").write_text("".join(f"{word}\t1000\n" for word in frequent_words))
    (root / "rules.toml").write_text(f"rare_word.counts = '{root / 'counts.tsv'}'")
    return root


@pytest.fixture(scope="module")
def run_ablate(root, scale):
    schedule = scale.matching.pretrain.replace(steps=30, images=32, average_over=3, select_every=30)
    defaults = {
        "holdout": HOLDOUT,
        "group_column": "page",
        "skip": SKIPPED_RULES,
        "rules": root / "rules.toml",
        "scale": scale.replace(matching=scale.matching.replace(pretrain=schedule), vocabulary=400),
        "cache": Cache(root / "cache"),
        "workers": Workers(1),
    }
    return lambda **options: cc12m.ablate(root / "pool/captions.csv", **defaults | options)


@pytest.fixture(scope="module")
def record(root, run_ablate):
    return run_ablate(out=root / "out", note="Synthetic scenes.")


def get_effect(record, row):
    (effect,) = (effect for effect in record.rule_effects if effect.row == row)
    return effect


def get_verdict(record, better, worse):
    (comparison,) = (c for c in record.comparisons if (c.better, c.worse) == (better, worse))
    return comparison.verdict


def test_the_planted_rule_is_found_and_its_effect_is_one_of_content(record):
    planted, decoy = get_effect(record, PLANTED_ROW), get_effect(record, DECOY_ROW)
    assert get_verdict(record, PLANTED_ROW, "cc12m") == "supported"
    assert get_verdict(record, planted.matched_row, "cc12m") == "supported"
    assert get_verdict(record, decoy.matched_row, "cc12m") == "unresolved"
    assert f"“{PLANTED_ROW}”" in record.conclusion


def test_pair_counts_equal_those_of_the_pages_that_are_not_held_out(record, root):
    references = json.loads((root / "out/ablate/references.json").read_text())
    assert get_dataset_usage(record, "held-out").captions == HOLDOUT * PAIR_COUNT
    held_out_captions = {annotation["caption"] for annotation in references["annotations"]}
    with (root / "pool/captions.csv").open() as file:
        pairs = list(csv.DictReader(file))
    training_pages = {pair["page"] for pair in pairs if pair["caption"] not in held_out_captions}
    pairs = [pair for pair in pairs if pair["page"] in training_pages]
    assert len(pairs) == get_effect(record, "no filter").pairs == (1 - HOLDOUT) * PAIR_COUNT

    square_pairs = [pair for pair in pairs if pair["original_width"] == "500"]
    head_count = sum(TAIL_NOUNS.isdisjoint(pair["caption"].split()) for pair in square_pairs)
    effect = get_effect(record, PLANTED_ROW)
    assert (effect.pairs, effect.baseline_pairs) == (len(square_pairs), head_count)


def test_a_matched_row_has_its_baselines_size(record):
    sizes = {row.name: row.training_images for row in record.rows}
    effects = [effect for effect in record.rule_effects if effect.matched_row]
    assert {effect.row for effect in effects} == {"no filter", PLANTED_ROW, DECOY_ROW}
    for effect in effects:
        assert sizes[effect.row] > sizes[effect.matched_row] == sizes[effect.baseline]


def test_a_matched_row_has_its_baselines_pair_count_if_images_have_several_captions():
    image_ids = pa.chunked_array([[f"image {row // 5}" for row in range(500)]])
    corpus = DataSource("pool", "", dataset=None)
    rows = AblationRows(SimpleNamespace(image_ids=image_ids), corpus)

    def keep_captions(count_per_image):
        captions = [f"text {row}" if row % 5 < count_per_image else None for row in range(500)]
        return CuratedPairs(pa.chunked_array([captions]), rejected={}, not_applied={})

    rows.add_row("strict", keep_captions(3))
    rows.add_change("relaxed", keep_captions(5), baseline="strict")
    matched_captions = rows.subsets["relaxed, at strict's size"].captions
    assert sum(map(len, matched_captions.values())) == 300


@pytest.mark.parametrize("base_scale", [ABLATION_SCALE, *SCALES.values()])
def test_the_recorded_command_names_the_settings_that_were_overridden(base_scale):
    assert _find_base_scale(base_scale.replace(vocabulary=500)) is base_scale


def test_a_change_without_effect_is_counted_and_not_trained(record):
    assert get_effect(record, "cc12m without profanity").changed_pairs == 0
    assert "cc12m without profanity" not in {row.name for row in record.rows}


def test_the_report_has_the_effects_the_note_and_the_skipped_rules(record, root):
    assert cc12m.Record.load(root / "out/ablate.json") == record
    report = (root / "out/ablate.md").read_text().replace("\\", "")
    for text in ("From content", "Synthetic scenes.", "person_names (disabled)"):
        assert text in report
    assert str(root) not in record.model_dump_json(exclude={"provenance": {"settings"}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 1}, "--holdout takes a fraction"),
        ({"group_column": "site"}, "no column is named 'site'.*page"),
        ({"group_column": "height"}, "No group can be held out"),
        ({"skip": ["rare"]}, "Unknown rule 'rare'"),
        ({"evaluation_sets": {"held-out": "test"}}, "Another dataset has the name"),
        ({"evaluation_sets": {"cc3m": "test"}}, "Another dataset has the name"),
        ({"skip": SKIPPED_RULES[1:]}, "cc3m preset keeps 0 .* --skip image_format"),
    ],
)
def test_invalid_options_are_errors(run_ablate, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run_ablate(out=tmp_path / "out", **options)


def test_the_command_refuses_a_list_of_urls(tmp_path):
    (tmp_path / "urls.tsv").write_text("http://example.com/0.jpg\tA dog on a beach\n")
    arguments = ["ablate", str(tmp_path / "urls.tsv"), "--cache", str(tmp_path / "cache")]
    assert "this pool has no images" in str(CliRunner().invoke(app, arguments).exception)
