"""Local All-Pass registration on tapered k-space, from coarse to fine, in 2D and 3D.

The reference is warped onto the moving image, since it is the more completely sampled as a rule. Where it
is complete, it then goes through the moving image's coverage, so that blur and aliasing cancel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.nonrigid.fields import invert, resize_fields, scale_components, warp
from mocostream.core.nonrigid.lap_nodes import Evidence, Smoother, interpolate
from mocostream.core.nonrigid.lap_patches import STRIDE, Patches, Planes, plain_weights

PASSES = {16: 1, 32: 2, 64: 2, 128: 2}
"""How often the patches are taken at each size, in pixels along the longest side."""

PHASE_CYCLES = 3.0
"""Phase that changes more slowly than this, in cycles a view, is the scanner's and is removed."""

Weigh = Callable[[Patches], tuple[Array, Array]]


@dataclass(frozen=True)
class Pairs:
    """Zero-filled images (image, [z,] y, x), real or complex; one reference may serve all.

    A coverage is the centred spectrum of an image's point-spread function, and None if it is complete.
    """

    reference: Array
    moving: Array
    reference_coverage: Array | None = None
    moving_coverage: Array | None = None


def level_shapes(shape: tuple[int, ...]) -> dict[tuple[int, ...], int]:
    """The shapes at which an image is registered, with the passes at each."""
    levels: dict[tuple[int, ...], int] = {}
    for size, passes in PASSES.items():
        scale = min(1.0, size / max(shape))
        levels.setdefault(tuple(STRIDE * max(2, round(side * scale / STRIDE)) for side in shape), passes)
    return levels


def _blurred(coverage: Array, cycles: float) -> Array:
    """The coverage as a patch sees it, whose window is too small to tell neighbouring lines apart."""
    widths = (0,) + (cycles,) * (coverage.ndim - 1)
    return scipy_module("ndimage", coverage).gaussian_filter(coverage, widths, mode="nearest", truncate=3)


def smooth_phase(kspace: Array) -> Array:
    """The unit phasor of the slowly changing phase in each image of `kspace` (image, [z,] y, x)."""
    xp, axes = namespace(kspace), tuple(range(1, kspace.ndim))
    for axis in axes:
        cycles = xp.arange(kspace.shape[axis], dtype=xp.float32) - kspace.shape[axis] // 2
        bell = xp.exp(-0.5 * (cycles / PHASE_CYCLES) ** 2)
        kspace = kspace * bell.reshape((-1,) + (1,) * (kspace.ndim - axis - 1))
    smooth = to_image(kspace, axes)
    return ratio(smooth, abs(smooth))


class Spectra:
    """The centre of the k-space of images (image, [z,] y, x), in no particular unit of brightness."""

    def __init__(self, images: Array, coverage: Array | None, largest: tuple[int, ...]) -> None:
        xp, self._axes = namespace(images), tuple(range(1, images.ndim))
        self._has_phase = images.dtype.kind == "c" and coverage is not None
        if images.dtype.kind == "c" and coverage is None:
            images = abs(images)
        images = ratio(images, abs(images).max(self._axes, keepdims=True))
        self._kspace = centred(to_kspace(images, self._axes), largest).astype(xp.complex64, copy=False)
        self._kspace *= self._kspace[0].size / images[0].size
        self._coverage = None
        if coverage is not None:
            self._coverage = centred(coverage, largest).astype(xp.float32, copy=False)

    def coverage(self, shape: tuple[int, ...]) -> Array | None:
        return None if self._coverage is None else centred(self._coverage, shape)

    def real_images(self, shape: tuple[int, ...], gain: Array = 1) -> tuple[Array, Array]:
        """The images at `shape`, filtered by `gain` and without their smooth phase; and that phase."""
        kspace = centred(self._kspace, shape) * gain
        phase = smooth_phase(kspace) if self._has_phase else 1
        return (to_image(kspace, self._axes) * phase.conjugate()).real, phase


class _Level:
    """The two images of each pair at one size, real and made comparable."""

    def __init__(self, reference: Spectra, moving: Spectra, shape: tuple[int, ...], gain: Array) -> None:
        theirs, ours = reference.coverage(shape), moving.coverage(shape)
        self._coverages, filters = [], [1, 1]
        if theirs is not None:
            seen = [1 if each is None else _blurred(each, max(shape) / 64).clip(0) for each in (theirs, ours)]
            filters = [namespace(theirs).minimum(*seen) / (each + 0.02) for each in seen]
        elif ours is not None:
            self._coverages = [ours, _blurred(ours, max(shape) / 32)]
        self._moving, self._phase = moving.real_images(shape, filters[1])
        still = reference.real_images(shape, filters[0])[0]
        self._reference = namespace(still).broadcast_to(still, self._moving.shape)
        self.gain = gain
        """What brings the moving images to the brightness of the reference."""

    def compare(self, fields: Array) -> tuple[Array, Array]:
        """What the warped reference and the moving image share, and their difference."""
        xp, axes = namespace(fields), tuple(range(1, self._moving.ndim))
        predicted = xp.stack([warp(*pair, cubic=True) for pair in zip(self._reference, fields, strict=True)])
        if self._coverages:
            kspace = to_kspace(predicted * self._phase, axes)
            predicted, unaliased = (
                (to_image(kspace * coverage, axes) * self._phase.conjugate()).real
                for coverage in self._coverages
            )
        if max(predicted.shape[1:]) <= 32:  # finer levels hold aliasing, which would pass for brightness
            self.gain = ratio(*(abs(each).mean(axes, keepdims=True) for each in (predicted, self._moving)))
        difference = self.gain * self._moving - predicted
        common = unaliased if self._coverages else predicted + difference / 2
        scale = ratio(1, (common**2).mean(axes, keepdims=True) ** 0.5)
        return scale * common, scale * difference


@dataclass(frozen=True)
class Pass:
    """One round of patches. `field` (image, axis, *nodes) leads from the moving image to the reference."""

    smoother: Smoother
    evidence: Evidence
    step: Array
    field: Array


def passes(pairs: Pairs, weigh: Weigh) -> Iterator[Pass]:
    """Each pass in turn. Displacements are in pixels of the input; coarser levels keep their say."""
    xp, extent = namespace(pairs.moving), pairs.moving.shape[1:]
    shapes = level_shapes(extent)
    reference = Spectra(pairs.reference, pairs.reference_coverage, list(shapes)[-1])
    moving = Spectra(pairs.moving, pairs.moving_coverage, list(shapes)[-1])
    field = xp.zeros((len(pairs.moving), len(extent)) + (1,) * len(extent), xp.float32)
    evidence: Evidence | None = None
    gain = 1
    for shape, count in shapes.items():
        level = _Level(reference, moving, shape, gain)
        nodes = tuple(side // STRIDE for side in shape)
        spacing = tuple(whole / side for whole, side in zip(extent, shape, strict=True))
        smoother = Smoother(nodes, extent, xp)
        field = interpolate(field, nodes, to_pixels=False)
        carried = evidence.spread(nodes) if evidence else None
        for _ in range(count):
            dense = interpolate(scale_components(field, tuple(1 / step for step in spacing)), shape, True)
            planes = Planes(*level.compare(dense), spacing)
            evidence = planes.evidence([weigh(patches) for patches in planes.patches])
            evidence = evidence + carried if carried else evidence
            step = smoother.solve(Evidence(evidence.precision, evidence.pull + smoother.restoring(field)))
            field, evidence, carried = (
                field + step,
                evidence.after(step),
                carried.after(step) if carried else None,
            )
            yield Pass(smoother, evidence, step, field)
        gain = level.gain


def register_kspace(pairs: Pairs, weigh: Weigh = plain_weights) -> Array:
    """Fields (image, axis, [z,] y, x) in pixels, from the reference to each moving image."""
    extent = pairs.moving.shape[1:]
    for latest in passes(pairs, weigh):
        field = latest.field
    shape = tuple(2 * count for count in field.shape[2:])
    factors = tuple(side / whole for side, whole in zip(shape, extent, strict=True))
    backward = interpolate(scale_components(field, factors), shape, to_pixels=True)
    return resize_fields(namespace(field).stack([invert(each, rounds=5) for each in backward]), extent)
