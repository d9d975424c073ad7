"""The opening readouts tell a blade's lines, the counters of blades, and the blades in an image."""

from dataclasses import dataclass

import numpy as np

from mocostream.gadgets.messages import Key
from mocostream.gadgets.mrd.records import COUNTER_NAMES, LINE, Flag, counter, flagged
from mocostream.gadgets.sorting.angles import direction_labels
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.encoding import HeaderEncoding
from mocostream.gadgets.sorting.positions import SAME_LINE, along_and_across
from mocostream.gadgets.sorting.raster import BladeRaster

IMAGE_COUNTERS = Key._fields[1:]
SAME_SLICE_MM = 0.1
"""No two slices lie closer than this."""
RUNNING_SPAN = 1.5
"""A line counter that spans this many blades has not started over: it lies halfway between one and two."""
PLACEHOLDER_SHARE = 0.6
"""A limit of the lines beyond this share of the matrix repeats the matrix, and is no width of a blade."""
LEAST_COVERAGE = 0.4
"""A limit below this share of the blades that cover k-space is no count of blades.

Full coverage takes pi / 2 x length / width blades (Pipe, MRM 42:963, 1999).
"""


@dataclass(frozen=True)
class BladeCounting:
    counters: tuple[str, ...]
    """Their values go one to one with the directions of the blades."""
    blades: int | None
    """One average of an image has this many, if the header says so credibly."""
    averages: int
    signed: bool
    """It is true if opposite readouts belong to different blades."""

    @property
    def expected(self) -> int | None:
        return self.blades and self.blades * self.averages


class OpeningBlades:
    """These are the blades, whole or begun, among a scan's opening readouts."""

    def __init__(self, heads: np.ndarray, first: np.ndarray, step: np.ndarray) -> None:
        self.heads = heads
        angles = np.angle(np.where(flagged(heads, Flag.REVERSE), -step, step))
        self.labels = direction_labels(angles)
        """They are equal for the readouts of one direction."""
        self._group(first, step)
        backward = [np.cos(angles[rows] - angles[rows[0]]) < 0 for rows in self.blades]
        self.signed = not any(
            flips.any() and len(rows) == size
            for flips, rows, size in zip(backward, self.blades, self._sizes, strict=True)
        )
        """It is true if opposite readouts are two blades, rather than reversed lines that lack their flag."""
        if self.signed:
            self.labels = direction_labels(angles / 2)
            self._group(first, step)
        self.here = (abs(heads["position"] - heads["position"][0]) < SAME_SLICE_MM).all(1) | (
            np.arange(len(heads)) == 0
        )
        """These readouts lie in the first slice."""

    def _group(self, first: np.ndarray, step: np.ndarray) -> None:
        """Find for each blade its rows (one for each line), their offsets, and its number of readouts."""
        images = np.stack([counter(self.heads, name) for name in (*IMAGE_COUNTERS, "average")])
        groups = np.unique(np.vstack([self.labels, images]), axis=1, return_inverse=True)[1].ravel()
        self.blades, self._offsets, self._sizes = [], [], []
        for rows in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
            forward = step[rows] * np.sign((step[rows] / step[rows[0]]).real)
            across = along_and_across(first[rows], forward).imag
            order = np.argsort(across, kind="stable")
            distinct = order[np.diff(across[order], prepend=-np.inf) > SAME_LINE]
            self.blades.append(rows[distinct])
            self._offsets.append(across[distinct])
            self._sizes.append(len(rows))

    def complete_blade(self, encoding: HeaderEncoding, final: bool) -> np.ndarray | None:
        """Give the rows of a blade that is known to have all its lines, or None if none is yet."""
        blades, offsets, labels = self.blades, self._offsets, self.labels
        most = max(map(len, blades))
        fullest = [index for index, rows in enumerate(blades) if len(rows) == most]
        model = blades[max(fullest, key=lambda index: (np.ptp(offsets[index]).round(), -blades[index].min()))]
        model = np.sort(model)
        if final:
            return model
        if most < 3 or not all(offsets[index][0] < 0 < offsets[index][-1] for index in fullest):
            return None
        limit, lines = encoding.limit(LINE), counter(self.heads, LINE)
        interleaved = np.count_nonzero(np.diff(labels[self.here])) >= len(np.unique(labels[self.here]))
        if limit.size == most and limit.holds(lines):
            return model

        # Without a limit to go by, two blades must have been left behind for good with as many lines.
        if interleaved or len({labels[blades[index][0]] for index in fullest} - {labels[-1]}) < 2:
            return None
        values, skip = np.unique(lines[model]), encoding.acceleration[0]
        if len(values) > 1 and np.diff(values).max() > skip and limit.size <= 2 * np.ptp(values) + 2:
            return None  # the lines between may come in a second pass
        runs_on = np.ptp(lines) > RUNNING_SPAN * np.ptp(values)
        wider = np.ptp(values) + 2 * skip <= limit.size < PLACEHOLDER_SHARE * encoding.encoded.matrix[1]
        return None if wider and not runs_on and len(values) > 1 else model


def count_blades(
    opening: OpeningBlades,
    raster: BladeRaster,
    encoding: HeaderEncoding,
    conventions: Conventions,
    final: bool,
) -> BladeCounting | None:
    """The result is None while a counter that seems to count blades could still turn out to count images."""
    heads, labels, here = opening.heads, opening.labels, opening.here.copy()
    if len(np.unique(labels[here])) < 2:
        if not final:
            return None
        here[:] = True
    directions = len(np.unique(labels[here]))
    names = [name for name in COUNTER_NAMES if _one_to_one(counter(heads, name)[here], labels[here])]
    if conventions.blade_counter == "none":
        names = [name for name in names if name not in IMAGE_COUNTERS]
    elif conventions.blade_counter != "auto":
        names = [conventions.blade_counter]

    height, width = np.array(raster.grid.shape) / raster.grid.fov_mm
    fewest = max(3, LEAST_COVERAGE * np.pi / 2 * width / height)
    counts = [encoding.limit(name).size for name in names if encoding.limit(name).holds(counter(heads, name))]
    lines, limit = counter(heads, LINE), encoding.limit(LINE)
    placeholder = limit.size in (encoding.encoded.matrix[1], encoding.recon.matrix[1])
    whole = limit.holds(lines) and limit.size % raster.lines == 0 and not placeholder
    if whole and _one_to_one(lines[here] // raster.lines, labels[here]):
        counts.append(limit.size // raster.lines)
    blades = max((count for count in counts if count >= fewest), default=None)
    unproven = {name for name in names if name in IMAGE_COUNTERS and encoding.limit(name).size < fewest}
    if unproven and directions < fewest and conventions.blade_counter == "auto" and not final:
        return None
    averages = 1 if "average" in names else encoding.limit("average").size
    return BladeCounting(tuple(names), blades, averages, opening.signed)


def _one_to_one(values: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether each value has one direction and each direction one value, or two as in a second turn."""
    pairs, distinct, directions = (len(np.unique(x)) for x in (values + 2**16 * labels, values, labels))
    return directions > 1 and pairs == distinct <= directions * (1 + (directions > 3))
