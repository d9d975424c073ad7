"""Scans that run on while the patient breathes freely."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import phasor, root_sum_of_squares
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.sampling import sampling
from mocostream.core.simulation import physiology
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from mocostream.core.simulation.scan import NOISE_SAMPLES
from mocostream.core.simulation.textures import complex_noise
from mocostream.core.simulation.trunk import Trunk

LAG_S = 0.4
"""Some tissue follows the diaphragm this much later, so it goes in and out by different paths."""
WAVEFORM_S = 0.0025
NAVIGATOR_S = 0.2


@dataclass(frozen=True)
class ContinuousScan:
    protocol: ContinuousProtocol
    steps: np.ndarray
    """They are those of `ContinuousProtocol.steps`."""
    seconds: np.ndarray
    data: np.ndarray
    """It is (readout, coil, sample) complex64."""
    noise: np.ndarray | None
    """It is (coil, sample), measured without excitation."""
    breathing_mm: np.ndarray
    """The diaphragm lies this far toward the feet at each readout."""
    beats_s: np.ndarray
    """The R waves come at these times."""
    truth: np.ndarray
    """This is the shaded magnitude at end-expiration and end-diastole, midway through the scan."""
    moving: np.ndarray
    """The organs lie in these pixels, which keep clear of a slab's faces."""
    systole: np.ndarray
    """This is like `truth`, with the heart at its smallest."""
    traces: dict[str, tuple[np.ndarray, np.ndarray]]
    """Each of `protocol.recorded` but for the triggers has its times and its values."""


def simulate_continuous(protocol: ContinuousProtocol) -> ContinuousScan:
    body_rng, time_rng, rng = np.random.default_rng(protocol.seed).spawn(3)
    grid, steps = protocol.grid, protocol.steps(rng)
    fine = grid.resized(*(2 * round(size * protocol.fineness / 2) for size in grid.shape))
    trunk = Trunk(fine, protocol.footward, protocol.slides, body_rng)
    maps = (
        trunk.sensitivities(protocol.coils)
        * _excited(fine)
        * np.float32(np.prod(grid.shape) / np.prod(fine.shape))
    )

    seconds = np.arange(len(steps)) * (protocol.duration_s / len(steps))
    amounts, beats = _movement(protocol, seconds, time_rng)
    step_mm = protocol.step_px * min(grid.spacing_mm) / np.array([1, 0.3, 1, 0.5])
    states, labels = np.unique(np.rint(amounts / step_mm), axis=0, return_inverse=True)
    contrast = None if protocol.contrast_s is None else physiology.enhancement(seconds, protocol.contrast_s)
    navigated = np.searchsorted(seconds, np.arange(0, seconds[-1], NAVIGATOR_S))
    data = np.empty((len(steps), protocol.coils, 2 * protocol.matrix), np.complex64)
    navigators = np.zeros((len(navigated), protocol.coils, fine.shape[-1 - protocol.footward]), np.complex64)
    for label, state in enumerate(states):
        lines, layers = (
            np.flatnonzero(labels == label),
            trunk.seen(state * step_mm, 1 if contrast is None else 2),
        )
        k = protocol.trajectory(steps[lines], delayed=True)
        operator, weighting = sampling(fine, k), _weighting(protocol, seconds[lines], k)
        for coil, gain in enumerate(maps):
            samples = operator.forward(gain * layers)
            added = 0 if contrast is None else contrast[lines, None] * samples[1]
            data[lines, coil] = (samples[0] + added) * weighting
        if "navigator" in protocol.recorded:
            profiles = np.moveaxis(maps * layers[0], -1 - protocol.footward, 1)
            navigators[labels[navigated] == label] = to_kspace(
                profiles.reshape(*profiles.shape[:2], -1).sum(2), (1,)
            )

    def picture(heartbeat_mm: float) -> np.ndarray:
        layers = trunk.seen(np.array([-protocol.drift_mm / 2, 0, heartbeat_mm, 0]), 2)
        body = layers[0] + (0 if contrast is None else float(contrast.mean()) * layers[1])
        return _resolved(body * root_sum_of_squares(maps), protocol)

    truth = picture(0)
    noise = _add_noise([data, navigators], truth, protocol, rng) if protocol.snr else None
    ticks = np.arange(0, protocol.duration_s, WAVEFORM_S)
    belt = np.interp(ticks, seconds, amounts[:, 0] - amounts[:, 3]) / max(protocol.depth_mm, 1)
    traces = {
        "navigator": (seconds[navigated], navigators),
        "belt": (ticks, belt + 0.01 * rng.standard_normal(len(ticks))),
        "ecg": (ticks, physiology.electrocardiogram(beats, ticks) + 0.03 * rng.standard_normal(len(ticks))),
    }
    nearest = np.ix_(
        *(np.arange(size) * many // size for size, many in zip(grid.shape, fine.shape, strict=True))
    )
    moving = (trunk.moving & (_excited(fine, 1.3) > 0.5))[nearest]
    traces = {name: trace for name, trace in traces.items() if name in protocol.recorded}
    systole = picture(protocol.heartbeat_mm) if protocol.heartbeat_mm else truth
    return ContinuousScan(
        protocol, steps, seconds, data, noise, amounts[:, 0], beats, truth, moving, systole, traces
    )


def _excited(grid: Grid, narrowing: float = 1) -> np.ndarray:
    """Give the slab's profile, with which the signal also fades toward the other edges of the view."""
    shares = abs(grid.positions().T / np.array(grid.fov_mm[::-1], np.float32)).T * narrowing
    return (1 / (1 + np.exp((shares - 0.45) / 0.012))).prod(0)


def _movement(
    protocol: ContinuousProtocol, seconds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give the (readout, 4) amounts for `Trunk.seen`, and the times of the R waves."""
    both = np.stack([seconds, seconds - LAG_S])
    now, earlier = protocol.depth_mm * physiology.breaths(rng, both, protocol.breath_s, protocol.irregularity)
    beats = physiology.cycle_starts(rng, protocol.duration_s, protocol.beat_s, 0.04)
    heart = protocol.heartbeat_mm * physiology.contraction(physiology.cycles(beats, seconds) % 1)
    cough = 0 * now if protocol.cough_s is None else 20 * physiology.cough(seconds, protocol.cough_s)
    breath = now - protocol.drift_mm * seconds / protocol.duration_s
    return np.stack([breath, earlier - now, heart, cough], 1), beats


def _weighting(protocol: ContinuousProtocol, seconds: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Give the (readout, sample) factors of the approach to steady state and of the body's shift."""
    shift_mm = 0 * seconds if protocol.shift_s is None else 10.0 * (seconds > protocol.shift_s)
    settling = 1 + (np.exp(-seconds / protocol.settling_s) if protocol.settling_s else 0 * seconds)
    return settling[:, None] * phasor(-2 * np.pi * shift_mm[:, None] * k[..., int(protocol.footward == 0)])


def _resolved(image: np.ndarray, protocol: ContinuousProtocol) -> np.ndarray:
    """Give the magnitude as the part of k-space that the scan covers shows it."""
    grid, axes = protocol.grid, tuple(range(image.ndim))
    spectrum = centred(to_kspace(image, axes), grid.shape)
    if protocol.sampling == "radial":
        spectrum *= np.hypot(*grid.frequencies()[:2]) <= protocol.matrix / protocol.fov_mm / 2
    return abs(to_image(spectrum, axes)).astype(np.float32)


def _add_noise(
    signals: list[np.ndarray], truth: np.ndarray, protocol: ContinuousProtocol, rng: np.random.Generator
) -> np.ndarray:
    """Add noise to each (readout, coil, sample) array, and give a noise scan."""
    level = float(
        truth[truth > 0.1 * truth.max()].mean() * (2 * truth.size) ** 0.5 / (protocol.snr or np.inf)
    )

    def noise(*shape: int) -> np.ndarray:
        return complex_noise(rng, *shape) * (level * 0.5**0.5)

    for signal in signals:
        for part in np.array_split(signal, 16):
            part += noise(*part.shape)
    return noise(protocol.coils, NOISE_SAMPLES)
