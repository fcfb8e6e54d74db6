"""`cc12m compare` on synthetic scenes: its controls, its fairness rules and its errors."""

import re
import shlex
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import cc12m
from cc12m.cache import Cache
from cc12m.cli import app
from cc12m.curation.funnel import Funnel, RuleCounts
from cc12m.errors import UserError
from cc12m.experiments import scales
from cc12m.experiments.pipeline import model_stages
from cc12m.features.loader import BatchLoader
from cc12m.models.backbone import Backbone
from cc12m.results.comparison_report import (
    build_comparison_summary,
    build_frequency_blocks,
    format_conclusion,
)
from cc12m.results.render import render_markdown
from cc12m.training.loop import train
from cc12m_leaderboard.discovery import discover_results
from cc12m_leaderboard.grouping import build_boards
from cc12m_leaderboard.site import build
from fixtures.paper_datasets import get_dataset_usage
from fixtures.tile_scenes import write_scenes

STEP_COUNT, BATCH_SIZE = 30, 32
TEST_SEEDS = range(1000, 1080)
LONG_PREFIX = "this is a very long and detailed description of a picture that shows " * 10


def read_column(name):
    return cc12m.ColumnNames(caption_column=name)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with the test set, and corpora. `first` includes two of the test images."""
    root = tmp_path_factory.mktemp("compare")
    write_scenes(root / "test", TEST_SEEDS)
    write_scenes(
        root / "first",
        [*range(200), *TEST_SEEDS[:2]],
        rotated=lambda captions: [*captions[1:], captions[0]],
        paragraph=lambda captions: [LONG_PREFIX + caption for caption in captions],
    )
    write_scenes(root / "second", range(200, 400))
    write_scenes(root / "small", range(400, 442))
    write_scenes(root / "tiny", range(500, 510))
    return root


@pytest.fixture(scope="module")
def tiny_scale(scale):
    schedule = scale.matching.pretrain.replace(
        steps=STEP_COUNT, images=BATCH_SIZE, average_over=3, select_every=10, patience=1
    )
    return scale.replace(matching=scale.matching.replace(pretrain=schedule), vocabulary=400)


@pytest.fixture(scope="module")
def run_compare(root, tiny_scale):
    """`compare` on directories of `root`, with one cache for all tests."""

    def run_compare(corpora, *, out, evaluation_sets=("test",), scale=tiny_scale, **options):
        return cc12m.compare(
            {name: root / directory for name, directory in corpora.items()},
            {name: root / name for name in evaluation_sets},
            out=out,
            scale=scale,
            cache=Cache(root / "cache"),
            **options,
        )

    return run_compare


@pytest.fixture(scope="module")
def controls(root, run_compare):
    """The record of a corpus, its mismatched copy, and another sample of the same scenes."""
    return run_compare(
        {"first": "first", "mismatched": "first", "second": "second"},
        columns={"first": read_column("caption"), "mismatched": read_column("rotated")},
        seeds=3,
        out=root / "controls",
    )


def get_comparison(record, better, worse):
    (comparison,) = (c for c in record.comparisons if (c.better, c.worse) == (better, worse))
    return comparison


def test_corpus_beats_its_mismatched_copy(controls):
    comparison = get_comparison(controls, "first", "mismatched")
    assert (comparison.verdict, comparison.provisional) == ("supported", False)
    assert get_comparison(controls, "mismatched", "second").verdict == "contradicted"
    assert re.search(
        "and beats “mismatched”, but its lead over “(first|second)”", controls.conclusion
    )


def test_two_halves_of_one_corpus_are_unresolved(controls):
    assert get_comparison(controls, "first", "second").verdict == "unresolved"
    chance = 100 * 10 / len(TEST_SEEDS)
    first, _, second = (row.metrics["R@10"] for row in controls.rows)
    assert 3 * chance < min(first.low, second.low)


def test_no_row_stops_early(controls):
    assert {run.stages[0].steps for row in controls.rows for run in row.runs} == {STEP_COUNT}
    assert controls.rows[1].runs[0].stages[0].selected_step < STEP_COUNT
    assert f"Every model saw {STEP_COUNT * BATCH_SIZE} pairs" in controls.caveat


def test_evaluation_images_are_removed_and_counted(controls):
    assert get_dataset_usage(controls, "first").near_duplicates == 2
    assert [row.training_images for row in controls.rows] == [190, 190, 190]
    summary = render_markdown(build_comparison_summary(controls))
    assert "Duplicates of evaluation images removed: 2 in first; 2 in mismatched." in summary


def test_frequency_bands_partition_the_evaluation_set(controls):
    # Each of 16 nouns is in about 3/16 of 190 captions.
    bands = {c.frequency_band: c.images for c in controls.columns if c.frequency_band}
    assert bands == {"10 to 99": len(TEST_SEEDS)}


def test_a_band_of_one_image_has_no_interval(controls):
    record = controls.model_copy(deep=True)
    (band,) = (column for column in record.columns if column.frequency_band)
    assert "[" in render_markdown(build_frequency_blocks(record))
    band.images = 1
    assert "[" not in render_markdown(build_frequency_blocks(record))


def test_leaderboard_shows_the_answer_and_the_verdicts(controls, root, tmp_path):
    build([root / "controls"], tmp_path / "site")
    for page in ("index.html", "custom-compare.html"):
        text = (tmp_path / "site" / page).read_text()
        assert controls.conclusion in text
        assert "“first” beats “mismatched”" in text


def test_sizes_and_mixtures_train_on_nested_subsets_without_new_features(
    controls, run_compare, tiny_scale, tmp_path, monkeypatch
):
    encoded_counts, loaders = [], []
    encode, create_loader = Backbone.__call__, BatchLoader.__init__

    def count_and_encode(backbone, pixels):
        encoded_counts.append(len(pixels))
        return encode(backbone, pixels)

    def record_loader(loader, corpora, *arguments):
        create_loader(loader, corpora, *arguments)
        loaders.append((loader, [set(corpus.image_indices) for corpus in corpora]))

    monkeypatch.setattr(Backbone, "__call__", count_and_encode)
    monkeypatch.setattr(BatchLoader, "__init__", record_loader)
    schedule = tiny_scale.matching.pretrain.replace(steps=1)
    record = run_compare(
        {"long": "first", "{small}": "small"},
        columns={"long": read_column("paragraph")},
        match_size=True,
        sizes=[0.5, 1],
        mixtures={"both": {"long": 3, "{small}": 1}},
        scale=tiny_scale.replace(matching=tiny_scale.matching.replace(pretrain=schedule)),
        out=tmp_path,
    )

    assert sum(encoded_counts) == 42  # Only the images of `small` are new.
    assert [(row.name, row.training_images) for row in record.rows] == [
        ("long", 40),
        ("long at 50%", 20),
        ("{small}", 40),
        ("{small} at 50%", 20),
        ("both", 40),
        ("both at 50%", 20),
    ]
    assert {loader.batch_size for loader, _ in loaders} == {20}
    (full,), (half,), _, _, mixture, _ = (index_sets for _, index_sets in loaders)
    assert half < mixture[0] < full
    assert list(map(len, mixture)) == [30, 10]
    assert not any(usage.truncated_captions for usage in record.provenance.data)
    plot = ElementTree.parse(tmp_path / record.plots["sizes"]).getroot()
    assert {"long", "{small}", "both"} <= {text.strip() for text in plot.itertext()}
    words = shlex.split(record.provenance.command)
    assert {"long=paragraph", "both=long:3,{small}:1", "--match-size", "0.5,1"} <= set(words)


def test_size_matched_mixture_of_two_caption_columns_trains_on_every_image(
    run_compare, tiny_scale, tmp_path, monkeypatch
):
    image_sets, create_loader = [], BatchLoader.__init__

    def record_images(loader, corpora, *arguments):
        create_loader(loader, corpora, *arguments)
        image_sets.append({index for corpus in corpora for index in corpus.image_indices})

    monkeypatch.setattr(BatchLoader, "__init__", record_images)
    schedule = tiny_scale.matching.pretrain.replace(steps=1)
    run_compare(
        {"raw": "first", "long": "first"},
        columns={"raw": read_column("caption"), "long": read_column("paragraph")},
        match_size=True,
        mixtures={"both": {"raw": 1, "long": 1}},
        scale=tiny_scale.replace(matching=tiny_scale.matching.replace(pretrain=schedule)),
        out=tmp_path,
    )
    raw_images, long_images, mixture_images = image_sets
    assert raw_images == long_images == mixture_images


def test_mixture_of_overlapping_corpora_does_not_train_on_its_held_out_images(
    root, run_compare, tiny_scale, tmp_path, monkeypatch
):
    def collect_images(datasets):
        return {image.tobytes() for pairs in datasets for image in pairs.gather_batch().features}

    image_sets = []

    def record_images(model, corpora, held_out, *arguments, **options):
        image_sets.append((collect_images(corpora), collect_images(held_out)))
        return train(model, corpora, held_out, *arguments, **options)

    monkeypatch.setattr(model_stages, "train", record_images)
    write_scenes(root / "half", range(200, 400, 2))
    schedule = tiny_scale.matching.pretrain.replace(steps=1)
    record = run_compare(
        {"raw": "second", "clean": "half"},
        mixtures={"both": {"raw": 1, "clean": 1}},
        scale=tiny_scale.replace(matching=tiny_scale.matching.replace(pretrain=schedule)),
        out=tmp_path,
    )
    (raw_training, _), (_, clean_held_out), (training, held_out) = image_sets
    assert raw_training & clean_held_out
    assert len(training | held_out) == 200
    assert not training & held_out
    assert record.rows[-1].training_images < 190 + 95


def test_ranks_are_paired_if_images_have_different_numbers_of_captions(root, run_compare, tmp_path):
    def repeat_some(captions):
        return [[caption] * (1 + index % 5) for index, caption in enumerate(captions)]

    write_scenes(root / "uneven", TEST_SEEDS, caption=repeat_some)
    run_compare(
        {"first": "first", "mismatched": "first", "second": "second"},
        evaluation_sets=["uneven"],
        columns={"first": read_column("caption"), "mismatched": read_column("rotated")},
        out=tmp_path,
    )
    (board,) = build_boards(discover_results([tmp_path]).records)
    assert "paired" in board.method_note


def test_conclusion_does_not_call_a_score_the_highest_if_an_uncompared_row_is_higher(controls):
    best = max(controls.rows, key=lambda row: row.metrics["R@10"].value)
    comparisons = [c for c in controls.comparisons if best.name not in (c.better, c.worse)]
    conclusion = format_conclusion(controls.model_copy(update={"comparisons": comparisons}))
    assert "highest R@10 of the compared rows" in conclusion


def test_command_compares_captioners_and_names_a_curated_corpus(
    root, tiny_scale, tmp_path, monkeypatch
):
    curated_path = write_scenes(tmp_path / "curated", range(400, 420))
    rule = RuleCounts(rule="rare_word", summary="", reached=50, rejected=30)
    counts = {"pairs": 50, "kept": 20, "rejected": 30, "unreadable": 0, "stages": [rule]}
    funnel = Funnel(
        version="0", preset="cc3m", inputs=[], overridden={}, settings={}, models={}, **counts
    )
    curated_path.with_name("funnel.json").write_text(funnel.model_dump_json())
    schedule = tiny_scale.pretrain.replace(steps=2)
    monkeypatch.setitem(scales.SCALES, "paper", tiny_scale.replace(pretrain=schedule))

    result = CliRunner().invoke(
        app,
        [
            *("compare", f"curated={curated_path.parent}", f"raw={root / 'small'}"),
            *("--eval", f"tiny={root / 'tiny'}", "--eval", f"test={root / 'test'}"),
            *("--task", "captioning", "--scale", "paper"),
            *("--cache", str(root / "cache"), "--out", str(tmp_path / "out")),
        ],
        catch_exceptions=False,
    )

    assert "the cc3m preset kept 20 of 50 pairs. Most rejected: rare_word 30." in result.stdout
    assert "Columns of raw: id 'image', caption 'caption'." in result.stderr
    assert len(result.stdout.splitlines()) <= 40
    record = cc12m.Record.load(tmp_path / "out/compare.json")
    assert [comparison.column for comparison in record.comparisons] == ["tiny CIDEr", "test CIDEr"]
    assert "Bleu\\_4" in (tmp_path / "out/compare.md").read_text()


TWO_CORPORA = {"a": "second", "b": "small"}


@pytest.mark.parametrize(
    ("corpora", "options", "message"),
    [
        ({"a": "small"}, {}, "Nothing to compare"),
        ({"a": "small", "A!": "small"}, {}, "Another dataset has the name 'A!'"),
        (TWO_CORPORA, {"evaluation_sets": []}, "no evaluation set"),
        (TWO_CORPORA, {"evaluation_sets": ["tiny"]}, "R@10 needs at least 11"),
        (TWO_CORPORA, {"task": "matching"}, "must be retrieval or captioning"),
        (TWO_CORPORA, {"sizes": [50, 100]}, "fractions above 0 and up to 1"),
        (TWO_CORPORA, {"sizes": [0.02, 1]}, "'b at 2%' needs at least 2 training images"),
        (TWO_CORPORA, {"mixtures": {"m": {"a": 1, "c": 1}}}, "names 'c', which is not a corpus"),
        (TWO_CORPORA, {"mixtures": {"m": {"a": 1, "b": 0}}}, "weights above 0"),
        (TWO_CORPORA, {"mixtures": {"m": {"a": 99, "b": 1}}}, "less than one image in a batch"),
        ({"a": "small", "b": "test"}, {}, "only 0 of its 80 usable images remain"),
    ],
)
def test_invalid_input_fails_with_its_cause(run_compare, tmp_path, corpora, options, message):
    with pytest.raises(UserError, match=message):
        run_compare(corpora, out=tmp_path, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos"], "takes NAME=PATH"),
        (["a=x", "a=y"], "the name 'a' twice"),
        (["a=x", "--sizes", "25%"], "--sizes takes fractions"),
        (["a=x", "--mix", "m=a,b"], "--mix takes NAME=CORPUS:WEIGHT"),
        (["a=x", "--mix", "m=a:1,a:2"], "names a corpus twice"),
    ],
)
def test_malformed_option_fails_with_its_usage(arguments, message):
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, ["compare", *arguments], catch_exceptions=False)
