"""`cc12m score --images`."""

import json
from pathlib import Path

import pytest

from cc12m.results import Record
from fixtures import tiny_clip
from fixtures.sample_files import make_image
from oracles.clip_score import ReferenceClipScorer

REFERENCES = [["dog", "cat"], ["sun"], ["red", "sea"], ["fox"]]
PREDICTIONS = {"a": ["cow", "sky", "hut", "owl"], "b": ["dog", "jam", "sea", "elk"]}
METRIC_NAMES = ["ImageScore[tiny]", "RefImageScore[tiny]"]


def test_each_system_gets_the_oracles_scores_for_the_right_images(
    run_score, save_captions, tmp_path
):
    tiny_clip.save_model("clip", tmp_path / "tiny")
    (tmp_path / "photos").mkdir()
    # The file names are in the opposite order to the ids.
    image_paths = [tmp_path / f"photos/{3 - index}.png" for index in range(4)]
    for seed, path in enumerate(image_paths):
        make_image(seed).save(path)
    rows = [
        {"image_id": index, "file_name": image_paths[index].name, "captions": texts}
        for index, texts in enumerate(REFERENCES)
    ]
    Path("references.json").write_text(json.dumps(rows))
    paths = [save_captions(name, texts) for name, texts in PREDICTIONS.items()]
    options = ["--images", tmp_path / "photos", "--clip-model", tmp_path / "tiny", "--json"]
    options += ["--metrics", "clipscore", "--per-image", "scores.json"]

    run_score("references.json", *paths, *options)
    oracle = ReferenceClipScorer(tmp_path / "tiny")
    scored_rows = json.loads(Path("scores.json").read_text())
    assert any(row[METRIC_NAMES[0]] > 0 for row in scored_rows)
    for row in scored_rows:
        index = row["image_id"]
        caption = PREDICTIONS[row["system"]][index]
        expected = oracle.score_caption(image_paths[index], caption, REFERENCES[index])
        assert [row[name] / 100 for name in METRIC_NAMES] == pytest.approx(expected, abs=1e-5)

    result = json.loads(run_score("references.json", paths[0], *options, "--out", "results"))
    record = Record.load(result["record"])
    assert list(record.rows[0].metrics) == METRIC_NAMES
    assert "--images photos --clip-model tiny" in record.provenance.command
