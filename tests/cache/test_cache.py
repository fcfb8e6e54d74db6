import errno
import pickle
import signal
import subprocess
import sys

import pytest

from cc12m.cache import Cache
from cc12m.errors import UserError
from fixtures.nfs_client import NfsClient


def make_builder(text):
    return lambda directory: (directory / "file").write_text(text)


def start_python(root, code):
    prelude = "import os, sys, time; from pathlib import Path; from cc12m.cache import Cache\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, root])


def test_a_stage_is_built_again_only_when_its_version_or_inputs_change(tmp_path):
    def build_and_read(version, inputs, text):
        return (
            Cache(tmp_path).build_stage("s", version, inputs, make_builder(text)) / "file"
        ).read_text()

    assert (
        build_and_read(1, {"a": 1, "b": 2}, "first")
        == build_and_read(1, {"b": 2, "a": 1}, "again")
        == "first"
    )
    assert build_and_read(2, {"a": 1, "b": 2}, "version") == "version"
    assert build_and_read(1, {"a": 1, "b": 3}, "inputs") == "inputs"


def test_an_interrupted_stage_leaves_nothing(tmp_path):
    def interrupt_build(directory):
        make_builder("half")(directory)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).build_stage("s", 1, 0, interrupt_build)
    assert not list((tmp_path / "s").iterdir())


def test_runs_that_share_a_cache_build_each_stage_once(tmp_path):
    code = """
root = Path(sys.argv[1])
def build(directory):
    with (root / "log").open("a") as log:
        print(key, file=log)
    time.sleep(0.05)
    (directory / "file").write_text(str(key))
for key in range(8):
    assert (Cache(root).build_stage("s", 1, key, build) / "file").read_text() == str(key)
"""
    assert [run.wait() for run in [start_python(tmp_path, code) for _ in range(3)]] == [0, 0, 0]
    assert (tmp_path / "log").read_text().split() == list("01234567")


@pytest.mark.parametrize(
    ("method", "expected_files"), [("build_stage", []), ("build_resumable_stage", ["half", "half"])]
)
def test_a_killed_builder_releases_its_lock_and_its_temporary_files_are_removed(
    tmp_path, method, expected_files
):
    code = f"""
def build(*directories):
    for directory in directories:
        (directory / "half").touch()
        (directory / ".file.0123abcd.partial").touch()
    os.kill(os.getpid(), 9)
Cache(Path(sys.argv[1])).{method}("s", 1, 0, build)
"""
    assert start_python(tmp_path, code).wait() == -signal.SIGKILL
    actual_files = []

    def build(*directories):
        actual_files.extend(file.name for directory in directories for file in directory.iterdir())

    directory = getattr(Cache(tmp_path), method)("s", 1, 0, build)
    assert actual_files == expected_files
    assert list((tmp_path / "s").iterdir()) == [directory]
    assert not list((tmp_path / ".ledger/runs").iterdir())


def test_a_full_disk_gives_one_message_and_keeps_unfinished_work(tmp_path):
    def fail_with_full_disk(staging, scratch):
        make_builder("so far")(scratch)
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match=r"is full\. Free some disk space .*finished work is kept"):
        Cache(tmp_path).build_resumable_stage("s", 1, 0, fail_with_full_disk)
    directory = Cache(tmp_path).build_resumable_stage(
        "s", 1, 0, lambda staging, scratch: (scratch / "file").rename(staging / "file")
    )
    assert (directory / "file").read_text() == "so far"


def test_a_cache_in_use_can_be_sent_to_a_worker(tmp_path):
    cache = Cache(tmp_path)
    directory = cache.build_stage("s", 1, 0, make_builder("text"))
    assert pickle.loads(pickle.dumps(cache)).build_stage("s", 1, 0, None) == directory


def test_the_default_directory_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("CC12M_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Cache().root == tmp_path / "cc12m"


@pytest.mark.parametrize("is_first_stage", [True, False])
def test_a_stage_that_another_nfs_client_built_is_not_built_again(tmp_path, is_first_stage):
    cache = Cache(tmp_path / "cache")
    if not is_first_stage:
        cache.build_stage("text", 1, "other", lambda directory: None)
    client = NfsClient(tmp_path)
    with client.mount():
        directory = cache.get_stage_directory("text", 1, "inputs")
        assert not directory.exists()
        with client.run_on_other_node():
            Cache(cache.root).build_stage("text", 1, "inputs", lambda path: (path / "a").touch())
        assert not directory.exists()
        cache.build_stage("text", 1, "inputs", lambda _: pytest.fail("the stage was built again"))
        assert (directory / "a").exists()
