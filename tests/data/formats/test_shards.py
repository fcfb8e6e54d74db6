import json
import tarfile

import pytest

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.dataset import Sample
from cc12m.data.formats.shard_writer import write_shards
from cc12m.data.sharded_dataset import ShardedDataset
from cc12m.errors import DataError
from fixtures.sample_files import make_jpeg, make_shard_members, write_tar


def read_samples(location):
    return [(sample.image, sample.captions) for sample in ShardedDataset(location)]


def make_expected_samples(seeds):
    return [(make_jpeg(seed), (f"a picture of thing {seed % 7}",)) for seed in seeds]


def test_real_cc12m_shard_has_32_pairs_whose_captions_match_the_metadata(real_data):
    path = real_data / "cc12m/cc12m-train-0000.tar"
    with tarfile.open(path) as tar:
        metadata = [json.load(tar.extractfile(m)) for m in tar if m.name.endswith(".json")]
    samples = list(ShardedDataset(path))
    assert len(samples) == 32
    assert {s.id: s.captions for s in samples} == {
        f"{path.name}/{entry['key']}": (entry["caption"],) for entry in metadata
    }
    assert all(sample.image.startswith(b"\xff\xd8") for sample in samples)


def test_img2dataset_directories_and_tars_are_read_and_an_unpacked_tar_counts_once(tmp_path):
    write_tar(tmp_path / "00000.tar", make_shard_members([0, 2]))
    for shard, seeds in (("00000", [0, 2]), ("00001", [5, 9])):
        (tmp_path / shard).mkdir()
        (tmp_path / f"{shard}_stats.json").write_text("{}")
        (tmp_path / f"{shard}.parquet").write_bytes(b"PAR1")
        for name, content in make_shard_members(seeds).items():
            content = content.encode() if isinstance(content, str) else content
            (tmp_path / shard / name).write_bytes(content)
    (tmp_path / "_tmp").mkdir()
    assert read_samples(tmp_path) == make_expected_samples([0, 2, 5, 9])


@pytest.mark.parametrize("pattern", ["", "cc3m-train-{0000..0001}.tar", "cc3m-train-*.tar"])
def test_directory_range_and_glob_select_the_training_shards(tmp_path, pattern):
    for seed, name in enumerate(["train-0000", "train-0001", "validation-0000"]):
        write_tar(tmp_path / f"cc3m-{name}.tar", make_shard_members([seed]))
    assert read_samples(tmp_path / pattern) == make_expected_samples([0, 1])


def test_missing_shard_in_a_range_is_reported(tmp_path):
    write_tar(tmp_path / "0.tar", make_shard_members([0]))
    with pytest.raises(DataError, match=r"1\.tar: no such file"):
        ShardedDataset(tmp_path / "{0..1}.tar")


def test_interleaved_members_are_grouped_and_macos_metadata_is_ignored(tmp_path):
    members = {
        "./b.TXT": "bee",
        "./a.JPG": make_jpeg(0),
        "./._a.JPG": b"x",
        "./b.jpeg": make_jpeg(1),
    }
    members["./a.txt"] = "\ufeffay"
    assert read_samples(write_tar(tmp_path / "0.tar", members)) == [
        (make_jpeg(0), ("ay",)),
        (make_jpeg(1), ("bee",)),
    ]


def test_name_that_sorts_between_the_files_of_a_sample_does_not_split_it(tmp_path):
    members = {"a.jpg": make_jpeg(0), "a.old.jpg": make_jpeg(1), "a.old.txt": "old", "a.txt": "new"}
    shard = write_tar(tmp_path / "0.tar", members)
    assert read_samples(shard) == [(make_jpeg(0), ("new",)), (make_jpeg(1), ("old",))]


@pytest.mark.parametrize(
    ("members", "expected_indices"),
    [
        ("0.jpg 0.txt 0.jpg 0.txt", [(0, 1), (2, 3)]),
        ("0.jpg 1.jpg 0.txt 1.txt 0.jpg 1.jpg 0.txt 1.txt", [(0, 2), (4, 6), (1, 3), (5, 7)]),
        ("0.txt 1.jpg 1.txt 0.jpg 0.txt 1.jpg 1.txt", [(None, 0), (1, 2), (3, 4), (5, 6)]),
        ("0.jpg 0.txt 1.jpg 1.txt 0.txt", [(0, 4), (2, 3)]),
        ("0.jpg 1.jpg 0.txt 1.txt 0.txt 1.jpg", [(0, 4), (5, 3)]),
        ("0.jpg 0.txt 1.jpg 1.txt 0.png 0.txt 1.png 1.txt", [(0, 1), (2, 3), (4, 5), (6, 7)]),
        ("0.jpg 0.json 0.txt 1.jpg 1.txt 0.json 0.txt", [(0, 6), (3, 4)]),
        ("./0.jpg ./0.txt ./1.jpg ./1.txt 0.txt", [(0, 4), (2, 3)]),
    ],
)
def test_repeated_name_is_a_new_sample_or_a_replacement(tmp_path, members, expected_indices):
    """The content of each file encodes its index in the tar."""
    files = [
        (name, make_jpeg(index) if name.endswith("g") else str(index))
        for index, name in enumerate(members.split())
    ]
    expected_samples = [
        (None if image is None else make_jpeg(image), (str(text),))
        for image, text in expected_indices
    ]
    assert read_samples(write_tar(tmp_path / "0.tar", files)) == expected_samples


def test_ambiguous_interleaved_members_are_not_paired(tmp_path):
    names = ["0.jpg", "1.jpg", "1.txt", "0.txt", "1.txt", "0.jpg", "1.jpg"]
    files = [(name, make_jpeg(n) if "jpg" in name else "A thing") for n, name in enumerate(names)]
    assert (make_jpeg(0), ("A thing",)) not in read_samples(write_tar(tmp_path / "0.tar", files))


def test_fingerprint_depends_only_on_the_files_even_if_keys_repeat(tmp_path):
    plain = write_tar(tmp_path / "plain.tar", make_shard_members([0]))
    joined = write_tar(tmp_path / "joined.tar", 2 * [*make_shard_members([0]).items()])
    assert ShardedDataset(plain).fingerprint == compute_fingerprint([plain])
    assert ShardedDataset(joined).fingerprint == compute_fingerprint([joined])


@pytest.mark.parametrize(
    ("name", "content", "captions"),
    [
        ("b.json", '{"caption": "one"}', ("one",)),
        ("b.json", '{"captions": ["one", null]}', ("one", "")),
        ("b.json", '{"caption": null}', ()),
        ("b.json", "{", ()),
        ("b.txt", b"\xff", ()),
    ],
)
def test_sample_is_yielded_even_if_its_caption_is_unreadable(tmp_path, name, content, captions):
    shard = write_tar(
        tmp_path / "0.tar", make_shard_members([0]) | {"b.jpg": make_jpeg(1), name: content}
    )
    assert read_samples(shard)[1] == (make_jpeg(1), captions)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tar: tar[:3000], "byte 3,000: the shard is truncated"),
        (lambda tar: b"<html>" + tar, "byte 0: not an uncompressed tar"),
        (lambda tar: b"", "byte 0: not an uncompressed tar"),
    ],
)
def test_incomplete_download_is_rejected_on_opening(tmp_path, corrupt, message):
    write_tar(tmp_path / "0.tar", make_shard_members(range(9)))
    shard = write_tar(tmp_path / "1.tar", make_shard_members(range(3)))
    shard.write_bytes(corrupt(shard.read_bytes()))
    with pytest.raises(DataError, match=rf"1\.tar, {message}.*Download this shard again"):
        ShardedDataset(tmp_path)


def test_corrupt_header_raises_instead_of_ending_the_shard(tmp_path):
    shard = write_tar(tmp_path / "0.tar", make_shard_members(range(3)))
    shard.write_bytes(shard.read_bytes().replace(b"000000001.jpg", b"garbage!!!!!!"))
    with pytest.raises(DataError, match="the shard is corrupt"):
        read_samples(shard)


def test_error_for_shards_without_captions_names_the_img2dataset_option(tmp_path):
    with pytest.raises(DataError, match="--caption_col"):
        ShardedDataset(write_tar(tmp_path / "0.tar", {"a.jpg": make_jpeg(0), "a.json": "{}"}))


def test_written_shards_round_trip(tmp_path):
    samples = [
        Sample("a", make_jpeg(0), ("é\n",)),
        Sample("b", None, ("x",)),
        Sample("c", make_jpeg(1), ("1", "2")),
    ]
    write_shards(tmp_path / "out", samples, shard_size=2)
    assert read_samples(tmp_path / "out") == [(sample.image, sample.captions) for sample in samples]


@pytest.mark.parametrize("name", ["part2/0.tar", "1.tar.gz"])
def test_compressed_or_nested_shards_are_reported(tmp_path, name):
    write_tar(tmp_path / "0.tar", make_shard_members([0]))
    write_tar(tmp_path / name, make_shard_members([1]))
    with pytest.raises(DataError, match="would be ignored"):
        ShardedDataset(tmp_path)


def test_validation_shards_are_selected_on_request(tmp_path):
    for seed, name in enumerate(["train-0000", "validation-0000"]):
        write_tar(tmp_path / f"cc3m-{name}.tar", make_shard_members([seed]))
    assert [sample.image for sample in ShardedDataset(tmp_path, validation=True)] == [make_jpeg(1)]
