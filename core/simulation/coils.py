"""Receive coils, which stay with the scanner while the patient moves."""

import numpy as np

from mocostream.core.arrays import phasor

FORMER = (0.5, 0.56)
"""The loops lie on an ellipse with these half axes, in fields of view: 120 and 134 mm for a head."""
LOOP_RADIUS = 0.24
RING_HEIGHT = 0.13


def coil_maps(places: np.ndarray, coils: int) -> np.ndarray:
    """Return the (coil, ...) gains of coils around (..., 2) places, in fields of view; their norm is 1."""
    facing = np.exp(2j * np.pi * (np.arange(coils) + 0.25) / coils).astype(np.complex64)
    reach = 0.65 - (places[..., 0] + 1j * places[..., 1]) * facing.conj().reshape(
        -1, *(1,) * (places.ndim - 1)
    )
    gains = phasor(-np.angle(reach + 0.2)) / (np.abs(reach) ** 2 + 0.08)
    return gains / np.linalg.norm(gains, axis=0)


def loop_maps(places: np.ndarray, height: float, coils: int) -> np.ndarray:
    """Return the (coil, y, x) gains of two rings of loops at (y, x, 2) places, in fields of view.

    The field of a loop of radius a and axis m is (3 (m.r) r + (2 a^2 - r^2) m) / (r^2 + a^2)^(5/2), which is
    exact on the axis and far away, and free of divergence. A coil receives Bx - i By. The root sum of squares
    is near 1 at the centre, and two to three times as large at the scalp.
    """
    around = 2 * np.pi * (np.arange(coils)[:, None, None] + 0.25) / coils
    centres = (FORMER[0] * np.cos(around) + 1j * FORMER[1] * np.sin(around)).astype(np.complex64)
    rings = RING_HEIGHT * (-1.0) ** np.arange(coils, dtype=np.float32)[:, None, None]
    reach, axis = places[..., 0] + 1j * places[..., 1] - centres, phasor(around)
    square = reach.real**2 + reach.imag**2 + (height - rings) ** 2
    field = 3 * (reach * axis.conj()).real * reach + (2 * LOOP_RADIUS**2 - square) * axis
    softened = square + LOOP_RADIUS**2
    return field.conj() * (0.12 / coils**0.5 / (softened**2 * np.sqrt(softened)))
