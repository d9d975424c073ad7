"""What sorting readouts into images involves, whatever a shot is."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from mocostream.core import limits
from mocostream.core.arrays import phasor
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.coils.prewhitening import noise_level
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.shots import ShotKind, Timing
from mocostream.gadgets.messages import EndOfImage, Key, LateReadouts, Message, Notice, Shot, View
from mocostream.gadgets.mrd.records import counter
from mocostream.gadgets.sorting.angles import ReadoutAngles, plane_axes
from mocostream.gadgets.sorting.counting import IMAGE_COUNTERS
from mocostream.gadgets.sorting.layout import Layout
from mocostream.gadgets.sorting.screening import Lines

SHOT_KINDS = {"Cartesian": ShotKind.LINES, "radial": ShotKind.SPOKES}


@dataclass(frozen=True)
class Receiver:
    """What turns a scan's samples into those of its shots."""

    colouring: np.ndarray
    """(coil, channel) for the shots."""
    gain: float
    """Brings samples that were not whitened near 1."""
    whitened: bool


@dataclass(kw_only=True)
class OpenImage:
    key: Key
    head: np.ndarray
    position: list[float]
    view: View | None = None
    noise: float = 1
    sent: int = 0


ImageT = TypeVar("ImageT", bound=OpenImage)


class Sorter(ABC, Generic[ImageT]):
    """Turns the lines of one encoding into shots, ends of images and notices."""

    def __init__(
        self, layout: Layout, angles: ReadoutAngles, receiver: Receiver, shot_counters: tuple[str, ...]
    ) -> None:
        self.layout, self._angles, self._receiver = layout, angles, receiver
        self._encoding, self._conventions = layout.positions.encoding, layout.positions.conventions
        self._shot_counters = shot_counters
        self._open: dict[Key, ImageT] = {}
        self._ended: set[Key] = set()
        self._damaged: Counter[Key] = Counter()
        self._late: Counter[Key] = Counter()

    @abstractmethod
    def add(self, lines: Lines) -> Iterator[Message]: ...

    @abstractmethod
    def _begin(self, key: Key, head: np.ndarray) -> ImageT: ...

    @abstractmethod
    def _flush(self, image: ImageT) -> Iterator[Message]:
        """The image's remaining shots, and notices of what it lacks."""

    def note_damaged(self, heads: np.ndarray) -> None:
        self._damaged.update(self._keys(heads))

    def finish(self) -> Iterator[Message]:
        for key in sorted(self._open):
            yield from self._end(self._open[key])
        for key, count in self._damaged.items():
            yield Notice(
                f"{key}: {count} readout(s) held no samples, only zeros or values that are not numbers"
            )
        if self._late:
            yield LateReadouts(
                f"{self._late.total()} readouts came after the header's limits or the flags had ended their "
                f"image ({min(self._late)}), and were left out: set accumulate_shots.wait_for_end=true"
            )
        for name in IMAGE_COUNTERS:
            seen, promised = {getattr(key, name) for key in self._ended}, self._encoding.limit(name).size
            if name not in self._shot_counters and len(seen) < promised:
                yield Notice(f"the header promises {promised} values of {name}, but only {len(seen)} came")

    def _keys(self, heads: np.ndarray) -> list[Key]:
        columns = [counter(heads, name) * (name not in self._shot_counters) for name in IMAGE_COUNTERS]
        return list(map(Key._make, np.stack([heads["encoding_space_ref"], *columns], -1).tolist()))

    def _image(self, key: Key, lines: Lines, row: int, position: list[float]) -> ImageT | None:
        """The open image of a readout, or None if the readout comes too late."""
        image = self._open.get(key)
        if image is None:
            if key in self._ended:
                self._late[key] += 1
                return None
            if len(self._open) >= limits.OPEN_IMAGES:
                raise Refusal(f"more than {limits.OPEN_IMAGES} images are unfinished at once")
            head = lines.heads[row : row + 1].copy().reshape(())
            if self.layout.positions.angles == "axes" or self.layout.positions.axes_turn_too:
                for name in ("read_dir", "phase_dir"):
                    head[name] = self._angles.first_heads[int(counter(head, "slice"))][name]
            image = self._open[key] = self._begin(key, head)
        elif position != image.position:
            distance = abs(np.subtract(position, image.position) @ np.cross(*plane_axes(image.head)))
            if distance > max(self._encoding.recon.fov[2], 1) * 0.9:
                raise Refusal(
                    f"readouts of {key} lie {distance:.1f} mm apart: its counter is shared by slices"
                )
        return image

    def _end(self, image: ImageT) -> Iterator[Message]:
        key = image.key
        messages = list(self._flush(image))
        del self._open[key]
        self._ended.add(key)
        if not image.sent:
            yield Notice(f"{key} has no image, because too little of it was measured")
            return
        yield from messages
        if damaged := self._damaged.pop(key, 0):
            yield Notice(
                f"left out {damaged} readout(s) with no samples, only zeros or values that are not numbers",
                key,
            )
        yield EndOfImage(key)

    def _view(self, image: ImageT, grid: Grid) -> View:
        encoding = self._encoding
        counted = "slice" in encoding.ranges and "slice" not in self._shot_counters
        slices = encoding.limit("slice").size if counted else None
        thickness = float(encoding.recon.fov[2])
        return View(grid, encoding.output, image.head, thickness, encoding.larmor_hz, slices)

    def _timing(self, image: ImageT, times: np.ndarray, samples: int) -> Timing:
        stamps, order = times.T
        seconds = np.where(order >= 0, self.layout.clock.seconds(stamps), np.nan)
        dwell_us = float(image.head["sample_time_us"])
        return Timing(seconds, order, 1e-6 * dwell_us * samples if 0 < dwell_us < np.inf else 0)

    def _shots(
        self,
        image: ImageT,
        grid: Grid,
        expected: int | None,
        arrays: tuple[np.ndarray, np.ndarray, np.ndarray],
        times: np.ndarray,
        blade: BladeGeometry | None = None,
    ) -> Iterator[Message]:
        """Make the next shot from its data, k and measured, and its lines' stamps and order (line, 2)."""
        (data, k, measured), receiver = arrays, self._receiver
        if image.sent >= limits.SHOTS:
            raise Refusal(f"{image.key} has more than {limits.SHOTS} shots")
        if not data[0].any(0).all():  # an asymmetric echo that its producer has padded
            measured = measured * data.any((0, 1))
        colouring = receiver.colouring
        if receiver.gain != 1:
            data *= receiver.gain
        if self._conventions.fourier_sign > 0:
            data, colouring = data.conj(), colouring.conj()
        if not self._conventions.shift_applied:
            axes = plane_axes(image.head)
            centre = np.vstack([axes, image.head["slice_dir"]]) @ np.nan_to_num(image.head["position"])
            data *= phasor(2 * np.pi * (k @ centre[: k.shape[-1]] % 1))
        if image.view is None:
            image.view = self._view(image, grid)
            seen = noise_level(data, measured)
            if not receiver.whitened or seen < 0.2:
                image.noise = seen
                if receiver.whitened:
                    yield Notice(
                        "the noise scan is far louder than the noise in the data, which is used instead",
                        image.key,
                    )
        yield Shot(
            key=image.key,
            view=image.view,
            kind=ShotKind.BLADE if blade else SHOT_KINDS.get(self.layout.kind, ShotKind.CURVES),
            timing=self._timing(image, times, measured.shape[1]),
            index=image.sent,
            expected=expected,
            data=data,
            k=k,
            measured=measured,
            noise=image.noise,
            colouring=colouring,
            blade=blade,
        )
        image.sent += 1
