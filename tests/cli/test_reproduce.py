"""`cc12m reproduce`, run as a subprocess at the demo scale."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from cc12m.cli.reproduce import TableName
from cc12m.evaluation.matching import MatchingModel
from cc12m.experiments.tables import TABLES
from cc12m.results import Record
from oracles.coco import compute_oracle_cider, needs_java

REPOSITORY_ROOT = Path(__file__).parents[2]
OUT_OF_DOMAIN = "CIDEr out-of-domain"


@pytest.fixture(scope="module")
def nocaps_record(demo_output_directory):
    return Record.load(demo_output_directory / "nocaps.json")


@pytest.fixture(scope="module")
def flickr30k_record(demo_output_directory):
    return Record.load(demo_output_directory / "flickr30k.json")


def test_pretraining_raises_out_of_domain_cider_beyond_the_confidence_intervals(nocaps_record):
    scores = {row.name: row.metrics[OUT_OF_DOMAIN] for row in nocaps_record.rows}
    from_scratch, large = scores["no pre-training"], scores["large corpus, fine-tuned"]
    assert large.value - from_scratch.value > large.high - large.low
    assert large.low > scores["small corpus, fine-tuned"].high > from_scratch.high


def test_pretraining_on_shuffled_captions_does_not_raise_cider(nocaps_record):
    (shuffled,) = nocaps_record.control_rows
    from_scratch = nocaps_record.rows[0]
    assert shuffled.metrics[OUT_OF_DOMAIN].value < from_scratch.metrics[OUT_OF_DOMAIN].high
    assert [control.holds for control in nocaps_record.controls] == [True, True]


@needs_java
def test_pycocoevalcap_reproduces_every_cider_score_from_the_saved_files(
    nocaps_record, demo_output_directory
):
    scores = json.loads((demo_output_directory / nocaps_record.per_image_scores).read_text())
    image_ids = scores["image_ids"]
    assert len(nocaps_record.rows) == 6
    for row in nocaps_record.rows:
        references = COCO(str(demo_output_directory / row.references))
        predictions = references.loadRes(str(demo_output_directory / row.predictions))
        expected = compute_oracle_cider(
            [
                [annotation["caption"] for annotation in references.imgToAnns[image_id]]
                for image_id in image_ids
            ],
            [predictions.imgToAnns[image_id][0]["caption"] for image_id in image_ids],
        )
        np.testing.assert_allclose(scores["rows"][row.name]["CIDEr"][0], expected, atol=1e-7)
        for column in nocaps_record.columns[:4]:
            expected_mean = expected[scores["columns"][column.name]].mean()
            assert row.metrics[column.name].value == pytest.approx(expected_mean, abs=0.01)


def test_stdout_and_markdown_label_synthetic_data_and_separate_published_scores(
    demo_directory, demo_output_directory, nocaps_record
):
    stdout = (demo_directory / "stdout").read_text()
    markdown = (demo_output_directory / "nocaps.md").read_text()
    measured, reported = markdown.split("Reported, not measured here")
    for text in (stdout, measured):
        assert "Synthetic data" in text
        assert "90.2 / 12.1" not in text
        for row in nocaps_record.rows:
            assert f"{row.metrics['CIDEr'].value:.1f} [" in text
    assert "90.2 / 12.1" in reported
    assert "not transcribed" in reported
    assert "METEOR" in measured
    assert "Signature" not in stdout


def test_pretraining_raises_recall_unless_captions_are_shuffled(flickr30k_record):
    assert [control.holds for control in flickr30k_record.controls] == [True, True]
    recalls = {row.name: row.metrics["R@1"] for row in flickr30k_record.rows}
    assert recalls["large corpus, zero-shot"].low > recalls["no pre-training"].high


def test_recall_equals_a_brute_force_ranking_by_the_exported_model(
    demo_directory, demo_output_directory, flickr30k_record
):
    row = flickr30k_record.rows[-1]
    model = MatchingModel.load(demo_output_directory / row.runs[0].model)
    references = COCO(str(demo_output_directory / "flickr30k/references.json"))
    (image_directory,) = demo_directory.glob("cache/derived/*/flickr30k/flickr30k-images")
    images, annotations = list(references.imgs.values()), list(references.anns.values())
    image_embeddings = model.embed_images(
        [(image_directory / image["file_name"]).read_bytes() for image in images]
    )
    text_embeddings = model.embed_texts([annotation["caption"] for annotation in annotations])
    top_indices = (text_embeddings @ image_embeddings.T).argmax(1)
    is_correct = [
        images[index]["id"] == annotation["image_id"]
        for index, annotation in zip(top_indices, annotations, strict=True)
    ]
    assert row.metrics["R@1"].value == pytest.approx(100 * np.mean(is_correct), abs=1)


@pytest.mark.parametrize("table", ["coco", "locnar", "cc3m"])
def test_other_captioning_tables_support_their_claim_and_write_reports(
    demo_output_directory, table
):
    record = Record.load(demo_output_directory / f"{table}.json")
    assert record.claims[-1].verdict == "supported"
    assert all((demo_output_directory / path).stat().st_size for path in record.plots.values())
    assert "Synthetic data" in (demo_output_directory / f"{table}.md").read_text()


def test_concept_recall_increases_with_pretraining_frequency(nocaps_record):
    (row,) = (row for row in nocaps_record.rows if row.name == "small corpus, not fine-tuned")
    recalls = {band.least: band.recall for band in row.concepts}
    assert recalls[0].high < 1
    assert recalls[0].high < recalls[1].low < recalls[1].high < recalls[10].low


def test_each_table_has_a_nox_session(tmp_path):
    expected_names = [f"reproduce_table_{name}" for name in TABLES]
    command = [sys.executable, "-m", "nox", "--list", "--json", "--envdir", tmp_path]
    result = subprocess.run(
        [*command, "-s", *expected_names], cwd=REPOSITORY_ROOT, capture_output=True
    )
    assert set(expected_names) <= {session["name"] for session in json.loads(result.stdout)}


def test_command_accepts_every_table_name():
    assert list(TableName) == [*TABLES, "all"]


def test_wheel_built_from_the_sdist_reruns_the_table_offline(
    run_cli, demo_directory, nocaps_record, tmp_path
):
    source_directory = tmp_path / "source"
    ignored_files = shutil.ignore_patterns(".*", "build", "out", "*.egg-info", "*.so")
    shutil.copytree(REPOSITORY_ROOT, source_directory, ignore=ignored_files)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source_directory],
        check=True,
        env=os.environ | {"CXXFLAGS": "-O0"},
    )
    (wheel_path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall(tmp_path / "site")
    result = run_cli(
        demo_directory,
        "reproduce",
        "nocaps",
        "--out",
        "wheel",
        PYTHONPATH=str(tmp_path / "site"),
        HF_HUB_OFFLINE="1",
    )
    assert result.returncode == 0, result.stderr
    assert "Training" not in result.stderr
    wheel_record = Record.load(demo_directory / "wheel/nocaps.json")
    assert wheel_record.provenance.commit is None
    assert wheel_record.rows == nocaps_record.rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scale", "flickr8k"], "needs --data DIR"),
        (["--scale", "Flickr8k", "--data", "."], "Flickr8k.token.txt is missing"),
        (["--scale", "paper", "--data", "."], "nocaps_val_4500_captions.json: no such file"),
        (["--data", "."], "Add --scale"),
        (["--corpus", "photos"], "--corpus takes NAME=PATH"),
        (["--config", "none.toml"], "none.toml: no such file"),
    ],
)
def test_invalid_options_print_one_line_and_no_traceback(run_cli, tmp_path, options, message):
    result = run_cli(tmp_path, "reproduce", "nocaps", *options)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line
