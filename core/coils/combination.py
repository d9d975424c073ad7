"""Combining a blade's coils with sensitivities taken from that blade, which also removes its phase.

A blade's phase error and the offset of its k-space centre are a smooth phase across the image, just
like a coil's. Both follow from the coarse coil images once the object's own sign and abrupt phase
are divided out, by a *carrier*: a coarse image of the object alone.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, root_sum_of_squares, scipy_module
from mocostream.core.blades.centre import CentralDisc
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import centred, resample, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import invert, turn

SPARE_LINES = 8
"""Zeros added across a blade, so that what the sensitivities spread does not wrap around."""
LARGE_LEAK = 0.02
LEAST_EDGE_TRUST = 0.25
COHERENT = 0.75
ABRUPT_SHARE = 0.002
"""Phase counts as abrupt if it cancels below `COHERENT` over this share of the tissue's energy."""


@lru_cache(64)
def _smoothing_window(grid: Grid, radius: float, xp: Any) -> Array:
    """The pointed part gives the kernel a faint positive tail, so that no sign flips far from tissue."""
    distance = (np.hypot(*grid.frequencies()) / radius).clip(0, 1)
    return xp.asarray(0.8 * np.cos(np.pi / 2 * distance) ** 2 + 0.2 * (1 - distance) ** 2, np.float32)


def _smooth(images: Array, disc: CentralDisc) -> Array:
    fft = scipy_module("fft", images)
    window = _smoothing_window(disc.geometry.grid, 1.5 * disc.radius, namespace(images))
    return fft.ifft2(fft.fft2(images) * fft.ifftshift(window), overwrite_x=True)


@dataclass(frozen=True)
class Carrier:
    """The coarse complex image of an object with abrupt phase, in the frame of one blade."""

    image: Array
    grid: Grid
    angle: float

    def seen_by(self, disc: CentralDisc, pose: np.ndarray) -> Array:
        """The same in another blade's frame, after the object has moved by `pose`."""
        xp = namespace(self.image)
        k = disc.geometry.k()
        ramp = phasor(-2 * np.pi * (k @ pose[:2])) * (disc.window(np) > 0)
        sampled = OffGridSampling(self.grid, xp.asarray(turn(k, invert(pose)[2] - self.angle), xp.float32))
        return to_image(sampled.forward(self.image) * xp.asarray(ramp))


def find_carrier(data: Array, blade: BladeGeometry) -> Carrier | None:
    """None where the object's phase is smooth: each blade's own magnitude is then the best carrier."""
    xp, disc = namespace(data), CentralDisc(blade)
    coils = disc.images(data)
    coils = ratio(coils, xp.abs(coils).max())
    magnitude = root_sum_of_squares(coils)
    in_phase = root_sum_of_squares(_smooth(coils * magnitude, disc))
    power = _smooth(magnitude**2, disc).real.clip(0)
    power *= power > 0.05 * power.max()
    if float((power * (in_phase < COHERENT * power)).sum()) <= ABRUPT_SHARE * float(power.sum()):
        return None

    # One virtual coil that weighs all tissue alike shows the object's phase on top of a smooth one.
    directions = ratio(coils, xp.sqrt(magnitude)).reshape(len(coils), -1)
    virtual = xp.linalg.eigh(directions @ directions.conj().T)[1][:, -1]
    image = xp.tensordot(virtual.conj(), coils, 1)
    image = ratio(image, xp.abs(image)) * magnitude
    for axis, size in enumerate(image.shape):
        slope = xp.angle(xp.vdot(xp.roll(image**2, 1, axis), image**2)) / 2
        image = image * xp.expand_dims(phasor(-slope * xp.arange(size)), 1 - axis)
    return Carrier(image, disc.geometry.grid, blade.angle)


def combine(
    data: Array, colouring: Array, blade: BladeGeometry, carrier: Carrier | None, pose: np.ndarray
) -> tuple[Array, Array, Array]:
    """Turn (channel, line, sample) k-space into one channel, shaded like the coils as received.

    `pose` is the object's since the carrier was found. Also returns the factor that the noise takes,
    and how far the outermost lines can be trusted: the maps spread each line over its neighbours, and
    those lines lack them on one side.
    """
    xp, disc = namespace(data), CentralDisc(blade)
    coils = disc.images(data)
    coils = ratio(coils, xp.abs(coils).max())
    object_only = root_sum_of_squares(coils) if carrier is None else carrier.seen_by(disc, pose)
    products = coils * object_only.conj()
    maps = _smooth(products, disc)
    # Smoothing flattens the maps at the object's edge; smoothing what is left over restores the slope.
    explained = maps * ratio(root_sum_of_squares(products), root_sum_of_squares(maps))
    maps += _smooth(products - explained, disc)

    lines, samples = blade.grid.shape
    wide = (lines + SPARE_LINES, samples)
    maps = resample(maps, wide)
    tissue = root_sum_of_squares(maps)
    shading = ratio(root_sum_of_squares(xp.tensordot(colouring, maps, 1)), tissue)
    image = (maps.conj() * to_image(centred(data, wide))).sum(0) * ratio(shading, tissue)
    spectrum = centred(to_kspace(image), (lines + 2, samples))
    leak = ratio(energy(spectrum[:: lines + 1]), energy(spectrum[1:-1][:: max(lines - 1, 1)]))
    edge_trust = (1 - leak / LARGE_LEAK).clip(LEAST_EDGE_TRUST, 1)
    return spectrum[1:-1], ratio((shading * tissue).sum(), tissue.sum()), edge_trust
