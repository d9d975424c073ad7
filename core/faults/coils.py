"""A coil that is dead, or fails during a scan, is found by its share of the echoes, and is made up for."""

from typing import NamedTuple

import numpy as np

from mocostream.core.blades.geometry import BladeGeometry

WINDOW = 32
"""This many samples about a line's echo give its signal, and as many at its far end give its noise."""
DROP = 30
"""A failed coil's share of the power falls by this. Motion and k-space change it by less than 10 times."""
STEADY = 3
"""A coil whose share of the power changes by less than this needs no closer look."""
SILENT = 1e-9
"""Whitening in single precision leaves less than this share of the power in a coil that holds only zeros."""
DEVIATIONS = 4
"""A power counts only as far as it lies this many standard deviations beyond what noise gives."""


class Echoes(NamedTuple):
    """These are the (line, coil) energies of lines about their echoes, and at their ends."""

    centre: np.ndarray
    end: np.ndarray


def echo_window(powers: np.ndarray) -> tuple[slice, slice]:
    """Choose the samples about the echo of (line, sample) powers, and as many far from it."""
    columns = powers.sum(0)
    used = np.flatnonzero(columns)
    first, stop, peak = used[0], used[-1] + 1, int(columns.argmax())
    width = max(1, min(WINDOW, (stop - first) // 4))
    start = min(max(first, peak - width // 2), stop - width)
    far = first if peak - first > stop - peak else stop - width
    return slice(start, start + width), slice(far, far + width)


def as_received(data: np.ndarray, colouring: np.ndarray) -> np.ndarray:
    """Turn (channel, line, sample) data into that of the coils, with a scale that keeps squares finite."""
    return ((colouring / abs(colouring).max()) @ data.reshape(len(data), -1)).reshape(-1, *data.shape[1:])


def failed_coils(echoes: Echoes, earlier: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell which coils are dead throughout these lines and the `earlier` ones, and which fail among them.

    The lines are in order of time. `earlier` is each coil's signal so far, and `noise` its expected noise
    variance on any scale.
    """
    centre, end = map(_without_outliers, echoes)
    signal, floor = centre - end, end.mean(0)
    lines = np.arange(len(signal))[:, None]
    spread = DEVIATIONS * floor * (2 / WINDOW) ** 0.5
    total, before = signal.sum(0), earlier + signal.cumsum(0) - signal
    margin = spread * len(signal) ** 0.5
    usual = np.sort(total - margin)[len(total) // 2]
    if usual <= 0:  # a slice of air tells nothing
        return np.zeros(len(total), bool), np.zeros(len(total), bool)

    everything = np.maximum(earlier, 0) + total
    mute = (everything < margin + SILENT * usual) & (everything + margin < 1e-3 * usual)
    roaring = (floor / noise > DROP * np.median(floor / noise)) & (total < floor * len(signal))
    after, left = total - (before - earlier), len(signal) - lines
    before_margin, after_margin = spread * (lines + 1) ** 0.5, spread * left**0.5
    share = (before - before_margin).clip(0) / (_others(before + before_margin).clip(0) + 1e-6 * usual)
    rest = _others(after - after_margin)
    fallen = (DROP * (after.clip(0) + after_margin) < share * rest) & (left >= 4) & (rest > 1e-4 * usual)
    gaps = (echoes.centre < SILENT * _others(echoes.centre)).any(0) & (everything > 1e-3 * usual)
    return mute, (fallen.any(0) | gaps | roaring) & ~mute


def keep_their_shares(centre: np.ndarray, earlier: np.ndarray) -> bool:
    """Tell at little cost that no coil has failed, from (line, coil) energies of echoes in order of time.

    That is so if each coil has, in the last four lines, about the share that it had of the `earlier` energy.
    """
    last = centre[-4:].sum(0, float)
    now, before = last * earlier.sum(), earlier * last.sum()
    steady = (now > before / STEADY).all() and (now < before * STEADY).all()
    return bool(steady and centre.min() > SILENT * last.max())


def _without_outliers(energies: np.ndarray) -> np.ndarray:
    """Cap each line at ten times its brighter neighbour in time, so that no stray spike blames a coil."""
    padded = np.pad(energies.astype(float), ((1, 1), (0, 0)), "reflect")
    return np.minimum(energies, 10 * np.maximum(padded[:-2], padded[2:]))


def _others(values: np.ndarray) -> np.ndarray:
    return values.sum(-1, keepdims=True) - values


def without_coils(colouring: np.ndarray, lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the orthogonal projection of the channels onto what the other coils tell, and its colouring."""
    basis = np.linalg.qr(colouring[~lost].conj().T.astype(complex))[0]
    return (basis @ basis.conj().T).astype(np.complex64), colouring * ~lost[:, None]


Example = tuple[np.ndarray, BladeGeometry | None]
"""These are (coil, line, sample) data about k = 0, with their geometry if they are a whole blade's width."""


def infer_coils(examples: list[Example], shot: Example, lost: np.ndarray) -> np.ndarray:
    """Predict the (lost coil, line, sample) data of a shot from its other coils.

    The model is x_lost(r) = sum_c w_c(r) x_c(r), fitted to `examples` from before the failure. Each w_c is
    a quadratic polynomial where all are blades without aliasing, and otherwise a constant.
    """
    spatial = all(blade for _, blade in [*examples, shot])
    sources, targets = [], []
    for data, blade in examples:
        images, terms = _images(data, blade if spatial else None)
        sources.append((terms[:, None] * images[~lost]).reshape(-1, images[0].size))
        targets.append(images[lost].reshape(-1, images[0].size))
    source, target = np.hstack(sources).astype(complex), np.hstack(targets)
    gram = source @ source.conj().T
    gram += 1e-6 * np.trace(gram).real / len(gram) * np.eye(len(gram))
    weights = np.linalg.solve(gram, source @ target.conj().T).conj().T.astype(np.complex64)
    images, terms = _images(shot[0], shot[1] if spatial else None)
    weights = weights.reshape(len(weights), len(terms), -1)
    predicted = (np.tensordot(weights, images[~lost], 1) * terms).sum(1)
    return np.fft.fft2(predicted, norm="ortho") if spatial else predicted


def _images(data: np.ndarray, blade: BladeGeometry | None) -> tuple[np.ndarray, np.ndarray]:
    """Give a blade's coil images and the polynomials' terms at their pixels; other data stay as they are."""
    if blade is None:
        return data, np.ones((1, 1, 1), np.float32)
    (height, width), (across, along) = data.shape[1:], blade.grid.fov_mm
    places = np.fft.fftfreq(width) * along / across + 1j * np.fft.fftfreq(height)[:, None]
    places *= np.exp(1j * blade.angle) / np.maximum(1, abs(places) / 0.6)  # beyond the tissue they level off
    x, y = places.real, places.imag
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    return np.fft.ifft2(data, norm="ortho"), terms.astype(np.float32)
