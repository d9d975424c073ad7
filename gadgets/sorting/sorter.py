"""Sorting readouts into images involves these steps, whatever a shot is."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from mocostream.core import limits
from mocostream.core.arrays import phasor
from mocostream.core.errors import Refusal
from mocostream.core.faults.spikes import OVERSAMPLED
from mocostream.core.grid import Grid
from mocostream.core.shots import ShotKind, Timing, Trace
from mocostream.core.trajectories.resampling import onto_raster
from mocostream.gadgets.messages import EndOfImage, Key, Message, Notice, Shot, View
from mocostream.gadgets.mrd.records import COUNTER_NAMES, counter
from mocostream.gadgets.sorting.angles import LEAST_TURN, ReadoutAngles, plane_axes
from mocostream.gadgets.sorting.contradictions import HeaderChecks
from mocostream.gadgets.sorting.counting import IMAGE_COUNTERS
from mocostream.gadgets.sorting.layout import Layout
from mocostream.gadgets.sorting.mending import Mender
from mocostream.gadgets.sorting.receiver import Receiver
from mocostream.gadgets.sorting.samples import DraftShot
from mocostream.gadgets.sorting.screening import Lines
from mocostream.gadgets.sorting.stacking import Row, image_grid

SHOT_KINDS = {"Cartesian": ShotKind.LINES, "radial": ShotKind.SPOKES}
DAMAGE = "no samples, only zeros, a block of zeros or values that are not numbers"
KEY_COLUMNS = [COUNTER_NAMES.index(name) for name in IMAGE_COUNTERS]
LARGEST_TILT = 10 * LEAST_TURN
"""Prospective correction tilts a slice by less than this, and the planes of a localiser differ by more."""


@dataclass(kw_only=True)
class OpenImage:
    key: Key
    head: np.ndarray
    pose: bytes = b""
    """This is where the slice of its latest readout lay."""
    view: View | None = None
    mender: Mender | None = None
    noise: float = 1
    sent: int = 0


ImageT = TypeVar("ImageT", bound=OpenImage)


class Sorter(ABC, Generic[ImageT]):
    """It turns the lines of one encoding into shots, ends of images and notices."""

    def __init__(
        self, layout: Layout, angles: ReadoutAngles, receiver: Receiver, shot_counters: tuple[str, ...]
    ) -> None:
        self.layout, self._angles, self._receiver = layout, angles, receiver
        self.late: Counter[Key] = Counter()
        """These readouts came after their image, or their blade, had left."""
        self.only: set[Key] | None = None
        """If it is set, the readouts of other images are passed over."""
        self.damaged: Counter[Key] = Counter()
        self._encoding, self._conventions = layout.positions.encoding, layout.positions.conventions
        self._shot_counters = shot_counters
        self._in_key = np.array([name not in shot_counters for name in IMAGE_COUNTERS])
        self._open: dict[Key, ImageT] = {}
        self._checks = HeaderChecks(layout)
        self._ended: set[Key] = set()
        self._unreported: set[Key] = set()

    @abstractmethod
    def add(self, lines: Lines) -> Iterator[Message]: ...

    @abstractmethod
    def _begin(self, key: Key, head: np.ndarray) -> ImageT: ...

    @abstractmethod
    def _flush(self, image: ImageT) -> Iterator[Message]:
        """Send the image's remaining shots, and notices of what it lacks."""

    def note_damaged(self, heads: np.ndarray) -> None:
        self.damaged.update(keys := self._keys(heads))
        self._unreported.update(keys)

    def finish(self) -> Iterator[Message]:
        for key in sorted(self._open):
            yield from self._end(self._open[key])
        self._checks.finish()
        for key in sorted(self._unreported):
            yield Notice(f"{key}: {self.damaged[key]} readout(s) held {DAMAGE}")
        for name in IMAGE_COUNTERS if self.only is None else ():
            seen, promised = {getattr(key, name) for key in self._ended}, self._encoding.limit(name).size
            if name not in self._shot_counters and len(seen) < promised:
                yield Notice(f"the header promises {promised} values of {name}, but only {len(seen)} came")

    @property
    def _may_end_early(self) -> bool:
        """Limits and flags end images, until one late readout has proved them wrong."""
        return not (self._conventions.wait_for_end or self.late)

    def _keys(self, heads: np.ndarray) -> list[Key]:
        counters = np.ascontiguousarray(heads["idx"]).view("<u2").reshape(len(heads), -1)
        table = np.column_stack([heads["encoding_space_ref"], counters[:, KEY_COLUMNS] * self._in_key])
        return [Key(*row) for row in table.tolist()]

    @staticmethod
    def _poses(heads: np.ndarray) -> list[bytes]:
        """Readouts whose slices lie alike get equal values."""
        fields = np.hstack([heads[name] for name in ("position", "slice_dir", "patient_table_position")])
        return fields.view("V36").ravel().tolist()

    def _image(self, key: Key, lines: Lines, row: int, pose: bytes) -> ImageT | None:
        """Find or begin the image of a readout. It has none if it is not wanted, or comes too late."""
        image = self._open.get(key)
        if image is None:
            if key in self._ended:
                self.late[key] += 1
            if key in self._ended or (self.only is not None and key not in self.only):
                return None
            if len(self._open) >= limits.OPEN_IMAGES:
                raise Refusal(f"more than {limits.OPEN_IMAGES} images are unfinished at once")
            head = lines.heads[row : row + 1].copy().reshape(())
            if self.layout.positions.angles == "axes" or self.layout.positions.axes_turn_too:
                for name in ("read_dir", "phase_dir"):
                    head[name] = self._angles.first_heads[int(counter(head, "slice"))][name]
            image = self._open[key] = self._begin(key, head)
        elif pose != image.pose:
            self._check_same_slice(image, lines.heads[row])
        image.pose = pose
        return image

    def _check_same_slice(self, image: ImageT, head: np.ndarray) -> None:
        normal, other = np.cross(*plane_axes(image.head)), np.cross(*plane_axes(head))
        most = 0.9 * max(self._encoding.recon.fov[2], 1)
        distance = abs((head["position"] - image.head["position"]) @ normal)
        if distance > most:
            raise Refusal(
                f"readouts of {image.key} lie {distance:.1f} mm apart: its counter is shared by slices"
            )
        if self._encoding.axes == 2 and abs(normal @ other) < np.cos(LARGEST_TILT):
            raise Refusal(f"readouts of {image.key} lie in different planes: its counter is shared by slices")
        travel = np.linalg.norm(head["patient_table_position"] - image.head["patient_table_position"])
        if travel > min(most, 5):
            raise Refusal(f"the table moves by {travel:.1f} mm during {image.key}, which is not supported")

    def _end(self, image: ImageT) -> Iterator[Message]:
        key = image.key
        messages = list(self._flush(image))
        messages += [Notice(text, key) for text in image.mender.summary()] if image.mender else []
        del self._open[key]
        self._ended.add(key)
        if not image.sent:
            yield Notice(f"{key} has no image, because too little of it was measured")
            return
        yield from messages
        if self.damaged[key]:
            self._unreported.discard(key)
            yield Notice(f"left out {self.damaged[key]} readout(s) with {DAMAGE}", key)
        yield EndOfImage(key)

    def _grid_of(self, shots: list[DraftShot], rows: list[Row]) -> Grid:
        return image_grid(self.layout, shots, next(row.k for row in rows if row.imaging))

    def _condition(self, image: ImageT, shots: list[DraftShot]) -> Iterator[Message]:
        """Normalise, mend and check shots that leave together, in place."""
        for samples in shots:
            data = samples.data
            if not data[0, :, [0, -1]].any(1).all():  # an asymmetric echo that its producer has padded
                samples.measured *= data.any((0, 1))
            self._receiver.normalise(data)
            if not self._conventions.shift_applied:
                axes = np.vstack([plane_axes(image.head), image.head["slice_dir"]])
                centre = axes @ np.nan_to_num(image.head["position"])
                data *= phasor(2 * np.pi * (samples.true_k() @ centre[: self._encoding.axes] % 1))
            image.mender = image.mender or Mender(
                self._receiver.colouring, self._encoding.recon.fov[: self._encoding.axes]
            )
            image.mender.remove_spikes(samples)
            self._checks.add(image.key, samples, not image.sent and samples is shots[0])
        assert image.mender
        for text in image.mender.check_coils(shots):
            yield Notice(text, image.key)
        for samples in shots:
            if samples.deviation is not None:
                samples.data = onto_raster(samples.data, samples.measured, samples.deviation)

    def _shot(
        self,
        image: ImageT,
        grid: Grid,
        expected: int | None,
        samples: DraftShot,
        traces: tuple[Trace, ...] = (),
    ) -> Iterator[Message]:
        """Send the image's next shot, after any notice about it."""
        if image.view is None:
            image.view = self._view(image, grid)
            oversampled = samples.step * self._encoding.recon.fov[0] < OVERSAMPLED
            image.noise, warning = self._receiver.noise(
                samples, oversampled and self.layout.kind != "non-Cartesian"
            )
            if warning:
                yield Notice(warning, image.key)
        assert image.mender
        yield Shot(
            key=image.key,
            view=image.view,
            kind=ShotKind.BLADE if samples.blade else SHOT_KINDS.get(self.layout.kind, ShotKind.CURVES),
            timing=self._timing(image, samples, traces),
            index=image.sent,
            expected=expected,
            data=samples.data,
            k=samples.k,
            measured=samples.measured,
            noise=image.noise,
            colouring=image.mender.colouring,
            blade=samples.blade,
        )
        image.sent += 1

    def _view(self, image: ImageT, grid: Grid) -> View:
        encoding, limit = self._encoding, self._encoding.limit("slice")
        counted = "slice" in encoding.ranges and "slice" not in self._shot_counters
        slices = limit.size if counted and image.key.slice <= limit.last else None
        thickness = float(encoding.recon.fov[2])
        return View(grid, encoding.output, image.head, thickness, encoding.larmor_hz, slices)

    def _timing(self, image: ImageT, samples: DraftShot, traces: tuple[Trace, ...]) -> Timing:
        (stamps, order, triggers), clock = samples.times.T, self.layout.clock
        dwell_us = float(image.head["sample_time_us"])
        return Timing(
            seconds=np.where(order >= 0, clock.seconds(stamps, order), np.nan),
            order=order,
            readout_s=1e-6 * dwell_us * samples.measured.shape[1] if 0 < dwell_us < np.inf else 0,
            since_trigger_s=np.where(order >= 0, clock.duration(triggers), np.nan)
            if triggers.max() > 0
            else None,
            traces=traces,
        )
