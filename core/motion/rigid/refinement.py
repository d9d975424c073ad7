"""Poses to a small fraction of a pixel: Gauss-Newton where the blades overlap, with the object projected out.

That is variable projection (Golub and Pereyra 1973), on the model of `core.motion.overlap`. Each blade has a
pose and a smooth gain. How large the model's error, its further terms and the gains are is learnt from the
data (MacKay 1992), so a scan without fat or shading pays next to nothing for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, scipy_module, to_host
from mocostream.core.batching import Batchable, in_batch
from mocostream.core.blades import shading
from mocostream.core.motion.overlap import (
    RIM,
    Overlap,
    PointwiseFit,
    no_spectra,
    regularised_fit,
)
from mocostream.core.motion.weights import OUTLIER_MISFIT, OUTLIER_WEIGHT, line_gains, shot_weights
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.poses import compose, displacement_mm, invert
from mocostream.core.samples import Samples
from mocostream.core.solvers.cg import conjugate_gradients

FIRST_RADIUS = 16
"""From the tracker's poses, the problem is about linear within this many steps of the centre."""
CG_STEPS = 8
"""More steps changed no simulated image."""
SETTLED_PX = 0.1
"""After a step this small, the error that remains is a small fraction of it."""
NEAR = 0.01
"""From a start within this share of the field of view, a fit finds the same pose again."""
HARMLESS_MISFIT = 0.02
"""A relative residual below this never counts against a blade."""
FIRST_DEVIATIONS = (0.05, 0.2, 0.1, 0.1)
"""Before any fit, the model's error and its further terms are taken to be as in a 3 T head scan."""
LEAST_DEVIATION = 0.002
LEAST_SPACING_ERROR = 0.005
"""Fat and shading mimic errors of spacing up to this size, so smaller ones count as none."""
MOST_BLADE_DEVIATIONS = (0.02, 0.05)
"""Gradients miss the spacing of lines by 3% at most, and more shading than this would only fit errors."""
POSE_DEVIATIONS, BRIGHTNESS_DEVIATION = (30, 30, 0.3), 0.3
"""These priors, in mm, radians and e-foldings, only keep a featureless blade from leaping."""


@dataclass(frozen=True, eq=False)
class BladeFit(Batchable):
    """The poses are those of `spectra`, which may have drifted a little from any one shot."""

    poses: np.ndarray
    """They are (shot, 3)."""
    weights: np.ndarray
    """They are (shot,)."""
    shading: np.ndarray
    """These (shot, term) polynomials over the object bring the blades to the same brightness."""
    spacing: np.ndarray
    """The lines of each blade lie this share (shot,) farther apart than the trajectory says."""
    gains: np.ndarray
    """They are (line,), and common to all shots."""
    deviations: np.ndarray
    """They are (term,), as `regularised_fit` takes them."""
    blade_deviations: np.ndarray
    """The spacing and a coefficient of shading have about these two sizes."""
    spectra: Array
    """These are the (term, point) X_c of `core.motion.overlap`, on a disc of any size."""

    @staticmethod
    def first(samples: Samples) -> "BladeFit":
        """Give the fit of no shots."""
        spectra, gains = no_spectra(samples), np.ones(samples.mask.shape[-2])
        deviations, flat = np.array(FIRST_DEVIATIONS[: len(spectra)]), np.zeros((0, shading.TERMS))
        return BladeFit(
            np.zeros((0, 3)),
            np.ones(0),
            flat,
            np.zeros(0),
            gains,
            deviations,
            np.array(MOST_BLADE_DEVIATIONS),
            spectra,
        )

    def following(self, before: np.ndarray, now: np.ndarray, fov_mm: float = 0) -> "BladeFit":
        """Take over the poses that a tracker has added or revised, at full weight.

        A pose that has been fitted stays if the revision lies near it in this field of view.
        """
        is_kept = (now[: len(before)] == before).all(1)
        if not is_kept.all():
            is_near = displacement_mm(now[: len(before)] - self.poses, fov_mm / 2) < NEAR * fov_mm
            is_kept |= is_near & (self.poses != before).any(1)
        kept = np.flatnonzero(is_kept)
        fresh = {"poses": now.copy(), "weights": np.ones(len(now)), "spacing": np.zeros(len(now))}
        fresh["shading"] = np.zeros((len(now), shading.TERMS))
        for name, values in fresh.items():
            values[kept] = getattr(self, name)[kept]
        return BladeFit(**vars(self) | fresh)


def levelled(samples: Samples, fit: BladeFit) -> Array:
    """Give blades (image, shot, line, sample) on their nominal lines, without gains and shading."""
    angles, lines = np.array([blade.angle for blade in samples.blades]), fit.gains.shape[1]
    nominal = np.arange(lines, dtype=np.float32) - lines // 2
    sinc = np.sinc(nominal[:, None] / (1 + fit.spacing[..., None, None].astype(np.float32)) - nominal)
    matrices = namespace(samples.data).asarray(sinc / fit.gains[:, None, None], np.float32)
    blades = (matrices @ namespace(matrices).ascontiguousarray(samples.data[:, 0]).view(np.float32)).view(
        np.complex64
    )
    return shading.shaded(
        blades, shading.seen_by_blades(fit.shading, fit.poses, angles, samples.grid.fov_mm[0])
    )


def overlap_of(samples: Samples, fit: BladeFit, radius: int) -> Overlap:
    return Overlap.of(samples, levelled(samples, fit), fit.poses, fit.spectra, radius)


def _gain_changes(overlap: Overlap, weights: Array, lines: int) -> np.ndarray:
    """Give (image, line) by how much each line is stronger than the others that cross it, 1 at the centre.

    Energies are compared, which neither fat nor a wrong shift can lower.
    """
    xp, squares = namespace(weights), energy(overlap.values, ())
    total, sums = overlap.strips.forward(overlap.strips.adjoint(xp.stack([weights, weights * squares])))
    mean, shared = ratio(sums, total), weights * (1 - ratio(weights, total))
    rows = LinearInterpolation(overlap.across[None], ((lines + 1) // 2,), batch=1)
    own, others = to_host(rows.adjoint(xp.stack([shared * squares, shared * mean]))).astype(float)
    change = line_gains(own, others) ** 0.5
    return (change / change[:, :1])[:, abs(np.arange(lines) - lines // 2).clip(max=change.shape[1] - 1)]


def _slopes(overlap: Overlap, spectrum: Array, fixed: bool) -> Array:
    """Give how the object's (image, point) spectrum changes with a pose, three strains and the shading.

    The result is real (image, shot, place and part, parameter). A pose that is `fixed` changes nothing.
    """
    xp, fft, disc = namespace(spectrum), scipy_module("fft", spectrum), overlap.disc
    factors = [disc.grid.positions(xp), fft.fftshift(shading.basis(disc.grid.shape, xp), (1, 2))]
    products = disc.spectrum(xp.concatenate(factors)[:, None] * disc.image(spectrum))
    (kx, ky), (by_x, by_y) = disc.k.T * (-2j * np.pi), products[:2]
    by_pose = xp.stack([kx * spectrum, ky * spectrum, ky * by_x - kx * by_y]) * (not fixed)
    by_strain = xp.stack([kx * by_x, ky * by_y, ky * by_x + kx * by_y])
    slopes = xp.concatenate([by_pose, by_strain, products[2:]]).view(np.float32)
    by_cell = xp.ascontiguousarray(slopes.reshape(len(slopes), -1).T).reshape(-1, 2 * len(slopes))
    return by_cell.take(overlap.strips.cells, 0).reshape(*overlap.values.shape[:2], -1, len(slopes))


def _step(
    model: PointwiseFit, values: Array, precision: Array, slopes: Array, angles: np.ndarray, fit: BladeFit
) -> tuple[Array, Array]:
    """Solve the linearised problem for the (image, shot, parameter) changes of pose, spacing and shading.

    This also gives what they change in the values.
    """
    xp, (images, shots), count = namespace(values), fit.weights.shape, 4 + shading.TERMS
    cos, sin = np.cos(angles - fit.poses[..., 2]), np.sin(angles - fit.poses[..., 2])
    mixing = np.tile(np.delete(np.eye(count + 2), [4, 5], 0), (images, shots, 1, 1))
    mixing[..., 3, 3:6] = np.stack([sin * sin, cos * cos, -sin * cos], -1)  # a strain across the blade
    deviations = np.tile([*POSE_DEVIATIONS, 0, BRIGHTNESS_DEVIATION, *[0] * (count - 5)], (images, 1))
    deviations[:, 3], deviations[:, 5:] = fit.blade_deviations[:, 0], fit.blade_deviations[:, 1:]
    present = np.concatenate([0 * fit.poses, -fit.spacing[..., None], fit.shading], -1)
    mixing, priors, present = (
        xp.asarray(each, np.float32) for each in (mixing, 0.5 / deviations[:, None] ** 2, present)
    )

    def effect(step: Array) -> Array:
        return (slopes @ (step[:, :, None] @ mixing).swapaxes(2, 3))[..., 0].view(np.complex64)

    def gradient(changes: Array) -> Array:
        weighted = (precision * model.remainder(changes)).view(np.float32)
        return (mixing @ (weighted[:, :, None] @ slopes).swapaxes(2, 3))[..., 0]

    # Each blade's own normal equations precondition those of all. Every third value tells enough of them.
    some = slopes[:, :, ::3]
    blocks = (some * (3 * precision).repeat(2, 2)[:, :, ::3, None]).swapaxes(2, 3) @ some
    blocks = mixing @ blocks @ mixing.swapaxes(2, 3)
    blocks += xp.eye(count, dtype=np.float32) * (1e-5 * blocks + priors[..., None])
    inverse = xp.linalg.inv(blocks.astype(float)).astype(np.float32)
    rhs = gradient(values) + priors * present
    step, _ = conjugate_gradients(
        lambda step: gradient(effect(step)) + priors * step,
        xp.zeros_like(rhs),
        rhs,
        CG_STEPS,
        batch=1,
        precondition=lambda residual: (inverse @ residual[..., None])[..., 0],
    )
    return step, effect(step)


def gauss_newton(samples: Samples, fit: BladeFit, *, radius: int, fixed: bool = False) -> BladeFit:
    """Take one step for a batch of images, on the samples within `radius` steps of the centre of k-space.

    The poses stay as they are if they are `fixed`.
    """
    xp, overlap = namespace(samples.data), overlap_of(samples, fit, radius)
    model, precision, power = regularised_fit(overlap, fit.weights, samples.noise, fit.deviations)
    values, distance, at_places = overlap.values, overlap.distance, overlap.strips.forward
    inside = ((radius + RIM - overlap.disc.distance) / (RIM + 1)).clip(0, 1) + 0 * power
    slopes = _slopes(overlap, model.coefficients(values)[0], fixed)
    angles = np.array([blade.angle for blade in samples.blades])
    step, effect = _step(model, values, precision * at_places(inside), slopes, angles, fit)
    values = values - effect
    coefficients, squares = model.coefficients(values), energy(model.remainder(values), ())

    # A point tells of the model's error as far as that outweighs the noise there.
    noise = xp.asarray(samples.noise[:, None, None] ** 2 / 2, np.float32)
    relative = precision * at_places(power)
    telling = relative * (distance < radius)
    free = (1 - model.leverage) * telling
    error = ratio(
        (telling * precision * squares - free * precision * (noise + overlap.uncertainty)).sum((1, 2)),
        (free * relative).sum((1, 2)),
    )
    sizes = ratio(
        (ratio(energy(coefficients, ()), power) * inside).sum(2), (model.determined * inside).sum(2)
    ).T
    shared = overlap.coverage * distance * (distance <= samples.mask.shape[-2] / 2 + 2)
    misfits = ratio((shared * squares).sum(2), (shared * energy(values, ())).sum(2))
    learnt = to_host(xp.concatenate([error[:, None], sizes[:, 1:], misfits], 1)).astype(float).clip(0) ** 0.5

    step, terms = to_host(step).astype(float), sizes.shape[1]
    weights = shot_weights(learnt[:, terms:], OUTLIER_MISFIT, HARMLESS_MISFIT)
    polynomials = fit.shading - step[..., 4:]
    spacing = (fit.spacing + step[..., 3]).clip(-0.05, 0.05)
    variances = np.stack([spacing**2, (polynomials[..., 1:] ** 2).mean(2)], -1)
    spread = np.sqrt(np.average(variances, 1, np.stack([(weights >= OUTLIER_WEIGHT) + 1e-9] * 2, -1)))
    if radius > FIRST_RADIUS:
        spread[:, 0] *= spread[:, 0] > LEAST_SPACING_ERROR
    counted = overlap.coverage * (distance > 3) * xp.asarray(weights[..., None], np.float32)
    return BladeFit(
        compose(step[..., :3], fit.poses),
        weights,
        polynomials,
        spacing,
        fit.gains * _gain_changes(overlap, counted * at_places(ratio(inside, power)), fit.gains.shape[1]),
        learnt[:, :terms].clip(LEAST_DEVIATION),
        (1.5 * spread).clip((1e-5, LEAST_DEVIATION), MOST_BLADE_DEVIATIONS),
        overlap.spectra(coefficients),
    )


def refit(samples: Samples, fit: BladeFit, *, radius: int) -> BladeFit:
    """Improve the spectra of a batch of images, and nothing else."""
    overlap = overlap_of(samples, fit, radius)
    model = regularised_fit(overlap, fit.weights, samples.noise, fit.deviations)[0]
    return replace(fit, spectra=overlap.spectra(model.coefficients(overlap.values)))


def radii_for(samples: Samples, wanted: int) -> list[int]:
    """Give three radii that grow to the wanted one, as far as the matrix allows. Wide blades get more."""
    widest = int(min(max(wanted, samples.mask.shape[-2] / 2 + 12), max(min(samples.grid.shape) / 2 - 6, 4)))
    near = min(FIRST_RADIUS, widest)
    return [near, max(round(0.64 * widest), near), widest]


def refine(
    samples: Samples, fit: BladeFit, radii: Sequence[int], rounds: int, fixed: bool = False
) -> BladeFit:
    """Take one step at each radius, and up to `rounds` at the last, until the poses have settled."""
    fov_mm, pixel_mm = samples.grid.fov_mm[0], samples.grid.spacing_mm[0]
    if len(fit.spectra) != len(
        no_spectra(samples)
    ):  # later blades have shown more of the order of the echoes
        fit = replace(fit, spectra=no_spectra(samples), deviations=BladeFit.first(samples).deviations)
    for index, radius in enumerate([*radii[:-1], *[radii[-1]] * rounds], 1):
        before, fit = (
            fit,
            in_batch(gauss_newton, samples.central(radius + RIM + 3), fit, radius=radius, fixed=fixed),
        )
        step = displacement_mm(compose(invert(before.poses), fit.poses), fov_mm / 2)
        if index >= len(radii) and (step * fit.weights).max() < SETTLED_PX * pixel_mm:
            break
    return fit
