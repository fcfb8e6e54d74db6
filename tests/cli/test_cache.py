"""`cc12m cache`. A stage is in use while the `Cache` object that built it is alive."""

import os
import time

import pytest
from typer.testing import CliRunner

from cc12m.cache import Cache
from cc12m.cache.entries import list_entries, prune_entry
from cc12m.cli import app
from cc12m.errors import UserError

KEY = "0123456789abcdef"


@pytest.fixture
def run_cache_command(tmp_path):
    """A function that runs `cc12m cache` on `tmp_path`, and returns stdout on one line."""

    def run_command(*arguments):
        command = ["cache", "--cache", str(tmp_path), *arguments]
        return " ".join(CliRunner().invoke(app, command, catch_exceptions=False).stdout.split())

    return run_command


def build_one_megabyte_stage(cache, name, inputs=0, label=""):
    def build(directory):
        (directory / "file").write_bytes(bytes(10**6))

    return cache.build_stage(name, 1, inputs, build, label)


def build_interrupted_stage(cache, name):
    def build(staging_directory, scratch_directory):
        (scratch_directory / "checkpoint").touch()
        raise SystemExit

    with pytest.raises(SystemExit):
        cache.build_resumable_stage(name, 1, "interrupted", build)


def set_age(root, days):
    timestamp = time.time() - days * 86400
    for path in root.rglob("*"):
        os.utime(path, (timestamp, timestamp), follow_symlinks=False)


def test_listings_show_sizes_states_and_labels(run_cache_command, tmp_path):
    assert run_cache_command().startswith("0 in")
    active_cache = Cache(tmp_path)
    directory = build_one_megabyte_stage(active_cache, "models", label="Training on [bold]mine")
    build_one_megabyte_stage(Cache(tmp_path), "models", inputs=1)
    build_interrupted_stage(Cache(tmp_path), "features")
    assert "models 2.0 MB 2 0 1" in run_cache_command()
    listing = run_cache_command("models")
    assert f"models/{directory.name} 1.0 MB 0.0 finished, in use Training on [bold]mine" in listing
    assert "features" not in listing
    assert "features/" in run_cache_command("--unfinished")


def test_age_is_measured_from_the_last_use(run_cache_command, tmp_path):
    unused = build_one_megabyte_stage(Cache(tmp_path), "models", inputs=0)
    reused = build_one_megabyte_stage(Cache(tmp_path), "models", inputs=1)
    set_age(tmp_path, days=40)
    build_one_megabyte_stage(Cache(tmp_path), "models", inputs=1)
    assert "Removed 1" in run_cache_command("--prune", "--older-than", "30")
    assert not unused.exists()
    assert reused.exists()


def test_pruning_unfinished_stages_keeps_finished_ones(run_cache_command, tmp_path):
    finished = build_one_megabyte_stage(Cache(tmp_path), "models")
    build_interrupted_stage(Cache(tmp_path), "models")
    run_cache_command("--prune", "--unfinished")
    assert list((tmp_path / "models").iterdir()) == [finished]


def test_a_stage_that_is_being_built_or_used_is_not_pruned(run_cache_command, tmp_path):
    active_cache = Cache(tmp_path)
    build_one_megabyte_stage(active_cache, "features")

    def prune_while_building(directory):
        output = run_cache_command("--prune", "all")
        assert "Removed 0" in output
        assert "Kept because they are in use: 2" in output

    active_cache.build_stage("models", 1, 0, prune_while_building)
    del active_cache
    assert "Removed 2" in run_cache_command("--prune", "all")


def test_a_stage_that_is_locked_after_the_listing_is_not_pruned(tmp_path):
    directory = build_one_megabyte_stage(Cache(tmp_path), "models")
    (entry,) = list_entries(tmp_path)
    active_cache = Cache(tmp_path)
    build_one_megabyte_stage(active_cache, "models")
    assert not prune_entry(active_cache.root, entry)
    assert (directory / "file").exists()


def test_pruning_deletes_only_files_that_cc12m_wrote(run_cache_command, tmp_path):
    user_files = [
        "notes.txt",
        "models/bert/config.json",
        f"models/{KEY}.jpg",
        f"photos/{KEY}/a.jpg",
        "features/2027010412000000/mine.npy",
        f"features/{KEY}/store.json",
        f"embeddings/{KEY}/mine.npy",
    ]
    unlabelled_cache_files = [
        f"features/.{KEY}.0123abcd.partial/features.f16",
        f"search/{KEY}.safetensors",
        f"meteor/english-1-{KEY}.index",
    ]
    for name in user_files + unlabelled_cache_files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "models" / KEY).symlink_to(tmp_path / "photos" / KEY)
    build_one_megabyte_stage(Cache(tmp_path), "features")
    Cache(tmp_path).build_stage(
        "flickr8k", 1, 0, lambda directory: (directory / "link").symlink_to(tmp_path / "photos")
    )
    # The recent `.partial` directory is kept, because another process may still be writing it.
    assert "Removed 4" in run_cache_command("--prune", "all")
    set_age(tmp_path, days=2)
    assert "Removed 1" in run_cache_command("--prune", "all")
    remaining_files = {
        str(path.relative_to(tmp_path))
        for path in tmp_path.rglob("*")
        if path.is_file() and ".ledger" not in path.parts
    }
    assert remaining_files == set(user_files)
    assert (tmp_path / "models" / KEY).is_symlink()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "--prune needs a selection"), (["models", "../x"], "no stage '../x'")],
)
def test_a_missing_or_invalid_selection_prunes_nothing(
    run_cache_command, tmp_path, arguments, message
):
    directory = build_one_megabyte_stage(Cache(tmp_path), "models")
    with pytest.raises(UserError, match=message):
        run_cache_command("--prune", *arguments)
    assert directory.exists()
