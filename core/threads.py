"""Sharing the work on one large image among the cores that the runner has left it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from threading import local
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

SMALLEST = 2**15
"""With fewer pixels, threads mostly wait for Python's lock."""


class _Budget(local):
    def __init__(self) -> None:
        self.cores = 1
        """The present thread may keep this many cores busy."""
        self.helpers = lru_cache(1)(ThreadPoolExecutor)
        """They last as long as that thread, since starting one can take a millisecond."""


BUDGET = _Budget()


def in_threads(function: Callable[[T], R], items: Iterable[T], pixels: int) -> Iterator[R]:
    """Give `function` of each item in order, so that sums do not depend on the cores.

    Each call works on this many `pixels`. A thread has at most one result waiting, which bounds the memory.
    """
    items, cores = list(items), BUDGET.cores
    if cores == 1 or len(items) == 1 or pixels < SMALLEST:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(BUDGET.helpers(cores).submit(function, item))
        if len(running) > cores:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
