"""The parallel slices of one head: which shots belong to them, and when there is work to do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.fourier import centred
from mocostream.core.motion.head.blades import StackBlades, unfolded
from mocostream.core.motion.head.geometry import compose, distances_mm, invert, lifted
from mocostream.core.motion.head.model import SliceOfHead
from mocostream.core.motion.head.reslicing import reslice
from mocostream.core.motion.head.tracking import ADVANCE, FINE, SEARCH, HeadTracker
from mocostream.core.motion.models import RigidMotion
from mocostream.core.motion.weights import OUTLIER_WEIGHT
from mocostream.core.shots import ShotKind
from mocostream.gadgets.messages import EndOfImage, Key, Message, Motion, Shot, Status

LEAST_SLICES = 4
NOISE_FLOOR = 1e-3
"""The noise counts as at least this share of the signal near the centre of k-space."""
SAME_PLACE_MM = 0.2


class Phase(Enum):
    FORMING = auto()
    """The first repetition is not complete."""
    TRACKING = auto()
    UNSORTED = auto()
    """The shots come slice by slice. The next slice's time stamps tell whether they were taken so."""
    APART = auto()
    """The slices form no stack."""


class HeadStack:
    """`widest_spacing` counts in slice thicknesses."""

    def __init__(self, first: Shot, widest_spacing: float) -> None:
        self._first, self._widest_spacing = first, widest_spacing
        self.phase = Phase.FORMING if _is_placed(first) else Phase.APART
        self.moves_in_3d = False
        self._shots: list[Shot] = []
        self._pending: list[Shot] = []
        self._heights_mm: dict[Key, float] = {}
        self._motions: dict[Key, Motion] = {}
        self._ends: list[EndOfImage] = []
        self._inner: list[StackBlades] = []
        self._tracker, self._unit = HeadTracker(), 0.0
        self._round_size = max(first.view.slices or 0, LEAST_SLICES) if (first.view.slices or 0) > 1 else 0

    def is_parallel(self, shot: Shot) -> bool:
        """Tell whether a slice lies straight above or below this stack's, and is as large."""
        ours, theirs = self._first.view, shot.view
        if (ours.grid, ours.thickness_mm) != (theirs.grid, theirs.thickness_mm):
            return False
        sideways = _axes(shot)[:2] @ (theirs.head["position"] - ours.head["position"])
        return np.allclose(_axes(shot), _axes(self._first), atol=1e-3) and bool(
            (abs(sideways) < SAME_PLACE_MM).all()
        )

    def take(self, message: Shot | Motion | EndOfImage) -> Iterator[Message]:
        """Pass the message on, or hold it back, and yield whatever the work that it allows gives."""
        if self.phase is Phase.APART:
            yield message
        elif isinstance(message, Shot):
            yield message
            yield from self._add(message)
        elif isinstance(message, Motion):
            # A head start on blades that will be resliced would be wasted.
            is_wasted = self.moves_in_3d and message.status is Status.SETTLED
            yield replace(message, status=Status.PROVISIONAL) if is_wasted else message
            yield from self._note(message)
        else:
            self._ends.append(message)

    @property
    def is_complete(self) -> bool:
        """All slices have ended, and no further pass is expected between them."""
        return self.phase is Phase.TRACKING and len(self._ends) == len(self._heights_mm) and self._is_dense()

    def conclude(self) -> Iterator[Message]:
        """Yield the last estimate of each slice, and its end."""
        if self.phase is Phase.UNSORTED and len(self._heights_mm) >= LEAST_SLICES:
            shots, self._shots, self.phase = self._shots, [], Phase.FORMING
            for shot in sorted(shots, key=lambda shot: shot.timing.start_s):
                yield from self._add(shot) if self.phase in (Phase.FORMING, Phase.TRACKING) else ()
        yield from self._close_round()
        if self.phase is Phase.TRACKING and self._is_dense() and len(self._inner) > 1:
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
        is_new = shot.key not in self._heights_mm
        if not _is_alike(shot, self._first) or (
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
            self._heights_mm[shot.key] = float(_axes(self._first)[2] @ shot.view.head["position"])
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
        promised, gaps = self._first.view.slices, np.diff(sorted(self._heights_mm.values()))
        if len(shots) == 1 and np.isfinite(shots[0].timing.start_s) and (promised or 0) >= LEAST_SLICES:
            return Phase.UNSORTED
        if len(shots) < LEAST_SLICES or gaps.min() < SAME_PLACE_MM:
            return Phase.APART
        passes = 3 if promised is None else -(-promised // len(shots))
        if gaps.max() > passes * self._widest_spacing * self._first.view.thickness_mm:
            return Phase.APART
        xp = namespace(shots[0].data)
        signal = float(xp.stack([abs(centred(shot.data, (16, 16))) for shot in shots]).mean())
        self._unit = max(float(np.median([shot.noise for shot in shots])), NOISE_FLOOR * signal)
        is_one_head = self._unit > 0 and self._blades(shots, FINE).show_one_object()
        return Phase.TRACKING if is_one_head else Phase.APART

    def _track(self, shots: Sequence[Shot]) -> Iterator[Message]:
        self._inner.append(self._blades(shots, FINE))
        blades, tracker, last = self._so_far(), self._tracker, shots[-1]
        tracker.track(blades, np.array([self._step_in_plane(shot) for shot in shots]))
        own = [shot.key == last.key for shot in self._shots]
        if (motion := self._motions.get(last.key)) and len(motion.poses) == sum(own):
            poses = compose(invert(tracker.reference(blades)), tracker.poses[own])
            yield replace(motion, head_poses=poses, status=Status.PROVISIONAL)
        self.moves_in_3d = self.moves_in_3d or tracker.leaves_its_planes(blades)
        rounds = len(self._inner)
        if self.moves_in_3d and last.index + 2 == last.expected and self._is_dense():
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
        reference = self._wanted_reference()
        found = reslice(
            self._blades(self._shots), tracker.alignment, tracker.volume, tracker.reference(blades, reference)
        )
        moved_mm, motions = distances_mm(found.poses, 0 * found.poses, blades.heights_mm), {}
        for key in self._heights_mm:
            own = np.flatnonzero([shot.key == key for shot in self._shots])
            changes = centred(unfolded(found.changes[own] * self._unit), self._first.measured.shape)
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

    def _wanted_reference(self) -> int:
        """Return the first repetition, unless the user has chosen a later one over blades that are sound."""
        motion = self._motions[self._first.key]
        return motion.reference if (motion.weights[: motion.reference] >= OUTLIER_WEIGHT).any() else 0

    def _is_dense(self) -> bool:
        gaps = np.diff(sorted(self._heights_mm.values()))
        return bool(len(gaps) and gaps.max() <= self._widest_spacing * self._first.view.thickness_mm + 1e-3)

    def _so_far(self) -> StackBlades:
        xp = namespace(self._inner[0].values)
        values, trust = (
            xp.concatenate([getattr(each, name) for each in self._inner]) for name in ("values", "trust")
        )
        return self._placed(self._shots, values, trust)

    def _blades(self, shots: Sequence[Shot], radius: int | None = None) -> StackBlades:
        xp, shape = namespace(shots[0].data), self._first.measured.shape
        shape = tuple(min(size, 2 * radius + 1) for size in shape) if radius else shape
        data = xp.stack([centred(shot.data[0], shape) for shot in shots]) / self._unit
        trust = [
            centred(shot.measured, shape) * (self._unit / max(shot.noise, self._unit)) ** 2 for shot in shots
        ]
        return self._placed(shots, *StackBlades.fold(data, xp.stack(trust)))

    def _placed(self, shots: Sequence[Shot], values: Array, trust: Array) -> StackBlades:
        levels = np.sort(list(self._heights_mm.values()))
        return StackBlades(
            values,
            trust,
            self._first.geometry("align_head").grid.fov_mm,
            np.array([shot.geometry("align_head").angle for shot in shots]),
            np.array([self._heights_mm[shot.key] for shot in shots]) - (levels[0] + levels[-1]) / 2,
            self._first.view.thickness_mm,
            float(np.median(np.diff(levels))),
            np.array([shot.index for shot in shots]),
        )


def _axes(shot: Shot) -> np.ndarray:
    return np.stack([shot.view.head[name] for name in ("read_dir", "phase_dir", "slice_dir")]).astype(float)


def _is_placed(shot: Shot) -> bool:
    axes, view = _axes(shot), shot.view
    upright = np.allclose(axes @ axes.T, np.eye(3), atol=1e-2) and np.isfinite(view.head["position"]).all()
    return bool(upright and view.thickness_mm > 0 and shot.kind is ShotKind.COMBINED_BLADE)


def _is_alike(shot: Shot, first: Shot) -> bool:
    if shot.blade is None or first.blade is None or shot.blade.grid.shape != first.blade.grid.shape:
        return False
    return np.allclose(shot.blade.grid.fov_mm, first.blade.grid.fov_mm, rtol=1e-3)
