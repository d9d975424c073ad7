"""Some angles lie outside the trajectory: in the readouts' axes, or in the user's settings."""

from math import atan2

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.mrd.records import COUNTER_NAMES, LINE, PARTITION, Flag, counter, flagged
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.encoding import HeaderEncoding
from mocostream.gadgets.sorting.screening import Lines

PARALLEL = 0.004
"""Readouts share a direction if their angles differ by less than this, in radians."""
LEAST_TURN = np.deg2rad(2)
"""Axes that turn by less follow the patient (prospective correction), and are not blades."""


def direction_labels(angles: np.ndarray) -> np.ndarray:
    """Give equal integers to parallel and to opposite directions."""
    folded = (angles - angles[0] + 2 * PARALLEL) % np.pi
    order = np.argsort(folded)
    labels = np.zeros(len(angles), int)
    labels[order[1:]] = np.cumsum(np.diff(folded[order]) > PARALLEL)
    return labels


def plane_axes(heads: np.ndarray) -> np.ndarray:
    """Give (..., 2, 3) `read_dir` and `phase_dir`, or the patient's x and y where they are unset."""
    axes = np.stack([heads["read_dir"], heads["phase_dir"]], -2).astype(float)
    usable = np.isfinite(axes).all((-2, -1)) & axes.any(-1).all(-1)
    return np.where(usable[..., None, None], axes, np.eye(2, 3))


class ReadoutAngles:
    """It fills in the `turn`, `leading_step`, `mirrored` and `blade` of one encoding's paths."""

    def __init__(self, encoding: HeaderEncoding, conventions: Conventions) -> None:
        self.first_heads: dict[int, np.ndarray] = {}
        """The axes of these heads are those of each slice's images."""
        self._stepped = conventions.angle_step_deg is not None
        self.counter: str = conventions.blade_counter
        self._running = self._stepped and self.counter == "auto" and conventions.shot == "continuous"
        if self._running:
            self.counter = LINE
            half_turns = encoding.limit(LINE).size * (conventions.angle_step_deg or 0) / 180
            self._running = abs(half_turns - round(half_turns)) > 1e-3  # even spokes start over in each frame
        elif self._stepped and self.counter == "auto":
            self.counter = _stepping_counter(encoding)
        self._encoding = encoding
        self._first_steps: dict[int, complex] = {}
        self._turns: dict[tuple[int, bytes], tuple[float, bool, complex]] = {}
        self._ranks: dict[int, int] = {}
        self._progress: dict[tuple[int, ...], tuple[int, int]] = {}

    def annotate(self, lines: Lines) -> None:
        heads, paths = lines.heads, lines.paths
        frames = np.hstack([heads["read_dir"], heads["phase_dir"]]).view("V24").ravel().tolist()
        found = []
        for row, name in enumerate(zip(heads["idx"]["slice"].tolist(), frames, strict=True)):
            if name not in self._turns:
                if len(self._turns) > limits.OPEN_IMAGES:
                    self._turns.clear()
                self._turns[name] = self._turn(name[0], heads[row : row + 1].reshape(()), paths[row])
            found.append(self._turns[name])
        paths["turn"], paths["mirrored"], paths["leading_step"] = zip(*found, strict=True)
        if self._running:
            lines.paths["blade"] = self._running_numbers(lines.heads)
        elif self._stepped and self.counter == "none":
            lines.paths["blade"] = self._restarts(lines.heads)
        elif self._stepped:
            lines.paths["blade"] = (
                counter(lines.heads, self.counter) - self._encoding.limit(self.counter).first
            )

    def _turn(self, slice_: int, head: np.ndarray, path: np.ndarray) -> tuple[float, bool, complex]:
        """Compare a readout's axes with those of its slice's first readout."""
        if slice_ not in self.first_heads:
            self.first_heads[slice_], self._first_steps[slice_] = head.copy(), _forward_step(head, path)
        (a, b), (c, d) = (plane_axes(head) @ plane_axes(self.first_heads[slice_]).T).tolist()
        return atan2(b, a), a * d < b * c, self._first_steps[slice_]

    def _running_numbers(self, heads: np.ndarray) -> list[int]:
        """Number the spokes of each plane by their line counter, which counts on where it starts over."""
        names, limit = ("slice", "contrast", "set", PARTITION), self._encoding.limit(LINE)
        planes = zip(*(counter(heads, name).tolist() for name in names), strict=True)
        numbers = []
        for plane, line in zip(planes, (counter(heads, LINE) - limit.first).tolist(), strict=True):
            earlier, previous = self._progress.get(plane, (0, -1))
            if line <= previous:  # a lost spoke or two at the end of a frame must not shift the later ones
                earlier += limit.size if previous < limit.size <= 1.1 * (previous + 1) else previous + 1
            self._progress[plane] = earlier, line
            numbers.append(earlier + line)
        return numbers

    def _restarts(self, heads: np.ndarray) -> list[int]:
        """Count how often each readout's image has started its lines over, judged by their first order."""
        names = ("slice", "contrast", "phase", "repetition", "set", "average")
        images = zip(*(counter(heads, name).tolist() for name in names), strict=True)
        numbers = []
        for image, line in zip(images, counter(heads, LINE).tolist(), strict=True):
            rank = self._ranks.setdefault(line, len(self._ranks))
            blade, previous = self._progress.get(image, (0, -1))
            self._progress[image] = blade + (rank <= previous), rank
            numbers.append(self._progress[image][0])
        return numbers


def _forward_step(head: np.ndarray, path: np.ndarray) -> complex:
    """A reversed readout that lacks its flag still passes k = 0 one sample early."""
    step, samples = complex(path["step"]), int(path["samples"])
    early = step and samples % 2 == 0 and abs((path["first"] / step).real + samples // 2 - 1) < 0.1
    return -step if flagged(head, Flag.REVERSE) or early else step


def _stepping_counter(encoding: HeaderEncoding) -> str:
    """Name the only counter that the header leaves to number the blades or spokes."""
    if encoding.trajectory in ("radial", "goldenangle") and encoding.limit("segment").size == 1:
        return LINE
    names = [name for name in COUNTER_NAMES if name not in (LINE, "slice") and encoding.limit(name).size > 1]
    many = [name for name in names if encoding.limit(name).size > 3] or names
    if len(many) > 1:
        raise Refusal(f"any of {', '.join(many)} may count the blades: set accumulate_shots.blade_counter")
    return many[0] if many else "none"
