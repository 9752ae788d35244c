"""Spreading work over the cores, and the one bound on them. Arrow and the kernels release the GIL.

Each stage has threads of its own, so none can starve another. Under `limited`, a thread computes
only while it has one of the job's turns, and lends that out while it waits for another thread.
Arrow's own pools are shared by the process, so they are given no work.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import cache
from itertools import repeat
from numbers import Integral
from typing import Generic, NamedTuple, TypeVar

from ewabeam.core.cores import quota, visible_cores
from ewabeam.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_IN_A_STAGE = 8  # each holds rows in memory, and more would wait for the stages that have one
_quota = cache(quota)


class _Limit(NamedTuple):
    threads: int | None = None
    turns: threading.Semaphore | None = None  # None where the machine has no more cores anyway


class _Current(threading.local):
    limit = _Limit()


_current = _Current()


def check_threads(threads: object) -> None:
    is_count = isinstance(threads, Integral) and not isinstance(threads, bool) and int(threads) > 0
    if threads is not None and not is_count:
        raise UsageError(f"threads={threads!r} must be a whole number, 1 or more")


def thread_count() -> int:
    """The limit in force, or else the cores that the process may use."""
    return _current.limit.threads or min(cores := visible_cores(), _quota() or cores)


def stage_threads() -> int:
    return min(thread_count(), MOST_IN_A_STAGE)


@contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """This thread and those that work for it use at most so many cores at once."""
    if threads is None:
        yield
        return
    turns = threading.Semaphore(int(threads)) if threads < visible_cores() else None
    with _turn(_Limit(int(threads), turns)):
        yield


@contextmanager
def _turn(limit: _Limit) -> Iterator[None]:
    if limit.turns:
        limit.turns.acquire()
    before, _current.limit = _current.limit, limit
    try:
        yield
    finally:
        _current.limit = before
        if limit.turns:
            limit.turns.release()


@contextmanager
def _waiting() -> Iterator[None]:
    if turns := _current.limit.turns:
        turns.release()
    try:
        yield
    finally:
        if turns:
            turns.acquire()


class Pending(Generic[Result]):
    """Calls that run on threads, and whose results are taken in the order of their start.

    With one core there is no thread, and a call runs as it is started.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or stage_threads()
        self._pool = ThreadPoolExecutor(self.threads) if thread_count() > 1 else None
        self._limit = _current.limit
        self._futures: deque[Future[Result]] = deque()

    def start(self, function: Callable[[Item], Result], item: Item) -> None:
        if self._pool:
            self._futures.append(self._pool.submit(self._call, function, item))
            return
        self._futures.append(future := Future[Result]())
        try:
            future.set_result(function(item))
        except Exception as error:  # raised in its turn, after the results before it
            future.set_exception(error)

    def _call(self, function: Callable[[Item], Result], item: Item) -> Result:
        with _turn(self._limit):
            return function(item)

    def is_done(self) -> bool:
        return all(future.done() for future in self._futures)

    def results(self, leave: int = 0) -> Iterator[Result]:
        """Until only `leave` calls are left running."""
        while len(self._futures) > (leave if self._pool else 0):
            if not self._futures[0].done():
                with _waiting():
                    wait([self._futures[0]])
            yield self._futures.popleft().result()

    def close(self) -> None:
        if self._pool:
            with _waiting():
                self._pool.shutdown(cancel_futures=True)
        self._futures.clear()


def ahead(items: Iterable[Item], depth: int = 2) -> Iterator[Item]:
    """The same items, made on another thread up to `depth` ahead of their use."""
    boxed = ((item,) for item in items)
    for box in map_ahead(lambda _: next(boxed, None), repeat(None), 1, depth):
        if box is None:
            return
        yield box[0]


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int | None = None,
    depth: int | None = None,
) -> Generator[Result, None, None]:
    """`map`, in order, run on threads up to `depth` items ahead: by default, one for each."""
    with closing(Pending[Result](threads)) as pending:
        for item in items:
            pending.start(function, item)
            yield from pending.results(leave=depth or pending.threads)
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


def at_once(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, with this thread taking the first item and others the rest."""
    if len(items) < 2:
        return list(map(function, items))
    with closing(Pending[Result]()) as pending:
        for item in items[1:]:
            pending.start(function, item)
        return [function(items[0]), *pending.results()]


def shares(rows: int, least: int) -> list[slice]:
    """The rows in a run for each thread, of at `least` so many."""
    count = min(rows // least, stage_threads()) if rows >= 2 * least else 1
    return [slice(rows * share // count, rows * (share + 1) // count) for share in range(count)]
