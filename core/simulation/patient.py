"""What lies in the scanner, and how it moves: pictures, or a head or a torso of tissues."""

import numpy as np

from mocostream.core.arrays import phasor
from mocostream.core.motion.head.geometry import SlicePlacement, rotation_matrices
from mocostream.core.operators.fields import invert, resize_fields, warp
from mocostream.core.simulation import motion, phantoms
from mocostream.core.simulation.excitation import Excitation
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.schedule import Schedule

NECK_MM = np.array([0, 15, -70])
"""A nod pivots on this point, which counts from the ventricles."""
STRAY_MM = 20
"""A stray shot of a head of tissues sees a slice that is this much higher."""


def movement(
    protocol: Protocol, schedule: Schedule, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the (slice, shot, 6) poses, and the (shot, 2, y, x) fields in pixels if the body deforms."""
    curves, fields = np.zeros((protocol.slices, protocol.shots, 6)), None
    repetitions = (schedule.start_s * 1000 / schedule.repetition_ms).round(6)
    if protocol.motion in ("arma", "jerky"):
        draw = motion.arma_curves if protocol.motion == "arma" else motion.jerky_curves
        count = protocol.shots * protocol.passes
        curves[..., [0, 1, 5]] = draw(rng, count)[repetitions.astype(int)]
        curves[..., 2:5] = draw(rng.spawn(1)[0], count)[repetitions.astype(int)]
    elif protocol.motion == "restless":
        curves = motion.restless_curves(rng, repetitions)
    elif protocol.motion == "between_passes":
        curves[repetitions >= protocol.shots] = rng.choice([-1, 1], 6)
    elif protocol.motion != "none":
        deform = motion.breathing_fields if protocol.motion == "breathing" else motion.heartbeat_fields
        fields = deform(rng, protocol.shots, protocol.matrix, protocol.shift_px)
    shift_mm = protocol.shift_px * protocol.grid.spacing_mm[0]
    turns = np.radians([protocol.nod_deg, protocol.roll_deg, protocol.rotation_deg])
    poses = curves * (shift_mm, shift_mm, protocol.slide_mm, *turns)
    if protocol.nod_deg or protocol.roll_deg:
        pivot = NECK_MM - (0, 0, protocol.height_mm)
        poses[..., :3] += pivot - rotation_matrices(poses) @ pivot
    return poses, fields


class Pictures:
    """Each slice is a picture of one tissue, on a grid twice as fine as the scan's."""

    def __init__(
        self,
        protocol: Protocol,
        objects: np.ndarray | None,
        fields: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        size = 2 * protocol.matrix
        self.grid, self._stray_shots = protocol.grid.resized(size, size), protocol.stray_shots
        generate = phantoms.head if fields is None else phantoms.torso
        self._objects = [generate(size, rng) for _ in range(protocol.slices)] if objects is None else objects
        self._other_slice = generate(size, rng) if protocol.stray_shots else None
        self._sources = None if fields is None else [invert(field, 20) for field in fields]
        x, y = self.grid.positions() / protocol.fov_mm
        self._phase = phasor(2.5 * x**2 - y) if protocol.coils > 1 else 1

    def seen(self, index: int, shot: int, place: SlicePlacement) -> np.ndarray:
        """Return the (1, y, x) object in its own frame."""
        is_stray = self._other_slice is not None and shot in self._stray_shots
        picture = (np.asarray(self._other_slice if is_stray else self._objects[index]) * self._phase)[None]
        if self._sources is None:
            return picture
        return warp(picture.astype(np.complex64), resize_fields(self._sources[shot], self.grid.shape), True)

    def at_rest(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (1, y, x) object and its (y, x) outline."""
        magnitude = np.abs(self._objects[index])
        return self._objects[index][None], (magnitude > 0.1 * magnitude.max()).astype(np.float32)


class TissueHead:
    """The slices are cut from one head, on a grid one and a half times as fine as the scan's."""

    def __init__(self, protocol: Protocol, schedule: Schedule) -> None:
        self.grid = protocol.grid.resized(*(2 * round(0.75 * protocol.matrix),) * 2)
        self._stray_shots, self._schedule, self._pixels = (
            protocol.stray_shots,
            schedule,
            self.grid.positions(),
        )
        self._excitation = Excitation(
            protocol, schedule, self.grid, np.random.default_rng([protocol.seed, 1])
        )

    def seen(self, index: int, shot: int, place: SlicePlacement) -> np.ndarray:
        """Return the (tissue, y, x) shares in the head's own frame."""
        heights_mm = place.heights_mm(self._pixels) + STRAY_MM * (shot in self._stray_shots)
        return self._excitation.excite(heights_mm, float(self._schedule.start_s[index, shot]))

    def at_rest(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (tissue, y, x) shares and the (y, x) share of the brain."""
        return self._excitation.at_rest(float(self._schedule.heights_mm[index]))


class TissueTorso:
    """Each slice is a torso of tissues of its own, on a grid twice as fine as the scan's."""

    def __init__(self, protocol: Protocol, fields: np.ndarray) -> None:
        size, rng = 2 * protocol.matrix, np.random.default_rng([protocol.seed, 1])
        self.grid = protocol.grid.resized(size, size)
        self._slices = [phantoms.tissue_torso(size, rng) for _ in range(protocol.slices)]
        self._sources = [invert(field, 20) for field in fields]

    def seen(self, index: int, shot: int, place: SlicePlacement) -> np.ndarray:
        """Return the (tissue, y, x) shares as that shot found them."""
        return warp(self._slices[index][0], resize_fields(self._sources[shot], self.grid.shape), True)

    def at_rest(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (tissue, y, x) shares and the (y, x) share of the organs."""
        return self._slices[index]


def body_of(
    protocol: Protocol,
    schedule: Schedule,
    objects: np.ndarray | None,
    fields: np.ndarray | None,
    rng: np.random.Generator,
) -> Pictures | TissueHead | TissueTorso:
    if not protocol.contrast:
        return Pictures(protocol, objects, fields, rng)
    return TissueHead(protocol, schedule) if fields is None else TissueTorso(protocol, fields)
