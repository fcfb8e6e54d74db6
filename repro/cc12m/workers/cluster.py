"""A pool of workers on a Ray cluster."""

import logging
import os
import queue
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from cc12m.errors import DataError, UserError
from cc12m.files import refresh_lookups
from cc12m.workers.pool import WorkerDiedError

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.5


class RayPool:
    """A `WorkerPool` of Ray actors. Closing it ends their processes, which frees their GPUs.

    Args:
        ray: The connected module, from `connect_to_ray`.
        function: The function that each worker applies to its shards.
        cores_per_worker: Lowered if a node, or `requested_size` workers, cannot supply this many.
        use_gpu: Allocate one GPU to each worker.
        requested_size: The number of workers that the user asked for, if any.

    Raises:
        UserError: No node has the resources for one worker.
    """

    def __init__(
        self,
        ray: ModuleType,
        function: Callable[[Any], Any],
        cores_per_worker: int,
        use_gpu: bool,
        requested_size: int | None,
    ) -> None:
        gpus_per_worker = 1 if use_gpu else 0
        nodes = [
            node["Resources"]
            for node in ray.nodes()
            if node["Alive"]
            and node["Resources"].get("CPU", 0) >= 1
            and node["Resources"].get("GPU", 0) >= gpus_per_worker
        ]
        if not nodes:
            resource = "a GPU, as this machine has" if use_gpu else "a core"
            raise UserError(f"No node of the Ray cluster offers {resource}. Start one that does.")
        for node in nodes:
            available_cores = node["CPU"] // node["GPU"] if use_gpu else node["CPU"]
            cores_per_worker = min(cores_per_worker, max(1, int(available_cores)))
        if requested_size:
            total_cores = int(sum(node["CPU"] for node in nodes))
            cores_per_worker = max(1, min(cores_per_worker, total_cores // requested_size))
        self.size = int(
            sum(node["GPU"] if use_gpu else node["CPU"] // cores_per_worker for node in nodes)
        )
        self.closed = False
        self._ray = ray
        self._actor_class = ray.remote(num_cpus=cores_per_worker, num_gpus=gpus_per_worker)(
            _RayWorker
        )
        self._function_ref = ray.put(function)
        self._lock = threading.Lock()
        self._actors: list[Any] = []
        # An actor is queued only once it has started, so no shard waits for one that the cluster
        # has no free resources for.
        self._idle_actors: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._running_call_count = 0

    def run(self, shard: object) -> Any:
        """Run `shard` on an idle actor. Raises `WorkerDiedError` if it crashes or is killed."""
        with self._lock:
            self._running_call_count += 1
            if not self.closed and len(self._actors) < self._running_call_count:
                self._start_actor()
        try:
            return self._run_on_actor(self._wait_for_idle_actor(), shard)
        finally:
            with self._lock:
                self._running_call_count -= 1

    def close(self) -> None:
        """Kill all actors."""
        with self._lock:
            self.closed = True
            for actor in self._actors:
                self._ray.kill(actor)

    def _start_actor(self) -> None:
        actor = self._actor_class.remote()
        self._actors.append(actor)
        started = actor.confirm_started.remote().future()
        started.add_done_callback(lambda _: self._idle_actors.put(actor))

    def _wait_for_idle_actor(self) -> Any:
        while not self.closed:
            with suppress(queue.Empty):
                return self._idle_actors.get(timeout=_POLL_INTERVAL_SECONDS)
        raise WorkerDiedError

    def _run_on_actor(self, actor: Any, shard: object) -> Any:
        try:
            result = self._ray.get(actor.run.remote(self._function_ref, Path.cwd(), shard))
        except self._ray.exceptions.RayTaskError as error:
            self._idle_actors.put(actor)
            raise error.cause from error
        except self._ray.exceptions.RayError as error:
            with self._lock:
                self._actors.remove(actor)
                self._ray.kill(actor)
            raise WorkerDiedError from error
        self._idle_actors.put(actor)
        return result


def connect_to_ray(address: str) -> ModuleType:
    """Connect to the cluster at `address`, `HOST:PORT` or `auto`, and return the `ray` module.

    Raises:
        UserError: Ray is not installed, or the cluster is unreachable.
    """
    try:
        import ray
    except ImportError as error:
        raise UserError("--ray needs Ray. Install it with `pip install 'ray>=2.40'`.") from error
    if not ray.is_initialized():
        try:
            if address != "auto":  # Probe the port first, because `ray.init` retries for minutes.
                host, _, port = address.rpartition(":")
                if not (host and port.isdecimal()) or "/" in host:
                    raise ValueError("expected HOST:PORT or auto")
                endpoint = host.strip("[]"), int(port)
                socket.create_connection(endpoint, _CONNECT_TIMEOUT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            raise UserError(
                f"Cannot join Ray at {address!r} ({str(error).rstrip('.')}). Give the address that "
                "`ray start --head` printed, from one of the cluster's nodes."
            ) from error
    return ray


class _RayWorker:
    """The actor. It reuses the first function instance, so a model stays loaded between shards."""

    def __init__(self) -> None:
        self._function: Callable[[Any], Any] | None = None

    def confirm_started(self) -> None:
        """Do nothing. The call completes when Ray has started this actor."""

    def run(self, function: Callable[[Any], Any], working_directory: Path, shard: object) -> Any:
        """Return `function(shard)`. Raises `DataError` if this node lacks `working_directory`."""
        if self._function is None:
            refresh_lookups(working_directory)
            if not working_directory.is_dir():
                problem = f"the Ray node {socket.gethostname()} has no such directory"
                hint = "Run from a directory that every node mounts"
                raise DataError(working_directory, problem, hint)
            os.chdir(working_directory)
            self._function = function
        return self._function(shard)
