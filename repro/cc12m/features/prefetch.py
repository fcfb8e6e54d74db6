"""Iterator helpers that batch items and prefetch them on background threads."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetch_map(
    function: Callable[[T], R], items: Iterable[T], prefetch_count: int
) -> Iterator[R]:
    """Apply `function` to `items` on a thread pool, and yield the results in input order.

    At most `prefetch_count` results are computed ahead of the consumer.
    """
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor() as executor:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > prefetch_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch_one(items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, reading the next one on a background thread. No item may be None."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        next_item = executor.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = executor.submit(next, items, None)
            yield item


def iter_batches(items: Iterable[T], batch_size: int) -> Iterator[list[T]]:
    """Yield lists of `batch_size` consecutive items. The last list may be shorter."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, batch_size)):
        yield batch
