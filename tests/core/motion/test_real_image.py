import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.grid import Grid
from mocostream.core.motion.models import MotionModel, RigidMotion
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import OffGridSampling, RealSampling
from mocostream.core.poses import undo_poses
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind
from mocostream.core.solvers.recovery import Solver
from support.arrays import complex_noise, relative_error

SHOTS = 9
POSES = np.random.default_rng(0).normal(0, (3, 3, 0.02), (SHOTS, 3))


def disc(size, x, y, radius):
    places = np.arange(size) - size // 2
    return (radius + 0.5 - np.hypot(places - x, places[:, None] - y)).clip(0, 1)


def head(size):
    return disc(size, 0, 0, 0.4 * size) - 0.5 * disc(size, -8, 3, 6) - 1.8 * disc(size, 2, -11, 4)


def blades_of(image, lines, xp, noise=0.0):
    size = len(image)
    grid, raster = Grid((size, size), (200, 200)), Grid((lines, size), (200, 200))
    blades = tuple(BladeGeometry(np.pi * shot / SHOTS, raster) for shot in range(SHOTS))
    k = np.stack([blade.k() for blade in blades])
    at_rest, ramps = undo_poses(k, 1, POSES)
    data = OffGridSampling(grid, at_rest).forward(image) * ramps.conj()
    data = xp.asarray(data + noise * 0.5**0.5 * complex_noise(1, *data.shape))[None]
    mask = xp.ones(data.shape[1:], np.float32)
    return Samples(grid, ShotKind.COMBINED_BLADE, xp.asarray(k), data, mask, np.float64(noise), None, blades)


def both_recoveries(samples):
    model, solver = RigidMotion(POSES), Solver(cg_steps=2)
    states = model.solve(samples, solver), MotionModel.solve(model, samples, solver)
    return [to_host(model.finish(samples, state.image)) for state in states]


@pytest.mark.parametrize("shape", [(12, 15), (9, 8), (4, 5, 6)])
def test_real_sampling_has_its_adjoint_and_a_fast_normal_operator(xp, shape):
    k = np.random.default_rng(2).uniform(-0.5, 0.5, (2, 70, len(shape))).astype(np.float32)
    operator = RealSampling(Grid(shape, shape), xp.asarray(k), batch=1)
    images, samples = xp.asarray(complex_noise(3, 2, *shape).real), xp.asarray(complex_noise(4, 2, 70))
    left, right = xp.vdot(operator.forward(images), samples).real, xp.vdot(images, operator.adjoint(samples))
    assert float(left) == pytest.approx(float(right), rel=1e-3)
    slow = operator.adjoint(abs(samples) * operator.forward(images))
    assert relative_error(operator.normal(abs(samples))(images), slow) < 2e-3


@pytest.mark.parametrize("shape", [(12, 15), (9, 8)])
def test_a_folded_sample_weighs_as_much_as_itself_and_its_mirror_image(xp, shape):
    rng, grid = np.random.default_rng(5), Grid(shape, shape)
    k, mask = (xp.asarray(each, np.float32) for each in (rng.uniform(-0.5, 0.5, (200, 2)), rng.random(200)))
    apart = density_compensation(grid, xp.stack([k, -k]), xp.stack([mask, mask]))
    assert relative_error(density_compensation(grid, k, mask, folded=True), apart.sum(0)) < 1e-5


@pytest.mark.parametrize(("size", "lines"), [(64, 12), (64, 13), (63, 12), (63, 13)])
def test_real_recovery_equals_the_complex_one_for_an_object_of_two_signs(xp, size, lines):
    real, full = both_recoveries(blades_of(head(size), lines, xp))
    assert relative_error(real, full) < 0.01
    assert relative_error(real, head(size)) < 0.03


@pytest.mark.parametrize("noise", [4, 40, 400])
def test_air_keeps_less_noise_than_in_complex_recovery(xp, noise):
    real, full = both_recoveries(blades_of(head(64), 12, xp, noise))
    air = disc(64, 0, 0, 29) == 0
    assert abs(real[air]).mean() < 0.8 * abs(full[air]).mean()


@pytest.mark.parametrize("degrees", [10, 25, 45, 90, 135])
def test_a_spot_of_abrupt_phase_keeps_its_brightness_and_its_phase(xp, degrees):
    truth = head(64) * np.exp(1j * np.radians(degrees) * (disc(64, 9, 6, 3) > 0))
    samples, core = blades_of(truth, 12, xp), disc(64, 9, 6, 2) > 0
    resolved = to_host(RigidMotion(POSES).finish(samples, xp.asarray(truth, np.complex64)))
    assert abs(both_recoveries(samples)[0][core].mean() - resolved[core].mean()) < 0.04
