"""The operator that cuts the slices of a moved head out of one volume, and samples their blades."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor
from mocostream.core.grid import Grid
from mocostream.core.motion.head.blades import StackBlades, folded, unfolded
from mocostream.core.motion.head.geometry import placement, rotation_matrices
from mocostream.core.operators.base import LinearOperator
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import turn

NUFFT_TOLERANCE = 3e-3
PROFILE_EDGE = 0.12
"""The slice profile is a box under a Gaussian this wide, as a share of the thickness: a fair RF pulse's."""
GROUPS_AN_ANGLE = 3
"""On average there are at most this many groups for each blade angle, which bounds the work."""


def profile_spectrum(frequency: Array, thickness_mm: float) -> Array:
    """Return the Fourier transform of the slice profile, at frequencies along z in cycles/mm."""
    xp, cycles = namespace(frequency), frequency * thickness_mm
    return xp.sinc(cycles) * xp.exp(-2 * (np.pi * PROFILE_EDGE * cycles) ** 2)


@dataclass(frozen=True)
class VolumeGrid:
    """A real volume v(z) = Re sum_j plane_j exp(2 pi i j z / period) is held as planes (wave, y, x)."""

    plane: Grid
    period_mm: float
    waves: int

    @property
    def frequencies(self) -> np.ndarray:
        return np.arange(self.waves, dtype=np.float32) / np.float32(self.period_mm)

    def synthesis(self, heights_mm: np.ndarray) -> np.ndarray:
        """Return the (height, wave) matrix whose product with a volume has its cuts as real part."""
        return phasor(2 * np.pi * np.outer(heights_mm, self.frequencies))


def similar_rotations(angles: np.ndarray, rotations: np.ndarray, tolerance: float) -> list[np.ndarray]:
    """Group blades of one angle whose (blade, 3) rotation vectors lie within `tolerance` of the first's."""
    kinds = np.unique(angles.round(4), return_inverse=True)[1]
    while True:
        groups, left = [], np.arange(len(angles))
        while len(left):
            near = ~(np.linalg.norm(rotations[left] - rotations[left[0]], axis=1) > tolerance)  # also if NaN
            near &= kinds[left] == kinds[left[0]]
            groups.append(left[near])
            left = left[~near]
        if len(groups) <= GROUPS_AN_ANGLE * (kinds.max() + 1):
            return groups
        tolerance = 1.5 * tolerance + 1e-4


class SliceSampling(LinearOperator):
    """This takes a volume to the folded blades of a head in (blade, 6) `poses`.

    A slice at the height h with the profile P gives, of a head in the pose (R, t),

        s(k) = integral of P(q) exp(2 pi i q h) exp(-2 pi i (k, q).t) V(R^T (k, q)) dq.

    Each wave of the volume contributes at one q, by a 2D NUFFT. Blades of one angle whose rotations differ by
    less than `tolerance` radians share those samples, so the cost is about that of one slice for each wave.
    """

    def __init__(self, grid: VolumeGrid, blades: StackBlades, poses: np.ndarray, tolerance: float) -> None:
        self._xp = xp = namespace(blades.values)
        self._shape, self._groups = (
            blades.values.shape,
            similar_rotations(blades.angles, poses[:, 3:], tolerance),
        )
        shared = np.stack([poses[group].mean(0) for group in self._groups])
        self.rotation_errors = poses[:, 3:].copy()
        """Each (blade, 3) rotation exceeds the one that was used by this much."""
        for group, pose in zip(self._groups, shared, strict=True):
            self.rotation_errors[group] -= pose[3:]

        raster = xp.moveaxis(blades.raster.frequencies(xp), 0, -1).reshape(-1, 2)
        angles = xp.asarray([[blades.angles[group[0]]] for group in self._groups], np.float32)
        k, rotation = turn(raster, angles), xp.asarray(rotation_matrices(shared), np.float32)
        waves = xp.asarray(grid.frequencies)
        self._q = (waves[:, None, None] - (k @ rotation[:, :2, 2:])[..., 0]) / rotation[:, 2, 2:]
        self._profile = profile_spectrum(self._q, blades.thickness_mm) / rotation[:, 2, 2:]
        in_head = self._q * rotation[:, 2, :2].T[:, None, :, None]
        in_head += xp.moveaxis(k @ rotation[:, :2, :2], -1, 0)[:, None]
        self._sampling = OffGridSampling(grid.plane, xp.moveaxis(in_head, 0, -1), NUFFT_TOLERANCE, batch=1)

        place = placement(poses, blades.heights_mm)
        self._mixing = phasor(2 * np.pi * xp.asarray(place.middle_mm)[:, None] * waves)
        along, across = xp.asarray(turn(place.shift_mm, -blades.angles).T[..., None, None], np.float32)
        k_along, k_across = blades.raster.frequencies(xp)
        self._ramps = phasor(-2 * np.pi * along * k_along[:1]) * phasor(-2 * np.pi * across * k_across[:, :1])

    def forward(self, volume: Array, /) -> Array:
        return self._mixed(self._sampled(volume))

    def with_slope(self, volume: Array) -> tuple[Array, Array]:
        """Return the blades, and their change for each mm that their slices rise."""
        waves = self._sampled(volume)
        return self._mixed(waves), self._mixed(waves * (2j * np.pi * self._q))

    def adjoint(self, values: Array, /) -> Array:
        xp = self._xp
        spectra = (unfolded(values) * self._ramps.conj()).reshape(len(values), -1)
        waves = xp.stack([self._mixing[group].conj().T @ spectra[group] for group in self._groups], 1)
        waves *= self._profile
        return self._sampling.adjoint(waves)

    def _sampled(self, volume: Array) -> Array:
        waves = self._sampling.forward(volume)
        waves *= self._profile
        return waves

    def _mixed(self, waves: Array) -> Array:
        spectra = self._xp.empty((self._shape[0], waves.shape[-1]), np.complex64)
        for index, group in enumerate(self._groups):
            spectra[group] = self._mixing[group] @ waves[:, index]
        return folded(spectra.reshape(self._shape) * self._ramps)
