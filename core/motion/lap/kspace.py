"""Local All-Pass registration on tapered k-space, from coarse to fine, in 2D and 3D.

The two images may cover different parts of k-space. So the reference is completed first, then warped onto
the moving image and filtered with that image's transfer function: blur and aliasing cancel in their
difference.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.motion.lap.nodes import BendingEnergy, NormalEquations, interpolate
from mocostream.core.motion.lap.patches import STRIDE, Patches, Planes, plain_weights
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.operators.fields import invert, pixel_indices, resize_fields, scale_components
from mocostream.core.operators.interpolation import CubicInterpolation, LinearInterpolation

PASSES = {16: 1, 32: 2, 64: 2, 128: 2}
"""LAPNet was trained with this many passes at each size, which is in pixels along the longest side."""

SHIFT_PREFERENCE = 0.8
"""The passes start from a shift only if this share of its correlation exceeds that without a shift."""

MOST_CUBIC_PIXELS = 72**3
"""Larger volumes are warped linearly, which halves the time and costs little accuracy."""

SMALL_BATCH = 2 * 128**2
"""Pairs of up to this many pixels in all take both turns in one batch: calls cost more than sums there."""

Weigh = Callable[[Patches], tuple[Array, Array]]


@dataclass(frozen=True)
class Pairs:
    """These are zero-filled images (image, [z,] y, x), real or complex; one on either side may serve all.

    A transfer function is the centred spectrum of an image's PSF, and None for a fully sampled image.
    """

    reference: Array
    moving: Array
    reference_transfer: Array | None = None
    moving_transfer: Array | None = None

    def runs(self, length: int) -> Iterator["Pairs"]:
        """Split the moving images, which share one reference."""
        for run in (slice(first, first + length) for first in range(0, len(self.moving), length)):
            transfer = None if self.moving_transfer is None else self.moving_transfer[run]
            yield Pairs(self.reference, self.moving[run], self.reference_transfer, transfer)

    def swapped(self) -> "Pairs":
        return Pairs(self.moving, self.reference, self.moving_transfer, self.reference_transfer)


def level_shapes(shape: tuple[int, ...]) -> dict[tuple[int, ...], int]:
    """Return the shapes at which an image is registered, with the passes at each."""
    levels: dict[tuple[int, ...], int] = {}
    for size, passes in PASSES.items():
        scale = min(1.0, size / max(shape))
        levels.setdefault(tuple(STRIDE * max(2, round(side * scale / STRIDE)) for side in shape), passes)
    return levels


@cache
def _candidates(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Give the shift (pixel, axis) that each pixel of a correlation stands for, and a factor on its value."""
    lags = np.stack(np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in shape), indexing="ij"), -1)
    lags = lags.reshape(-1, len(shape)).astype(np.float32)
    preference = (3 * abs(lags) <= shape).all(1) * SHIFT_PREFERENCE ** lags.any(1)
    return lags[:, ::-1].copy(), np.asarray(preference, np.float32)


class _Resolution:
    """This holds the two images of each pair at one size, real and made comparable."""

    def __init__(self, reference: Spectra, moving: Spectra, shape: tuple[int, ...], gain: Array) -> None:
        self._reference = reference.real_images(shape)[0]
        self._moving, self._phase = moving.real_images(shape)
        self._transfers = []
        if (transfer := moving.transfer(shape)) is not None:
            # A patch is too small to tell neighbouring lines apart: it sees a blurred transfer function.
            widths = (0,) + (max(shape) / 32,) * len(shape)
            blurred = scipy_module("ndimage", transfer).gaussian_filter(
                transfer, widths, mode="nearest", truncate=3
            )
            self._transfers = [transfer, blurred]
        self.gain = gain
        """This factor brings the moving images to the brightness of the reference."""

    def shifts(self) -> Array:
        """Give (image, axis) the shift in whole pixels at which the images correlate best."""
        xp, fft, shape = namespace(self._moving), scipy_module("fft", self._moving), self._moving.shape[1:]
        axes = tuple(range(1, 1 + len(shape)))
        reference, moving = (
            fft.rfftn(each - each.mean(axes, keepdims=True), axes=axes)
            for each in (self._reference, self._moving)
        )
        correlation = fft.irfftn(reference * moving.conj(), shape, axes).reshape(-1, prod(shape))
        shifts, preference = map(xp.asarray, _candidates(shape))
        return shifts[(correlation * preference).argmax(1)]

    def compare(self, fields: Array) -> tuple[Array, Array]:
        """Return what the warped reference and the moving image share, and their difference."""
        axes = tuple(range(1, self._moving.ndim))
        cubic = fields[0, 0].size <= MOST_CUBIC_PIXELS
        interpolation, shape = CubicInterpolation if cubic else LinearInterpolation, fields.shape[2:]
        positions, count = (pixel_indices(fields[0]) + fields).swapaxes(0, 1), len(self._reference)
        predicted = interpolation(positions, shape, batch=int(count > 1)).forward(self._reference)
        predicted = predicted.reshape(len(fields), *shape)
        if self._transfers:
            kspace = to_kspace(predicted * self._phase, axes)
            predicted, unaliased = (
                (to_image(kspace * transfer, axes) * self._phase.conjugate()).real
                for transfer in self._transfers
            )
        if max(predicted.shape[1:]) <= 32:  # finer levels hold aliasing, which would pass for brightness
            self.gain = ratio(*(abs(each).mean(axes, keepdims=True) for each in (predicted, self._moving)))
        difference = self.gain * self._moving - predicted
        common = unaliased if self._transfers else predicted + difference / 2
        scale = ratio(1, (common**2).mean(axes, keepdims=True) ** 0.5)
        return scale * common, scale * difference


@dataclass(frozen=True)
class Pass:
    """After one round of patches, `field` (image, axis, *nodes) leads from moving image to reference."""

    bending: BendingEnergy
    equations: NormalEquations
    step: Array
    field: Array


def _history(field: Array, step: Array) -> Array:
    """Measure (2, image, *nodes) how far `field` departs from its local mean, and how long `step` is."""
    ndimage, box = scipy_module("ndimage", field), (1, 1) + (3,) * (field.ndim - 2)
    squares = (namespace(field).stack([field - ndimage.uniform_filter(field, box), step]) ** 2).sum(2)
    return ndimage.uniform_filter(squares, box).clip(0) ** 0.5


def passes(pairs: Pairs, weigh: Weigh) -> Iterator[Pass]:
    """Yield each pass, in pixels of the input. The equations of coarser levels stay in force."""
    xp, extent = namespace(pairs.moving), pairs.moving.shape[1:]
    shapes, count = level_shapes(extent), max(len(pairs.reference), len(pairs.moving))
    reference = Spectra(pairs.reference, pairs.reference_transfer, list(shapes)[-1]).completed()
    moving = Spectra(pairs.moving, pairs.moving_transfer, list(shapes)[-1])
    field = step = shift = xp.zeros((count, len(extent)) + (1,) * len(extent), xp.float32)
    equations: NormalEquations | None = None
    gain = 1
    for shape, rounds in shapes.items():
        level = _Resolution(reference, moving, shape, gain)
        nodes = tuple(side // STRIDE for side in shape)
        spacing = tuple(whole / side for whole, side in zip(extent, shape, strict=True))
        bending = BendingEnergy(nodes, extent, field)
        if equations is None:
            field = shift = scale_components(level.shifts().reshape(field.shape), spacing)
        field, step = (interpolate(each, nodes, to_pixels=False) for each in (field, step))
        carried = equations.on_nodes(nodes) if equations else None
        for _ in range(rounds):
            dense = interpolate(scale_components(field, tuple(1 / side for side in spacing)), shape, True)
            planes = Planes(*level.compare(dense), spacing, _history(field, step) / max(spacing))
            equations = planes.equations([weigh(patches) for patches in planes.patches])
            equations = equations + carried if carried else equations
            step = bending.solve(equations.precision, equations.rhs - bending.gradient(field - shift))
            field, equations = field + step, equations.after(step)
            carried = carried.after(step) if carried else None
            yield Pass(bending, equations, step, field)
        gain = level.gain


def _to_reference(pairs: Pairs, weigh: Weigh) -> Array:
    """Return the fields from each moving image to its reference, at two pixels a node."""
    for latest in passes(pairs, weigh):
        field = latest.field
    shape = tuple(2 * count for count in field.shape[2:])
    factors = tuple(side / whole for side, whole in zip(shape, pairs.moving.shape[1:], strict=True))
    return interpolate(scale_components(field, factors), shape, to_pixels=True)


def register_kspace(pairs: Pairs, weigh: Weigh = plain_weights) -> Array:
    """Return fields (image, axis, [z,] y, x) in pixels, from the reference to the moving image of each pair.

    A complete image is the one to be warped. If neither is, each takes a turn, and the fields are averaged.
    """
    xp, shape = namespace(pairs.moving), pairs.moving.shape[1:]
    whole = max(pairs.reference.shape, pairs.moving.shape)
    backward = pairs.reference_transfer is None or pairs.moving_transfer is not None
    turns = [pairs] * backward + [pairs.swapped()] * (pairs.reference_transfer is not None)
    if len(turns) == 2 and 2 * prod(whole) <= SMALL_BATCH:
        parts = ([xp.broadcast_to(part, whole) for part in vars(each).values()] for each in turns)
        both = Pairs(*map(xp.concatenate, zip(*parts, strict=True)))
        found = xp.split(_to_reference(both, weigh), 2)
    else:
        found = [_to_reference(each, weigh) for each in turns]
    if backward:
        found[0] = xp.stack([invert(field, rounds=5) for field in found[0]])
    return resize_fields(sum(found) / len(found), shape)
