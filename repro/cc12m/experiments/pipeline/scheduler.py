"""Runs the stages of table plans, sequentially or in parallel CPU processes."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import torch

from cc12m.experiments.pipeline.distributed_stage import DistributedStage
from cc12m.experiments.pipeline.model_stages import TrainingStage
from cc12m.experiments.pipeline.plan import TablePlan
from cc12m.models.runtime import Runtime
from cc12m.models.threads import use_torch_threads
from cc12m.progress import print_notice
from cc12m.results import provenance
from cc12m.workers import Workers, count_usable_cores, run_dependent_jobs

_MAX_DEFAULT_PROCESSES = 8
_BYTES_PER_PROCESS = 2 * 2**30  # A process uses about 1 GB, and the rest is a safety margin.
_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
# By default glibc calls mmap for every allocation over 32 MB, and a training step on long texts
# then spends half its time in page faults. These thresholds make it reuse freed memory.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def run_sequential(plans: Sequence[TablePlan]) -> Generator[TablePlan, None, None]:
    """Run one stage at a time on all ranks, and yield each plan when its stages have finished."""
    for plan in plans:
        for stage in plan.stages:
            stage.run()
        yield plan


def run_parallel(plans: Sequence[TablePlan], workers: Workers) -> Generator[TablePlan, None, None]:
    """Run stages in parallel CPU processes, for small models that gain little from more threads.

    Each process uses one thread unless OMP_NUM_THREADS is set. The thread count affects
    floating-point rounding, so it must not depend on the process count.

    Args:
        plans: The plans to run, on a single rank.
        workers: Sets the maximum number of local processes.

    Yields:
        Each plan, in order, as soon as its stages have finished.
    """
    thread_count = torch.get_num_threads() if os.environ.get("OMP_NUM_THREADS") else 1
    stages = [stage for plan in plans for stage in plan.stages]
    # A worker releases a stage's lock when the job ends, so this process reserves every stage to
    # protect it from cache pruning.
    for stage in stages:
        stage.cache.reserve_stage(stage.directory)
    dependencies = {stage: stage.dependency for stage in stages if not stage.directory.is_dir()}
    process_count = min(_choose_process_count(workers, thread_count), len(dependencies))
    # With a single process, nothing is submitted to workers and the loop below runs every stage.
    pending_stages: set[DistributedStage] = set()
    if process_count > 1:
        pending_stages.update(dependencies)
        print_notice(
            f"Training and predicting: {len(dependencies)} stages, up to {process_count} at a time"
        )
    run_stage = partial(_run_on_cpu, thread_count=thread_count)
    finished_stages = run_dependent_jobs(
        run_stage, dependencies, process_count, **_MALLOC_ENVIRONMENT
    )
    with closing(finished_stages):
        for plan in plans:
            while not pending_stages.isdisjoint(plan.stages):
                stage = next(finished_stages)
                pending_stages.remove(stage)
                if isinstance(stage, TrainingStage):
                    remaining_count = sum(isinstance(s, TrainingStage) for s in pending_stages)
                    print_notice(f"Models left to train: {remaining_count}")
            for stage in plan.stages:
                run_stage(stage)  # A cache hit if a worker has built the stage.
            yield plan


def _choose_process_count(workers: Workers, thread_count: int) -> int:
    # With Ray, `workers.processes` counts cluster workers, but training still runs locally.
    if workers.processes and not workers.ray:
        return workers.processes
    core_limit = count_usable_cores() // thread_count
    memory_limit = _get_memory_limit() // _BYTES_PER_PROCESS
    return max(1, min(_MAX_DEFAULT_PROCESSES, core_limit, memory_limit))


def _get_memory_limit() -> int:
    """Return the physical memory in bytes, or the container's cgroup limit if that is lower."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Without a limit, the file is absent or contains "max".
        return min(physical_bytes, int(_CGROUP_MEMORY_LIMIT_PATH.read_text()))
    return physical_bytes


def _run_on_cpu(stage: DistributedStage, thread_count: int) -> None:
    # In a new worker process, these calls configure oneDNN and cache the current git commit.
    Runtime.detect("cpu")
    provenance.get_software_versions()
    with use_torch_threads(thread_count):
        stage.run()
