"""File fingerprints, and their memoization."""

import os
import random
import shutil
from unittest.mock import Mock

import pytest

from cc12m.cache import fingerprints
from cc12m.cache.entries import list_entries, prune_entry
from cc12m.cache.fingerprints import compute_fingerprint, iter_fingerprints
from cc12m.files import read_content_sample


def write_with_fixed_time(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    os.utime(path, ns=(0, 0))
    return path


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("CC12M_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path, cache_root, monkeypatch):
    """Enough files for two memoized batches."""
    monkeypatch.setattr(fingerprints, "_MAX_BATCH_FILES", 100)
    monkeypatch.setattr(fingerprints, "_CTIME_RESOLUTION_SECONDS", -1)
    return [write_with_fixed_time(tmp_path / f"photos/{n}.jpg", b"%3d" % n) for n in range(200)]


@pytest.fixture
def read_sample(monkeypatch):
    """A spy on the function that reads file content."""
    spy = Mock(wraps=fingerprints.read_content_sample)
    monkeypatch.setattr(fingerprints, "read_content_sample", spy)
    return spy


@pytest.mark.parametrize(
    ("name", "size", "offset"),
    [
        ("small.tar", 1_000_000, 123_456),
        ("large.tar", 5_000_000, 0),
        ("large.tar", 5_000_000, 4_980_000),
        ("photo.bmp", 100_000, 50_000),
        ("photo.jpg", 100_000, 99_999),
    ],
)
def test_files_of_equal_name_size_and_time_differ_by_content(tmp_path, name, size, offset):
    content = bytearray(random.Random(0).randbytes(size))
    first_path = write_with_fixed_time(tmp_path / "first" / name, content)
    content[offset] ^= 1
    second_path = write_with_fixed_time(tmp_path / "second" / name, content)
    assert compute_fingerprint([first_path]) != compute_fingerprint([second_path])


def test_a_terabyte_file_is_only_sampled(tmp_path, read_sample):
    path = write_with_fixed_time(tmp_path / "sparse.tar", b"")
    os.truncate(path, 1 << 40)
    compute_fingerprint([path])
    assert len(read_content_sample(*read_sample.call_args.args)) == 1 << 20


def test_directories_and_pipes_are_not_opened(tmp_path, read_sample):
    os.mkfifo(tmp_path / "pipe")
    assert len(set(iter_fingerprints([tmp_path, tmp_path / "pipe"]))) == 2
    read_sample.assert_not_called()


def test_moved_files_keep_their_fingerprint(photos, tmp_path):
    expected = compute_fingerprint(photos)
    moved = shutil.copytree(tmp_path / "photos", tmp_path / "moved")
    assert compute_fingerprint(moved / path.name for path in photos) == expected


def test_a_rerun_reads_no_file_until_one_is_overwritten(photos, read_sample):
    original = list(iter_fingerprints(photos))
    read_sample.reset_mock()
    assert list(iter_fingerprints(photos)) == original
    read_sample.assert_not_called()

    original_ctime = photos[150].stat().st_ctime_ns
    while photos[150].stat().st_ctime_ns == original_ctime:
        write_with_fixed_time(photos[150], b"new")
    changed = list(iter_fingerprints(photos))
    assert [index for index in range(200) if changed[index] != original[index]] == [150]
    assert read_sample.call_count == 100


def test_files_that_were_just_written_are_not_memoized(photos, cache_root, monkeypatch):
    monkeypatch.setattr(fingerprints, "_CTIME_RESOLUTION_SECONDS", 3600)
    compute_fingerprint(photos)
    assert not cache_root.exists()


@pytest.mark.parametrize("content", [b"", b"0123456789abcdef", b"\xff" * 1700])
def test_a_corrupt_memo_is_ignored(photos, cache_root, content):
    expected = compute_fingerprint(photos)
    min(cache_root.glob("fingerprints/*")).write_bytes(content)
    assert compute_fingerprint(photos) == expected


def test_an_unwritable_cache_is_ignored(photos, cache_root):
    cache_root.touch()
    fingerprint = compute_fingerprint(photos)
    cache_root.unlink()
    assert compute_fingerprint(photos) == fingerprint


def test_memos_can_be_pruned(photos, cache_root):
    compute_fingerprint(photos)
    assert [prune_entry(cache_root, entry) for entry in list_entries(cache_root)] == [True, True]
    assert not list(cache_root.glob("fingerprints/*"))
