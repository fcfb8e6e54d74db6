"""Tests of how columns and records are selected, in the layouts that researchers publish."""

import json

import pytest

from cc12m.cli.column_options import parse_column_options
from cc12m.data.column_names import ColumnNames, check_columns_found
from cc12m.data.corpus import get_columns, open_corpus
from cc12m.data.formats.caption_files import read_predictions, read_references
from cc12m.data.pairs import open_pairs
from cc12m.errors import DataError, UserError
from fixtures.sample_files import write_photos

PREDICTIONS = {"1.jpg": "a dog runs", "2.jpg": "a cat sits"}
RECORDS = [{"image_id": name, "caption": text} for name, text in PREDICTIONS.items()]


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write_file


def read_pairs(path, **columns):
    batches = [b for file in open_pairs(path, ColumnNames(**columns)) for b in file.batches()]
    return [row["problem"] or row["caption"] for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("open_path", [open_corpus, open_pairs, read_references])
def test_two_caption_candidates_are_an_error_that_names_the_option(write_file, open_path):
    path = write_file("a.csv", "image,alt_text,vlm_caption\n1.jpg,my pet,a brown dog\n")
    with pytest.raises(DataError, match=r"'alt_text' or 'vlm_caption' .* --caption-column"):
        open_path(path)


def test_requested_columns_are_read_and_reported(write_file, tmp_path):
    write_photos(tmp_path, {"1.jpg": 1, "2.jpg": 2})
    path = write_file("a.csv", "image,crop,caption,ours\n1.jpg,2.jpg,my pet,a brown dog\n")
    dataset = open_corpus(path, ColumnNames(image_column="crop", caption_column="caption,ours"))
    assert [sample.captions for sample in dataset] == [("my pet", "a brown dog")]
    assert dataset.file_names == {"1.jpg": "2.jpg"}
    assert get_columns(dataset) == ColumnNames("image", "crop", "caption,ours")
    assert read_pairs(path, caption_column="ours") == ["a brown dog"]
    with pytest.raises(DataError, match="no column 'our' among image, crop, caption, ours"):
        read_pairs(path, caption_column="our")


def test_option_applies_to_the_named_input_or_to_each_input_that_has_the_column(write_file):
    references = write_file("r.csv", "clip_id,youtube_id,caption\n0,x7,a dog\n1,x7,a pup\n")
    with pytest.raises(DataError, match=r"'clip_id' or 'youtube_id' .* --id-column"):
        read_references(references)
    columns = parse_column_options(["r", "p"], ["youtube_id"], None, ["p=caption"])
    (actual,) = read_references(references, columns["r"])
    assert actual.captions == {"x7": ["a dog", "a pup"]}
    predictions = read_predictions(write_file("p.json", RECORDS), columns["p"])
    check_columns_found(columns.values(), [actual.columns, predictions.columns])
    with pytest.raises(UserError, match=r"No input has the column 'youtube_id'.*read 'image_id'"):
        check_columns_found(columns.values(), [predictions.columns])
    with pytest.raises(UserError, match="names 'q'"):
        parse_column_options(["r", "p"], ["q=id"], None, None)


def test_one_table_without_ids_has_references_and_predictions(write_file):
    path = write_file("a.json", [{"refs": ["a dog", "a pup"], "hyp": "a cat"}])
    assert read_references(path, allow_row_numbers=True)[0].captions == {0: ["a dog", "a pup"]}
    assert read_predictions(path, allow_row_numbers=True).pairs == [(0, "a cat")]


def test_file_names_are_a_second_kind_of_id(write_file):
    by_id, by_name = read_references(write_file("a.csv", "raw,filename,img_id\na dog,7.jpg,0\n"))
    assert (by_id.captions, by_name.captions) == ({"0": ["a dog"]}, {"7.jpg": ["a dog"]})


@pytest.mark.parametrize(
    "content",
    [
        {name: [text] for name, text in PREDICTIONS.items()},
        {record["image_id"]: [record] for record in RECORDS},
        {name: {"hyp": text, "seconds": 1} for name, text in PREDICTIONS.items()},
        {"caps": PREDICTIONS},
        {"config": {"model": "our model"}, "scores": {"CIDEr": 1.1}, "outputs": PREDICTIONS},
        {"name": "our model", "description": "a first try", "results": RECORDS},
        {"images": RECORDS},
        {"data": {"annotations": RECORDS}},
        {"results": [{"seg_id": name, "ours": text} for name, text in PREDICTIONS.items()]},
    ],
)
def test_predictions_may_be_wrapped(write_file, content):
    assert dict(read_predictions(write_file("p.json", content)).pairs) == PREDICTIONS


def test_two_wrapped_tables_are_ambiguous(write_file):
    with pytest.raises(DataError, match="either 'greedy' or 'beam'"):
        read_predictions(write_file("p.json", {"greedy": PREDICTIONS, "beam": RECORDS}))


def test_flagged_references_and_repeated_images_are_counted_once(write_file):
    annotations = [
        {"image_id": 2, "caption": "spam", "is_rejected": True},
        {"image_id": 1, "caption": "too poor", "is_precanned": True},
        {"image_id": 1, "caption": "a dog", "is_precanned": False},
    ]
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in (1, 1, 2, 3)]
    path = write_file("val.json", {"images": images, "annotations": annotations})
    (references,) = read_references(path)
    assert (references.captions, references.flagged_images) == ({1: ["a dog"]}, {2: "2.jpg"})
    assert (references.flagged_caption_count, references.uncaptioned_count) == (2, 1)
    assert read_pairs(path) == [*2 * ["flagged as precanned or rejected"], "a dog"]


@pytest.mark.parametrize("prediction", [{}, {"prediction": "a cat sits down"}])
@pytest.mark.parametrize(
    ("prompt", "answer"),
    [("question", "answer"), ("prompt", "response"), ("text", "label"), ("input", "output")],
)
def test_prompt_and_answer_are_two_candidates(write_file, prompt, answer, prediction):
    record = {"image_id": 1, prompt: "Describe this image", answer: "a dog runs by"} | prediction
    with pytest.raises(DataError, match=f"either '{prompt}' or '{answer}'"):
        read_references(write_file("a.json", [record]))


@pytest.mark.parametrize(("prompt", "row_count"), [("question", 1), ("text", 3), ("request", 3)])
def test_prompt_alone_is_not_the_references(write_file, prompt, row_count):
    records = [{"id": i, prompt: "Describe this image", "pred": "a cat"} for i in range(row_count)]
    with pytest.raises(DataError, match=f"'{prompt}' seems to hold prompts"):
        read_references(write_file("a.json", records))


def test_directory_of_a_token_file_and_split_lists_is_the_token_file(write_file, tmp_path):
    write_file("Flickr8k.token.txt", "1.jpg#0\ta dog\n2.jpg#0\ta cat\n")
    write_file("Flickr_8k.testImages.txt", "1.jpg\n2.jpg\n")
    write_file("ExpertAnnotations.txt", "1.jpg\t2.jpg#0\t1\t1\n2.jpg\t1.jpg#0\t1\t2\n")
    write_file("readme.txt", "If you use this corpus, please cite it.\n")
    assert read_pairs(tmp_path) == ["a dog", "a cat"]
    write_file("Flickr8k.lemma.token.txt", "1.jpg#0\ta dog\n2.jpg#0\ta cat\n")
    with pytest.raises(DataError, match=r"either Flickr8k.lemma.token.txt or Flickr8k.token.txt"):
        read_pairs(tmp_path)


def test_ids_are_not_file_names_if_few_match_an_image(write_file, tmp_path):
    write_photos(tmp_path, {"1.jpg": 1})
    (file,) = open_pairs(write_file("a.csv", "id,caption\n1,a dog\n2,a cat\n3,a cow\n"))
    assert not file.has_images


def test_only_text_column_is_the_caption(write_file):
    path = write_file("a.jsonl", {"file_name": "1.jpg", "prompt": "a dog", "label": "dog"})
    assert read_pairs(path) == ["a dog"]


@pytest.mark.parametrize(
    ("column", "speaker", "text", "names"),
    [
        ("conversations", "from", "value", ["human", "gpt"]),
        ("messages", "role", "content", ["user", "assistant"]),
    ],
)
def test_caption_of_a_conversation_is_its_only_answer(write_file, column, speaker, text, names):
    turns = [{speaker: names[0], text: "Say what is shown."}, {speaker: names[1], text: "a dog"}]
    path = write_file("a.json", [{column: turns}, {column: 2 * turns}])
    assert read_pairs(path) == ["a dog", "the caption is a conversation with 2 answers"]


def test_corpus_and_pairs_have_only_the_training_split_of_a_karpathy_file(write_file, tmp_path):
    splits = ["test", "train", "restval"]
    write_photos(tmp_path, {f"{split}.jpg": seed for seed, split in enumerate(splits)})
    images = [{"filename": f"{s}.jpg", "split": s, "sentences": [{"raw": s}]} for s in splits]
    path = write_file("a.json", {"images": images})
    assert read_pairs(path) == [s.captions[0] for s in open_corpus(path)] == ["train", "restval"]
