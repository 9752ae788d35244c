"""Overlapping one stage of work with the next. Arrow and the kernels release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import repeat
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Pending(Generic[Result]):
    """Calls that run on threads, and whose results are taken in the order of their start."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads)
        self._futures: deque[Future[Result]] = deque()

    def start(self, function: Callable[[Item], Result], item: Item) -> None:
        self._futures.append(self._pool.submit(function, item))

    def results(self, leave: int = 0) -> Iterator[Result]:
        while len(self._futures) > leave:
            yield self._futures.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._futures.clear()


def ahead(items: Iterable[Item], depth: int = 2) -> Iterator[Item]:
    """The same items, made on another thread up to `depth` ahead of their use."""
    boxed = ((item,) for item in items)
    for box in map_ahead(lambda _: next(boxed, None), repeat(None), depth=depth):
        if box is None:
            return
        yield box[0]


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1, depth: int = 2
) -> Generator[Result, None, None]:
    """`map`, in order, run on threads up to `depth` items ahead."""
    with closing(Pending[Result](threads)) as pending:
        for item in items:
            pending.start(function, item)
            yield from pending.results(leave=depth)
        yield from pending.results()


@contextmanager
def behind(consume: Callable[[Item], object], depth: int = 2) -> Iterator[Callable[[Item], None]]:
    """Gives a function that hands items to `consume` on another thread, up to `depth` behind."""
    with closing(Pending[object](1)) as pending:

        def hand_over(item: Item) -> None:
            pending.start(consume, item)
            list(pending.results(leave=depth))

        yield hand_over
        list(pending.results())
