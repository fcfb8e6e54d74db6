import itertools
import shutil

import numpy as np
import pytest

from cc12m_leaderboard.discovery import discover_results
from cc12m_leaderboard.grouping import build_boards
from fixtures.synthetic_records import COMMITTED_RESULTS, edit_json, write_record

IMAGE_COUNT = 400
RNG = np.random.default_rng(0)
BASE_SCORES = RNG.normal(60, 30, IMAGE_COUNT)


def make_scores(gain, noise_std):
    """Return scores with a mean exactly `gain` above `BASE_SCORES`, and noise around that.

    The standard error of the paired difference is `noise_std` / 20.
    """
    noise = RNG.normal(0, 1, IMAGE_COUNT)
    return BASE_SCORES + gain + noise_std * (noise - noise.mean())


def load_boards(directory):
    return build_boards(discover_results([directory]).records)


def get_ranks(board):
    return {entry.name: str(entry.rank) for entry in board.entries}


def test_paired_test_separates_rows_whose_intervals_overlap(tmp_path):
    write_record(tmp_path / "a.json", {"base": make_scores(0, 0), "better": make_scores(1, 2)})
    (board,) = load_boards(tmp_path)
    assert get_ranks(board) == {"better": "1", "base": "2"}
    assert "paired" in board.method_note


def test_row_tied_with_two_separable_rows_spans_their_ranks(tmp_path):
    rows = {
        "low": make_scores(0, 0),
        "noisy": make_scores(0.5, 30),
        "high": make_scores(1, 2),
        "last": make_scores(-20, 2),
    }
    write_record(tmp_path / "a.json", rows)
    (board,) = load_boards(tmp_path)
    assert get_ranks(board) == {"high": "1–2", "noisy": "1–3", "low": "2–3", "last": "4"}


def test_records_are_paired_by_image_id_not_by_position(tmp_path):
    write_record(tmp_path / "a.json", {"base": make_scores(0, 0)})
    reversed_ids = [str(image_id) for image_id in reversed(range(IMAGE_COUNT))]
    write_record(tmp_path / "b.json", {"better": make_scores(1, 2)[::-1]}, ids=reversed_ids)
    (board,) = load_boards(tmp_path)
    assert get_ranks(board) == {"better": "1", "base": "2"}


@pytest.mark.parametrize("scores_file", ["missing", "from another run", "for other images"])
def test_ranking_compares_intervals_if_per_image_scores_are_unusable(tmp_path, scores_file):
    write_record(tmp_path / "a.json", {"base": make_scores(0, 0), "last": make_scores(-20, 2)})
    ids = list(range(1, IMAGE_COUNT + 1)) if scores_file == "for other images" else None
    record_path = write_record(tmp_path / "b.json", {"better": make_scores(1, 2)}, ids=ids)
    if scores_file == "missing":
        shutil.rmtree(tmp_path / "b")
    elif scores_file == "from another run":
        original_record = record_path.read_text()
        write_record(record_path, {"better": make_scores(9, 2)})
        record_path.write_text(original_record)
    (board,) = load_boards(tmp_path)
    assert get_ranks(board) == {"better": "1–2", "base": "1–2", "last": "3"}
    assert "intervals overlap" in board.method_note


@pytest.mark.parametrize("overrides", [{"scale": "demo"}, {"data": "b"}, {"signature": "sigma:3"}])
def test_different_scale_dataset_or_signature_gets_a_separate_board(tmp_path, overrides):
    write_record(tmp_path / "a.json", {"one": make_scores(0, 1)})
    write_record(tmp_path / "b.json", {"two": make_scores(5, 1)})
    write_record(tmp_path / "c.json", {"separate": make_scores(9, 1)}, **overrides)
    boards = load_boards(tmp_path)
    assert sorted(list(get_ranks(board)) for board in boards) == [["separate"], ["two", "one"]]
    assert len({board.file_stem for board in boards}) == 2


@pytest.mark.parametrize(
    ("title", "expected_stem"),
    [
        ("Captioning on captions_val2014", "external-captioning-on-captions_val2014"),
        ("a" * 50 + "b" * 50, "a" * 30 + "b" * 50),
    ],
    ids=["underscore", "long"],
)
def test_file_stem_keeps_underscores_and_the_last_80_bytes(tmp_path, title, expected_stem):
    write_record(tmp_path / "a.json", {"one": [1, 2]}, title=title)
    (board,) = load_boards(tmp_path)
    assert board.file_stem == expected_stem


def test_duplicate_rows_are_merged_and_name_collisions_get_the_file_name(tmp_path):
    base_scores = make_scores(0, 1)
    write_record(tmp_path / "x/a.json", {"base": base_scores, "mine": make_scores(5, 1)})
    write_record(tmp_path / "y/a.json", {"base": base_scores, "mine": make_scores(9, 1)})
    (board,) = load_boards(tmp_path)
    assert list(get_ranks(board)) == ["mine (y/a.json)", "mine (x/a.json)", "base"]


def test_rerun_that_differs_by_rounding_is_a_duplicate(tmp_path):
    scores = make_scores(0, 1)
    write_record(tmp_path / "x/a.json", {"system": scores})
    write_record(tmp_path / "y/a.json", {"system": scores + 1e-13})
    (board,) = load_boards(tmp_path)
    assert list(get_ranks(board)) == ["system"]


def test_similar_boards_say_how_they_differ_in_any_argument_order(tmp_path):
    rows = {"one": [1, 2]}
    paths = [
        write_record(tmp_path / "a.json", rows, signature="CIDEr|n:4|df:coco", title="On val"),
        write_record(tmp_path / "b.json", rows, signature="CIDEr|n:4|df:own", title="On val"),
        write_record(tmp_path / "c.json", rows, signature="CIDEr|n:4|df:own", title="On x"),
    ]
    for ordered_paths in itertools.permutations(paths):
        boards = build_boards(discover_results(ordered_paths).records)
        assert [(board.file_stem, board.title, board.variant) for board in boards] == [
            ("external-on-val", "On val", "df:own"),
            ("external-on-val--2", "On val", "df:coco"),
        ]


def test_corpus_comparisons_share_a_board_only_if_their_training_settings_are_equal(tmp_path):
    def write_comparison(name, step_count, band_size):
        def edit_record(record):
            record["provenance"]["settings"] = {"steps": step_count}
            band = {"name": "rare", "metric": "CIDEr", "images": band_size, "frequency_band": "0"}
            record["columns"].append(band)
            metrics = record["rows"][0]["metrics"]
            metrics["rare"] = metrics["CIDEr"]

        path = write_record(tmp_path / f"{name}.json", {name: [1, 2]}, scale="custom")
        edit_json(path, edit_record)

    write_comparison("first", step_count=100, band_size=1)
    write_comparison("second", step_count=100, band_size=2)
    write_comparison("longer", step_count=900, band_size=1)
    boards = load_boards(tmp_path)
    assert [sorted(get_ranks(board)) for board in boards] == [["first", "second"], ["longer"]]


def test_ties_agree_with_the_committed_verdicts():
    verdicts = set()
    for board in load_boards(COMMITTED_RESULTS):
        entries = {entry.name: entry for entry in board.entries}
        for claim in board.record.claims:
            if claim.column == board.primary_column.name:
                is_tied = claim.worse in entries[claim.better].tied_names
                assert is_tied == (claim.verdict == "unresolved")
                verdicts.add(claim.verdict)
    assert "supported" in verdicts
