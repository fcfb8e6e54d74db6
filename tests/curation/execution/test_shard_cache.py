"""Finished shards are identified by content, and are found on a network file system."""

import os
from unittest.mock import Mock

import pytest

from cc12m.curation import pipeline
from cc12m.curation.execution.shard_processor import ShardProcessor
from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from fixtures.alt_text import read_kept
from fixtures.nfs_client import NfsClient


def write_input(path, animal):
    path.write_text(f"caption\nA {animal} on a beach\n")
    os.utime(path, ns=(0, 0))
    return path


def run_curation(input_path, output_directory):
    curate(input_path, output_directory, Preset.load("cc12m").without(["person_names"]))
    return [row["caption"] for row in read_kept(output_directory)]


def test_a_resumed_run_reprocesses_a_replaced_file_of_equal_size_and_time(tmp_path, monkeypatch):
    input_path = write_input(tmp_path / "in.csv", "dog")
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "_merge_shards", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            run_curation(input_path, tmp_path / "out")
    write_input(input_path, "cat")
    assert run_curation(input_path, tmp_path / "out") == ["A cat on a beach"]


def test_a_shard_that_another_nfs_client_wrote_is_read(tmp_path, monkeypatch):
    client = NfsClient(tmp_path)
    process_shard = ShardProcessor.__call__

    def process_on_other_node(processor, shard):
        assert not (processor._cache_directory / "shards").exists()
        with client.run_on_other_node():
            directory = process_shard(processor, shard)
        assert not directory.exists()
        return directory

    monkeypatch.setattr(ShardProcessor, "__call__", process_on_other_node)
    input_path = write_input(tmp_path / "in.csv", "dog")
    with client.mount():
        captions = run_curation(input_path, tmp_path / "out")
    assert captions == ["A dog on a beach"]
