"""How many lines make a blade, which counters count blades, and how many blades make an image."""

from dataclasses import dataclass

import numpy as np

from mocostream.gadgets.layout.angles import direction_labels
from mocostream.gadgets.layout.conventions import Conventions
from mocostream.gadgets.layout.encoding import Encoding
from mocostream.gadgets.layout.placement import along_and_across
from mocostream.gadgets.layout.raster import BladeRaster
from mocostream.gadgets.messages import Key
from mocostream.gadgets.records import COUNTER_NAMES, LINE, counter

IMAGE_COUNTERS = Key._fields[1:]


@dataclass(frozen=True)
class BladeCounting:
    counters: tuple[str, ...]
    """Those whose values go one to one with the directions of the blades."""
    blades: int | None
    """In one average of an image, if the header says so credibly."""
    averages: int

    @property
    def expected(self) -> int | None:
        return self.blades and self.blades * self.averages


def model_blade(
    heads: np.ndarray, first: np.ndarray, step: np.ndarray, encoding: Encoding, final: bool
) -> np.ndarray | None:
    """The rows of a blade that is known to be complete, one for each line, or None if none is yet."""
    labels = direction_labels(np.angle(step))
    images = np.stack([counter(heads, name) for name in (*IMAGE_COUNTERS, "average")])
    _, groups = np.unique(np.vstack([labels, images]), axis=1, return_inverse=True)
    blades, offsets = [], []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups.ravel() == group)
        across = along_and_across(first[rows], step[rows[:1]]).imag
        order = np.argsort(across, kind="stable")
        distinct = order[np.diff(across[order], prepend=-np.inf) > 0.1]
        blades.append(rows[distinct])
        offsets.append(across[distinct])
    most = max(map(len, blades))
    fullest = [index for index, rows in enumerate(blades) if len(rows) == most]
    model = blades[max(fullest, key=lambda index: (np.ptp(offsets[index]).round(), -blades[index].min()))]
    if final:
        return model
    if most < 2 or not all(offsets[index][0] < 0 < offsets[index][-1] for index in fullest):
        return None

    limit, lines = encoding.limit(LINE), counter(heads, LINE)
    if limit.size == most and limit.holds(lines):
        return model
    # Without a limit to go by, two blades must have been left behind with the same lines.
    left = [index for index in fullest if labels[blades[index][0]] != labels[-1]]
    if len({labels[blades[index][0]] for index in left}) < 2:
        return None
    values, skip = np.unique(lines[model]), encoding.acceleration[0]
    if len(values) > 1 and np.diff(values).max() > skip and limit.size <= 2 * np.ptp(values) + 2:
        return None  # the lines between may come in a second pass
    runs_on = np.ptp(lines) > 1.5 * np.ptp(values)
    wider = np.ptp(values) + 2 * skip <= limit.size < 0.6 * encoding.recon.matrix[1]
    return None if wider and not runs_on else model


def count_blades(
    heads: np.ndarray,
    labels: np.ndarray,
    raster: BladeRaster,
    encoding: Encoding,
    conventions: Conventions,
    final: bool,
) -> BladeCounting | None:
    """None while a counter that seems to count blades could still turn out to count images."""
    here = (abs(heads["position"] - heads["position"][0]) < 0.1).all(1) | (np.arange(len(heads)) == 0)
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

    # Fewer blades than this leave most of k-space empty, so such a limit is no count of blades.
    height, width = np.array(raster.grid.shape) / raster.grid.fov_mm
    fewest = max(3, 0.4 * np.pi / 2 * width / height)
    counts = [encoding.limit(name).size for name in names if encoding.limit(name).holds(counter(heads, name))]
    lines, limit = counter(heads, LINE), encoding.limit(LINE)
    if (
        limit.holds(lines)
        and limit.size % raster.lines == 0
        and _one_to_one(lines[here] // raster.lines, labels[here])
    ):
        counts.append(limit.size // raster.lines)
    blades = max((count for count in counts if count >= fewest), default=None)
    unproven = {name for name in names if name in IMAGE_COUNTERS and encoding.limit(name).size < fewest}
    if unproven and directions < fewest and conventions.blade_counter == "auto" and not final:
        return None
    averages = 1 if "average" in names else encoding.limit("average").size
    return BladeCounting(tuple(names), blades, averages)


def _one_to_one(values: np.ndarray, labels: np.ndarray) -> bool:
    pairs = len(np.unique(values * len(labels) * 2**16 + labels))
    return pairs == len(np.unique(values)) == len(np.unique(labels)) > 1
