"""The interface of a worker pool, and the retry policy."""

from typing import Any, Protocol

from cc12m.errors import UserError
from cc12m.progress import print_notice

_MAX_ATTEMPTS = 3


class WorkerDiedError(Exception):
    """A worker process exited without returning a result."""


class WorkerPool(Protocol):
    """`size` workers that all run the same function."""

    size: int
    closed: bool

    def run(self, shard: object) -> Any:
        """Block until a worker returns the result for `shard`, or raise `WorkerDiedError`."""

    def close(self) -> None:
        """Stop all workers, including running ones, and release their memory."""


def run_with_retries(pool: WorkerPool, shard: object) -> Any:
    """Return `pool.run(shard)`, retrying if the worker dies.

    Raises:
        UserError: The worker died on every attempt.
    """
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        try:
            return pool.run(shard)
        except WorkerDiedError:
            if pool.closed:
                raise
            print_notice(f"A worker died on {shard} (attempt {attempt} of {_MAX_ATTEMPTS}).")
    raise UserError(
        f"{shard}: {_MAX_ATTEMPTS} workers died on it, possibly out of memory. Lower --workers, "
        "or remove this shard."
    )
