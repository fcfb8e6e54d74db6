import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.errors import UserError
from cc12m.results import Record
from cc12m_leaderboard.site import build
from fixtures.synthetic_records import COMMITTED_RESULTS, edit_json, write_record

RELEASED_RECORD = Path(__file__).parents[1] / "released/synthetic-v1/record.json"


@pytest.fixture
def record_path(tmp_path):
    return write_record(tmp_path / "results/a.json", {"one": [1, 2], "two": [5, 6]})


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def external_site(tmp_path_factory):
    """A site with two `cc12m score` records, a `cc12m recall` record and a demo table.

    The demo table has the same evaluation set as the two captioning systems.
    """
    directory = tmp_path_factory.mktemp("external")
    results = directory / "results"

    references = {index: [f"a photo of thing{index} here"] for index in range(60)}
    references_path = directory / "references.json"
    references_path.write_text(json.dumps(references))
    predictions_path = directory / "predictions.json"
    for name, template, metrics in [
        ("good", "a photo of thing{}", "cider"),
        ("poor", "a photo", "cider,bleu"),
    ]:
        predictions = {index: template.format(index) for index in references}
        predictions_path.write_text(json.dumps(predictions))
        options = ["--metrics", metrics, "--name", name, "--out", results]
        run_cli("score", references_path, predictions_path, *options)

    embeddings_path = directory / "embeddings.npz"
    np.savez(embeddings_path, images=np.eye(12), texts=np.eye(12))
    run_cli(
        "recall", embeddings_path, "--texts-per-image", 1, "--name", "retriever", "--out", results
    )

    fingerprint = Record.load(next(results.glob("good*.json"))).provenance.data[0].fingerprint
    demo_path = write_record(results / "t.json", {"ours": [1, 2]}, scale="demo")
    edit_json(
        demo_path,
        lambda record: record["provenance"]["data"][0].update(references_digest=fingerprint),
    )

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        run_cli("leaderboard", ".", "--out", "site")
    return directory / "site"


def test_score_records_with_different_metrics_share_a_table(external_site):
    with (external_site / "external-captioning-on-references.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["model"], row["worst rank"]) for row in rows] == [("good", "1"), ("poor", "2")]
    assert [row["Bleu_1"] != "" for row in rows] == [False, True]


def test_recall_record_gets_a_table(external_site):
    markdown = next(external_site.glob("external-retrieval*.md")).read_text()
    assert "| 1 | retriever | 100.0 " in markdown


def test_table_page_lists_external_systems_on_the_same_evaluation_set(external_site):
    page = (external_site / "demo-captions.html").read_text()
    own_section, external_section = page.split("Other systems on this")
    assert "good" not in own_section
    assert "good" in external_section
    assert "retriever" not in external_section


def test_command_builds_a_released_record_without_torch_or_other_files(tmp_path):
    script = "import sys; sys.modules['torch'] = None; import cc12m.cli; cc12m.cli.main()"
    subprocess.run(
        [sys.executable, "-c", script, "leaderboard", RELEASED_RECORD], cwd=tmp_path, check=True
    )
    page = (tmp_path / "out/leaderboard/paper-nocaps.html").read_text()
    assert "cc12m reproduce nocaps --scale paper --data DIR" in page


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (
            lambda record: record.update(format_version=2, rows=None),
            "version 2, needs a newer cc12m",
        ),
        (lambda record: record.pop("provenance"), "provenance: field required"),
        (lambda record: record.update(rows=[]), "needs a column, a row"),
        (lambda record: record["rows"][0].update(metrics={}), "'one' has no score for 'CIDEr'"),
        (
            lambda record: record["rows"][1]["metrics"]["CIDEr"].update(low=float("nan")),
            "CIDEr.low",
        ),
        (lambda record: record.update(curves={"c": {1: "three"}}), "unknown row 'three'"),
        (
            lambda record: record.update(per_image_scores="../private.json"),
            "outside the record's directory",
        ),
    ],
)
def test_invalid_record_raises_and_keeps_the_previous_site(record_path, tmp_path, mutate, message):
    previous_page = build([record_path.parent], tmp_path / "site").front_page.read_text()
    edit_json(record_path, mutate)
    with pytest.raises(UserError, match=f"a.json.*{message}"):
        build([record_path.parent], tmp_path / "site")
    assert (tmp_path / "site/index.html").read_text() == previous_page


def test_gallery_without_image_files_shows_its_captions_and_references(tmp_path):
    example = {"image": "0.jpg", "references": ["A cat"], "captions": {"a": "A dog"}, "novel": []}
    path = write_record(tmp_path / "a.json", {"a": [1, 2]}, scale="flickr8k", gallery=[example])
    build([path], tmp_path / "site")
    page = (tmp_path / "site/flickr8k-captions.html").read_text()
    assert all(text in page for text in ("A cat", "A dog", "This record has no images."))


def test_truncated_record_raises(record_path, tmp_path):
    record_path.write_text(record_path.read_text()[:50])
    with pytest.raises(UserError, match=r"a\.json, line 1.*not valid JSON"):
        build([record_path.parent], tmp_path / "site")


def test_notes_count_ignored_files_and_duplicate_rows(record_path, tmp_path):
    (record_path.parent / "notes.json").write_text("[]")
    copy = shutil.copytree(record_path.parent, tmp_path / "copy")
    site = build([record_path.parent, copy, record_path], tmp_path / "site")
    ignored_note, duplicates_note = site.notes
    assert "not records: 2, such as" in ignored_note
    assert duplicates_note == "Duplicate rows omitted (same name and scores): 2."


def test_other_files_do_not_hide_records_in_a_subdirectory(record_path, tmp_path):
    shutil.copy(next(COMMITTED_RESULTS.glob("corpora/*/funnel.json")), tmp_path)
    for name in ("results.json", "stats.json"):
        (tmp_path / name).write_text("{}")
    build([record_path], record_path.parent)
    assert build([tmp_path], tmp_path / "site").records == 1


def test_directory_without_records_raises(tmp_path):
    with pytest.raises(UserError, match="no records in"):
        build([tmp_path], tmp_path / "site")


def test_rebuild_deletes_stale_pages_and_keeps_unrelated_files(record_path, tmp_path):
    site = tmp_path / "site"
    build([record_path], site)
    (site / "CNAME").write_text("user content")
    edit_json(record_path, lambda record: record.update(scale="demo"))
    build([record_path], site)
    assert {path.name for path in site.glob("*.html")} == {"index.html", "demo-captions.html"}
    assert (site / "CNAME").exists()


def test_site_of_the_released_version_is_replaced(record_path, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    for name in ("index.html", "stale.html", "CNAME"):
        (site / name).write_text("old")
    (site / ".cc12m-site").write_text('["index.html", "stale.html"]')
    build([record_path], site)
    assert [
        path.name for path in site.glob("*") if path.is_file() and path.read_bytes() == b"old"
    ] == ["CNAME"]


def test_build_does_not_overwrite_an_unrelated_file(record_path, tmp_path):
    (tmp_path / "index.html").write_text("user content")
    with pytest.raises(UserError, match=r"index\.html: cc12m did not write this"):
        build([record_path], tmp_path)
    assert (tmp_path / "index.html").read_text() == "user content"
