"""The report's charts and arrows, as coordinates for SVG."""

from dataclasses import dataclass

import numpy as np

from mocostream.gadgets.messages import Motion

WIDTH, HEIGHT = 400, 64
"""Of a chart's plotting area."""
ARROWS_ACROSS = 22


@dataclass(frozen=True)
class Chart:
    title: str
    low: float
    high: float
    curves: dict[str, np.ndarray]
    """By name, a value for each shot."""

    def y(self, value: float) -> float:
        return round(HEIGHT * (self.high - float(value)) / (self.high - self.low), 1)

    def points(self, values: np.ndarray) -> list[tuple[float, float]]:
        return [
            (round(WIDTH * (shot + 0.5) / len(values), 1), self.y(value)) for shot, value in enumerate(values)
        ]


@dataclass(frozen=True)
class FieldFigure:
    shot: int
    longest_mm: float
    arrows: list[list[float]]
    """Start x, y and end x, y, in mm from the picture's top left corner."""


def motion_charts(motion: Motion) -> list[Chart]:
    def centred(title: str, **curves: np.ndarray) -> Chart:
        reach = max(1, int(np.ceil(np.abs(list(curves.values())).max())))
        return Chart(title, -reach, reach, curves)

    x, y, angle = np.nan_to_num(motion.poses).T
    return [
        centred("Shift, mm", x=x, y=y),
        centred("Rotation, degrees", rotation=np.degrees(angle)),
        Chart("Weight", 0, 1, {"weight": motion.weights}),
    ]


def field_figure(fields: np.ndarray, brightness: np.ndarray, fov_mm: tuple[float, ...]) -> FieldFigure:
    """True-size arrows on the tissue, for the shot of (shot, axis, y, x) fields in which it moves most."""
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
