"""The samples themselves tell something about where they lie, against which a header can be checked."""

import numpy as np

from mocostream.core.arrays import energy

CLEAR_ECHO = 100
"""A line has an echo if its largest power is this many times its median. Noise reaches about 15 times."""
STRONG_LINE = 0.3
"""A line that passes through k = 0 has this share of the brightest one's power, or more."""
SCALES = 2 ** np.linspace(-1.5, 2.25, 31)
"""These ratios between the true step of the lines and the assumed one are tried."""


def echo_lines(powers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Give the distinct `numbers` (line,) of the lines that seem to pass through k = 0, sorted."""
    peaks = np.minimum(powers[:, 1:], powers[:, :-1]).max(1)  # an echo is wider than a spike
    strong = np.flatnonzero(peaks > STRONG_LINE * peaks.max())
    return np.unique(numbers[strong[peaks[strong] > CLEAR_ECHO * np.median(powers[strong], 1)]])


def echo_period(powers: np.ndarray, numbers: np.ndarray) -> float | None:
    """Find after how many lines the echo recurs, which is 1 for spokes, once three blades show it."""
    strong = echo_lines(powers, numbers)
    if len(strong) >= max(16, 0.9 * len(np.unique(numbers))):
        return 1
    clusters = np.split(strong, np.flatnonzero(np.diff(strong) > 2) + 1)
    if len(clusters) < 3:
        return None
    periods = np.diff([cluster.mean() for cluster in clusters])
    return float(periods.mean()) if np.ptp(periods) <= 3 else None


def asymmetries(lines: np.ndarray) -> np.ndarray:
    """Give (line, coil x pixel) each line's profile less its mirror image, which a reversal negates."""
    profiles = abs(np.fft.fft(lines * np.hanning(lines.shape[-1]))).swapaxes(0, 1)
    profiles /= np.sqrt((profiles**2).sum((1, 2), keepdims=True)) + 1e-30
    return (profiles[..., 1:] - profiles[..., :0:-1]).reshape(len(profiles), -1)


def are_mirrored(some: np.ndarray, others: np.ndarray) -> bool:
    """Tell whether two sets of `asymmetries` point in opposite directions, by more than chance."""
    if min(len(some), len(others)) < 4:
        return False
    first, second = some.mean(0), others.mean(0)
    chance = sum(each.var(0, ddof=1).sum() / len(each) for each in (some, others))
    opposed = first @ second < -0.6 * np.linalg.norm(first) * np.linalg.norm(second)
    return bool(opposed and energy(first - second) > max(3 * chance, 0.01))


def edge_brightness(lines: np.ndarray, steps: np.ndarray) -> tuple[float, float] | None:
    """Compare the image's row at the edge of the field of view with its mean row, in energy.

    The second value is the same with every other line reversed. `lines` are (coil, line, sample), and lie
    `steps` (line,) from k = 0; the result is None unless they surround it without a gap.
    """
    reach = min(-steps.min(), steps.max(), 16)
    rows = np.flatnonzero(abs(steps) <= reach)
    if reach < 3 or np.ptp(counts := np.bincount(steps[rows] + reach)) or not counts[0]:
        return None
    tapered = lines[:, rows] * np.cos(np.pi / 2 * steps[rows, None] / (reach + 1)) ** 2
    even, odd = (tapered[:, steps[rows] % 2 == parity].sum(1) for parity in (0, 1))
    mean = energy(tapered) * counts[0]
    return float(energy(even - odd) / mean), float(energy(even - odd[:, ::-1]) / mean)


def decays(powers: np.ndarray, along: int, across: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Give the log power from the echo of a (line, sample) raster outward, along and across its readouts.

    The two sides are averaged, which cancels the decay of a linear echo train. A side that was not measured,
    or is not there, gives NaN.
    """
    row, column = np.unravel_index(powers.argmax(), powers.shape)
    if not powers[row, column] > CLEAR_ECHO * np.median(powers[row][powers[row] > 0]):
        return None

    def outward(values: np.ndarray, centre: int, count: int) -> np.ndarray:
        logs = np.log(np.pad(np.where(values > 0, values, np.nan), count, constant_values=np.nan))
        steps = np.arange(count)
        return (logs[centre + count + steps] + logs[centre + count - steps]) / 2 - logs[centre + count]

    return outward(powers[row], int(column), along), outward(powers[:, column], int(row), across)


def true_line_step(along: np.ndarray, across: np.ndarray, samples_per_line: float) -> float | None:
    """Find how many times farther apart the lines lie than assumed, from the mean `decays` of blades.

    Over all directions, k-space fades alike along and across the readouts, but for a term that grows with the
    line's number, from a centric echo train. The result is 1 unless another scale fits far better.
    """
    lines, known = np.flatnonzero(np.isfinite(across))[1:], np.flatnonzero(np.isfinite(along))
    if len(lines) < 2 or len(known) < 8:
        return None
    scales = np.append(1, SCALES)
    misfits = across[lines] - np.interp(np.outer(scales * samples_per_line, lines), known, along[known])
    fading = np.clip(misfits @ lines / (lines @ lines), -4 / (lines[-1] + 4), 0)
    errors = ((misfits - fading[:, None] * lines) ** 2).mean(1)
    return float(scales[errors.argmin()]) if errors[0] > 3 * errors.min() + 0.1 else 1


def occupied_share(data: np.ndarray) -> float | None:
    """Find the central share of the field of view of lines (coil, line, sample) that has any tissue."""
    lines = data[:, :: max(1, data.shape[1] // 64)]
    profile = energy(np.fft.ifft(lines * np.hanning(data.shape[2])), (0, 1))
    occupied = profile > 2 * np.quantile(profile, 0.1) + 1e-3 * profile.max()
    return float(2 * abs(np.fft.fftfreq(len(profile)))[occupied].max()) if occupied.any() else None
