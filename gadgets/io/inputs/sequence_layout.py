"""The axes, the grid and the counters of a Pulseq scan, from the paths of its readouts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs.sequence import Sequence
from mocostream.gadgets.mrd.records import COUNTERS, LINE, PARTITION

LABELS = {
    "LIN": LINE,
    "AVG": "average",
    "SLC": "slice",
    "ECO": "contrast",
    "PHS": "phase",
    "REP": "repetition",
    "SET": "set",
    "SEG": "segment",
}
IMAGE_COUNTERS = ["average", "slice", "contrast", "phase", "repetition", "set"]
NEAR = 0.2
"""Points within this many cycles per field of view are the same; a file rounds amplitudes to six digits."""
PARALLEL = 2e-3
"""Readouts share a direction if their angles differ by less than this, in radians."""
PLANAR_REVERSALS = 8
"""With more reversals than this, a train of gradient echoes that moves across k-space is echo-planar."""


@dataclass(frozen=True)
class Layout:
    """The vectors here run along the image's x, y and z, and the counters are those of imaging readouts."""

    axes: np.ndarray
    """(3,) gives the axis of the sequence that each axis of the image is."""
    kind: str
    """This is the header's word for the trajectory: cartesian, radial or other."""
    columns: int
    """The trajectory has a third column where no partition counter can give kz."""
    matrix: np.ndarray
    fov_mm: np.ndarray
    oversampling: float
    skips: tuple[int, int]
    """These are the largest steps from line to line, and from partition to partition."""
    counters: np.ndarray
    centres: dict[str, int]


def lay_out(sequence: Sequence, rows: np.ndarray) -> Layout:
    """Understand the ADC events `rows`. Counters that no label gives come from the pulses."""
    paths = [sequence.k[row] for row in rows]
    reach = np.max([abs(path).max(0) for path in paths], 0) * sequence.fov_mm / 1000
    axes = _image_axes(paths, reach)
    fov_mm, solid = sequence.fov_mm[axes], bool(reach[axes[2]] > 0.9)
    paths = [path[:, axes] * fov_mm / 1000 for path in paths]
    _refuse_echo_planar(paths, sequence.excitation[rows] + sequence.refocusing[rows])
    first, last = (np.array([path[end] for path in paths]) for end in (0, -1))
    straight = all(abs(path - np.linspace(path[0], path[-1], len(path))).max() < NEAR for path in paths)
    stacked = solid and _on_grid(first[:, 2]) and all(np.ptp(path[:, 2]) < NEAR for path in paths)
    planar = stacked or not solid

    counters = np.zeros(len(rows), COUNTERS)
    for label, name in LABELS.items():
        if not 0 <= sequence.label(label)[rows].min() <= sequence.label(label)[rows].max() < 2**16:
            raise Refusal(f"its label {label} leaves the range from 0 to 65535")
        counters[name] = sequence.label(label)[rows]
    middle = np.array([path[len(path) // 3] + path[-1 - len(path) // 3] for path in paths])
    _count_images(counters, sequence, rows, np.stack([first, last, middle], 1))

    points = np.concatenate(paths)
    matrix = np.array([_span(points[:, axis]) for axis in range(3)]) if solid else np.array([0, 0, 1])
    centres, skips, kind, oversampling = {}, [1, 1], "other", 1.0
    if stacked:
        counters[PARTITION], centres[PARTITION], skips[1] = _steps(first[:, 2], matrix[2])
    if straight and planar:
        # In cycles per field of view along x, a blade's lines stay evenly spaced as it turns.
        start, end = (ends[:, :2] @ (1, 1j * fov_mm[0] / fov_mm[1]) for ends in (first, last))
        angle = (np.angle(end - start) + 5 * PARALLEL) % np.pi - 5 * PARALLEL
        start, end = start * np.exp(-1j * angle), end * np.exp(-1j * angle)
        directions = _labelled(angle, PARALLEL)
        oversampling = round((len(paths[0]) - 1) / abs(end - start)[0], 4)
        width = _span(np.concatenate([start.real, end.real]), 1 / oversampling)
        matrix[:2] = width, round(width * fov_mm[1] / fov_mm[0])
        if abs(angle).max() < PARALLEL and _on_grid(first[:, 1]):
            kind, matrix[1] = "cartesian", _span(first[:, 1])
            counters[LINE], centres[LINE], skips[0] = _steps(first[:, 1], matrix[1])
        elif abs(start.imag).max() < 1.5:
            kind = "radial"
        elif directions.any():
            across = start.imag * np.sign(_of_first(directions, (end - start).real))
            skips[0] = _count_blades(counters, sequence, directions, across)
            centres[LINE] = int(counters[LINE][abs(across).argmin()])
    else:
        matrix[:2] = np.ceil(abs(points[:, :2]).max(0) - NEAR) * 2
    if LINE not in centres and "LIN" not in sequence.labels:
        counters[LINE] = _occurrences(counters[[*IMAGE_COUNTERS, PARTITION]].tolist()) % 2**16
    if not solid:
        fov_mm[2] = _thickness_mm(sequence, rows, axes[2])
    return Layout(
        axes, kind, 3 - planar, matrix, fov_mm, oversampling, (skips[0], skips[1]), counters, centres
    )


def _image_axes(paths: list[np.ndarray], reach: np.ndarray) -> np.ndarray:
    """z is an axis without encoding, or else without readout gradient; x is the only one with it, if any."""
    travel = np.max([np.ptp(path, axis=0) for path in paths], 0)
    read = travel > 0.02 * travel.max()
    across = min((2, 1, 0), key=lambda axis: (reach[axis] > 0.9, read[axis]))
    return np.array([*sorted({0, 1, 2} - {across}, key=lambda axis: (not read[axis], axis)), across])


def _refuse_echo_planar(paths: list[np.ndarray], pulses: np.ndarray) -> None:
    """Look at the first train of readouts that no pulse interrupts; `pulses` counts those before each."""
    train = [path[:, :2] for path, count in zip(paths, pulses, strict=True) if count == pulses[0]]
    steps = np.concatenate([np.diff(path, axis=0) for path in train])
    along, across = np.linalg.eigh(steps.T @ steps)[1].T[::-1]
    forward = (steps @ along)[abs(steps @ along) > 0.1 * abs(steps @ along).max()] > 0
    progress = np.diff(np.concatenate(train) @ across)
    advances = abs(progress.sum()) > max(PLANAR_REVERSALS / 2, 0.7 * abs(progress).sum())
    if np.count_nonzero(np.diff(forward)) > PLANAR_REVERSALS and advances:
        raise Refusal("it is echo-planar, which needs ghost and ramp corrections that no gadget here makes")


def _count_images(counters: np.ndarray, sequence: Sequence, rows: np.ndarray, marks: np.ndarray) -> None:
    """Tell slices, echoes and repetitions apart; `marks` is (readout, 3, 3): each path's ends and middle.

    A path that comes again after one excitation, in either direction, is a further echo. If all paths come
    equally often, the scan was repeated; other paths that come again are averages.
    """
    excitation = sequence.excitation[rows]
    if "SLC" not in sequence.labels:
        counters["slice"] = _combined(sequence.offsets_mm[excitation], 0.05)
    if "ECO" not in sequence.labels:
        unsigned = np.concatenate([marks[:, :2].min(1), marks[:, :2].max(1), marks[:, 2]], 1)
        others = counters[IMAGE_COUNTERS].tolist()
        counters["contrast"] = _occurrences(zip(excitation, _combined(unsigned, NEAR), others, strict=True))
    paths = _combined(marks.reshape(len(rows), -1), NEAR)
    again = _occurrences(zip(paths, counters[IMAGE_COUNTERS].tolist(), strict=True))
    name, label = ("average", "AVG") if np.ptp(np.bincount(again)) else ("repetition", "REP")
    if label not in sequence.labels:
        counters[name] = again


def _count_blades(
    counters: np.ndarray, sequence: Sequence, directions: np.ndarray, across: np.ndarray
) -> int:
    """Number the lines and the blades unless labels do, and give the step from line to line."""
    lines = _labelled(across, 2 * NEAR)
    if "LIN" not in sequence.labels:
        counters[LINE] = lines
    if "SEG" not in sequence.labels:
        counters["segment"] = np.unique(_of_first(directions, np.arange(len(lines))), return_inverse=True)[1]
    return max(1, round(np.diff(np.sort(across[directions == directions[0]])).max(initial=1)))


def _thickness_mm(sequence: Sequence, rows: np.ndarray, axis: int) -> float:
    """The field of view along z may be that of one slice or of all, so it counts only up to their spacing."""
    if "SliceThickness" in sequence.definitions:
        return 1000 * float(sequence.definitions["SliceThickness"])
    gaps = np.diff(np.sort(sequence.offsets_mm[sequence.excitation[rows], axis]))
    return float(gaps[gaps > 0.05].min(initial=sequence.fov_mm[axis]))


def _span(cycles: np.ndarray, step: float = 1) -> int:
    """Give the matrix that these positions resolve, which lie `step` apart; one side may be shorter."""
    reach = abs(cycles).max()
    return round(2 * reach + step) if abs(cycles.min() + cycles.max()) < NEAR else 2 * round(reach + 0.1)


def _on_grid(cycles: np.ndarray) -> bool:
    return bool(abs((cycles - cycles[0] + 0.5) % 1 - 0.5).max() < NEAR)


def _steps(cycles: np.ndarray, size: int) -> tuple[np.ndarray, int, int]:
    """Give the counter of positions on a raster, its value at the centre, and its largest step."""
    steps = np.rint(cycles - cycles.min()).astype(int) + int(np.floor(cycles.min() + 0.4)) + size // 2
    return steps, int(size // 2), int(np.diff(np.unique(steps)).max(initial=1))


def _labelled(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Number the clusters of values in rising order."""
    order, labels = np.argsort(values), np.zeros(len(values), int)
    labels[order[1:]] = np.cumsum(np.diff(values[order]) > tolerance)
    return labels


def _combined(vectors: np.ndarray, tolerance: float) -> np.ndarray:
    """Give equal numbers to rows that agree within the tolerance, in rising order.

    Only neighbours are merged, never a chain of them, as a dense set of spokes would form.
    """
    from scipy.spatial import KDTree

    distinct, rows = np.unique(np.rint(vectors / tolerance * 8), axis=0, return_inverse=True)
    leaders = np.full(len(distinct), -1)
    for row, near in enumerate(KDTree(distinct).query_ball_point(distinct, 2, p=np.inf)):
        if leaders[row] < 0:
            leaders[[other for other in near if leaders[other] < 0]] = row
    return np.unique(leaders, return_inverse=True)[1][rows.ravel()]


def _of_first(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give each row the value of the first row that has its label."""
    return values[np.unique(labels, return_index=True)[1]][labels]


def _occurrences(keys: Iterable[object]) -> np.ndarray:
    """Count how often each key has come before."""
    seen: Counter[object] = Counter()
    counts = []
    for key in keys:
        counts.append(seen[key])
        seen[key] += 1
    return np.array(counts)
