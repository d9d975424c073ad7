"""The generated scans on which the verdict is calibrated."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.grid import Grid
from mocostream.core.metrics import nrmse
from mocostream.core.motion.models import RigidMotion
from mocostream.core.operators.fields import in_pixels, warp
from mocostream.core.poses import pose_fields
from mocostream.core.samples import Samples
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import SimulatedScan, sections, simulate
from mocostream.core.solvers.recovery import Solver
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Image, Shot

MATRIX = 128
MOTIONS: list[dict[str, Any]] = [
    {"motion": "jerky", "shift_px": 1, "rotation_deg": 1},
    {"motion": "jerky", "shift_px": 4, "rotation_deg": 6},
    {"motion": "arma", "shift_px": 4, "rotation_deg": 6},
    {"motion": "jerky", "shift_px": 10, "rotation_deg": 20},
    {"motion": "jerky", "shift_px": 30, "rotation_deg": 60},
    {"motion": "jerky", "shift_px": 3, "rotation_deg": 4, "nod_deg": 3, "slide_mm": 2},
    {"motion": "arma", "shift_px": 3, "rotation_deg": 4, "nod_deg": 10, "roll_deg": 8, "slide_mm": 12},
]
"""They go from slight to beyond the tracker's range, and out of the slice."""


@dataclass(frozen=True)
class Outcome:
    level: str
    error: float
    """This is the NRMSE in the brain."""


@dataclass(frozen=True)
class Trial:
    still: Outcome
    error_without_correction: float
    moving: Outcome
    left_the_slice: bool

    @property
    def damage(self) -> str:
        """The error that motion has added is hard to see below 0.03, and plain to see beyond 0.1."""
        added = np.sqrt(max(self.moving.error**2 - self.still.error**2, 0))
        return "as good as still" if added < 0.03 else "degraded" if added < 0.1 else "badly damaged"


def still_protocol(rng: np.random.Generator) -> Protocol:
    """Draw a contrast, an echo order, coils, noise, a field strength and a level of the head."""
    contrast, lines = rng.choice(["t2", "flair", "t1", "pd"]).item(), int(rng.choice([12, 16, 20]))
    late_echo = contrast in ("t2", "flair")
    is_diffusion = contrast == "t2" and rng.random() < 0.25
    return Protocol.scanner(
        contrast,
        matrix=MATRIX,
        lines=lines,
        shots=ceil(1.65 * MATRIX / lines),
        golden=rng.random() < 0.2,
        coils=int(rng.choice([1, 4, 8, 16])),
        snr=float(rng.choice([10, 20, 40])),
        echo_order="linear" if late_echo else rng.choice(["centric", "shifted"]).item(),
        dummy_repetition=rng.random() < 0.75,
        field_t=float(rng.choice([1.5, 3])),
        bandwidth_hz=rng.uniform(300, 600),
        fat_ppm=0 if is_diffusion else float(rng.choice([-3.4, 3.4, 0], p=[0.4, 0.4, 0.2])),
        offset_hz=rng.normal(0, 10),
        diffusion_phase_rad=3.0 * is_diffusion,
        height_mm=rng.uniform(-40, 55),
        motion="none",
        seed=int(rng.integers(2**31)),
    )


def examine(rng: np.random.Generator) -> Trial:
    protocol = still_protocol(rng)
    still, moving = simulate(protocol), simulate(replace(protocol, **MOTIONS[rng.integers(len(MOTIONS))]))
    outcome, shots = _outcome(still)
    samples, none = Samples.of(shots, shots[0].view.grid), RigidMotion(0 * still.poses)
    plain = abs(none.finish(samples, none.solve(samples, Solver()).image))
    error = _error(plain, still.truth[0], still.brain[0])
    return Trial(outcome, error, _outcome(moving)[0], bool(moving.protocol.nod_deg))


def _outcome(scan: SimulatedScan) -> tuple[Outcome, list[Shot]]:
    """Score the image in the head's own frame, and give the blades too.

    Where the head has left the slice, a sharp image of any plane that a blade has cut counts as right.
    """
    messages = list(run_chain(load_chain("rigid"), simulated_messages(scan), device="cpu"))
    image, grid = next(each for each in messages if isinstance(each, Image)), scan.protocol.grid
    assert image.motion and image.verdict
    field = in_pixels(pose_fields(scan.poses[image.motion.reference, None], grid)[0], grid)
    pixels = warp(image.pixels, field, cubic=True)
    truths = sections(scan) if scan.protocol.nod_deg else scan.truth
    error = min(_error(pixels, truth, scan.brain[0]) for truth in truths)
    return Outcome(image.verdict.level, error), [each for each in messages if isinstance(each, Shot)]


def _error(image: np.ndarray, truth: np.ndarray, brain: np.ndarray) -> float:
    """Give the NRMSE after rigid registration by Gauss-Newton, since a displaced image is not damaged."""
    grid = Grid(image.shape, image.shape)
    (x, y), (down, across), pose, moved = grid.positions(), np.gradient(truth), np.zeros(3), image
    design = np.stack([across, down, x * down - y * across, truth], -1)[brain]
    for _ in range(3):
        *step, scale = np.linalg.lstsq(design, moved[brain])[0]
        pose -= np.array(step) / scale
        moved = warp(image, in_pixels(pose_fields(pose[None], grid)[0], grid), cubic=True)
    return min(nrmse(each, truth, brain) for each in (image, moved))
