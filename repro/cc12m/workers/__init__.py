"""Maps a function over shards, in this process, in local processes or on a Ray cluster."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from cc12m.errors import UserError
from cc12m.workers.cluster import RayPool, connect_to_ray
from cc12m.workers.pool import WorkerPool, run_with_retries
from cc12m.workers.processes import ProcessPool, count_usable_cores

__all__ = ["Workers", "count_usable_cores", "run_dependent_jobs"]

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """Where sharded work runs.

    Attributes:
        processes: The maximum number of concurrent workers. The default depends on the number of
            cores or GPUs.
        ray: A Ray cluster's `HOST:PORT`, or `auto`. Every node must mount the same paths.

    Raises:
        UserError: `processes` is less than 1.
    """

    processes: int | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        if self.processes is not None and self.processes < 1:
            raise UserError(f"There must be at least one worker, not {self.processes}.")

    def check_connection(self) -> None:
        """Connect to the Ray cluster, if any, so that a wrong address fails before any work."""
        if self.ray is not None:
            connect_to_ray(self.ray)

    def map(
        self,
        function: Callable[[Job], Result],
        shards: Iterable[Job],
        *,
        cores_per_worker: int = 1,
        gpu_count: int = 0,
        prefer_in_process: bool = False,
    ) -> Generator[Result, None, None]:
        """Yield `function(shard)` for each shard, in order. Closing the generator stops the work.

        Args:
            function: Pickled once per worker, so it can keep a model loaded between shards. It
                should write atomically, because a shard is retried if its worker dies. Its
                exceptions are re-raised here, in shard order.
            shards: Consumed lazily.
            cores_per_worker: The number of CPU cores to allocate to each worker.
            gpu_count: The number of GPUs on this machine. If positive, each worker gets one GPU.
            prefer_in_process: Run in this process unless `processes` or `ray` is set.

        Raises:
            UserError: A shard killed its worker on every attempt, or Ray is unavailable.
        """
        pool: WorkerPool
        if self.ray is not None:
            ray = connect_to_ray(self.ray)
            pool = RayPool(ray, function, cores_per_worker, gpu_count > 0, self.processes)
        else:
            if prefer_in_process:
                default_count = 1
            else:
                default_count = gpu_count or max(1, count_usable_cores() // cores_per_worker)
            remaining_shards = iter(shards)
            first_shards = list(itertools.islice(remaining_shards, self.processes or default_count))
            shards = itertools.chain(first_shards, remaining_shards)
            if len(first_shards) <= 1:
                yield from map(function, shards)
                return
            pool = ProcessPool(function, len(first_shards), gpu_count)
        worker_count = min(self.processes or pool.size, pool.size)
        with ThreadPoolExecutor(worker_count) as threads, closing(pool):
            pending: deque[Future[Result]] = deque()
            try:
                for shard in shards:
                    pending.append(threads.submit(run_with_retries, pool, shard))
                    if len(pending) > 2 * worker_count:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)


def run_dependent_jobs(
    function: Callable[[Job], object],
    dependencies: Mapping[Job, Job | None],
    process_count: int,
    **environment: str,
) -> Generator[Job, None, None]:
    """Run `function(job)` in local processes, and yield each job when it completes.

    As in `Workers.map`, a job is retried if its worker dies, and closing the generator stops
    the workers.

    Args:
        function: Pickled once per worker.
        dependencies: Maps each job, in priority order, to the job that must complete first. A
            dependency that is not itself a key counts as complete.
        process_count: The number of worker processes.
        **environment: Environment variables for the workers.
    """
    waiting = list(dependencies)
    running: dict[Future[object], Job] = {}
    pool = ProcessPool(function, process_count, 0, **environment)
    with ThreadPoolExecutor(process_count) as threads, closing(pool):

        def submit_ready_jobs() -> None:
            unfinished = {*waiting, *running.values()}
            ready = [job for job in waiting if dependencies[job] not in unfinished]
            for job in ready[: process_count - len(running)]:
                waiting.remove(job)
                running[threads.submit(run_with_retries, pool, job)] = job

        submit_ready_jobs()
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            future.result()
            completed_job = running.pop(future)
            submit_ready_jobs()
            yield completed_job
