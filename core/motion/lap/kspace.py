"""Local All-Pass registration on tapered k-space, from coarse to fine, in 2D and 3D.

The two images may cover different parts of k-space. So the reference is completed first, then warped onto
the moving image and put through that image's transfer: blur and aliasing cancel in their difference.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.motion.lap.nodes import BendingEnergy, NormalEquations, interpolate
from mocostream.core.motion.lap.patches import STRIDE, Patches, Planes, plain_weights
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.operators.fields import invert, resize_fields, scale_components, warp

PASSES = {16: 1, 32: 2, 64: 2, 128: 2}
"""How often the patches are taken at each size, in pixels along the longest side."""

MOST_CUBIC_PIXELS = 72**3
"""Larger volumes are warped linearly, which halves the time and costs little accuracy."""

Weigh = Callable[[Patches], tuple[Array, Array]]


@dataclass(frozen=True)
class Pairs:
    """Zero-filled images (image, [z,] y, x), real or complex; one reference may serve all.

    A transfer is the centred spectrum of an image's point-spread function, and None if it is complete.
    """

    reference: Array
    moving: Array
    reference_transfer: Array | None = None
    moving_transfer: Array | None = None


def level_shapes(shape: tuple[int, ...]) -> dict[tuple[int, ...], int]:
    """The shapes at which an image is registered, with the passes at each."""
    levels: dict[tuple[int, ...], int] = {}
    for size, passes in PASSES.items():
        scale = min(1.0, size / max(shape))
        levels.setdefault(tuple(STRIDE * max(2, round(side * scale / STRIDE)) for side in shape), passes)
    return levels


class _Resolution:
    """The two images of each pair at one size, real and made comparable."""

    def __init__(self, reference: Spectra, moving: Spectra, shape: tuple[int, ...], gain: Array) -> None:
        self._moving, self._phase = moving.real_images(shape)
        self._reference = namespace(self._moving).broadcast_to(
            reference.real_images(shape)[0], self._moving.shape
        )
        self._transfers = []
        if (transfer := moving.transfer(shape)) is not None:
            # A patch is too small to tell neighbouring lines apart: it sees the blurred transfer.
            widths = (0,) + (max(shape) / 32,) * len(shape)
            blurred = scipy_module("ndimage", transfer).gaussian_filter(
                transfer, widths, mode="nearest", truncate=3
            )
            self._transfers = [transfer, blurred]
        self.gain = gain
        """What brings the moving images to the brightness of the reference."""

    def compare(self, fields: Array) -> tuple[Array, Array]:
        """What the warped reference and the moving image share, and their difference."""
        xp, axes = namespace(fields), tuple(range(1, self._moving.ndim))
        cubic = fields[0, 0].size <= MOST_CUBIC_PIXELS
        predicted = xp.stack([warp(*pair, cubic=cubic) for pair in zip(self._reference, fields, strict=True)])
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
    """One round of patches. `field` (image, axis, *nodes) leads from the moving image to the reference."""

    bending: BendingEnergy
    equations: NormalEquations
    step: Array
    field: Array


def _history(field: Array, step: Array) -> Array:
    """(2, image, *nodes): how far `field` departs from its neighbours' mean, and the length of `step`."""
    ndimage, box = scipy_module("ndimage", field), (1, 1) + (3,) * (field.ndim - 2)
    squares = (namespace(field).stack([field - ndimage.uniform_filter(field, box), step]) ** 2).sum(2)
    return ndimage.uniform_filter(squares, box).clip(0) ** 0.5


def passes(pairs: Pairs, weigh: Weigh) -> Iterator[Pass]:
    """Each pass in turn. Displacements are in pixels of the input; coarser levels keep their say."""
    xp, extent = namespace(pairs.moving), pairs.moving.shape[1:]
    shapes = level_shapes(extent)
    reference = Spectra(pairs.reference, pairs.reference_transfer, list(shapes)[-1]).completed()
    moving = Spectra(pairs.moving, pairs.moving_transfer, list(shapes)[-1])
    field = step = xp.zeros((len(pairs.moving), len(extent)) + (1,) * len(extent), xp.float32)
    equations: NormalEquations | None = None
    gain = 1
    for shape, count in shapes.items():
        level = _Resolution(reference, moving, shape, gain)
        nodes = tuple(side // STRIDE for side in shape)
        spacing = tuple(whole / side for whole, side in zip(extent, shape, strict=True))
        bending = BendingEnergy(nodes, extent, xp)
        field, step = (interpolate(each, nodes, to_pixels=False) for each in (field, step))
        carried = equations.spread(nodes) if equations else None
        for _ in range(count):
            dense = interpolate(scale_components(field, tuple(1 / side for side in spacing)), shape, True)
            planes = Planes(*level.compare(dense), spacing, _history(field, step) / max(spacing))
            equations = planes.equations([weigh(patches) for patches in planes.patches])
            equations = equations + carried if carried else equations
            step = bending.solve(
                NormalEquations(equations.precision, equations.rhs + bending.restoring(field))
            )
            field, equations, carried = (
                field + step,
                equations.after(step),
                carried.after(step) if carried else None,
            )
            yield Pass(bending, equations, step, field)
        gain = level.gain


def _to_reference(pairs: Pairs, weigh: Weigh) -> Array:
    """The fields from each moving image to its reference, at two pixels a node."""
    for latest in passes(pairs, weigh):
        field = latest.field
    shape = tuple(2 * count for count in field.shape[2:])
    factors = tuple(side / whole for side, whole in zip(shape, pairs.moving.shape[1:], strict=True))
    return interpolate(scale_components(field, factors), shape, to_pixels=True)


def register_kspace(pairs: Pairs, weigh: Weigh = plain_weights) -> Array:
    """Fields (image, axis, [z,] y, x) in pixels, from the reference to each moving image.

    A complete image is the one to be warped. If neither is, each takes a turn, and the fields are averaged.
    """
    xp, shape, found = namespace(pairs.moving), pairs.moving.shape, []
    if pairs.reference_transfer is None or pairs.moving_transfer is not None:
        found.append(xp.stack([invert(field, rounds=5) for field in _to_reference(pairs, weigh)]))
    if pairs.reference_transfer is not None:
        reference, transfer = (
            xp.broadcast_to(each, shape) for each in (pairs.reference, pairs.reference_transfer)
        )
        found.append(_to_reference(Pairs(pairs.moving, reference, pairs.moving_transfer, transfer), weigh))
    return resize_fields(sum(found) / len(found), shape[1:])
