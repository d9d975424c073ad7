"""The tissue that a slice excites in a head that moves."""

from functools import lru_cache
from math import ceil, floor

import numpy as np

from mocostream.core.grid import Grid
from mocostream.core.simulation.anatomy import VIEW_MM, Head
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.schedule import Schedule
from mocostream.core.simulation.tissues import T1_MS, TISSUES

PLANES_A_SLICE = 4
EDGE = {"box": 1 / PLANES_A_SLICE, "rounded": 0.7}
"""A profile falls from 1 to 0 over this share of the thickness."""


class Excitation:
    """It holds the head as planes in the head's own frame, and makes each plane when it is first needed."""

    def __init__(self, protocol: Protocol, schedule: Schedule, fine: Grid, rng: np.random.Generator) -> None:
        self._protocol, self._schedule, self._size = protocol, schedule, fine.shape[0]
        self._head, self._step_mm = Head(rng), protocol.thickness_mm / PLANES_A_SLICE
        self._plane = lru_cache(None)(self._make_plane)
        self._level = lru_cache(1)(self._sum)
        self._excited_s: dict[int, np.ndarray] = {}

    def at_rest(self, height_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (tissue, y, x) shares in a level slice, and the (y, x) share of the brain."""
        shares = self._level(height_mm)
        return shares[:-1], shares[-1]

    def excite(self, heights_mm: np.ndarray, time_s: float) -> np.ndarray:
        """Return the (tissue, y, x) shares in a slice whose middle lies at these (y, x) heights in the head.

        With spin history, calls must come in the order of time.
        """
        if self._protocol.spin_history:
            return self._sum(heights_mm, time_s)[:-1]
        return (self._sum(heights_mm) if np.ptp(heights_mm) else self._level(float(heights_mm[0, 0])))[:-1]

    def _sum(self, heights_mm: np.ndarray | float, time_s: float | None = None) -> np.ndarray:
        edge = EDGE[self._protocol.slice_profile] * PLANES_A_SLICE
        middle, reach = np.asarray(heights_mm / self._step_mm, np.float32), (PLANES_A_SLICE + edge) / 2
        total = np.zeros((len(TISSUES) + 1, self._size, self._size), np.float32)
        for index in range(floor(middle.min() - reach) + 1, ceil(middle.max() + reach)):
            profile = ((reach - np.abs(index - middle)) / edge).clip(0, 1)
            shares = self._plane(index) * (profile / (255 * PLANES_A_SLICE))
            if time_s is not None:
                shares[:-1] *= self._recovery(index, profile > 0.5, time_s)
            total += shares
        return total

    def _recovery(self, index: int, is_hit: np.ndarray, time_s: float) -> np.ndarray:
        """Return the (tissue, y, x) magnetisation of a plane over its steady state, and saturate it."""
        repetition_s = self._schedule.repetition_ms / 1000
        excited_s = self._excited_s.setdefault(index, np.full(is_hit.shape, -np.inf, np.float32))
        is_new_pass = time_s % (self._protocol.shots * repetition_s) < repetition_s * (1 - 1e-6)
        rested_s = np.where(is_hit & (not is_new_pass), time_s - excited_s, repetition_s)
        excited_s[is_hit] = time_s
        rates = (1000 / T1_MS).astype(np.float32)[:, None, None]
        return np.expm1(-rested_s * rates) / np.expm1(-repetition_s * rates)

    def _make_plane(self, index: int) -> np.ndarray:
        """Return the shares of the tissues and of the brain in 255ths, which keeps a whole head small."""
        height = (index * self._step_mm + self._protocol.height_mm) * VIEW_MM / self._protocol.fov_mm
        shares, brain = self._head.plane(height, self._size)
        return np.rint(255 * np.concatenate([shares, brain[None]])).astype(np.uint8)
