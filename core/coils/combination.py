"""Combining a blade's coils with sensitivities taken from that blade, which also removes its phase.

This is the adaptive combination of Walsh et al. (2000), with the phase correction of Pipe (1999). A blade's
phase error and the offset of its k-space centre are a smooth phase across the image, just like a coil's. Both
follow from the coarse coil images once the object's own sign and abrupt phase are divided out.

Arrays have a leading axis for a batch of images.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import (
    Array,
    along_axes,
    energy,
    namespace,
    phasor,
    ratio,
    root_sum_of_squares,
    scipy_module,
    to_host,
)
from mocostream.core.batching import Batchable
from mocostream.core.blades.centre import CentralDisc
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.blades.shading import TERMS, basis
from mocostream.core.fourier import resample, to_image
from mocostream.core.grid import Grid
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import turn, undo_poses

SPARE_LINES = 8
"""This many zeros are added across a blade, so that what the sensitivities spread does not wrap around."""
LEAST_EDGE_WEIGHT = 0.2
"""A line counts less the farther the sensitivities spread it over the blade's edge, but no less than this."""
COHERENT = 0.75
ABRUPT_SHARE = 0.002
"""Phase counts as abrupt if it cancels below `COHERENT` over this share of the tissue's energy."""
OWN_PHASE_SHARE = 0.02
"""Blades have phases of their own if the first one's leaves more than this share of the second abrupt."""
PLANE = (-2, -1)


@lru_cache(64)
def _smoothing_window(grid: Grid, radius: float, xp: Any) -> Array:
    """The pointed part gives the kernel a faint positive tail, so that no sign flips far from tissue."""
    distance = np.fft.ifftshift(np.hypot(*grid.frequencies()) / radius).clip(0, 1)
    return xp.asarray(0.8 * np.cos(np.pi / 2 * distance) ** 2 + 0.2 * (1 - distance) ** 2, np.float32)


@lru_cache(64)
def _sinc_matrix(old: int, new: int, xp: Any) -> Array:
    """Give the (new, old) matrix that interpolates a centred axis, and puts it in the FFT's order."""
    return xp.asarray(np.fft.ifftshift(resample(np.eye(old), (new,)).real.T, 0), np.float32)


def _smooth(images: Array, disc: CentralDisc) -> Array:
    fft = scipy_module("fft", images)
    window = _smoothing_window(disc.geometry.grid, 1.5 * disc.radius, namespace(images))
    return fft.ifft2(fft.fft2(images) * window, overwrite_x=True)


@dataclass(frozen=True)
class ObjectPhase(Batchable):
    """This is the coarse complex image of an object with abrupt phase, in the frame of one blade."""

    image: Array
    geometry: BladeGeometry

    def seen_by(self, disc: CentralDisc, poses: np.ndarray) -> Array:
        """Give the same in another blade's frame, after the object has moved by (image, 3) `poses`."""
        xp = namespace(self.image)
        k, ramps = undo_poses(
            xp.broadcast_to(disc.geometry.k(xp), (len(poses), *disc.geometry.grid.shape, 2)), 1, poses
        )
        sampling = OffGridSampling(
            self.geometry.grid, turn(k, xp.asarray(-self.geometry.angle, np.float32)), batch=1
        )
        return to_image(sampling.forward(self.image) * ramps.conj() * (disc.window(xp) > 0))


def _coil_images(data: Array, disc: CentralDisc, phase: ObjectPhase | None, poses: np.ndarray) -> Array:
    """Give the coarse coil images (image, channel, y, x) times the conjugate of the object."""
    coils = disc.images(data)
    coils = ratio(coils, abs(coils).max((1, 2, 3), keepdims=True))
    return (
        coils
        * (root_sum_of_squares(coils, 1) if phase is None else phase.seen_by(disc, poses).conj())[:, None]
    )


def abrupt_share(
    data: Array, phase: ObjectPhase | None, poses: np.ndarray, *, blade: BladeGeometry
) -> np.ndarray:
    """Give the share of the tissue's energy whose phase is abrupt, once `phase` is divided out."""
    disc = CentralDisc(blade)
    products = _coil_images(data, disc, phase, poses)
    power = _smooth(root_sum_of_squares(products, 1), disc).real.clip(0)
    power *= power > 0.05 * power.max(PLANE, keepdims=True)
    abrupt = root_sum_of_squares(_smooth(products, disc), 1) < COHERENT * power
    return to_host(ratio((power * abrupt).sum(PLANE), power.sum(PLANE)))


def object_phase(data: Array, *, blade: BladeGeometry) -> ObjectPhase:
    """Give the object as one virtual coil sees it: its own phase, on top of a smooth one.

    Where a coil is blind, its phase winds round, and dividing that out would leave a dark spot in the
    image. So the virtual coil is turned toward the tissue that it sees worst, until it is blind nowhere.
    """
    xp, disc = namespace(data), CentralDisc(blade)
    coils = disc.images(data)
    coils = ratio(coils, abs(coils).max((1, 2, 3), keepdims=True)).reshape(*coils.shape[:2], -1)
    magnitude = root_sum_of_squares(coils, 1)[:, None]
    directions, tissue = ratio(coils, magnitude), ratio(magnitude, magnitude + 0.1)

    # Each start is the direction of some tissue, or the principal one. The least blind one wins.
    principal = xp.linalg.eigh((directions * magnitude) @ directions.conj().swapaxes(1, 2))[1][..., -1:]
    height, width = disc.geometry.grid.shape
    places = [round(height * y) * width + round(width * x) for y in (0.3, 0.5, 0.7) for x in (0.3, 0.5, 0.7)]
    virtual = xp.concatenate([principal, directions[..., xp.asarray(places)]], 2)
    for _ in range(12):
        seen = virtual.conj().swapaxes(1, 2) @ directions
        wanted = directions @ (tissue**2 * seen.conj() / (energy(seen, ()) + 0.01) ** 1.5).swapaxes(1, 2)
        virtual = virtual + 0.3 * ratio(wanted, root_sum_of_squares(wanted, 1)[:, None])
        virtual = ratio(virtual, root_sum_of_squares(virtual, 1)[:, None])
    seen = virtual.conj().swapaxes(1, 2) @ directions
    best = (tissue**2 / (energy(seen, ()) + 1e-4)).sum(2).argmin(1)
    image = seen[xp.arange(len(seen)), best]
    image = (ratio(image, abs(image)) * magnitude[:, 0]).reshape(-1, height, width)

    for axis, ramp in ((1, xp.arange(height)[:, None]), (2, xp.arange(width))):
        slope = xp.angle((xp.roll(image**2, 1, axis).conj() * image**2).sum(PLANE, keepdims=True)) / 2
        image = image * phasor(-slope * ramp)
    # What is left of the coil's phase goes too, so that an object of two signs comes out real.
    image = image * phasor(-xp.angle((image**2).sum(PLANE, keepdims=True)) / 2)
    terms = xp.fft.fftshift(basis((height, width), xp), PLANE).reshape(TERMS, -1)
    for _ in range(4):
        squares = (image**2).reshape(len(image), 1, -1)
        normal = (abs(squares) * terms) @ terms.T
        normal += 1e-3 * normal[:, :1, :1] * xp.eye(TERMS, dtype=np.float32) + 1e-20 * xp.eye(
            TERMS, dtype=np.float32
        )
        change = xp.linalg.solve(normal, (squares.imag / 2 @ terms.T).swapaxes(1, 2))[..., 0]
        image = image * phasor(-(change @ terms).reshape(image.shape))
    return ObjectPhase(image, disc.geometry)


def combine(
    data: Array,
    measured: Array,
    colouring: Array,
    phase: ObjectPhase | None,
    poses: np.ndarray,
    *,
    blade: BladeGeometry,
) -> tuple[Array, Array, np.ndarray]:
    """Turn (image, channel, line, sample) k-space into one channel, shaded like the coils as received.

    The object has moved by `poses` since its `phase` was found. This also gives the new mask and, (image,
    2), the factor that the noise takes and the share of the blade's half width over which the sensitivities
    spread each line. The outermost lines count for less, because they lack neighbours on one side.
    """
    xp, disc, (lines, samples) = namespace(data), CentralDisc(blade), blade.grid.shape
    products = _coil_images(data, disc, phase, poses)
    maps = _smooth(products, disc)
    # Smoothing flattens the maps at the object's edge; smoothing what is left over restores the slope.
    explained = maps * ratio(root_sum_of_squares(products, 1), root_sum_of_squares(maps, 1))[:, None]
    maps += _smooth(products - explained, disc)

    wide = (lines + SPARE_LINES, samples)
    received = root_sum_of_squares(colouring @ maps.reshape(*maps.shape[:2], -1), 1).reshape(
        -1, *maps.shape[2:]
    )
    tissue = root_sum_of_squares(maps, 1)
    # The turn of the maps from one row to the next gives the square of the lines over which they spread.
    alike = (maps[:, :, 1:] * maps[:, :, :-1].conj()).real.sum((1, 2, 3))
    spread = (1 - ratio(alike, (tissue[:, 1:] * tissue[:, :-1]).sum(PLANE))).clip(0) * (
        maps.shape[2] ** 2 / (2 * np.pi**2)
    )
    # The coil images keep the FFT's order and a common phase ramp, which spares all shifts.
    fft, finer = (
        scipy_module("fft", data),
        [_sinc_matrix(*pair, xp) for pair in zip(maps.shape[2:], wide, strict=True)],
    )
    shading = along_axes(finer, ratio(received, tissue))
    real, imaginary = along_axes(finer, xp.stack([maps.real, maps.imag]))
    conjugates = xp.empty(real.shape, np.complex64)
    conjugates.real, conjugates.imag = real, -imaginary
    image = (conjugates * fft.ifft(fft.ifft(data), wide[0], -2)).sum(1)
    image *= ratio(shading, xp.sqrt((real * real + imaginary * imaginary).sum(1)))
    to_edge = xp.asarray(np.minimum(np.arange(lines), np.arange(lines)[::-1]) + 0.5, np.float32)
    weights = ratio(to_edge**2, spread[:, None] / 2 + 1e-6).clip(LEAST_EDGE_WEIGHT, 1)
    numbers = xp.stack([ratio(received.sum(PLANE), tissue.sum(PLANE)), 2 * xp.sqrt(spread) / lines], 1)
    return (
        fft.fft2(image)[:, None, :lines],
        measured * weights[..., None],
        to_host(numbers),
    )
