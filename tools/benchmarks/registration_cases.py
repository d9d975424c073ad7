"""Undersampled motion states with a known field, the methods that register them, and their scores."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from mocostream.chains.api import reconstruct
from mocostream.core import metrics
from mocostream.core.operators.fields import invert, linear_resize, resize_fields, warp
from mocostream.core.operators.zero_filling import zero_filled
from mocostream.core.simulation.coils import coil_maps
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.random_objects import body, organs, smooth_flow
from mocostream.core.simulation.scan import SimulatedScan, fitted, simulate
from mocostream.core.simulation.undersampling import received, undersampled
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.models.registration import Method, register
from mocostream.models.training.data import Series
from mocostream.tools.benchmarks import registration_peers as peers

PEAK_PX = 10


@dataclass(frozen=True)
class Pair:
    images: np.ndarray
    """(2, [z,] y, x) zero-filled, like `transfers`."""
    transfers: np.ndarray
    truth: np.ndarray
    """This is the first state, complete and without noise."""
    field: np.ndarray
    moved: np.ndarray
    """This is the second state, likewise."""
    scan: SimulatedScan | None = None


@dataclass(frozen=True)
class Scores:
    measures: Sequence[float]
    """These are the end-point and angular error, and SSIM and NRMSE of the second state warped back."""
    seconds: float


Registration = Callable[[Pair], np.ndarray]


def _anatomy(series: Sequence[Series], seed: int) -> np.ndarray:
    """Give (frame, y, x). Consecutive seeds take the series in turn."""
    return series[seed % len(series)].frames


def slice_pair(series: Sequence[Series], radial: bool, matrix: int, acceleration: int, seed: int) -> Pair:
    """Give two states of a breathing scan with 8 coils, combined with the true coil maps."""
    lines = max(2, round(matrix / acceleration * (np.pi / 2 if radial else 1)))
    protocol = Protocol(
        matrix=matrix,
        sampling="radial" if radial else "cartesian",
        shots=2,
        lines=lines,
        motion="breathing",
        shift_px=PEAK_PX * matrix / 256,
        seed=seed,
    )
    frames = _anatomy(series, seed) if series else None
    scan = simulate(protocol, None if frames is None else fitted(frames[len(frames) // 2], matrix)[None])
    assert scan.fields is not None
    maps = coil_maps(np.moveaxis(protocol.grid.positions(), 0, -1) / protocol.fov_mm, protocol.coils)
    mask = np.ones(scan.k.shape[1:3], np.float32)
    states = [
        zero_filled(protocol.grid, *each, mask, maps) for each in zip(scan.k, scan.data[0], strict=True)
    ]
    images, transfers = map(np.stack, zip(*states, strict=True))
    truth, field = scan.truth[0], scan.fields[1] / protocol.grid.spacing_mm[0]
    moved = warp(truth, invert(field.astype(np.float32), 20), cubic=True)
    return Pair(images, transfers, truth, field, moved, scan)


def volume_pair(series: Sequence[Series], shape: tuple[int, ...], acceleration: int, seed: int) -> Pair:
    """Give two volumes from one coil. The frames of a series are taken as its slices."""
    rng, coarse = np.random.default_rng(seed), (48,) * 3
    if series:
        volume = _anatomy(series, seed)
        truth = linear_resize(np.pad(volume, [(side // 10,) * 2 for side in volume.shape]), shape)
    else:
        truth = ndimage.gaussian_filter(organs(rng, shape) * body(rng, shape), 0.5)
    flow = smooth_flow(rng, coarse, 4)
    field, moved = resize_fields(flow, shape), warp(truth, resize_fields(invert(flow, 20), shape))
    states = received(np.stack([truth, moved]), 30, rng)
    sampled = [undersampled(state, "poisson", acceleration, max(shape[:2]), rng) for state in states]
    images, transfers = map(np.stack, zip(*sampled, strict=True))
    return Pair(images, transfers, truth, field, moved)


def _own(method: Method, pair: Pair) -> np.ndarray:
    theirs, ours = pair.transfers
    return register(pair.images[0], pair.images[1:], method, reference_coverage=theirs, moving_coverage=ours)[
        0
    ]


def _chain(pair: Pair) -> np.ndarray:
    assert pair.scan is not None
    fields = reconstruct(simulated_messages(pair.scan), "cine").motion[0].fields
    assert fields is not None
    return fields[1] / pair.scan.protocol.grid.spacing_mm[0]


def _peer(method: Callable[..., np.ndarray], setting: float, pair: Pair) -> np.ndarray:
    return method(*pair.images, setting)


def methods(with_chain: bool) -> dict[str, list[Registration]]:
    """A peer has several settings, of which the best counts, and none if it is not installed."""
    on_images: dict[str, list[Registration]] = {
        "no registration": [lambda pair: np.zeros_like(pair.field)],
        "NiftyReg": [partial(_peer, peers.niftyreg, knots) for knots in (10, 20) if peers.has_niftyreg()],
        "Demons": [partial(_peer, peers.demons, width) for width in (2, 4) if peers.has_demons()],
        "LAP, image space": [partial(_own, "lap")],
        "LAP, k-space": [partial(_own, "lap-kspace")],
        "LAPNet, published": [partial(_own, "lapnet-cnn")],
        "LAPNet, our variant": [partial(_own, "lapnet")],
    }
    return on_images | {"cine chain": [_chain]} if with_chain else on_images


def _cpu_seconds() -> float:
    """Count the child processes too, since NiftyReg runs as one."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def score(method: Registration, pairs: Sequence[Pair]) -> Scores:
    rows, seconds = [], []
    for pair in pairs:
        began = _cpu_seconds()
        field = method(pair).astype(np.float32)
        seconds.append(_cpu_seconds() - began)
        region, aligned = metrics.tissue(pair.truth), warp(pair.moved, field)
        errors = [
            error(field, pair.field, region) for error in (metrics.end_point_error, metrics.angular_error)
        ]
        rows.append([*errors, metrics.ssim(aligned, pair.truth), metrics.nrmse(aligned, pair.truth)])
    return Scores(np.mean(rows, 0).tolist(), float(np.median(seconds)))
