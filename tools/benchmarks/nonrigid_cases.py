"""The scans of `mocostream benchmark nonrigid`, and their scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from pydantic import Field
from scipy import ndimage

from mocostream.chains.api import Reconstruction, reconstruct
from mocostream.chains.chain import Chain
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.metrics import end_point_error, nrmse, tissue
from mocostream.core.motion.dense.model import Fields
from mocostream.core.operators.fields import linear_resize
from mocostream.core.poses import pose_fields
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import SimulatedScan, fitted, simulate
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Motion, Shot

NETWORKS = ("lapnet", "attention")
VARIANTS = {
    "whole": (),
    "no network": NETWORKS,
    "no refinement": ("refine_fields",),
}
"""Each variant leaves out these gadgets."""
BEST_CASE = "true first fields"
"""In this further variant the truth takes the network's place, at no cost. No network could gain more."""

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


class TrueFields(Estimator[None]):
    """Give the simulator's own fields as a registration would, at the size that refinement reads."""

    gives = ("fields",)

    backward_mm: list[Any] = Field(exclude=True)

    def begin(self, first: Shot) -> None:
        return None

    def update(self, state: None, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        fields = Fields(self.backward_mm[: len(shots)], shots[0].view.grid)
        return replace(guess, reference=0, model=fields) if moment in (Moment.ARRIVAL, Moment.END) else None


def _timed(chain: Chain, scan: SimulatedScan) -> tuple[Reconstruction, float]:
    """Give the result, and its CPU time without any import of PyTorch."""
    if "attention" in chain.gadget_names:
        import_module("mocostream.models.csa")
    began = process_time()
    return reconstruct(simulated_messages(scan), chain, device="cpu", threads=1), process_time() - began


def _variants(name: str) -> list[Chain]:
    return [load_chain(name).without(*left_out) for left_out in VARIANTS.values()]


def _best_case(name: str, scan: SimulatedScan) -> Chain:
    chain, fields = (
        load_chain(name),
        Fields.of_forward(linear_resize(scan.fields, (48, 48)), scan.protocol.grid),
    )
    truth = TrueFields(backward_mm=list(fields.backward_mm))
    return replace(
        chain, gadgets=tuple(truth if kind in NETWORKS else gadget for kind, gadget in chain.steps)
    )


def score_scan(chain: str, protocol: Protocol, seed: int) -> list[tuple[float, float, float, float]]:
    """Give each variant's NRMSE with and without correction, its fields' error in pixels, and its time."""
    scan, rows = simulate(replace(protocol, seed=seed)), []
    truth, true_fields = scan.truth[0], np.asarray(scan.fields)
    for variant in [*_variants(chain), _best_case(chain, scan)]:
        result, seconds = _timed(variant, scan)
        pairs = zip(np.asarray(result.motion[0].fields)[1:], true_fields[1:], strict=True)
        error_mm = float(np.mean([end_point_error(found, true, tissue(truth)) for found, true in pairs]))
        images = nrmse(result.corrected[0], truth), nrmse(result.uncorrected[0], truth)
        rows.append((*images, error_mm / protocol.grid.spacing_mm[0], seconds))
    return rows


def score_tissues(chain: str, protocol: Protocol, seed: int) -> tuple[str, tuple[float, ...]]:
    """Give the verdict, and the figures of `score_scan` for the whole chain, in the brain or the organs."""
    scan = simulate(replace(protocol, seed=seed))
    result, seconds = _timed(load_chain(chain), scan)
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
    images = (_timed(variant, scan)[0].corrected[0] for variant in _variants(chain))
    return [nrmse(image, film.truth[0], moving) / blurred for image in images]
