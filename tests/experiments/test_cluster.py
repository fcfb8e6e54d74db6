"""Runs on several ranks, under SIGKILL and on a full disk must match an uninterrupted run."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cc12m.cache import Cache
from cc12m.errors import UserError
from cc12m.experiments.run import reproduce_each
from cc12m.experiments.tables import TABLES
from cc12m.models.ranks import SINGLE_PROCESS
from cc12m.training.execution import Execution
from fixtures import tiny_vision
from fixtures.kill_injection import kill_repeatedly, measure_stages
from fixtures.processes import run_on_ranks
from fixtures.sample_files import make_shard_members, write_tar

KILL_COUNT = int(os.environ.get("CC12M_TEST_KILLS", "6"))
KILL_SEED_COUNT = int(os.environ.get("CC12M_TEST_KILL_SEEDS", "1"))


@pytest.fixture
def create_job(scale, full_data_directory, tmp_path):
    """A factory of jobs for child processes. A job writes to `root/cache` and `root/out`."""
    write_tar(full_data_directory / "cc12m/00001.tar", make_shard_members(range(100, 120)))
    architecture = replace(scale.architecture, dropout=0.1)
    schedule_overrides = {"steps": max(6, KILL_COUNT), "images": 6, "select_every": 2}
    matching_overrides = {
        "architecture": architecture,
        "pretrain": scale.matching.pretrain.model_copy(update=schedule_overrides),
    }
    tagger = tiny_vision.save_tagger(tmp_path / "tagger")
    scale = scale.model_copy(
        update={
            "architecture": architecture,
            "image_input": replace(scale.image_input, tagger=tagger),
            "pretrain": scale.pretrain.model_copy(update=schedule_overrides),
            "matching": scale.matching.model_copy(update=matching_overrides),
        }
    )

    def create_job(root, tables=("nocaps", "flickr30k")):
        def run_tables(ranks=SINGLE_PROCESS):
            from cc12m.evaluation import matching, trained_model
            from cc12m.experiments.pipeline import model_stages

            # With a batch size of 4, even these tiny datasets need several inference batches.
            trained_model._BATCH_SIZES["cpu"] = 4
            matching.TEXT_BATCH_SIZE = model_stages.TEXT_BATCH_SIZE = 4
            records = reproduce_each(
                [TABLES[name] for name in tables],
                scale,
                data=full_data_directory,
                out=root / "out",
                cache=Cache(root / "cache"),
                ranks=ranks,
                execution=Execution(checkpoint_every=0),
            )
            return list(records)

        return run_tables

    return create_job


def read_files(directory, pattern="**/*"):
    paths = (path for path in directory.glob(pattern) if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def list_cache_paths(root):
    return {path.relative_to(root) for path in root.glob("cache/[!.]*/**/*")}


def assert_same_results(actual_root, expected_root):
    expected_files = read_files(expected_root / "out")
    assert any("predictions" in name for name in expected_files)
    assert read_files(actual_root / "out") == expected_files
    assert list_cache_paths(actual_root) == list_cache_paths(expected_root)


def test_inference_and_scores_on_two_ranks_equal_those_on_one_rank(create_job, tmp_path):
    two_ranks, one_rank = tmp_path / "two_ranks", tmp_path / "one_rank"
    rank_0_records, rank_1_records = run_on_ranks(2, create_job(two_ranks))
    assert rank_0_records == rank_1_records
    assert "ranks: 2" in rank_0_records[0].rows[0].runs[0].stages[0].device

    inference_outputs = shutil.ignore_patterns("predictions", "embeddings")
    shutil.copytree(two_ranks / "cache", one_rank / "cache", ignore=inference_outputs)
    built_names = {stage_id.partition("/")[0] for stage_id in measure_stages(create_job(one_rank))}
    assert built_names == {"predictions", "embeddings", "record"}
    assert_same_results(two_ranks, one_rank)
    expected_embeddings = read_files(one_rank, "cache/embeddings/*/*")
    assert expected_embeddings
    assert read_files(two_ranks, "cache/embeddings/*/*") == expected_embeddings


def test_ranks_with_separate_caches_are_rejected(create_job, tmp_path):
    jobs = [create_job(tmp_path / str(rank), ["nocaps"]) for rank in range(2)]
    for error in run_on_ranks(2, lambda ranks: jobs[ranks.rank](ranks)):
        assert "a --cache on a shared file system" in str(error)


@pytest.mark.parametrize("seed", range(KILL_SEED_COUNT))
def test_run_killed_at_random_times_matches_an_uninterrupted_run(create_job, tmp_path, seed):
    killed, uninterrupted = tmp_path / "killed", tmp_path / "uninterrupted"
    stage_durations = measure_stages(create_job(uninterrupted))
    kill_counts = kill_repeatedly(create_job(killed), stage_durations, KILL_COUNT, seed)
    print(f"\nSIGKILL count by stage: {dict(kill_counts)}")
    assert {"features", "models", "dual-encoders", "predictions"} <= set(kill_counts)
    measure_stages(create_job(killed))
    assert_same_results(killed, uninterrupted)


@pytest.fixture
def small_disk():
    """The root of a small, empty file system."""
    directory = os.environ.get("CC12M_TEST_SMALL_DISK")
    if not directory:
        pytest.skip("set CC12M_TEST_SMALL_DISK to an empty 64 MB file system that may be filled")
    return Path(directory)


def test_finished_stages_survive_when_the_disk_fills_repeatedly(create_job, tmp_path, small_disk):
    measure_stages(create_job(tmp_path / "reference", ["nocaps"]))
    filler_path = small_disk / "filler"
    filler_path.write_bytes(bytes(shutil.disk_usage(small_disk).free))
    finished_stages, failure_count, bytes_to_free = set(), 0, 20_000
    while True:
        (result,) = run_on_ranks(1, create_job(small_disk, ["nocaps"]))
        if not isinstance(result, Exception):
            break
        assert isinstance(result, UserError)
        print(f"\n{result}")
        assert any(text in str(result) for text in ("is full", "is free", "No space left"))
        # Per-shard results are excluded, because they are deleted once they have been merged.
        current_stages = {
            path for path in small_disk.glob("cache/[!.]*/[!.]*") if path.parent.name != "shards"
        }
        assert finished_stages <= current_stages
        finished_stages = current_stages
        os.truncate(filler_path, filler_path.stat().st_size - bytes_to_free)
        failure_count += 1
        bytes_to_free *= 2
    assert failure_count > 5
    assert_same_results(small_disk, tmp_path / "reference")
