"""How simulated patients move. Every curve and field is 0 at the first shot."""

import numpy as np

from mocostream.core.arrays import ratio
from mocostream.core.grid import Grid
from mocostream.core.simulation.phantoms import HEART_CENTRE, HEART_RADIUS
from mocostream.core.simulation.textures import smooth_noise


def _peaking_at_one(curves: np.ndarray) -> np.ndarray:
    curves = curves - curves[0]
    return ratio(curves, np.abs(curves).max(0))


def arma_curves(rng: np.random.Generator, shots: int) -> np.ndarray:
    """Give (shot, 3) slow drifts that peak at 1: binomially filtered noise, summed with a leak of 0.001."""
    leak = 0.999 ** np.arange(shots)
    response = np.convolve([1, 6, 15, 20, 15, 6, 1], leak)
    return _peaking_at_one(
        np.stack([np.convolve(rng.standard_normal(shots), response)[:shots] for _ in "xyr"], 1)
    )


def jerky_curves(rng: np.random.Generator, shots: int) -> np.ndarray:
    """Give (shot, 3) slight drift with a sudden move every six shots or so; each curve peaks at 1."""
    moves = np.zeros((shots, 3))
    for shot in rng.permutation(np.arange(1, shots))[: shots // 6 + 1]:
        moves[shot] = rng.uniform(-1, 1, 3)
    return _peaking_at_one(moves.cumsum(0) + 0.15 * arma_curves(rng, shots))


def restless_curves(rng: np.random.Generator, repetitions: np.ndarray) -> np.ndarray:
    """Return (..., 6) curves that peak at 1, at (...) times counted in repetitions.

    They are 0 in the first repetition. Then they drift, with a sudden move in every fifth repetition or so.
    """
    knots = int(repetitions.max()) + 1
    drifts = np.concatenate([arma_curves(rng, knots), arma_curves(rng, knots)], 1)
    curves = 0.25 * np.stack([np.interp(repetitions - 1, np.arange(knots), each) for each in drifts.T], -1)
    later = repetitions[repetitions >= 1]
    for moment in rng.permutation(later)[: knots // 5 + 1]:
        curves[repetitions >= moment] += rng.uniform(0.3, 1, 6) * rng.choice([-1, 1], 6)
    return ratio(curves, np.abs(curves).reshape(-1, 6).max(0))


def _peaking_at(fields: np.ndarray, peak: float) -> np.ndarray:
    fields = fields - fields[0]
    return ratio(fields * peak, np.hypot(fields[:, 0], fields[:, 1]).max()).astype(np.float32)


def breathing_fields(rng: np.random.Generator, shots: int, size: int, peak_px: float) -> np.ndarray:
    """Give (shot, 2, y, x) fields in pixels: a push along y that fades outward, with hysteresis.

    A breath takes 4.3 shots on average.
    """
    x, y = Grid((size, size), (1, 1)).positions()
    push, lag = smooth_noise(rng, 4, (size, size), 1.1).reshape(2, 2, size, size) * 0.12
    push[1] += np.exp(-(x**2 + y**2) / 0.1)
    phase = (rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(2 * np.pi / 4.3, 0.3, shots)))[
        :, None, None, None
    ]
    return _peaking_at(np.sin(phase / 2) ** 4 * push + 0.5 * np.sin(phase) * lag, peak_px)


def heartbeat_fields(rng: np.random.Generator, shots: int, size: int, peak_px: float) -> np.ndarray:
    """Give (shot, 2, y, x) fields in pixels: the torso's heart contracts and twists once over the shots."""
    x, y = Grid((size, size), (1, 1)).positions()
    offset = (x - HEART_CENTRE[0] + 1j * (y - HEART_CENTRE[1])) / HEART_RADIUS
    inward = -offset * np.exp(-(np.abs(offset) ** 2) / 1.5 + 1j * rng.uniform(-0.3, 0.3))
    contraction = np.sin(np.pi * np.arange(shots) / shots)[:, None, None, None] ** 2
    return _peaking_at(contraction * np.stack([inward.real, inward.imag]), peak_px)
