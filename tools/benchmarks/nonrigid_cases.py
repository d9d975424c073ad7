"""The scans of `mocostream benchmark nonrigid`, and their scores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from time import process_time

import numpy as np
from scipy import ndimage

from mocostream.chains.api import Reconstruction, reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.metrics import end_point_error, nrmse, tissue
from mocostream.core.poses import pose_fields
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import SimulatedScan, fitted, simulate
from mocostream.gadgets.io.simulated import simulated_messages

NETWORKS = ("lapnet", "attention")
VARIANTS = {
    "whole": ((), []),
    "no network": (NETWORKS, ["refine_fields.effort=1"]),
    "no network, less effort": (NETWORKS, ["refine_fields.effort=0.6"]),
    "no refinement": (("refine_fields",), []),
}
"""Each variant leaves out these gadgets, and has these settings."""

BREATHING = Protocol(motion="breathing", shift_px=10)
HEARTBEAT = Protocol(motion="heartbeat", shift_px=8, shots=10, lines=40, golden=True, coils=4)
SIMULATED = (
    ("breathing, 10 px", "nonrigid", BREATHING),
    ("breathing, 25 px", "nonrigid", replace(BREATHING, shift_px=25)),
    ("2 states of 25 spokes", "cine", replace(BREATHING, sampling="radial", shots=2, lines=25)),
    ("2 states of 16 lines", "cine", replace(BREATHING, sampling="cartesian", shots=2, lines=16)),
    ("heartbeat, 10 blades", "attention", HEARTBEAT),
    ("heartbeat, 5 blades", "attention", replace(HEARTBEAT, shots=5)),
)

_scanner = partial(Protocol.scanner, matrix=192, shots=14, lines=22, coils=6)
OF_TISSUES = {
    "still head, T2": ("nonrigid", _scanner("t2", motion="none")),
    "still head, FLAIR, no dummy": ("nonrigid", _scanner("flair", motion="none", dummy_repetition=False)),
    "jerky head, T2": ("nonrigid", _scanner("t2", motion="jerky")),
    "breathing, T2": ("nonrigid", _scanner("t2", motion="breathing")),
    "breathing, T1": ("nonrigid", _scanner("t1", motion="breathing")),
    "heartbeat, T2": ("attention", _scanner("t2", motion="heartbeat", golden=True)),
}

CLEAN = replace(HEARTBEAT, motion="none", coils=1, snr=None, phase_errors=False, echo_decay=0, oversampling=1)
FILMED = (("nonrigid", CLEAN), ("attention", CLEAN), ("attention", replace(CLEAN, shots=5)))


def _variants(name: str, scan: SimulatedScan) -> Iterator[tuple[Reconstruction, float]]:
    """Give the result of each variant of a chain, and its CPU time without any import of PyTorch."""
    if name == "attention":
        import_module("mocostream.models.csa")
    for left_out, settings in VARIANTS.values():
        chain, began = load_chain(name, settings).without(*left_out), process_time()
        yield reconstruct(simulated_messages(scan), chain, device="cpu", threads=1), process_time() - began


def score_scan(chain: str, protocol: Protocol, seed: int) -> list[tuple[float, float, float, float]]:
    """Give each variant's NRMSE with and without correction, its fields' error in pixels, and its time."""
    scan, rows = simulate(replace(protocol, seed=seed)), []
    truth, true_fields = scan.truth[0], np.asarray(scan.fields)
    for result, seconds in _variants(chain, scan):
        pairs = zip(np.asarray(result.motion[0].fields)[1:], true_fields[1:], strict=True)
        error_mm = float(np.mean([end_point_error(found, true, tissue(truth)) for found, true in pairs]))
        images = nrmse(result.corrected[0], truth), nrmse(result.uncorrected[0], truth)
        rows.append((*images, error_mm / protocol.grid.spacing_mm[0], seconds))
    return rows


def score_tissues(chain: str, protocol: Protocol, seed: int) -> tuple[str, tuple[float, ...]]:
    """Give the verdict, and the figures of `score_scan` for the whole chain, in the brain or the organs."""
    scan = simulate(replace(protocol, seed=seed))
    result, seconds = next(_variants(chain, scan))
    true_fields = pose_fields(scan.poses, protocol.grid) if scan.fields is None else scan.fields
    pairs = zip(np.asarray(result.motion[0].fields)[1:], true_fields[1:], strict=True)
    error_mm = float(np.mean([end_point_error(found, true, scan.brain[0]) for found, true in pairs]))
    images = (nrmse(each[0], scan.truth[0], scan.brain[0]) for each in (result.corrected, result.uncorrected))
    verdict = result.images[0].verdict
    return verdict.level if verdict else "", (*images, error_mm / protocol.grid.spacing_mm[0], seconds)


def film_files(folder: Path) -> list[Path]:
    if not (paths := sorted(folder.glob("*.npz"))):
        raise Refusal(f"{folder} holds no .npz file")
    return paths


def score_film(path: Path, chain: str, protocol: Protocol) -> list[float]:
    """Blade n sees frame n. For each variant: the error where tissue moves over that of the frames' mean."""
    frames = np.load(path).get("stack", np.zeros(0))
    if frames.ndim != 3 or len(frames) < protocol.shots:
        raise Refusal(f"{path} needs an array `stack` of {protocol.shots} frames or more, (frame, y, x)")
    frames = frames[: protocol.shots].astype(np.float32)
    objects = np.stack([fitted(frame, protocol.matrix) * frame.max() / frames.max() for frame in frames])
    film, own = simulate(replace(protocol, slices=protocol.shots), objects), np.arange(protocol.shots)
    schedule = replace(film.schedule, start_s=film.schedule.start_s[:1])
    scan = replace(film, data=film.data[own, own][None], schedule=schedule)
    change = ndimage.gaussian_filter(film.truth.std(0), 2)
    moving = change > 0.3 * change.max()
    blurred = nrmse(film.truth.mean(0), film.truth[0], moving)
    return [
        nrmse(result.corrected[0], film.truth[0], moving) / blurred for result, _ in _variants(chain, scan)
    ]
