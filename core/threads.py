"""Sharing the states of one large image among the cores that the runner has left it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import scipy.fft

from mocostream.core.arrays import Array, on_host

T = TypeVar("T")
R = TypeVar("R")

SMALLEST = 2**15
"""With fewer pixels, threads mostly wait for Python's lock."""


def in_threads(function: Callable[[T], R], items: Iterable[T], pixels: int, like: Array) -> Iterator[R]:
    """Give `function` of each item in order, so that sums do not depend on the cores.

    Each call works on this many `pixels`, on the device of `like`. Each thread has at most one result
    waiting, which bounds the memory.
    """
    items = list(items)
    cores = min(scipy.fft.get_workers(), len(items))
    if cores <= 1 or not on_host(like) or pixels < SMALLEST:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(cores) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
