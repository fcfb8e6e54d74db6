"""The output does not depend on the sharding, the workers, or interruptions."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cc12m.curation import pipeline
from cc12m.curation.execution import sharding
from cc12m.curation.execution.output_writer import CuratedCorpusWriter
from cc12m.curation.execution.shard_processor import CurationCounts, ShardProcessor
from cc12m.curation.execution.staging import stage_output
from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from cc12m.data.corpus import open_corpus
from cc12m.errors import DataError, UserError
from cc12m.workers import Workers
from fixtures.alt_text import read_kept, read_outcomes
from fixtures.sample_files import make_jpeg, write_tar

SKIPPED_RULES = ["unsafe_image", "agreement", "hypernyms", "image_size"]
CONFIG = "[concept_count]\nover = 3\nmin_pairs = 1"
CAPTIONS = ["A dog on a beach", "dogs", "A cat on a beach - Stock Photo", "A {} on a beach"]
ANIMAL_PER_SHARD = ["fox", "dog", "hen", "yak"]


@pytest.fixture
def preset(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    return Preset.load("cc3m", tmp_path / "config.toml").without(SKIPPED_RULES)


@pytest.fixture
def input_directory(tmp_path):
    """Four tar files of four pairs each. The image of row `n` is `make_jpeg(n)`."""
    for shard_index, animal in enumerate(ANIMAL_PER_SHARD):
        members = {}
        for index, caption in enumerate(CAPTIONS):
            members[f"{index}.jpg"] = make_jpeg(4 * shard_index + index)
            members[f"{index}.txt"] = caption.format(animal)
        write_tar(tmp_path / f"in/{shard_index}.tar", members)
    return tmp_path / "in"


@pytest.fixture
def expected_files(input_directory, preset, tmp_path):
    """The output of an uninterrupted single-process run, which is in `tmp_path / "expected"`."""
    curate(input_directory, tmp_path / "expected", preset, workers=Workers(1))
    return read_files(tmp_path / "expected")


@pytest.fixture
def processed_shards(monkeypatch):
    """Records the index of each shard that this process processes from now on."""
    indices, process_shard = [], ShardProcessor._process_shard

    def record_and_process(processor, shard, directory):
        indices.append(shard.index)
        process_shard(processor, shard, directory)

    monkeypatch.setattr(ShardProcessor, "_process_shard", record_and_process)
    return indices


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def test_row_indices_continue_across_shards(expected_files, tmp_path):
    outcomes = read_outcomes(tmp_path / "expected")
    rare_rows = [row for row, outcome in outcomes if outcome == ("rejected", "concept_count")]
    assert rare_rows == [3, 11, 15]
    kept_rows = [pair["row"] for pair in read_kept(tmp_path / "expected")]
    assert kept_rows == [0, 2, 4, 6, 7, 8, 10, 12, 14]


def test_output_tars_exclude_pairs_rejected_by_a_deferred_rule(expected_files, tmp_path):
    samples = [
        (sample.id.partition("/")[2], sample.captions, sample.image)
        for sample in open_corpus(tmp_path / "expected")
    ]
    assert samples == [
        (pair["sample"], (pair["caption"],), make_jpeg(pair["row"]))
        for pair in read_kept(tmp_path / "expected")
    ]
    hidden_names = {name for name in expected_files if name.startswith(".")}
    assert hidden_names <= {".cc12m/curate.json", ".cc12m/curate.lock"}


@pytest.mark.parametrize("backend", ["processes", "ray"])
def test_output_is_unchanged_when_a_worker_is_killed(
    backend, expected_files, input_directory, preset, tmp_path, monkeypatch, request
):
    kill_marker = tmp_path / "killed"

    class CrashOnceProcessor(ShardProcessor):
        def _write_samples(self, batch, add_sample):
            super()._write_samples(batch, add_sample)
            (tmp_path / f"pid {os.getpid()}").touch()
            keys = batch.get_column("sample").to_pylist()
            if "00001_000000" in keys and not kill_marker.exists():
                kill_marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(pipeline, "ShardProcessor", CrashOnceProcessor)
    workers = Workers(2, request.getfixturevalue("ray_address") if backend == "ray" else None)
    curate(input_directory, tmp_path / "out", preset, workers=workers)
    assert kill_marker.exists()
    assert not (tmp_path / f"pid {os.getpid()}").exists()
    assert read_files(tmp_path / "out") == expected_files


def test_killed_run_resumes_from_its_finished_shards(
    expected_files, input_directory, preset, tmp_path, processed_shards
):
    script = """
import os, signal
from cc12m.cli import main
from cc12m.curation.execution.shard_processor import ShardProcessor
process_shard = ShardProcessor._process_shard
def crash_in_shard_2(processor, shard, directory):
    process_shard(processor, shard, directory)
    if shard.index == 2:
        os.kill(os.getpid(), signal.SIGKILL)
ShardProcessor._process_shard = crash_in_shard_2
main()
"""
    command = [sys.executable, "-c", script, "curate", input_directory, "--out", tmp_path / "out"]
    command += ["--workers=1", "--preset=cc3m", "--config", tmp_path / "config.toml"]
    command += ["--skip", ",".join(SKIPPED_RULES)]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    curate(input_directory, tmp_path / "out", preset, workers=Workers(1))
    assert processed_shards == [2, 3]
    assert read_files(tmp_path / "out") == expected_files


def test_interrupted_commit_is_completed_without_processing_any_shard_again(
    expected_files, input_directory, preset, tmp_path, monkeypatch, processed_shards
):
    def move_until_third_tar(source, target):
        if target.name == "00002.tar":
            raise KeyboardInterrupt
        source.replace(target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", move_until_third_tar)
        with pytest.raises(KeyboardInterrupt):
            curate(input_directory, tmp_path / "out", preset, workers=Workers(1))
    processed_shards.clear()
    curate(input_directory, tmp_path / "out", preset, workers=Workers(1))
    assert processed_shards == []
    assert read_files(tmp_path / "out") == expected_files
    with pytest.raises(DataError, match="contains a finished run"):
        curate(input_directory, tmp_path / "out", preset)


def run_until_disk_full_in_merge(input_directory, output_directory, preset):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CuratedCorpusWriter, "add_shard", raise_disk_full)
        with pytest.raises(DataError, match=r"full.*shards are kept"):
            curate(input_directory, output_directory, preset, workers=Workers(1))


@pytest.mark.parametrize(
    ("change", "expected_shards", "expected_pairs"),
    [("nothing", [], 16), ("shard", [1], 13), ("rule", [0, 1, 2, 3], 16)],
)
def test_rerun_after_a_full_disk_processes_only_invalidated_shards(
    change, expected_shards, expected_pairs, input_directory, preset, tmp_path, processed_shards
):
    run_until_disk_full_in_merge(input_directory, tmp_path / "out", preset)
    processed_shards.clear()
    if change == "shard":
        write_tar(input_directory / "1.tar", {"0.jpg": make_jpeg(0), "0.txt": CAPTIONS[0]})
    elif change == "rule":
        preset = preset.without(["crop"])
    funnel = curate(input_directory, tmp_path / "out", preset, workers=Workers(1))
    assert processed_shards == expected_shards
    assert funnel.pairs == len(read_outcomes(tmp_path / "out")) == expected_pairs


def test_corrupt_shard_does_not_invalidate_finished_shards(
    expected_files, input_directory, preset, tmp_path, processed_shards
):
    members = {}
    for index in range(20):
        members |= {f"{index:02d}.jpg": make_jpeg(0), f"{index:02d}.txt": "x"}
    path = input_directory / "2.tar"
    valid_content = path.read_bytes()
    # Renaming the last image invalidates the checksum of its tar header.
    path.write_bytes(write_tar(path, members).read_bytes().replace(b"19.jpg", b"19.jpx"))
    with pytest.raises(DataError, match=r"2\.tar, byte .*Download this shard again"):
        curate(input_directory, tmp_path / "out", preset, workers=Workers(1))
    path.write_bytes(valid_content)
    curate(input_directory, tmp_path / "out", preset, workers=Workers(1))
    assert processed_shards == [0, 1, 2, 2, 3]
    assert read_files(tmp_path / "out") == expected_files


@pytest.mark.parametrize(
    ("column", "location", "limit_name"),
    [
        ("url", "http://example.com/0.jpg", "MAX_SHARD_ROWS"),
        ("image", "0.jpg", "MAX_SHARD_IMAGES"),
    ],
)
def test_splitting_a_table_into_shards_does_not_change_the_output(
    column, location, limit_name, preset, tmp_path, monkeypatch, processed_shards
):
    (tmp_path / "0.jpg").write_bytes(make_jpeg(0))
    rows = [f"{location}\t{CAPTIONS[index % 3]}\t{index}\n" for index in range(600)]
    table = tmp_path / "in.tsv"
    table.write_text("".join([f"{column}\tcaption\tscore\n", *rows]))
    whole_funnel = curate(table, tmp_path / "whole", preset, carry=["score"])
    monkeypatch.setattr(sharding, limit_name, 280)
    monkeypatch.setattr("cc12m.data.formats.text.text_file.BLOCK_BYTES", 4000)
    split_funnel = curate(table, tmp_path / "split", preset, carry=["score"], workers=Workers(1))
    assert processed_shards == [0, 0, 1, 2]
    assert split_funnel == whole_funnel
    assert read_outcomes(tmp_path / "split") == read_outcomes(tmp_path / "whole")
    assert [int(pair["score"]) - pair["row"] for pair in read_kept(tmp_path / "split")] == [0] * 400


def test_output_directory_is_locked_during_a_run(input_directory, preset, tmp_path):
    with stage_output(tmp_path / "out"), pytest.raises(DataError, match="locked by another"):
        curate(input_directory, tmp_path / "out", preset)


def test_shards_from_different_model_revisions_are_not_merged():
    total = CurationCounts(rules={})
    total.add(CurationCounts(rules={}, model_revisions={"my/model": "abc"}))
    total.add(CurationCounts(rules={}))  # No pair of this shard reached the model.
    assert total.model_revisions == {"my/model": "abc"}
    with pytest.raises(UserError, match="same revision of my/model"):
        total.add(CurationCounts(rules={}, model_revisions={"my/model": "def"}))
