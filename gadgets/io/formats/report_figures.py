"""The report's charts and arrows, as coordinates for SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import TYPE_CHECKING

import numpy as np

from mocostream.core.motion.weights import OUTLIER_WEIGHT
from mocostream.gadgets.messages import Motion

if TYPE_CHECKING:
    from mocostream.core.motion.gating.gating import Gating

WIDTH, HEIGHT = 400, 64
"""These are the sizes of a chart's plotting area."""
ARROWS_ACROSS = 22


@dataclass(frozen=True)
class Chart:
    title: str
    low: float
    high: float
    curves: dict[str, np.ndarray]
    """Each has a name, and a value for each of `places`."""
    places: np.ndarray
    """These rising numbers of shots, or seconds, run along the chart."""
    dots: Sequence[str] = ()
    """If given, each value gets a dot of this colour."""

    def x(self, place: float) -> float:
        start, end = float(self.places[0]), float(self.places[-1])
        margin = (end - start) / max(len(self.places) - 1, 1) / 2 or 0.5
        return round(WIDTH * (float(place) - start + margin) / (end - start + 2 * margin), 1)

    def y(self, value: float) -> float:
        return round(HEIGHT * (self.high - float(value)) / (self.high - self.low), 1)

    def points(self, values: np.ndarray) -> list[tuple[float, float]]:
        return [(self.x(place), self.y(value)) for place, value in zip(self.places, values, strict=True)]

    def ticks(self) -> range:
        """Return at most 13 round places."""
        start, end = int(np.ceil(self.places[0])), int(self.places[-1])
        step = next(
            size * 10**power
            for power in range(12)
            for size in (1, 2, 5)
            if 13 * size * 10**power > end - start
        )
        return range(-(-start // step) * step, end + 1, step)


@dataclass(frozen=True)
class FieldFigure:
    shot: int
    longest_mm: float
    arrows: list[list[float]]
    """Each holds x and y of its start and of its end, in mm from the picture's top left corner."""


def _about_zero(title: str, places: np.ndarray, **curves: np.ndarray) -> Chart:
    reach = max(1, int(np.ceil(np.abs(list(curves.values())).max())))
    return Chart(title, -reach, reach, curves, places)


def motion_charts(motion: Motion) -> list[Chart]:
    (x, y, angle), shots = np.nan_to_num(motion.poses).T, np.arange(len(motion.poses))
    return [
        _about_zero("Shift, mm", shots, x=x, y=y),
        _about_zero("Rotation, degrees", shots, rotation=np.degrees(angle)),
        Chart("Weight", 0, 1, {"weight": motion.weights}, shots),
    ]


def head_charts(motions: Sequence[Motion]) -> list[Chart]:
    """Return the six curves of a stack's slices over time or, without time stamps, over the shots."""
    poses = np.concatenate([motion.head_poses for motion in motions if motion.head_poses is not None])
    stamps = [motion.times_s for motion in motions if motion.times_s is not None]
    places, along = np.concatenate([np.zeros(0), *stamps]), "seconds"
    if len(places) != len(poses) or not np.isfinite(places).all():
        shares = np.arange(len(motions)) / len(motions)
        numbers = [
            np.arange(len(motion.poses)) + share for motion, share in zip(motions, shares, strict=True)
        ]
        places, along = np.concatenate(numbers), "shots"
    order = np.argsort(places)
    shifts, turns = poses[order, :3].T, np.degrees(poses[order, 3:].T)
    return [
        _about_zero(f"{title}, over {along}", places[order], x=x, y=y, z=z)
        for title, (x, y, z) in (("Shift, mm", shifts), ("Rotation, degrees", turns))
    ]


def gating_charts(gating: "Gating") -> list[Chart]:
    """Return the breathing and the cardiac phase over time, with each frame in the colour of its state."""
    hues = 250 * (1 - gating.states / max(gating.states.max(), 1))
    dots = [
        f"hsl({hue:.0f} 70% 45%)" if weight >= OUTLIER_WEIGHT else "#aab"
        for hue, weight in zip(hues, gating.weights, strict=True)
    ]
    signals = (
        ("Breathing", gating.breathing_source, gating.breathing),
        ("Cardiac phase", gating.heartbeat_source, gating.cardiac_phase),
    )
    return [
        Chart(
            f"{title} ({source}), over seconds",
            min(0, floor(2 * signal.min() + 0.1) / 2),
            max(1, ceil(2 * signal.max() - 0.1) / 2),
            {"signal": signal},
            gating.seconds,
            dots,
        )
        for title, source, signal in signals
        if signal is not None
    ]


def field_figure(fields: np.ndarray, brightness: np.ndarray, fov_mm: tuple[float, ...]) -> FieldFigure:
    """Return true-size arrows on the tissue, for that of the fields (shot, axis, y, x) which moves most."""
    step = max(1, max(brightness.shape) // ARROWS_ACROSS)
    rows, columns = np.mgrid[step // 2 : brightness.shape[0] : step, step // 2 : brightness.shape[1] : step]
    tissue = brightness[rows, columns] > 0.1
    rows, columns = rows[tissue], columns[tissue]
    moves = fields[:, :, rows, columns]
    lengths = np.linalg.norm(moves, axis=1)
    shot = int(lengths.sum(1).argmax())
    starts = ((np.stack([rows, columns], 1) + 0.5) * fov_mm / brightness.shape)[:, ::-1]
    arrows = np.concatenate([starts, starts + moves[shot, :2].T], 1)
    return FieldFigure(shot, float(lengths[shot].max(initial=0)), arrows.round(1).tolist())
