"""An object without symmetry whose k-space is known exactly, wherever it is sampled."""

import numpy as np

BLOBS = np.array([[0, 0, 38, 1], [30, -10, 9, 1], [-18, 32, 7, 1.5], [-25, -30, 11, -0.5], [8, 20, 6, -0.6]])
"""Each Gaussian blob has its x, its y and its width in mm, and its brightness."""


def spectrum(k):
    """Give the sum of image * exp(-2 pi i k.x) at (..., 2) positions in cycles/mm."""
    phases = np.exp(-2j * np.pi * k @ BLOBS[:, :2].T)
    envelopes = np.exp(-2 * np.pi**2 * (k**2).sum(-1, keepdims=True) * BLOBS[:, 2] ** 2)
    return (phases * envelopes) @ (BLOBS[:, 3] * BLOBS[:, 2] ** 2)


def picture(grid):
    places = np.moveaxis(grid.positions()[:2], 0, -1)[..., None, :]
    return np.exp(-((places - BLOBS[:, :2]) ** 2).sum(-1) / (2 * BLOBS[:, 2] ** 2)) @ BLOBS[:, 3]
