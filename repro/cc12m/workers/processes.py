"""A pool of local worker processes."""

import os
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any

from cc12m.progress import disable_progress_bars
from cc12m.workers.pool import WorkerDiedError


def count_usable_cores() -> int:
    """Return the number of cores that this process's container or scheduler allows."""
    import loky

    return int(loky.cpu_count())


class ProcessPool:
    """A `WorkerPool` with one executor per process, so that a crash fails only its own shard.

    Args:
        function: The function that each worker applies to its shards.
        size: The number of processes.
        gpu_count: If positive, the processes are assigned to this many GPUs round-robin.
        **environment: Environment variables for the processes.
    """

    def __init__(
        self, function: Callable[[Any], Any], size: int, gpu_count: int, **environment: str
    ) -> None:
        self.size = size
        self.closed = False
        self._function = function
        self._gpu_count = gpu_count
        self._environment = environment
        self._lock = threading.Lock()
        self._executors = [self._create_executor(index) for index in range(size)]
        # A process starts with its first shard. LIFO order reuses those that have started.
        self._idle_indices: queue.LifoQueue[int] = queue.LifoQueue()
        for index in reversed(range(size)):
            self._idle_indices.put(index)

    def _create_executor(self, index: int) -> Any:
        import loky  # Unlike multiprocessing, it does not re-import the caller's script.

        # loky restarts a process that has grown by 300 MB, as training does, and warns of a leak.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", module="loky")
        thread_count = max(1, count_usable_cores() // self.size)
        environment = {
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(thread_count)),
            **self._environment,
        }
        if self._gpu_count:
            gpu_index = index % self._gpu_count
            visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = (
                visible_gpus.split(",")[gpu_index] if visible_gpus else str(gpu_index)
            )
        return loky.ProcessPoolExecutor(
            1,
            initializer=_initialize_worker,
            initargs=(self._function, os.getpid()),
            env=environment,
        )

    def run(self, shard: object) -> Any:
        """Run `shard` in an idle process. If it dies, replace it and raise `WorkerDiedError`."""
        index = self._idle_indices.get()
        try:
            with self._lock:
                future = self._executors[index].submit(_run_in_worker, shard)
            return future.result()
        except BrokenExecutor as error:
            with self._lock:
                if not self.closed:
                    self._executors[index] = self._create_executor(index)
            raise WorkerDiedError from error
        finally:
            self._idle_indices.put(index)

    def close(self) -> None:
        """Kill all processes."""
        with self._lock:
            self.closed = True
        for executor in self._executors:
            executor.shutdown(kill_workers=True)


# The code below runs in the worker processes.

_worker_function: Callable[[Any], Any]


def _run_in_worker(shard: object) -> Any:
    return _worker_function(shard)


def _initialize_worker(function: Callable[[Any], Any], parent_pid: int) -> None:
    def exit_when_parent_dies() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.1)
        os._exit(1)

    global _worker_function
    _worker_function = function
    disable_progress_bars()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent kills the workers.
    threading.Thread(target=exit_when_parent_dies, daemon=True).start()
