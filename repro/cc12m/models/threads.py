"""Control over torch's intra-op CPU threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    """Set torch's thread count for the calling thread and for threads started in the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def map_on_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `function` over `items` on `torch.get_num_threads()` threads, and keep the order.

    Each call runs its operators single-threaded. This avoids a synchronisation after every
    operator, and makes the summation order independent of the thread count.
    """
    worker_count = torch.get_num_threads()
    # A new thread applies torch's thread count lazily. The initializer makes it do so first.
    with (
        use_torch_threads(1),
        ThreadPoolExecutor(worker_count, initializer=torch.get_num_threads) as pool,
    ):
        return list(pool.map(function, items))
