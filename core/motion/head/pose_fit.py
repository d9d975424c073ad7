"""The linear fit of every blade's pose, coupled in time, and of what else makes blades differ.

Each blade has its own coefficients c of some columns: six for its pose, in mm, and others for its gain and
its fat. The others lie near `design` times a few parameters that all blades share. The fit minimises

    |residual - columns c|^2_weights + sum_t spring_t |pose_t - pose_(t-1)|^2
        + |(others - design shared) / spreads|^2 + |shared|^2.

Its normal matrix is banded but for the shared parameters, which a Schur complement removes.
"""

import numpy as np
import scipy

from mocostream.core.arrays import Array, namespace, to_host

STIFFNESS = 40.0
"""A spring is this over the squared step: steps follow Student's distribution, so jerks stay sharp."""
DAMPING = 1e-2
"""This holds still what the data cannot show, such as the rotation of a disc; it is in 1 / mm^2."""


class PoseFit:
    """`columns` is (blade, column, value), `weights` (blade, value) and `design` (blade, other, shared).

    `poses_mm` (blade, 6) are the poses so far. Steps between them below `drift_mm` count as drift.
    """

    def __init__(
        self,
        columns: Array,
        weights: Array,
        design: np.ndarray,
        spreads: np.ndarray,
        poses_mm: np.ndarray,
        drift_mm: float,
    ) -> None:
        self._columns, self._weights, self._weighted = columns, weights, columns * weights[:, None]
        count, size = columns.shape[:2]
        blocks = to_host(self._weighted @ columns.transpose(0, 2, 1)).astype(float)
        self.information = blocks[:, :6, :6]
        steps = np.diff(poses_mm, axis=0)
        springs = STIFFNESS / ((steps**2).sum(1, keepdims=True) + drift_mm**2)
        bands = np.zeros((size + 1, count, size))
        for offset in range(size):
            bands[offset, :, : size - offset] = np.diagonal(blocks, -offset, 1, 2)
        bands[0] *= 1 + 1e-5  # outweighs the rounding of the products above
        bands[0] += np.r_[[DAMPING] * 6, spreads**-2]
        bands[0, 1:, :6] += springs
        bands[0, :-1, :6] += springs
        bands[size, :-1, :6] = -springs
        self._factor = scipy.linalg.cholesky_banded(bands.reshape(size + 1, -1), lower=True), True
        self._pull = np.pad(np.diff(springs * steps, axis=0, prepend=0, append=0), [(0, 0), (0, size - 6)])

        whitened = (design / spreads[:, None]).reshape(-1, design.shape[2])
        links = np.pad(design / spreads[:, None] ** 2, [(0, 0), (6, 0), (0, 0)]).reshape(count * size, -1)
        self._following = scipy.linalg.cho_solve_banded(self._factor, links, check_finite=False)
        self._covariance = np.linalg.inv(
            whitened.T @ whitened + np.eye(links.shape[1]) - links.T @ self._following
        )

    def solve(self, residual: Array, with_springs: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the (blade, column) coefficients and the shared parameters."""
        gradient = to_host(self._weighted @ residual.reshape(len(residual), -1, 1))[..., 0]
        gradient = (gradient + self._pull * with_springs).ravel()
        shared = self._covariance @ (gradient @ self._following)
        own = scipy.linalg.cho_solve_banded(self._factor, gradient, check_finite=False)
        return (own + self._following @ shared).reshape(self._pull.shape), shared

    def explained(self, coefficients: np.ndarray) -> Array:
        """Return the (blade, value) change that coefficients of the first columns make."""
        rows = namespace(self._columns).asarray(coefficients[:, None], np.float32)
        return (rows @ self._columns[:, : coefficients.shape[1]])[:, 0]

    def weighted_remainder(self, residual: Array, with_springs: bool = False) -> Array:
        """Return the weights times what the fit leaves. Without the springs' pull this map is symmetric."""
        flat = residual.reshape(len(residual), -1)
        return (self._weights * (flat - self.explained(self.solve(flat, with_springs)[0]))).reshape(
            residual.shape
        )
