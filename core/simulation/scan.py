"""The signal that a moving object gives. It is made on a grid twice as fine as any reconstruction's."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import phasor
from mocostream.core.fourier import centred, resample, to_image, to_kspace
from mocostream.core.operators.fields import invert, resize_fields, warp
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import turn
from mocostream.core.simulation import motion, phantoms
from mocostream.core.simulation.protocol import Protocol

NOISE_SAMPLES = 4096


@dataclass(frozen=True)
class SimulatedScan:
    protocol: Protocol
    data: np.ndarray
    """(slice, shot, coil, line, sample) complex64"""
    k: np.ndarray
    """(shot, line, sample, 2) in cycles/mm"""
    noise: np.ndarray | None
    """(coil, sample) measured without excitation"""
    truth: np.ndarray
    """(slice, y, x) magnitude of the still object, seen through the disc inscribed in k-space"""
    poses: np.ndarray
    """(shot, 3) shifts in mm and rotation in radians"""
    fields: np.ndarray | None
    """(shot, 2, y, x) in mm, for breathing and a heartbeat"""


def coil_maps(places: np.ndarray, coils: int) -> np.ndarray:
    """(coil, ...) gains of loops around the view at (..., 2) places, in fields of view; their norm is 1."""
    facing = np.exp(2j * np.pi * (np.arange(coils) + 0.25) / coils).astype(np.complex64)
    reach = 0.65 - (places[..., 0] + 1j * places[..., 1]) * facing.conj().reshape(
        -1, *(1,) * (places.ndim - 1)
    )
    gains = phasor(-np.angle(reach + 0.2)) / (np.abs(reach) ** 2 + 0.08)
    return gains / np.linalg.norm(gains, axis=0)


def fitted(image: np.ndarray, matrix: int, fill: float = 0.75) -> np.ndarray:
    """Any (y, x) image as an object for `simulate`: its longer side takes `fill` of the view."""
    shape = tuple(max(1, round(2 * matrix * fill * size / max(image.shape))) for size in image.shape)
    finer = resample(image / np.abs(image).max(), shape)
    return centred(finer if np.iscomplexobj(image) else finer.real, (2 * matrix,) * 2)


def simulate(protocol: Protocol, objects: np.ndarray | None = None) -> SimulatedScan:
    """`objects` is (slice, 2 * matrix, 2 * matrix), real or complex; by default a generated head or torso."""
    rng, fine = np.random.default_rng(protocol.seed), protocol.grid.resized(*(2 * protocol.matrix,) * 2)
    k = protocol.trajectory(rng)
    poses, fields = _movement(protocol, rng)
    generate = phantoms.head if fields is None else phantoms.torso
    if objects is None:
        objects = np.stack([generate(fine.shape[0], rng) for _ in range(protocol.slices)])
    other_slice = generate(fine.shape[0], rng) if protocol.stray_shots else None

    pixels = np.moveaxis(fine.positions(), 0, -1) / protocol.fov_mm
    tissue_phase = phasor(2.5 * pixels[..., 0] ** 2 - pixels[..., 1]) if protocol.coils > 1 else 1
    data = np.empty((len(objects), protocol.shots, protocol.coils, *k.shape[1:3]), np.complex64)
    for shot, (*shift, angle) in enumerate(poses.astype(np.float32)):
        seen = objects * tissue_phase
        if other_slice is not None and shot in protocol.stray_shots:
            seen = np.broadcast_to(other_slice * tissue_phase, seen.shape)
        if fields is not None:
            seen = warp(seen.astype(np.complex64), resize_fields(invert(fields[shot], 20), fine.shape), True)
        places = turn(pixels, angle) + np.array(shift) / protocol.fov_mm
        gains = coil_maps(places, protocol.coils) if protocol.coils > 1 else np.ones((1, 1, 1), np.float32)
        weighting = phasor(-2 * np.pi * k[shot] @ np.array(shift)) / 4
        if protocol.sampling == "blades":
            weighting *= np.exp(-protocol.echo_decay * np.linspace(-0.5, 0.5, k.shape[1]))[:, None]
            if protocol.phase_errors:
                gains = gains * phasor(2 * np.pi * (rng.uniform() + places @ rng.uniform(-0.5, 0.5, 2)))
        sampling = OffGridSampling(fine, turn(k[shot], -angle))
        for index, body in enumerate(seen):
            data[index, shot] = sampling.forward(gains * body) * weighting

    disc = np.hypot(*protocol.grid.frequencies()) <= protocol.matrix / protocol.fov_mm / 2
    truth = np.abs(to_image(centred(to_kspace(objects), protocol.grid.shape) * disc)).astype(np.float32) / 4
    noise = _add_noise(data, truth, protocol, rng) if protocol.snr else None
    spacing = protocol.grid.spacing_mm[0]
    return SimulatedScan(protocol, data, k, noise, truth, poses, None if fields is None else fields * spacing)


def _movement(protocol: Protocol, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    """Poses, and fields in pixels."""
    if protocol.motion in ("arma", "jerky"):
        curves = motion.arma_curves if protocol.motion == "arma" else motion.jerky_curves
        shift_mm = protocol.shift_px * protocol.grid.spacing_mm[0]
        return curves(rng, protocol.shots) * (shift_mm, shift_mm, np.radians(protocol.rotation_deg)), None
    deform = {"breathing": motion.breathing_fields, "heartbeat": motion.heartbeat_fields}.get(protocol.motion)
    fields = deform(rng, protocol.shots, protocol.matrix, protocol.shift_px) if deform else None
    return np.zeros((protocol.shots, 3)), fields


def _add_noise(
    data: np.ndarray, truth: np.ndarray, protocol: Protocol, rng: np.random.Generator
) -> np.ndarray:
    """Add noise that is correlated between the coils, and return a noise scan."""

    def white(*shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5

    level = truth[truth > 0.1 * truth.max()].mean() * protocol.matrix * protocol.oversampling**0.5
    mixing = (
        np.eye(protocol.coils, dtype=np.float32)
        + 0.25 * white(protocol.coils, protocol.coils) / protocol.coils**0.5
    )
    mixing *= level / (protocol.snr or np.inf)
    for shots in data:
        shots += (mixing @ white(*shots.shape[:2], shots[0, 0].size)).reshape(shots.shape)
    return mixing @ white(protocol.coils, NOISE_SAMPLES)
