"""Running stages in parallel CPU processes, at a tiny demo scale."""

import pytest
import torch

from cc12m.cache import Cache
from cc12m.cache.entries import list_entries, prune_entry
from cc12m.data.proxies.demo import DemoSizes
from cc12m.experiments.pipeline import model_stages, scheduler
from cc12m.experiments.run import reproduce_each
from cc12m.experiments.tables import TABLES
from cc12m.features import deduplication
from cc12m.models.runtime import Runtime
from cc12m.models.threads import use_torch_threads
from cc12m.workers import Workers, processes, run_dependent_jobs

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


def test_two_workers_write_the_same_files_as_one_and_a_rerun_starts_no_worker(
    scale, cache_directory, tmp_path, monkeypatch
):
    sizes = DemoSizes(coco=12, cc3m=12, cc12m=20, per_domain=3)
    scale = scale.model_copy(update={"name": "demo", "demo_sizes": sizes})
    cpu_runtime = Runtime.detect("cpu")
    monkeypatch.setattr(Runtime, "detect", lambda *_: cpu_runtime)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    # A random backbone makes all scenes look like duplicates. No cosine similarity reaches 2.
    monkeypatch.setattr(deduplication, "SIMILARITY_THRESHOLD", 2)

    def run_and_read_output(output_name, workers):
        directory = tmp_path / output_name
        table_factories = [TABLES["cc3m"], TABLES["flickr30k"]]
        with use_torch_threads(2):
            records = reproduce_each(
                table_factories, scale, out=directory, cache=Cache(cache_directory), workers=workers
            )
            assert len(list(records)) == 2
            assert torch.get_num_threads() == 2
        paths = [path for path in directory.rglob("*") if path.is_file()]
        return {path.relative_to(directory): path.read_bytes() for path in paths}

    def run_jobs_and_try_to_prune(*arguments, **options):
        for stage in run_dependent_jobs(*arguments, **options):
            models = [entry for entry in list_entries(cache_directory) if entry.name == "models"]
            assert not any(prune_entry(cache_directory, entry) for entry in models)
            yield stage

    expected = run_and_read_output("one_worker", Workers(1))
    for stage_name in ("models", "predictions", "dual-encoders", "embeddings"):
        (cache_directory / stage_name).rename(tmp_path / stage_name)
    with monkeypatch.context() as patch:
        patch.delattr(model_stages, "train")  # Now only the worker processes can train.
        patch.setattr(scheduler, "run_dependent_jobs", run_jobs_and_try_to_prune)
        assert run_and_read_output("two_workers", Workers(2)) == expected
    monkeypatch.delattr(processes.ProcessPool, "_create_executor")
    assert run_and_read_output("rerun", Workers(2)) == expected


def test_memory_limit_is_the_lower_of_physical_memory_and_the_cgroup_limit(tmp_path, monkeypatch):
    limit_path = tmp_path / "memory.max"
    monkeypatch.setattr(scheduler, "_CGROUP_MEMORY_LIMIT_PATH", limit_path)
    physical_bytes = scheduler._get_memory_limit()
    for limit, expected in [
        ("max", physical_bytes),
        (4096, 4096),
        (2 * physical_bytes, physical_bytes),
    ]:
        limit_path.write_text(f"{limit}\n")
        assert scheduler._get_memory_limit() == expected
