"""`cc12m caption` with a tiny random Hugging Face model, and its resumable COCO results."""

import json
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from cc12m.cli import app
from cc12m.errors import UserError
from cc12m.evaluation.generation.image_ids import derive_image_ids, read_image_ids
from cc12m.models.pretrained.image_to_text import ImageToTextModel
from fixtures import tiny_captioners
from fixtures.sample_files import make_jpeg, write_coco, write_photos

PHOTOS = {f"{seed}.jpg": seed for seed in range(5)}


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_captioners.save_model("smolvlm", Path("model"))
    write_photos(Path("album"), PHOTOS)


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch that the model has captioned."""
    sizes = []
    generate_captions = ImageToTextModel.generate_captions

    def record_batch(model, images):
        sizes.append(len(images))
        return generate_captions(model, images)

    monkeypatch.setattr(ImageToTextModel, "generate_captions", record_batch)
    return sizes


def run_caption(*arguments, images="album"):
    options = ["--prompt", "a dog", "--max-tokens", "6", "--batch-size", "2"]
    return app(["caption", "model", images, *options, *arguments], standalone_mode=False)


def read_results(directory="out"):
    return json.loads(Path(directory, "captions.json").read_text())


def read_summary():
    return json.loads(Path("out/captions.info.json").read_text())


def test_results_equal_the_printed_captions_and_unreadable_files_are_counted(capsys):
    Path("album/2a.jpg").write_text("text")
    assert run_caption("--json") == 1
    printed = capsys.readouterr()
    rows = [json.loads(line) for line in printed.out.splitlines()]
    assert [row["image"] for row in rows] == [f"album/{name}" for name in PHOTOS]

    assert run_caption("--out", "out") == 1
    assert read_results() == [
        {"image_id": name, "caption": row["caption"]}
        for name, row in zip(PHOTOS, rows, strict=True)
    ]
    summary = read_summary()
    assert (summary["image_count"], summary["caption_count"]) == (6, 5)
    assert summary["unreadable"] == {"album/2a.jpg": "not an image"}
    # Each word is one token. A shorter caption can be truncated too, if it has a special token.
    full_length_count = sum(len(row["caption"].split()) == 6 for row in rows)
    assert 0 < full_length_count <= summary["truncated_count"] < len(PHOTOS)
    for stderr in (printed.err, capsys.readouterr().err):
        assert "error: album/2a.jpg: not an image." in stderr
        assert f"{summary['truncated_count']} captions were truncated" in stderr


def test_an_interrupted_run_writes_its_captions_and_resumes(batch_sizes, monkeypatch):
    run_caption("--out", "expected")
    generate_captions = ImageToTextModel.generate_captions

    def exit_in_second_batch(model, images):
        if batch_sizes:
            raise SystemExit(143)  # As on SIGTERM.
        return generate_captions(model, images)

    batch_sizes.clear()
    with monkeypatch.context() as patch:
        patch.setattr(ImageToTextModel, "generate_captions", exit_in_second_batch)
        with pytest.raises(SystemExit):
            run_caption("--out", "out")
    assert read_results() == read_results("expected")[:2]

    batch_sizes.clear()
    run_caption("--out", "out")
    assert batch_sizes == [2, 1]
    assert read_results() == read_results("expected")
    assert read_summary() == json.loads(Path("expected/captions.info.json").read_text())
    assert not Path("out/.earlier").exists()


def test_an_incomplete_journal_line_is_captioned_once_more(batch_sizes):
    run_caption("--out", "out")
    expected = read_results()
    (journal,) = Path("out").rglob("*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])
    Path("out/captions.json").unlink()
    batch_sizes.clear()
    for _ in range(2):
        run_caption("--out", "out")
    assert batch_sizes == [1]
    assert read_results() == expected


@pytest.mark.parametrize(
    "change",
    [["--prompt", "a cat"], ["--max-tokens", "2"], ["--beam-size", "2"], ["--split-images"], []],
    ids=["prompt", "max-tokens", "beam-size", "split-images", "weights"],
)
def test_other_settings_reuse_no_caption_and_archive_the_results(change, batch_sizes):
    run_caption("--out", "out")
    previous_results = read_results()
    if not change:
        tiny_captioners.save_model("smolvlm", Path("model"), seed=1)
    batch_sizes.clear()
    run_caption("--out", "out", *change)
    assert sum(batch_sizes) == len(PHOTOS)
    assert read_results() != previous_results
    assert read_results("out/.earlier/captions-1") == previous_results


def test_only_changed_images_are_captioned_again(batch_sizes):
    run_caption("--out", "out")
    Path("album/3.jpg").write_bytes(make_jpeg(30))
    Path("album/4.jpg").rename("album/renamed.jpg")
    batch_sizes.clear()
    run_caption("--out", "out")
    assert batch_sizes == [1]
    run_caption("--out", "expected")
    assert read_results() == read_results("expected")


def test_a_run_without_readable_images_keeps_the_results():
    run_caption("--out", "out")
    expected = read_results()
    assert run_caption("--out", "out", images="missing.jpg") == 1
    assert read_results() == expected


def test_a_users_file_is_not_replaced(batch_sizes):
    Path("album/captions.json").write_text("[]")
    with pytest.raises(UserError, match="cc12m did not write this"):
        run_caption("--out", "album")
    assert read_results("album") == batch_sizes == []


def test_pycocotools_loads_results_with_the_ids_of_the_annotations(capsys):
    write_coco(Path("coco.json"), Path("coco"), [7, 8, 9])
    Path("coco/9.jpg").rename("coco/unlisted.jpg")
    run_caption("--out", "out", "--annotations", "coco.json", images="coco")
    assert "lists 3 images. 2 of them are among the 3 files" in capsys.readouterr().err
    coco = COCO("coco.json")
    coco.dataset.setdefault("info", {})
    assert sorted(coco.loadRes("out/captions.json").getImgIds()) == [7, 8]


@pytest.mark.parametrize(
    ("file_names", "paths", "message"),
    [
        (["a.jpg"], ["b.jpg"], "lists none of the files"),
        (["a.jpg"], ["cats/a.jpg", "dogs/a.jpg"], "have the same name"),
        (["cats/a.jpg", "dogs/a.jpg"], ["cats/a.jpg"], "two images are named a.jpg"),
    ],
)
def test_annotations_must_identify_the_files(file_names, paths, message):
    images = [{"id": index, "file_name": name} for index, name in enumerate(file_names)]
    Path("coco.json").write_text(json.dumps({"images": images}))
    with pytest.raises(UserError, match=message):
        read_image_ids(Path("coco.json"), list(map(Path, paths)))


def test_derived_ids_are_unique():
    paths = map(Path, ["album/cats/a.jpg", "album/dogs/a.jpg", "album/dogs/../cats/a.jpg"])
    assert list(derive_image_ids(list(paths)).values()) == ["cats/a.jpg", "dogs/a.jpg"]
