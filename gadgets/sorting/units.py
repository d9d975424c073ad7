"""The length of a step in k-space follows from the geometry of the samples and the header."""

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.sorting.encoding import ASK_FOR_SCALE, HeaderEncoding

ROUNDING = 0.02
"""Headers round their matrices and fields of view by less than this share."""
SAME_LENGTH = 0.85, 1.2
"""A readout of this many times the matrix has lost or gained a few samples, and is not oversampled."""
REACH_ERROR = 0.12
"""A spiral ends within this share of the edge of k-space."""
STEP_ERROR, GAP_ERROR = 0.01, 0.08
"""Real gradients miss the step between samples, and that between lines, by less than these shares.

On a measured Philips trajectory, they miss by 0.3% and 4%.
"""


def named_units(encoding: HeaderEncoding) -> dict[str, np.ndarray]:
    """Give the cycles/mm along x, y and z in each unit that producers are known to use."""
    bandwidth = encoding.encoded.matrix / encoding.encoded.fov
    return {
        "+-0.5": bandwidth,
        "cycles per field of view": 1 / encoding.recon.fov,
        "cycles per encoded field of view": 1 / encoding.encoded.fov,
        "radians per pixel": bandwidth / (2 * np.pi),
        "1/m": np.full(3, 1e-3),
        "+-1": bandwidth / 2,
        "radians per metre": np.full(3, 1e-3 / (2 * np.pi)),
    }


def stretched(points: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Multiply each axis of points x + iy by its scale."""
    return points.real * scale[0] + 1j * points.imag * scale[1]


def full_length(first: float, last: float) -> int:
    """Give the size of the centred raster that holds the indices from `first` to `last`."""
    low, high = (int(np.floor(index + 0.49)) for index in (first, last))
    return 2 * high + 1 if low == -high else 2 * max(-low, high + 1)


def readout_fovs(encoding: HeaderEncoding, length: int) -> list[float]:
    """List what 1 / (sample spacing) may be, likeliest first, for a full echo of `length` samples.

    A header may leave oversampling out, claim some that has been removed, or give an interpolated matrix.
    """
    if encoding.readout_oversampling:
        return [encoding.readout_oversampling * encoding.recon.fov[0]]
    stated, excess = encoding.encoded.fov[0], length / encoding.encoded.matrix[0]
    if SAME_LENGTH[0] < excess < SAME_LENGTH[1]:
        return [stated]
    counted = stated * (round(excess) if abs(excess - round(excess)) < 2 * ROUNDING * excess else excess)
    shown = encoding.recon.fov[0]
    if excess > 1:
        return [stated, counted] if abs(stated / shown / excess - 1) < ROUNDING else [counted, stated]
    return [counted, stated] if abs(counted / shown - 1) < ROUNDING else [stated, counted]


def aspect(encoding: HeaderEncoding, steps: np.ndarray) -> float | None:
    """Find the y unit over the x unit that makes all steps equally long, if there is one."""
    ratios = [1.0, *(unit[1] / unit[0] for unit in named_units(encoding).values())]
    lengths = [abs(stretched(steps, np.array([1, ratio]))) for ratio in ratios]
    spreads = np.array([np.ptp(length) / length.max() for length in lengths])
    best = spreads.min()
    return ratios[np.argmax(spreads < 1.5 * best + 1e-4)] if best < STEP_ERROR else None


def scale_by_spacing(encoding: HeaderEncoding, step: float, length: int, gap: float | None) -> float:
    """Find the cycles/mm in a unit, given the step between samples and, for blades, the gap between lines."""
    scales = [1 / (fov * step) for fov in readout_fovs(encoding, length)]
    named = np.array([unit[0] for unit in named_units(encoding).values()])
    if np.isclose(scales[0] * length / (length - 1), named[0], 1e-4, 0):  # both ends lie on +-0.5
        return named[0]
    oversampled = 1 / (2 * encoding.recon.fov[0] * step)
    absolute = [named_units(encoding)[name][0] for name in ("cycles per field of view", "1/m")]
    known = encoding.readout_oversampling or np.isclose(scales[0], named, 1e-3, 0).any()
    if not known and np.isclose(oversampled, absolute, 1e-4, 0).any():  # a unit that needs no matrix tells
        scales.insert(0, oversampled)
    if gap is None:
        return scales[0]
    fovs = np.array([encoding.encoded.fov[1], *encoding.recon.fov[:2]])
    for allowed in ([1, encoding.acceleration[0]], range(2, 9)):
        for scale in scales:
            if np.isclose(gap * scale * fovs[:, None], allowed, ROUNDING).any():
                return scale
    near = np.isclose(gap * scales[0] * fovs[:, None], [1, encoding.acceleration[0]], GAP_ERROR).any()
    if near or np.isclose(scales[0], named, 1e-3, 0).any():
        return scales[0]
    raise Refusal(
        f"the header makes a blade's samples span {1 / (scales[0] * step):.0f} mm, but then its lines span "
        f"{1 / (scales[0] * gap):.0f} mm, which is not the field of view: {ASK_FOR_SCALE}"
    )


def nearest_named(encoding: HeaderEncoding, scale: float) -> float:
    """Correct a scale that was found from a measured trajectory, if a named unit lies within its error."""
    named = min((unit[0] for unit in named_units(encoding).values()), key=lambda unit: abs(unit - scale))
    return named if abs(named / scale - 1) < STEP_ERROR else scale


def scale_by_reach(encoding: HeaderEncoding, points: np.ndarray) -> np.ndarray:
    """Find the named unit in which curved readouts' `points` (x + iy) reach the header's resolution."""
    units = list(named_units(encoding).values())
    edge = encoding.encoded.matrix / encoding.encoded.fov / 2
    candidates = [stretched(points, unit / edge) for unit in units]
    # The edge may be that of a disc or of a square.
    misses = [min(abs(abs(k).max() - 1), abs(abs(k.view(float)).max() - 1)) for k in candidates]
    best = np.argmin(np.round(misses, 3))
    if misses[best] > REACH_ERROR:
        raise Refusal(f"the trajectory fits the header's resolution in no usual unit: {ASK_FOR_SCALE}")
    return units[best]


def axis_scales(encoding: HeaderEncoding, scale_x: float, gap: float) -> np.ndarray | None:
    """Find a unit with this scale along x in which lines `gap` apart lie as the header says."""
    named = [unit for unit in named_units(encoding).values() if np.isclose(unit[0], scale_x, 1e-3, 0)]
    for unit in (np.full(3, scale_x), *named):
        if np.isclose(gap * unit[1] * encoding.encoded.fov[1], [1, encoding.acceleration[0]], ROUNDING).any():
            return unit
    return None
