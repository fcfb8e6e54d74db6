"""The command `cc12m stats`."""

import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.errors import UserError

URL = "https://example.org/a.jpg"


def run_stats(*arguments):
    result = CliRunner().invoke(app, ["stats", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def run_stats_json(*arguments):
    return json.loads(run_stats(*arguments, "--json").stdout)


@pytest.fixture
def corpus_paths(tmp_path):
    (tmp_path / "cc3m.tsv").write_text(3 * f"a dog on a beach .\t{URL}\n")
    (tmp_path / "cc12m.tsv").write_text(4 * f"{URL}\tA Pokemon, on <PERSON>'s beach.\n" + "cut\n")
    return tmp_path / "cc3m.tsv", tmp_path / "cc12m.tsv"


def test_cc3ms_validation_file_gives_the_published_statistics(real_data):
    """The expected values are from the README of google-research-datasets/conceptual-captions."""
    (corpus,) = run_stats_json(real_data / "cc3m/Validation_GCC-1.1.0-Validation.tsv")["corpora"]
    length = [round(corpus["length"][name], 1) for name in ("mean", "std", "median")]
    assert (corpus["pairs"], corpus["types"], length) == (15_840, 10_900, [10.4, 4.7, 9])
    assert len(corpus["top_tokens"]) == len(corpus["top_words"]) == 100


def test_two_corpora_are_compared_in_both_directions(corpus_paths):
    result = run_stats_json(*corpus_paths, "--words", "Pokemon", "--words", " dog,1,000")
    keys = ("name", "pairs", "unreadable", "types")
    assert [tuple(corpus[key] for key in keys) for corpus in result["corpora"]] == [
        ("cc3m", 3, 0, 5),
        ("cc12m", 4, 1, 8),
    ]
    tails = {
        tail["has"]: [entry["word"] for entry in tail["words"]] for tail in result["long_tail"]
    }
    assert tails == {"cc12m": ["<PERSON>", "pokemon"], "cc3m": ["dog"]}
    assert result["words"] == {
        "pokemon": {"cc3m": 0, "cc12m": 4},
        "dog": {"cc3m": 3, "cc12m": 0},
        "1,000": {"cc3m": 0, "cc12m": 0},
    }


def test_unreadable_row_is_reported_on_stderr(corpus_paths):
    result = run_stats(corpus_paths[1])
    assert "cc12m.tsv, line 5: cannot read 'cut' as 2 columns" in result.stderr
    assert "8.0 ± 0.0" in result.stdout


def test_files_with_the_same_name_form_one_corpus(corpus_paths):
    (corpus,) = run_stats_json(*(f"both={path}" for path in corpus_paths))["corpora"]
    assert (corpus["name"], corpus["pairs"]) == ("both", 7)


def test_out_writes_the_report_and_plots_even_for_a_corpus_without_words(corpus_paths, tmp_path):
    (tmp_path / "empty.tsv").write_text(f"{URL}\t\n")
    output_directory = tmp_path / "out"
    printed = run_stats_json(
        corpus_paths[1], f"_$a^$|b={tmp_path / 'empty.tsv'}", "--out", output_directory
    )
    assert json.loads((output_directory / "stats.json").read_text()) == printed
    report = (output_directory / "stats.md").read_text()
    assert r"\<PERSON\> (4)" in report
    assert r"\_\$a^\$\|b" in report
    for name in ("word_clouds.png", "lengths.png"):
        assert f"({name})" in report
        assert len(Image.open(output_directory / name).convert("RGB").getcolors(1 << 24)) > 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tsv"], "absent.tsv: no such file"),
        (["--words", "t-shirt"], "not one token"),
        ([f"{index}.tar" for index in range(9)], "put the glob in quotes"),
    ],
)
def test_invalid_arguments_fail_before_counting(corpus_paths, monkeypatch, arguments, message):
    monkeypatch.setattr("cc12m.curation.statistics.describe", None)
    with pytest.raises(UserError, match=message):
        run_stats(corpus_paths[0], *arguments)


def test_stats_does_not_import_torch(corpus_paths):
    command = [sys.executable, "-X", "importtime", "-m", "cc12m", "stats", corpus_paths[0]]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " pyarrow\n" in import_log
    assert " torch\n" not in import_log


@pytest.mark.parametrize("name", ["stats.md", "stats.json", "lengths.png"])
def test_a_file_of_the_user_is_not_overwritten(corpus_paths, tmp_path, name):
    (tmp_path / name).write_text("notes")
    with pytest.raises(UserError, match=f"{name}: cc12m did not write this"):
        run_stats(corpus_paths[0], "--out", tmp_path)
    assert (tmp_path / name).read_text() == "notes"


def test_an_earlier_report_without_a_manifest_is_replaced(corpus_paths, tmp_path):
    run_stats(corpus_paths[0], "--out", tmp_path / "out")
    shutil.rmtree(tmp_path / "out/.cc12m")
    run_stats(corpus_paths[1], "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/stats.json").read_text())["corpora"][0]["name"] == "cc12m"


def test_each_corpus_can_name_its_caption_column(tmp_path):
    table = tmp_path / "a.csv"
    table.write_text(f"url,alt_text,vlm_caption\n{URL},dog,a brown dog\n")
    options = ["--caption-column", "raw=alt_text", "--caption-column", "new=vlm_caption"]
    corpora = run_stats_json(f"raw={table}", f"new={table}", *options)["corpora"]
    assert [(corpus["tokens"], corpus["sources"][0]["caption"]) for corpus in corpora] == [
        (1, "alt_text"),
        (3, "vlm_caption"),
    ]
