"""`cc12m score` with several systems: paired tests, output formats and examples."""

import csv
import io
import json
import re
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from markdown_it import MarkdownIt

from cc12m.errors import UserError
from cc12m.evaluation.caption_scoring.paired_tests import compare_systems
from cc12m.evaluation.caption_scoring.system_names import build_system_names
from cc12m.evaluation.scoring import ScoreOptions, score_files
from cc12m.metrics import Scores
from fixtures.caption_sets import generate_random_captions
from oracles.coco import compute_oracle_scores
from oracles.latex import MIN_LEGIBLE_SCALE, compile_latex, needs_latex

IMAGE_COUNT = 120
REFERENCES, BASELINE = generate_random_captions(IMAGE_COUNT, seed=0, max_length=10)
PREDICTIONS = {
    "base": BASELINE,
    "other": generate_random_captions(IMAGE_COUNT, seed=1, max_length=10)[1],
    "best": [
        texts[0] if index % 3 == 0 else BASELINE[index] for index, texts in enumerate(REFERENCES)
    ],
    "same": BASELINE,
}
DOMAINS = ["in-domain", "near-domain", "out-domain"]


@pytest.fixture(scope="module")
def oracle_scores():
    """For each system and metric, pycocoevalcap's corpus score and per-image scores."""
    return {name: compute_oracle_scores(REFERENCES, texts) for name, texts in PREDICTIONS.items()}


@pytest.fixture
def paths(tmp_path, save_captions):
    """References in the layout of nocaps, then each system's predictions."""
    images = [{"id": index, "domain": DOMAINS[index % 3]} for index in range(IMAGE_COUNT)]
    annotations = [
        {"image_id": index, "caption": text}
        for index, texts in enumerate(REFERENCES)
        for text in texts
    ]
    references = tmp_path / "references.json"
    references.write_text(json.dumps({"images": images, "annotations": annotations}))
    return [references, *(save_captions(name, texts) for name, texts in PREDICTIONS.items())]


def test_scores_and_p_values_match_pycocoevalcap_and_a_paired_z_test(paths, oracle_scores):
    systems = score_files(paths[0], paths[1:]).systems
    assert list(systems) == list(PREDICTIONS)
    for name, scores in oracle_scores.items():
        for metric, (value, _) in scores.items():
            assert systems[name][metric].value == pytest.approx(value)
    for metric in "CIDEr", "ROUGE_L":
        gains = np.subtract(oracle_scores["other"][metric][1], oracle_scores["base"][metric][1])
        z_score = gains.mean() / gains.std() * IMAGE_COUNT**0.5
        other, best, same = (systems[name][metric].difference for name in ("other", "best", "same"))
        assert other.value == pytest.approx(gains.mean())
        assert other.p == pytest.approx(2 * NormalDist().cdf(-abs(z_score)), abs=0.05)
        # By Holm's method, the three p-values in increasing order are multiplied by 3, 2 and 1.
        expected = [3 * best.p, min(1, 2 * other.p), 1]
        assert [best.p_holm, other.p_holm, same.p_holm] == pytest.approx(expected)
        assert [best.is_p_bound, other.is_p_bound, same.is_p_bound] == [True, False, False]
        assert systems["base"][metric].difference is None


def test_against_is_the_baseline_of_every_system(paths):
    references, base, other, best, _ = paths
    actual = score_files(references, [other, best], against=base)
    assert actual.systems == score_files(references, [base, other, best]).systems
    assert actual.metrics["CIDEr"].value == actual.systems["other"]["CIDEr"].value
    assert actual.against["CIDEr"].value == actual.systems["base"]["CIDEr"].value


def test_too_many_systems_for_the_resamples_produce_a_note(paths):
    result = score_files(paths[0], [paths[1]] * 52, ScoreOptions(metrics=["ROUGE_L"]))
    assert "no corrected p-value can be below 0.05" in result.notes[0]


def test_the_terminal_shows_names_bounds_and_one_spelling(paths, run_score):
    report = run_score(*paths)
    assert len(re.findall(r"^ (?:base|other|best|same) ", report, re.MULTILINE)) == 4
    assert "<0.003" in report
    pair_report = run_score(paths[0], paths[3], "--against", paths[1])
    assert re.search(r"Metric +best +base +Paired difference +p", pair_report)
    assert "<0.001" in pair_report
    for text in report, pair_report, run_score(*paths[:2]):
        assert set(re.findall(r"out-\S*domain", text)) == {"out-of-domain"}


def test_markdown_has_the_best_in_bold_and_marks_significance(paths, run_score, oracle_scores):
    source = run_score(*paths, "--format", "markdown", "--metrics", "bleu4,cider")
    page = MarkdownIt("commonmark").enable("table").render(source)
    header, *rows = (re.findall(r"<t[hd][^>]*>(.*)</t[hd]>", row) for row in page.split("<tr>")[1:])
    assert header[:3] == ["System", "in-domain B@4", "in-domain CIDEr"]
    assert header[-3:] == ["out-of-domain CIDEr", "B@4", "CIDEr"]
    ciders = {name: f"{scores['CIDEr'][0]:.1f}" for name, scores in oracle_scores.items()}
    expected = ciders | {"best": f"<strong>{ciders['best']}*</strong>"}
    assert {row[0]: row[-1] for row in rows} == expected


def test_latex_has_intervals_only_on_request(paths, run_score, oracle_scores):
    source = run_score(*paths, "--format", "latex")
    assert source.count(r"\begin{tabular}") == 1
    assert "System & CIDEr & CIDEr & CIDEr & B@1 & B@2 & B@3 & B@4 & METEOR & ROUGE-L" in source
    assert rf"\textbf{{{oracle_scores['best']['CIDEr'][0]:.1f}}}\rlap{{$^*$}} \\" in source
    assert "[" not in source
    with_intervals = run_score(*paths, "--format", "latex", "--intervals")
    assert len(re.findall(r"\[[\d.]+, [\d.]+\]", with_intervals)) == 4 * 10


@needs_latex
def test_latex_fits_a_one_column_article(paths, run_score, tmp_path):
    all_metrics = "--metrics", "bleu,meteor,rouge,cider"
    variants = [(), ("--intervals",), all_metrics, ("--metrics", "cider")]
    sources = [run_score(*paths, "--format", "latex", *options) for options in variants]
    scales = compile_latex("".join(sources), tmp_path)
    assert len(scales) == len(variants)
    assert min(scales) > MIN_LEGIBLE_SCALE


def test_csv_has_unrounded_scores_and_no_formulas(paths, run_score, oracle_scores):
    source = run_score(*paths[:3], "--format", "csv", "--name", "=A1", "--name", 'b, "c"')
    rows = [row for row in csv.DictReader(io.StringIO(source)) if row["metric"] == "CIDEr"]
    assert [row["system"] for row in rows] == ["'=A1", 'b, "c"'] * 4
    assert [row["subset"] for row in rows[::2]] == ["overall", *DOMAINS[:2], "out-of-domain"]
    base, other = (np.mean(oracle_scores[name]["CIDEr"][1][2::3]) for name in ("base", "other"))
    assert (rows[-2]["difference"], rows[-1]["n"]) == ("", "40")
    actual = [float(rows[-1]["value"]), float(rows[-1]["difference"])]
    assert actual == pytest.approx([other, other - base], rel=1e-9)


def test_a_result_has_a_data_frame_and_a_short_repr(paths):
    result = score_files(paths[0], paths[1:])
    frame = result.to_pandas().set_index(["subset", "system", "metric"])
    assert frame.value["overall", "best", "CIDEr"] == result.systems["best"]["CIDEr"].value
    assert len(repr(result)) < 300


def test_worst_lists_the_lowest_scores_or_the_largest_differences(paths, run_score, oracle_scores):
    base, other = (np.array(oracle_scores[name]["CIDEr"][1]) for name in ("base", "other"))
    lowest = json.loads(run_score(*paths[:2], "--worst", 30, "--json"))["worst"]
    assert [example["scores"]["base"] for example in lowest] == pytest.approx(sorted(base)[:30])
    (example,) = json.loads(run_score(*paths[:3], "--worst", 1, "--json"))["worst"]
    index = np.abs(base - other).argmax()
    assert (example["image_id"], example["references"]) == (index, REFERENCES[index])
    assert example["captions"] == {name: PREDICTIONS[name][index] for name in ("base", "other")}


def test_worst_prints_control_codes_and_surrogates_as_spaces(paths, save_captions, run_score):
    path = save_captions("odd", ["x\x1b[2Jy\ud800z", *BASELINE[1:]])
    assert "x [2Jy z" in run_score(paths[0], path, "--worst", 1000)
    assert len(json.loads(run_score(paths[0], path, "--worst", 1000, "--json"))["worst"]) == 120


def test_per_image_scores_name_each_system(paths, run_score, oracle_scores):
    for _ in range(2):  # The second run replaces the file.
        run_score(*paths[:3], "--per-image", "scores.json")
    rows = json.loads(Path("scores.json").read_text())
    actual = [row["CIDEr"] for row in rows if row["system"] == "other"]
    assert actual == pytest.approx(oracle_scores["other"]["CIDEr"][1])


def test_systems_may_be_columns_of_one_file(tmp_path, run_score, oracle_scores):
    rows = [
        {"references": texts, "a": BASELINE[index], "b": PREDICTIONS["other"][index]}
        for index, texts in enumerate(REFERENCES)
    ]
    path = tmp_path / "all.json"
    path.write_text(json.dumps(rows))
    options = "--caption-column predictions1=a --caption-column predictions2=b --json"
    systems = json.loads(run_score(path, path, path, *options.split()))["systems"]
    assert list(systems) == ["all", "all (2)"]
    assert systems["all (2)"]["CIDEr"]["value"] == pytest.approx(oracle_scores["other"]["CIDEr"][0])


@pytest.mark.parametrize(
    ("file_names", "given_names", "expected"),
    [
        (["x/a.json", "y/b.csv"], [], ["a", "b"]),
        (["runs/a/test/out.json", "runs/b/test/out.json"], [], ["a", "b"]),
        (["a/1.json", "b/1.json", "b/2.json"], [], ["a/1", "b/1", "b/2"]),
        (["runs/out.json", "runs/b/out.json"], [], ["out", "b"]),
        (["a.json", "b.json"], ["b"], ["b", "b (2)"]),
    ],
)
def test_default_names_are_short_and_distinct(file_names, given_names, expected):
    assert build_system_names(list(map(Path, file_names)), given_names) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--name a", "one name for each file"),
        ("--name a --name a", "blank or repeated"),
        ("--out results", "one system"),
        ("--format latex --worst 1", "has no examples"),
        ("--format csv --json", "Omit one"),
        ("--plot a.svg", "Add --corpus"),
        ("--clip-model a", "Add --images"),
    ],
)
def test_conflicting_options_are_rejected(paths, run_score, options, message):
    with pytest.raises(UserError, match=message):
        run_score(*paths[:3], *options.split())


@pytest.mark.parametrize(("image_count", "expected"), [(1, 1), (3, 0.25), (6, 1 / 32)])
def test_winning_on_each_of_a_few_images_has_the_p_value_of_a_sign_test(image_count, expected):
    scores = {
        name: {"metric": Scores.from_per_image(offset + np.arange(image_count), "")}
        for name, offset in (("base", 0.0), ("better", 50.0))
    }
    assert compare_systems(scores)["better"]["metric"].difference.p == expected
