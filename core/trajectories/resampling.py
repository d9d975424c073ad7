"""Samples that a scanner took beside the points of a raster are interpolated onto it, on the host."""

from functools import lru_cache
from math import factorial

import numpy as np

from mocostream.core.arrays import phasor, scipy_module

NEGLIGIBLE_STEPS = 0.01
"""A sample this near its point is off by at most pi / 100 of its value, and by far less for most tissue."""
FARTHEST_STEPS = 0.75
"""Only samples on a gradient's ramp lie farther along their line, where the series would amplify noise."""
DENSEST_GAPS = 0.25
"""With a larger share of lines skipped, the others cannot tell how the signal varies across them."""


def onto_raster(data: np.ndarray, measured: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Interpolate (coil, line, sample) data, which is band-limited by the raster's field of view.

    `deviation` (line, sample) says where each sample lies from its point, as along + i across in steps.
    """
    rows = np.flatnonzero(measured.any(1))
    lines, deviation = data[:, rows], deviation[rows]
    if abs(deviation.imag).max() > NEGLIGIBLE_STEPS and len(rows) > (1 - DENSEST_GAPS) * (np.ptp(rows) + 1):
        weights = _weights_across(tuple(rows.tolist()), deviation.imag.astype(np.float32).tobytes())
        columns = np.ascontiguousarray(lines.T).view(np.float32)
        lines = np.ascontiguousarray((weights @ columns).view(np.complex64).T)
    if abs(deviation.real).max() > NEGLIGIBLE_STEPS:
        lines = _shifted_along(lines, -deviation.real)
    result = np.zeros_like(data)
    result[:, rows] = lines * (measured[rows] > 0)
    return result


@lru_cache(maxsize=8)
def _weights_across(rows: tuple[int, ...], deviation: bytes) -> np.ndarray:
    """Give (sample, line, line) weights W = sinc(r - p) (sinc(p - p) + 1e-4)^-1 from places p to rows r.

    That is the band-limited interpolant of least energy (Yen, IRE Trans. Circuit Theory 3:251, 1956).
    All the slices of a blade share it.
    """
    points = np.array(rows, np.float32)
    places = points + np.frombuffer(deviation, np.float32).reshape(len(rows), -1).T
    gram = np.sinc(places[:, :, None] - places[:, None]) + np.float32(1e-4) * np.eye(
        len(rows), dtype=np.float32
    )
    return np.ascontiguousarray(np.linalg.solve(gram, np.sinc(places[:, :, None] - points)).swapaxes(1, 2))


def _shifted_along(lines: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Evaluate each line `shift` (line, sample) steps farther on.

    A phase ramp makes the line's mean shift, and the Taylor series of its spectral derivatives the rest.
    """
    fft, mean = scipy_module("fft", lines), np.median(shift, 1, keepdims=True)
    rest = np.clip(shift - mean, -FARTHEST_STEPS, FARTHEST_STEPS).astype(np.float32)
    frequencies = 2 * np.pi * np.fft.fftfreq(lines.shape[-1]).astype(np.float32)
    spectrum = fft.fft(lines) * phasor(mean * frequencies)
    result, order, reach = fft.ifft(spectrum), 1, np.pi * np.quantile(abs(rest), 0.9)
    while reach**order / factorial(order) > np.pi * NEGLIGIBLE_STEPS:
        spectrum *= 1j * frequencies / order
        result += fft.ifft(spectrum) * rest**order
        order += 1
    return result
