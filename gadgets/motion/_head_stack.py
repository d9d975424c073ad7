"""The course of one stack through a scan: when there is work to do, and when its slices may leave."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from mocostream.core.arrays import namespace
from mocostream.core.fourier import centred
from mocostream.core.motion.head.blades import StackBlades, unfolded
from mocostream.core.motion.head.geometry import compose, distances_mm, invert, lifted
from mocostream.core.motion.head.model import SliceOfHead
from mocostream.core.motion.head.reslicing import reslice
from mocostream.core.motion.head.tracking import ADVANCE, FINE, SEARCH, HeadTracker
from mocostream.core.motion.models import RigidMotion
from mocostream.gadgets.messages import EndOfImage, Key, Message, Motion, Shot, Status
from mocostream.gadgets.motion._parallel_slices import ParallelSlices

LEAST_SLICES = 4


class Phase(Enum):
    FORMING = auto()
    """The first repetition is not complete."""
    TRACKING = auto()
    UNSORTED = auto()
    """The shots come slice by slice. The next slice's time stamps tell whether they were taken so."""
    APART = auto()
    """The slices form no stack."""


class HeadStack:
    """`widest_spacing` counts in slice thicknesses, and `reference` in repetitions."""

    def __init__(self, first: Shot, widest_spacing: float, reference: int) -> None:
        self._reference = reference
        self._first, self.slices = first, ParallelSlices(first, widest_spacing)
        self.phase = Phase.FORMING if self.slices.are_placed else Phase.APART
        self.moves_in_3d = False
        self._shots: list[Shot] = []
        self._pending: list[Shot] = []
        self._motions: dict[Key, Motion] = {}
        self._ends: list[EndOfImage] = []
        self._inner: list[StackBlades] = []
        self._tracker = HeadTracker()
        self._round_size = max(first.view.slices or 0, LEAST_SLICES) if (first.view.slices or 0) > 1 else 0

    def take(self, message: Shot | Motion | EndOfImage) -> Iterator[Message]:
        """Pass the message on, or hold it back, and yield whatever the work that it allows gives."""
        if self.phase is Phase.APART:
            yield message
        elif isinstance(message, Shot):
            yield message
            yield from self._add(message)
        elif isinstance(message, Motion):
            is_deferred = self.moves_in_3d and message.status is not Status.FAILED
            yield replace(message, status=Status.DEFERRED) if is_deferred else message
            yield from self._note(message)
        else:
            self._ends.append(message)

    @property
    def is_complete(self) -> bool:
        """All slices have ended, and no further pass is expected between them."""
        return (
            self.phase is Phase.TRACKING
            and len(self._ends) == len(self.slices.heights_mm)
            and self.slices.are_dense
        )

    def conclude(self) -> Iterator[Message]:
        """Yield the last estimate of each slice, and its end."""
        if self.phase is Phase.UNSORTED and len(self.slices.heights_mm) >= LEAST_SLICES:
            shots, self._shots, self.phase = self._shots, [], Phase.FORMING
            for shot in sorted(shots, key=lambda shot: shot.timing.start_s):
                yield from self._add(shot) if self.phase in (Phase.FORMING, Phase.TRACKING) else ()
        yield from self._close_round()
        if self.phase is Phase.TRACKING and self.slices.are_dense and len(self._inner) > 1:
            motions = self._final_motions()
            for end in self._ends:
                yield from (motions[end.key], end)
            self._ends = []
        yield from self._part()

    def _part(self) -> Iterator[Message]:
        ends, self.phase = self._ends, Phase.APART
        self._ends, self._shots, self._pending, self._inner = [], [], [], []
        yield from ends

    def _add(self, shot: Shot) -> Iterator[Message]:
        is_new = shot.key not in self.slices.heights_mm
        if not self.slices.fits(shot) or (
            self.phase is Phase.UNSORTED
            and is_new
            and not shot.timing.start_s < self._shots[-1].timing.start_s
        ):
            yield from self._part()
        if self._pending and (
            any(other.key == shot.key for other in self._pending)
            or bool(shot.index) != bool(self._pending[0].index)
        ):
            yield from self._close_round()
        if self.phase is not Phase.APART:
            self.slices.add(shot)
            (self._shots if self.phase is Phase.UNSORTED else self._pending).append(shot)

    def _note(self, motion: Motion) -> Iterator[Message]:
        self._motions[motion.key] = motion
        if motion.status is Status.FAILED:
            yield from self._part()
        elif self._pending and len(self._pending) == self._round_size:
            last = self._pending[-1]
            if motion.key == last.key and len(motion.poses) > last.index:
                yield from self._close_round()

    def _close_round(self) -> Iterator[Message]:
        shots, self._pending = self._pending, []
        if not shots:
            return
        if np.isfinite([shot.timing.start_s for shot in shots]).all():
            shots.sort(key=lambda shot: shot.timing.start_s)
        self._shots += shots
        self._round_size = len(shots)
        if self.phase is Phase.FORMING:
            self.phase = self._judged(shots)
        if self.phase is Phase.APART:
            yield from self._part()
        elif self.phase is Phase.TRACKING:
            yield from self._track(shots)

    def _judged(self, shots: Sequence[Shot]) -> Phase:
        """Tell from the first repetition whether the slices can form a stack."""
        promised = self._first.view.slices
        if len(shots) == 1 and np.isfinite(shots[0].timing.start_s) and (promised or 0) >= LEAST_SLICES:
            return Phase.UNSORTED
        return Phase.TRACKING if len(shots) >= LEAST_SLICES and self.slices.can_stack(shots) else Phase.APART

    def _track(self, shots: Sequence[Shot]) -> Iterator[Message]:
        self._inner.append(self.slices.blades(shots, FINE))
        blades, tracker, last = self._so_far(), self._tracker, shots[-1]
        tracker.track(blades, np.array([self._step_in_plane(shot) for shot in shots]))
        own = [shot.key == last.key for shot in self._shots]
        if (motion := self._motions.get(last.key)) and len(motion.poses) == sum(own):
            poses = compose(invert(tracker.reference(blades)), tracker.poses[own])
            status = Status.DEFERRED if self.moves_in_3d else Status.PROVISIONAL
            yield replace(motion, head_poses=poses, status=status)
        self.moves_in_3d = self.moves_in_3d or tracker.leaves_its_planes(blades)
        rounds = len(self._inner)
        if self.moves_in_3d and last.index + 2 == last.expected and self.slices.are_dense:
            tracker.refine(blades, SEARCH)
        elif self.moves_in_3d and rounds >= 4 and rounds.bit_count() == 1 and last.index + 1 != last.expected:
            tracker.refine(blades, ADVANCE)

    def _step_in_plane(self, shot: Shot) -> np.ndarray:
        motion = self._motions.get(shot.key)
        is_known = motion is not None and 0 < shot.index < len(motion.poses)
        return motion.poses[shot.index] - motion.poses[shot.index - 1] if motion and is_known else np.zeros(3)

    def _final_motions(self) -> dict[Key, Motion]:
        blades, tracker = self._so_far(), self._tracker
        if self.moves_in_3d:
            tracker.finish(blades)
        if not (tracker.alignment and tracker.volume and tracker.leaves_its_planes(blades)):
            return {
                key: replace(motion, head_poses=lifted(motion.poses), status=Status.FINAL)
                for key, motion in self._motions.items()
            }
        reference = self._reference if self._reference in blades.shots else 0
        found = reslice(
            self.slices.blades(self._shots),
            tracker.alignment,
            tracker.volume,
            tracker.reference(blades, reference),
        )
        moved_mm, motions = distances_mm(found.poses, 0 * found.poses, blades.heights_mm), {}
        for key in self.slices.heights_mm:
            own = np.flatnonzero([shot.key == key for shot in self._shots])
            changes = centred(unfolded(found.changes[own] * self.slices.unit), self._first.measured.shape)
            poses = found.poses_in_plane[own]
            motions[key] = Motion(
                key=key,
                poses=poses,
                weights=found.weights[own],
                reference=reference,
                model=SliceOfHead(
                    RigidMotion(poses), changes, moved_mm[own], float(found.lost[own[0]]), reference
                ),
                head_poses=found.poses[own],
                status=Status.FINAL,
            )
        return motions

    def _so_far(self) -> StackBlades:
        xp = namespace(self._inner[0].values)
        values, inverse_variance = (
            xp.concatenate([getattr(each, name) for each in self._inner])
            for name in ("values", "inverse_variance")
        )
        return self.slices.placed(self._shots, values, inverse_variance)
