"""Blades of the simulator's breathing or beating torsos, as the `nonrigid` and `attention` chains show them.

The torso is a picture, or is made of tissues with fat and echo trains, under loop coils. Its blades have
their decay equalised and their coils combined. Most also have their mean shift undone, as after the tracker.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.blades.echoes import DecayFit
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.coils.combination import combine
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.metrics import tissue
from mocostream.core.operators.fields import in_pixels, invert, resize_fields, warp
from mocostream.core.operators.zero_filling import zero_filled
from mocostream.core.poses import undo_poses
from mocostream.core.shots import Timing
from mocostream.core.simulation.protocol import GOLDEN_ANGLE, Protocol
from mocostream.core.simulation.random_objects import body, organs
from mocostream.core.simulation.scan import SimulatedScan, simulate
from mocostream.models.training.augment import SIDE, normalised, random_view, recontrasted, seen_through
from mocostream.models.training.data import Series

MATRIX, SHOTS, COILS = 96, 6, 4
FINER = 256 / MATRIX
"""A scan stands for the centre of one that is this much finer, with that scan's noise and shift of fat."""
SCANS = 400
"""Training draws from this many fixed scans, since one costs as much as a step."""
LARGEST_SHARE = {"breathing": 0.2, "heartbeat": 0.05}
"""Tissue moves by up to this share of the view."""
TRACKED_SHARE = 0.75


@dataclass(frozen=True)
class ShownBlades:
    """Each array is (shot, y, x), and the fields are (shot, 2, y, x) in pixels."""

    images: np.ndarray
    transfers: np.ndarray
    complete: np.ndarray
    """These are the images that complete shots would have given."""
    forward: np.ndarray
    backward: np.ndarray
    """The fields lead from the first shot to each, and back."""


def _picture(series: Sequence[Series], rng: np.random.Generator) -> np.ndarray:
    shape = (2 * MATRIX,) * 2
    if not series or rng.random() < 0.3:
        return organs(rng, shape) * body(rng, shape)
    frames = series[int(rng.integers(len(series)))].frames
    view = random_view(rng, widest=2.2) * (SIDE / shape[0])
    frame = seen_through(normalised(frames[rng.integers(len(frames))]), view, rng, shape[0])
    return recontrasted(frame, rng) * body(rng, shape)


def _scan(series: Sequence[Series], rng: np.random.Generator) -> SimulatedScan:
    is_breathing = rng.random() < 0.7
    plain = Protocol(
        matrix=MATRIX,
        coils=COILS,
        shots=SHOTS,
        lines=2 * int(rng.integers(6, 21)),
        golden=True,
        oversampling=1,
        motion="breathing" if is_breathing else "heartbeat",
        snr=FINER * rng.uniform(10, 50),
        seed=int(rng.integers(2**20, 2**31)),
    )
    plain = replace(plain, shift_px=MATRIX * LARGEST_SHARE[plain.motion] * rng.random() ** 1.5)
    if rng.random() < 0.5:
        return simulate(replace(plain, loop_coils=rng.random() < 0.5), _picture(series, rng)[None])
    return simulate(
        replace(
            plain,
            contrast=("t2", "t1", "pd")[rng.integers(3)],
            echo_trains=True,
            echo_order=("linear", "centric", "shifted")[rng.integers(3)],
            field_t=3,
            bandwidth_hz=FINER * rng.uniform(250, 800),
            fat_ppm=rng.choice([-3.4, 3.4]),
            loop_coils=True,
        )
    )


class ScannedBlades:
    """This keeps the scans that have been drawn. Their pictures come from `series`, or are generated."""

    def __init__(self, series: Sequence[Series], sizes: Sequence[int], seed: int = 0) -> None:
        self._series, self._sizes, self._seed = series, sizes, seed
        self._kept: dict[int, dict[int, ShownBlades]] = {}

    def draw(self, rng: np.random.Generator, size: int) -> ShownBlades:
        """Give one of the scans at `size` pixels a side, which is one of the `sizes`."""
        if (index := int(rng.integers(SCANS))) not in self._kept:
            self._kept[index] = self._shown(np.random.default_rng([SCANS, self._seed, index]))
        return self._kept[index][size]

    def _shown(self, rng: np.random.Generator) -> dict[int, ShownBlades]:
        scan = _scan(self._series, rng)
        assert scan.fields is not None
        truth, view = scan.truth[0], scan.protocol.grid
        shifts_mm = scan.fields[..., tissue(truth)].mean(-1) * (rng.random() < TRACKED_SHARE)
        forward = in_pixels(scan.fields - shifts_mm[..., None, None], view).astype(np.float32)
        backward = np.stack([invert(field, 20) for field in forward])
        complete, blades = np.stack([warp(truth, field, cubic=True) for field in backward]), []
        timing, decay = Timing(np.zeros(len(scan.k[0])), scan.schedule.echoes), DecayFit()
        for shot, data in enumerate(scan.data[0]):
            blade = BladeGeometry(shot * GOLDEN_ANGLE, Grid(data.shape[1:], view.fov_mm))
            ones, unmixed = np.ones(data.shape[1:], np.float32), np.eye(COILS, dtype=np.complex64)[None]
            gains, weights = (each[:, None] for each in decay.add(data, ones, 0, timing))
            level, measured = (data / gains).astype(np.complex64), (ones * weights).astype(np.float32)
            level, measured, _ = combine(
                level[None], measured[None], unmixed, None, np.zeros((1, 3)), blade=blade
            )
            blades.append((*undo_poses(blade.k(), level[0], np.append(shifts_mm[shot], 0)), measured[0]))

        def at(shape: tuple[int, int]) -> ShownBlades:
            filled = [zero_filled(view.resized(*shape), *blade, None) for blade in blades]
            images, transfers = map(np.stack, zip(*filled, strict=True))
            fields = (resize_fields(each, shape) for each in (forward, backward))
            return ShownBlades(images, transfers, resample(complete, shape).real, *fields)

        return {size: at((size, size)) for size in self._sizes}
