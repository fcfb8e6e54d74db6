"""Collective operations among the processes that `torchrun` starts. One process needs none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed

from cc12m.errors import UserError

T = TypeVar("T")

# A rank may wait while another extracts a whole corpus's features. A rank that exits closes its
# connections, which the others detect without waiting for the timeout.
_COLLECTIVE_TIMEOUT = timedelta(days=20)
# The ranks create their groups at the same time, so this only has to cover a slow start.
_CONNECT_TIMEOUT = timedelta(minutes=5)
_INTERFACE_HINT = (
    "If the nodes cannot reach each other by host name, set GLOO_SOCKET_IFNAME on each to the "
    "network interface that connects them, such as eth0."
)


@contextmanager
def launched(url: str = "env://") -> Iterator["Ranks"]:
    """Initialise the process group from RANK and WORLD_SIZE, and select the GPU LOCAL_RANK.

    Args:
        url: The `init_method` of `torch.distributed.init_process_group`.

    Yields:
        This process's `Ranks`, which is `SINGLE_PROCESS` if WORLD_SIZE is unset or 1.

    Raises:
        UserError: The process group cannot be initialised, or the ranks cannot connect.
    """
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if world_size == 1:
        yield SINGLE_PROCESS
        return
    try:
        rank = int(os.environ["RANK"])
        backend = "gloo"
        if torch.cuda.is_available():
            backend = "nccl"
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group(backend, url, rank=rank, world_size=world_size)
    except (KeyError, ValueError, RuntimeError) as error:
        raise UserError(
            f"WORLD_SIZE is {world_size}, but the process group cannot be initialised ({error}). "
            f"Start one process per GPU with torchrun, or unset WORLD_SIZE. {_INTERFACE_HINT}"
        ) from error
    yield Ranks.from_process_group()
    # Not in a `finally`: after an error, NCCL would wait for ranks blocked in a collective.
    distributed.destroy_process_group()


@contextmanager
def wrap_collective_errors() -> Iterator[None]:
    """Convert a communication error to `UserError`. Other errors, such as out of memory, pass."""
    try:
        yield
    except RuntimeError as error:
        # gloo raises plain RuntimeErrors, whose message names its source file.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Collective operation failed on rank {distributed.get_rank()} ({cause}). "
            "Fix any error that another rank reported, then rerun the same command to resume."
        ) from error


@dataclass(frozen=True)
class Ranks:
    """This process's rank, and the collective operations of its process group.

    All ranks must call the same collectives in the same order. A collective raises `UserError` if
    communication fails.
    """

    rank: int = 0
    world_size: int = 1
    _cpu_group: Any = None
    """The gloo process group for values on the host, which never waits for a GPU."""

    @classmethod
    def from_process_group(cls) -> Self:
        """Create the instance for the default process group, which must be initialised.

        Raises:
            UserError: The ranks cannot connect to each other through gloo.
        """
        try:
            # A group has one timeout for connecting and for collectives, so a temporary group
            # tests the connection first.
            test_group = distributed.new_group(backend="gloo", timeout=_CONNECT_TIMEOUT)
            distributed.all_reduce(torch.zeros(1), group=test_group)
            cpu_group = distributed.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT)
            distributed.destroy_process_group(test_group)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"Rank {distributed.get_rank()} cannot connect to the other ranks through gloo "
                f"({cause}). {_INTERFACE_HINT}"
            ) from error
        return cls(distributed.get_rank(), distributed.get_world_size(), cpu_group)

    @property
    def is_main_process(self) -> bool:
        """Whether this process is rank 0."""
        return self.rank == 0

    def all_gather_object(self, value: T) -> list[T]:
        """Return every rank's `value`, a small picklable object, in rank order."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with wrap_collective_errors():
                distributed.all_gather_object(values, value, self._cpu_group)
        return values

    def broadcast_object(self, value: T) -> T:
        """Return rank 0's `value` on every rank."""
        return self.all_gather_object(value)[0]

    def broadcast_flag(self, flag: bool) -> bool:
        """Return rank 0's `flag` on every rank, with one small message and no pickling."""
        if self.world_size == 1:
            return flag
        tensor = torch.tensor([flag])
        with wrap_collective_errors():
            distributed.broadcast(tensor, src=0, group=self._cpu_group)
        return bool(tensor)

    def barrier(self) -> None:
        """Block until all ranks have called this method."""
        self.all_gather_object(None)

    def all_reduce_mean(self, tensor: Tensor) -> Tensor:
        """Return the mean of `tensor` over all ranks."""
        if self.world_size == 1:
            return tensor
        mean = tensor / self.world_size
        with wrap_collective_errors():
            distributed.all_reduce(mean)
        return mean


SINGLE_PROCESS = Ranks()
