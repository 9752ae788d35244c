"""Overlapping one stage of work with the next. Arrow and the kernels release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(items: Iterable[Item], depth: int = 2) -> Iterator[Item]:
    """The same items, made on another thread up to `depth` ahead of their use."""
    boxed = ((item,) for item in items)
    for box in map_ahead(lambda _: next(boxed, None), repeat(None), depth=depth):
        if box is None:
            return
        yield box[0]


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1, depth: int = 2
) -> Iterator[Result]:
    """`map`, in order, run on threads up to `depth` items ahead."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def behind(consume: Callable[[Item], object], depth: int = 2) -> Iterator[Callable[[Item], None]]:
    """Gives a function that hands items to `consume` on another thread, up to `depth` behind."""
    pool = ThreadPoolExecutor(1)
    pending: deque[Future[object]] = deque()

    def hand_over(item: Item) -> None:
        pending.append(pool.submit(consume, item))
        if len(pending) > depth:
            pending.popleft().result()

    try:
        yield hand_over
        for future in pending:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
