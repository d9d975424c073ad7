"""A spark, or a corrupt number, makes a few samples of a readout far brighter than k-space is around them."""

import numpy as np

STANDS_OUT = 25
"""A spike's power exceeds its background by this. Noise of one coil does so once in 2e9 samples."""
NEIGHBOURS = np.r_[-14:-2, 3:15]
BACKGROUND_RANK = 5
"""The background is the fifth brightest of those neighbours, so that a burst of seven samples stands out."""
WITNESS = 10
"""A peak belongs to the object if a sample that should be like it has one part in this of its power."""
NEAR_CYCLES = 1.5
"""Samples this many cycles per field of view apart see the same peak."""
ECHO_CYCLES = 8
"""The echo itself lies within this many cycles per field of view of k = 0, also with diffusion weighting."""
HARMONIC = 0.3
"""The harmonics of tagging, and of a grid phantom, have at most a quarter of the echo's power."""
ABSURD = 1e4
"""No echo of an object with any structure has this many times the power of its eighth brightest sample."""
OVERSAMPLED = 0.67
"""Samples fewer cycles per field of view apart than this leave a band that tissue hardly reaches."""
LARGEST_POWER = np.float32(1e33)
"""Sums of such powers stay finite in single precision."""
STRONG_SAMPLES = 64
"""Farther from the echo the signal is weak, and a spike that can hide in it does little harm."""
SHARP = 0.1
"""The high-pass filter keeps all of a spike's power, and at most half this of twice oversampled tissue's."""
FILTERED_NOISE = 10
"""The filter raises the power of noise 2.6 times, and the largest of nine such samples stays below this."""


def power(data: np.ndarray) -> np.ndarray:
    """Sum the squared magnitudes of complex64 (coil, line, sample) data over the coils."""
    parts = np.ascontiguousarray(data).view(np.float32)
    with np.errstate(over="ignore"):
        squares = np.einsum("cls,cls->ls", parts, parts)
        return np.fmin(squares[:, ::2] + squares[:, 1::2], LARGEST_POWER)


def find_spikes(
    data: np.ndarray, powers: np.ndarray, k: np.ndarray, fov: np.ndarray, thorough: bool
) -> np.ndarray:
    """Give the (spike, 2) lines and samples of the plainest spikes in a shot; `fov` is in mm, x first.

    Once they are mended, another call may find more. A `thorough` search filters all of each channel.
    """
    rows = np.flatnonzero(powers.any(1))
    if len(rows) < 4 or powers.shape[1] < len(NEIGHBOURS):
        return np.zeros((0, 2), int)
    if len(rows) < len(powers):
        data, powers, k = data[:, rows], powers[rows], k[rows]
    oversampled, peaks = _step(k[0], fov) < OVERSAMPLED, _peaks(powers)
    if len(peaks):
        outer = np.linalg.norm(k[tuple(peaks.T)] * fov, axis=1) > ECHO_CYCLES
        suspects = peaks[outer]
        if oversampled:
            suspects = suspects[_are_sharp(data, suspects, _background(powers, *suspects.T))]
        alone = _unwitnessed(suspects, powers, k, fov, oversampled)
        peaks = np.vstack([alone, _absurd(peaks[~outer], powers)])
    if oversampled and not len(peaks):
        echo = int(powers.sum(0).argmax())
        start, stop = (0, None) if thorough else (max(0, echo - STRONG_SAMPLES), echo + STRONG_SAMPLES)
        part = data[..., start:stop]
        channels = part if thorough else part.sum(0, keepdims=True)
        peaks = _sharp_peaks(part, channels, powers[:, start:stop], k[:, start:stop], fov)
        peaks[:, 1] += start
    return np.stack([rows[peaks[:, 0]], peaks[:, 1]], 1)


def find_garbage(powers: np.ndarray) -> np.ndarray:
    """Give the lines that have no echo, and all along stand out from all lines but three."""
    probes = np.sort(powers[:, :: max(1, powers.shape[1] // 16)], 1)
    levels = probes[:, probes.shape[1] // 4]
    if np.count_nonzero(levels) < 8:
        return np.zeros(0, int)
    loud = np.flatnonzero(levels > STANDS_OUT * np.partition(levels, -4)[-4])
    return loud[powers[loud].max(1) < 3 * STANDS_OUT * levels[loud]]


def fill_spikes(data: np.ndarray, spikes: np.ndarray, k: np.ndarray, fov: np.ndarray) -> np.ndarray:
    """Replace spikes in place by band-limited interpolation along their lines.

    Give the (spike, 2) places where the neighbours tell too little, as without oversampling; they are 0.
    """
    lost = []
    for line in np.unique(spikes[:, 0]):
        bad = spikes[spikes[:, 0] == line, 1]
        data[:, line, bad] = 0
        good = np.intersect1d(bad[:, None] + np.arange(-8, 9), np.flatnonzero(data[:, line].any(0)))
        band = min(1, 1.1 * _step(k[line], fov))
        cross = np.sinc(band * (good[:, None] - bad))
        weights = np.linalg.solve(np.sinc(band * (good[:, None] - good)) + 1e-3 * np.eye(len(good)), cross)
        known = (weights * cross).sum(0) > 0.5
        data[:, line, bad] = data[:, line, good] @ (weights * known)
        lost += [(line, sample) for sample in bad[~known]]
    return np.array(lost, int).reshape(-1, 2)


def _step(line: np.ndarray, fov: np.ndarray) -> float:
    """Measure the step in the middle of a line, in cycles per field of view."""
    middle = len(line) // 2
    return float(np.linalg.norm((line[middle] - line[middle - 1]) * fov))


def _background(powers: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    around = powers[rows[:, None], (columns[:, None] + NEIGHBOURS) % powers.shape[1]]
    return np.partition(around, -BACKGROUND_RANK, 1)[:, -BACKGROUND_RANK]


def _peaks(powers: np.ndarray) -> np.ndarray:
    """Find the samples that stand out from their line, and from the same place in a line next to it."""
    lines, samples = powers.shape
    wrapped = np.concatenate([powers[:, -13:], powers, powers[:, :13]], 1)
    rough = sum(wrapped[:, 13 + shift :][:, :samples] for shift in (-13, -8, 8, 13))  # spares most a sorting
    row, column = np.divmod(np.flatnonzero(powers > STANDS_OUT / 8 * rough), samples)
    if not len(row):
        return np.zeros((0, 2), int)
    beside = powers[(row[:, None] + (-1, 1)) % lines, column[:, None]].min(1)
    kept = powers[row, column] > STANDS_OUT * np.maximum(_background(powers, row, column), beside)
    return np.stack([row[kept], column[kept]], 1)


def _unwitnessed(
    peaks: np.ndarray, powers: np.ndarray, k: np.ndarray, fov: np.ndarray, oversampled: bool
) -> np.ndarray:
    """Drop the peaks of edges and of periodic objects, which show again nearby, at -k, or down a column.

    Without oversampling, a peak whose -k was not measured must be brighter than a harmonic can be.
    """
    if not len(peaks):
        return peaks
    heights = powers[tuple(peaks.T)]
    rows, columns = np.nonzero(powers > heights.min() / WITNESS)
    radii = np.linalg.norm(k[rows, columns] * fov, axis=1)
    order = np.argsort(radii)
    rows, columns, radii = rows[order], columns[order], radii[order]

    def apart(points: np.ndarray, point: np.ndarray | float = 0) -> np.ndarray:
        return np.linalg.norm((points - point) * fov, axis=-1)

    alone = []
    for (row, column), height in zip(peaks, heights, strict=True):
        point, radius, middle = k[row, column], apart(k[row, column]), int(apart(k[row]).argmin())
        on_ridge = apart(point, k[row, middle]) < NEAR_CYCLES
        ring = slice(*np.searchsorted(radii, [radius - NEAR_CYCLES, radius + NEAR_CYCLES]))
        others = rows[ring], columns[ring]
        near = (apart(k[others], point) < NEAR_CYCLES) & (others[0] != row)
        seen = ((near | (apart(k[others], -point) < NEAR_CYCLES)) & (powers[others] > height / WITNESS)).any()
        flanks = powers[row].take([column - 1, column + 1], mode="wrap").max()
        if oversampled and not on_ridge and height > STANDS_OUT * flanks:  # too narrow for tissue
            seen = np.False_
        elif on_ridge:
            seen |= ((apart(k[:, column]) > radius / 2) & (powers[:, column] > height / WITNESS)).sum() > 1
        if not oversampled and height < HARMONIC * powers[:, max(0, middle - 2) : middle + 3].max():
            mirrors = np.clip([column, 2 * middle - column], 0, powers.shape[1] - 1)
            seen |= apart(k[:, mirrors], -point)[powers[:, mirrors] > 0].min() > NEAR_CYCLES / 2
        alone.append(not seen)
    return peaks[alone]


def _absurd(peaks: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Keep the peaks that dwarf an echo. A uniform image has one bright sample too, but no echo beside it."""
    if not len(peaks):
        return peaks
    level = np.partition(powers.ravel(), -8)[-8]
    peaks = peaks[powers[tuple(peaks.T)] / ABSURD > level]
    if not len(peaks):
        return peaks
    row, column = np.argwhere(powers == level)[0]
    patch = powers[max(0, row - 2) : row + 3, max(0, column - 2) : column + 3]
    return peaks if np.median(patch) > WITNESS * np.median(powers[powers > 0]) else peaks[:0]


def _are_sharp(data: np.ndarray, peaks: np.ndarray, noise: np.ndarray | float = 0) -> np.ndarray:
    """Tell which peaks keep their power through the high-pass filter, at their place or at a burst's edge.

    What the power of the `noise` about each peak could give does not count.
    """
    columns = peaks[:, 1:] + np.arange(-8, 9)
    stretches = data[:, peaks[:, :1], columns % data.shape[2]]
    with np.errstate(all="ignore"):
        least = SHARP * power(stretches)[:, 8] + FILTERED_NOISE * noise
        return ~(power(_high_passed(stretches)).max(1, initial=0) < least)


def _high_passed(lines: np.ndarray) -> np.ndarray:
    """Take the eighth difference, whose middle weight is 70. It lacks four samples at each end."""
    return np.diff(lines, 8) * np.float32(1 / 70)


def _sharp_peaks(
    data: np.ndarray, channels: np.ndarray, powers: np.ndarray, k: np.ndarray, fov: np.ndarray
) -> np.ndarray:
    """Find spikes that hide in strong signal. `channels` are those of `data`, or their sum."""
    sharpness = np.zeros(powers.shape, np.float32)
    with np.errstate(all="ignore"):
        sharpness.ravel()[4:-4] = power(_high_passed(channels.reshape(len(channels), 1, -1)))
    sharpness[:, :4] = sharpness[:, -4:] = 0  # there the filter has run into the next line
    if not len(peaks := _peaks(sharpness)):
        return peaks
    row, column = peaks.T
    heights, around = sharpness[row, column], (row[:, None], column[:, None] + np.arange(-4, 5))
    kept = (heights >= sharpness[around].max(1)) & _are_sharp(data, peaks)
    # Filtered noise is narrow in band, so a few neighbours may all be low by chance.
    kept &= heights > STANDS_OUT * np.median(sharpness[:, 4:-4])
    kept &= (powers[around] > 0).all(1) & (np.linalg.norm(k[row, column] * fov, axis=1) > NEAR_CYCLES)
    return _unwitnessed(np.stack([row[kept], column[kept]], 1), sharpness, k, fov, oversampled=True)
