import csv
import io

import pytest

from cc12m.data.datasets.flickr import Flickr8k, Flickr30k
from cc12m.errors import DataError
from fixtures.sample_files import write_flickr8k

CAPTIONS = {
    "train": [['" Stop " , it says ; twice .', "A dog , running ."], ["A cat ."]],
    "dev": [["A café | bar ."]],
    "test": [["2 boats ."]],
}
ROWS = [
    (f"{index:03d}_a.jpg", text)
    for index, texts in enumerate(
        image_captions for split in CAPTIONS.values() for image_captions in split
    )
    for text in texts
]


def read_captions(flickr_directory):
    flickr = Flickr8k(flickr_directory)
    return {
        split: [list(sample.captions) for sample in flickr.iter_samples(split)]
        for split in CAPTIONS
    }


def format_csv(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("image", "caption"), *ROWS, ("", "")])
    return text.getvalue()


@pytest.fixture
def flickr_directory(tmp_path):
    return write_flickr8k(tmp_path, CAPTIONS)


def test_real_splits_have_their_published_sizes(real_data):
    flickr = Flickr8k(real_data / "flickr8k")
    for split, size in {"train": 6000, "dev": 1000, "test": 1000}.items():
        assert [len(sample.captions) for sample in flickr.iter_samples(split) if sample.image] == [
            5
        ] * size
    assert flickr.unlisted_image_count == 92  # 91 images, and one name without a file.


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "Flickr8k captions\n\nimage\tcaption\n" + text.rstrip(),
        lambda text: text.replace(".jpg", ".JPG").replace("\t", "  "),
        lambda _: format_csv(),
        lambda _: format_csv(delimiter=";", quoting=csv.QUOTE_ALL),
        lambda _: format_csv(delimiter="\t"),
    ],
    ids=["clean", "windows", "title", "case-and-spaces", "kaggle", "semicolons", "spreadsheet-tsv"],
)
def test_reformatted_captions_file_gives_the_same_captions(flickr_directory, reformat):
    path = flickr_directory / "Flickr8k_text/Flickr8k.token.txt"
    path.write_bytes(reformat(path.read_text(encoding="utf-8")).encode())
    assert read_captions(flickr_directory) == CAPTIONS


def test_kaggle_copy_is_read_once_the_split_files_are_added(flickr_directory):
    (flickr_directory / "Flicker8k_Dataset").rename(flickr_directory / "Images")
    (flickr_directory / "Flickr8k_text/Flickr8k.token.txt").unlink()
    (flickr_directory / "captions.txt").write_bytes(format_csv().encode())
    assert read_captions(flickr_directory) == CAPTIONS
    (flickr_directory / "Flickr8k_text/Flickr_8k.devImages.txt").unlink()
    with pytest.raises(DataError, match=r"devImages\.txt is missing.*Kaggle"):
        Flickr8k(flickr_directory)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("Flickr8k.token.txt", "a stray line", "token.txt, line 6: cannot read 'a stray line'"),
        ("Flickr_8k.devImages.txt", "9_z.jpg", "devImages.txt, line 2: 9_z.jpg has no captions"),
        ("Flickr_8k.testImages.txt", "000_a.jpg", "line 2: 000_a.jpg is also in the train split"),
    ],
)
def test_bad_line_is_reported_with_its_location(flickr_directory, name, line, message):
    with (flickr_directory / "Flickr8k_text" / name).open("a") as file:
        print(line, file=file)
    with pytest.raises(DataError, match=message):
        Flickr8k(flickr_directory)


@pytest.mark.parametrize(("train_count", "author"), [(29_000, "Karpathy"), (29_783, "Entities")])
def test_flickr30k_split_files_are_identified_by_their_size(tmp_path, train_count, author):
    rows = [f"{index}.jpg#0\tA dog\n" for index in range(train_count + 1)]
    (tmp_path / "results_20130124.token").write_text("".join(rows))
    (tmp_path / "train.txt").write_text("\n".join(map(str, range(train_count))))
    (tmp_path / "test.txt").write_text(str(train_count))
    assert Flickr30k(tmp_path).name == f"Flickr30K ({author})"
