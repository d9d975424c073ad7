"""The gain that a moved head takes from coils which stay with the scanner.

The logarithm of the coils' root sum of squares is one polynomial S over the scanner. Tissue that has moved
from u to p is brighter by exp(S(p) - S(u)), which over each blade is again a polynomial.
"""

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.blades.shading import monomials
from mocostream.core.fourier import centred
from mocostream.core.motion.head.blades import StackBlades, images_of, values_of
from mocostream.core.motion.head.geometry import rotation_matrices
from mocostream.core.poses import turn

DEGREE = 4
"""A blade's gain has this degree. With 2, the pose error on generated heads is half as large again."""
UNIT_MM, RIM_MM = 80, 104
"""Places count in the first length. Beyond the second, which no head reaches, a gain keeps its value."""


def gain_basis(places_mm: Array) -> Array:
    """Return the (term, ...) polynomials at (..., 2) places. The first is the constant."""
    xp, (x, y) = namespace(places_mm), (places_mm[..., 0], places_mm[..., 1])
    scale = 1 / UNIT_MM / xp.maximum(xp.hypot(x, y) / RIM_MM, 1)
    return monomials(x * scale, y * scale, DEGREE)


_PROBES = turn(np.array([[[25.0, 0]], [[65, 0]], [[98, 0]]]), np.arange(13) * 2 * np.pi / 13).reshape(-1, 2)
_FIT = np.linalg.pinv(gain_basis(_PROBES))


def gain_design(blades: StackBlades, poses: np.ndarray) -> np.ndarray:
    """Return the (blade, term, coefficient) matrices that take S to the gain over each blade's own image."""
    here = np.empty((len(poses), len(_PROBES), 3))
    here[..., :2], here[..., 2] = turn(_PROBES, blades.angles[:, None]), blades.heights_mm[:, None]
    origin = (here - poses[:, None, :3]) @ rotation_matrices(poses)

    def terms(points: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis(points / UNIT_MM, -1, 0)
        plane = monomials(x, y, DEGREE + 1)
        return np.concatenate([plane, plane * z, monomials(x, y, DEGREE) * z**2])

    return ((terms(here) - terms(origin)) @ _FIT).transpose(1, 2, 0)


def unshaded(blades: StackBlades, gains: np.ndarray) -> Array:
    """Return the values of the blades with their (blade, term) logarithmic gains divided out."""
    xp, (lines, samples) = namespace(blades.values), blades.raster.shape
    wide = blades.raster.resized(lines + 4, samples)
    basis = gain_basis(xp.moveaxis(wide.positions(xp), 0, -1))
    factors = xp.exp(-xp.tensordot(xp.asarray(gains, np.float32), basis, 1).clip(-0.5, 0.5))
    return centred(values_of(images_of(centred(blades.values, wide.shape)) * factors), (lines, samples))
