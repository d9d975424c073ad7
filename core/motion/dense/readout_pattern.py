"""The part of the fields that a patient does not make: every blade displaced along its own readout by d(x).

A fit without fat takes the chemical shift up in that way. A patient's own motion may resemble the pattern by
chance, but it has few modes across the shots, and the pattern adds two more. So d is the map that leaves the
fewest, by iteratively reweighted least squares on the logarithm of the determinant of their covariance
(Mohan and Fazel, JMLR 13:3441, 2012).
"""

import numpy as np

from mocostream.core.arrays import ratio

ROUNDS = 30
MEDIAN_FACTOR, STRONGEST_SHARE = 10, 0.03
"""A mode is weak below both this multiple of the median variance, and that share of the largest."""
LEAST_VARIANCE = 1e-6
"""This many square millimetres keep the covariance of fields that are all zero invertible."""


def readout_directions(angles: np.ndarray) -> np.ndarray:
    """Give the (shot, axis) unit vectors along blades at these angles."""
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def _principal_components(fields: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = (fields * np.sqrt(shares)).reshape(len(fields), -1)
    return np.linalg.eigh(rows @ rows.T)


def readout_pattern(
    fields: np.ndarray, tissue: np.ndarray, directions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Give d (y, x) for `fields` (shot, axis, y, x) in mm, and readouts in these `directions`.

    Places count by the brightness `tissue` (y, x), up to 1, and shots by their `weights`.
    """
    centring = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - weights / weights.sum())
    moves, directions = np.tensordot(centring, fields, 1), centring @ directions
    shares, pattern = ratio(tissue.clip(0, 1), tissue.clip(0, 1).sum()), np.zeros(tissue.shape)
    for _ in range(ROUNDS):
        own = moves - np.multiply.outer(directions, pattern)
        variances, modes = _principal_components(own, shares)
        ridge = np.median(variances).clip(0) + LEAST_VARIANCE
        filters = (modes / (variances + ridge)) @ modes.T @ directions
        pattern = np.tensordot(filters / (np.vdot(filters, directions) + 1e-9), moves, 2)
    return pattern


def strong_modes(fields: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Give the (shot, shot) matrix that fades out the weak principal components of the fields."""
    variances, modes = _principal_components(fields - fields.mean(0), tissue.clip(0, 1))
    weak = min(MEDIAN_FACTOR * np.median(variances), STRONGEST_SHARE * variances[-1])
    return (modes * (1 - weak / variances.clip(LEAST_VARIANCE)).clip(0, 1)) @ modes.T
