"""A scan's opening readouts tell what kind of scan it is, and how it is counted."""

from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.faults.geometry import CLEAR_ECHO
from mocostream.core.faults.spikes import ECHO_CYCLES
from mocostream.core.trajectories.resampling import NEGLIGIBLE_STEPS
from mocostream.gadgets.mrd.records import LINE, Flag, counter, flagged
from mocostream.gadgets.sorting.angles import PARALLEL, direction_labels
from mocostream.gadgets.sorting.blade_lines import BladeLine
from mocostream.gadgets.sorting.clock import Clock
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.counting import BladeCounting, OpeningBlades, count_blades
from mocostream.gadgets.sorting.encoding import HeaderEncoding
from mocostream.gadgets.sorting.mending import Mender
from mocostream.gadgets.sorting.positions import (
    CounterRaster,
    SamplePositions,
    along_and_across,
    find_positions,
    line_gap,
    scaled,
)
from mocostream.gadgets.sorting.raster import BladeRaster
from mocostream.gadgets.sorting.samples import line_times
from mocostream.gadgets.sorting.screening import LEAST_BEND, Lines, calibration_only

MOST_HELD_BYTES = 2**29
"""When this much has been held back, the layout is decided on what it has seen."""
SETTLING_READOUTS = 64
"""A scan that is not of blades shows this many readouts first, which is longer than a blade's echo train."""
EAGER_LOOKS, LOOK_GROWTH = 6, 1.25
"""The first new directions are each looked at, later ones as the readouts grow, so the cost is linear."""
SPOKE_DISTANCE = 1.5
"""Gradient delays move a spoke fewer steps than this from k = 0, and a blade's second line lies farther."""
NAMED_SPOKES, MOST_BLADES = 16, 128
"""This many directions without a second line are spokes, if the header says so and if it does not."""
USUAL_BLADE, WIDEST_BLADE, MOST_BLADE_LINES = 0.3, 0.7, 48
"""Blades of about 30 echoes cover less than the first share of k-space's width, and none the second."""
ASK_FOR_ANGLES = (
    "the file holds no angle for them, neither in a trajectory nor in read_dir; set accumulate_shots."
    "angle_step_deg (often 180 / blades, or 111.246 for golden-angle spokes) and, as needed, angle_sign, "
    "first_angle_deg and blade_counter"
)


@dataclass(frozen=True)
class Layout:
    """This is what was understood about one encoding."""

    positions: SamplePositions
    kind: str
    """It is PROPELLER, Cartesian, radial or non-Cartesian."""
    samples: int
    """An imaging readout has this many."""
    stored: bool
    """It is true if imaging readouts store a trajectory."""
    clock: Clock
    raster: BladeRaster | None = None
    counting: BladeCounting | None = None


def straight_lines(lines: Lines, positions: SamplePositions) -> list[BladeLine]:
    first, step = positions.segments(lines.heads, lines.paths)
    flags = flagged(lines.heads, Flag.REVERSE).tolist(), calibration_only(lines.heads).tolist()
    bent = (lines.paths["bend"] > NEGLIGIBLE_STEPS) & (not isinstance(positions.raster, CounterRaster))
    stored = iter(positions.points(lines[bent]) if bent.any() else ())
    points = [next(stored) if strays else None for strays in bent.tolist()]
    return list(map(BladeLine, first.tolist(), step.tolist(), *flags, line_times(lines), lines.data, points))


def like_imaging(
    heads: np.ndarray, paths: np.ndarray, samples: int, stored: bool, encoding: HeaderEncoding
) -> np.ndarray:
    """Tell which readouts are image data, or calibration lines that were measured as part of it."""
    alike = (paths["samples"] == samples) & (paths["stored"] == stored)
    return ~calibration_only(heads) | (alike & (not encoding.separate_calibration))


class LayoutFinder:
    """It holds readouts back until their layout is clear.

    It looks again at readouts that depend on the stream alone, never on how it was cut into runs.
    """

    def __init__(self, encoding: HeaderEncoding, conventions: Conventions) -> None:
        self.held: list[Lines] = []
        self._encoding, self._conventions = encoding, conventions
        self._count = self._bytes = self._looks = self._looked_at = 0
        self._direction = np.zeros(3)

    def add(self, lines: Lines) -> Layout | None:
        paths = lines.paths
        directions = np.stack([np.angle(paths["step"]), paths["turn"], paths["blade"]], -1)
        turned = (abs(np.sin(np.diff(directions, axis=0, prepend=[self._direction]))) > PARALLEL).any(1)
        self._direction = directions[-1]
        self.held.append(lines)
        for row, new_direction in enumerate(np.ravel(turned).tolist()):
            self._count, self._bytes = self._count + 1, self._bytes + lines.data[0].nbytes
            growth = self._count / max(self._looked_at, SETTLING_READOUTS / 2)
            must_decide = self._bytes > MOST_HELD_BYTES
            if (
                must_decide
                or growth >= 2
                or (new_direction and (self._looks < EAGER_LOOKS or growth > LOOK_GROWTH))
            ):
                self._looks, self._looked_at = self._looks + 1, self._count
                if layout := self._understand([*self.held[:-1], lines[: row + 1]], must_decide):
                    return layout
                self._bytes *= not must_decide
        return None

    def finish(self) -> Layout | None:
        """Give the layout at the end of the scan, or None if there were only calibration lines."""
        return self._understand(self.held, True)

    def _understand(self, runs: list[Lines], final: bool) -> Layout | None:
        encoding, conventions = self._encoding, self._conventions
        heads = np.concatenate([run.heads for run in runs])
        paths = np.concatenate([run.paths for run in runs])
        imaging = paths[~calibration_only(heads)]
        if not len(imaging):
            return None
        samples, stored = int(imaging["samples"][0]), bool(imaging["stored"][0])
        chosen = like_imaging(heads, paths, samples, stored, encoding)
        if not chosen.all():
            runs = [run[like_imaging(run.heads, run.paths, samples, stored, encoding)] for run in runs]
            runs, heads, paths = [run for run in runs if len(run)], heads[chosen], paths[chosen]

        positions = find_positions(heads, paths, runs, encoding, conventions)
        kind = _kind(heads, paths, positions, final)
        if kind is None:
            return None
        clock = Clock.fit(heads[~calibration_only(heads)], encoding.repetition_s)
        layout = Layout(positions, kind, samples, stored, clock)
        if kind == "PROPELLER" and conventions.shot in ("blade", "auto"):
            return self._with_blades(layout, heads, paths, runs, final)
        return self._without_blades(replace(layout, positions=scaled(positions, paths, runs, blades=False)))

    def _without_blades(self, layout: Layout) -> Layout:
        if self._conventions.shot != "blade":
            return layout
        text = (
            f"the data are {layout.kind}, and this chain needs 2D PROPELLER blades on one even raster: use "
            "the chain sense, free_breathing for a continuous scan, or cine for states in the phase counter"
        )
        unturned = layout.positions.angles == "none"
        raise Refusal(f"{text}. If they are blades, {ASK_FOR_ANGLES}" if unturned else text)

    def _with_blades(
        self, layout: Layout, heads: np.ndarray, paths: np.ndarray, runs: list[Lines], final: bool
    ) -> Layout | None:
        opening = OpeningBlades(heads, *layout.positions.segments(heads, paths))
        rows = opening.complete_blade(self._encoding, final)
        if rows is None:
            return None
        positions = scaled(layout.positions, paths, runs, blades=True)
        lines = [line for run in runs for line in straight_lines(run, positions)]
        model = [lines[row] for row in rows]
        raster = BladeRaster.fit(model, self._encoding)
        if not all(raster.suits([lines[row] for row in blade]) for blade in opening.blades):
            return self._without_blades(replace(layout, positions=positions, kind="non-Cartesian"))
        if isinstance(positions.raster, CounterRaster):
            _check_centre(raster, model, self._encoding)
        counting = count_blades(opening, raster, self._encoding, self._conventions, final)
        return replace(layout, positions=positions, raster=raster, counting=counting) if counting else None


def _kind(heads: np.ndarray, paths: np.ndarray, positions: SamplePositions, final: bool) -> str | None:
    """Name the sampling, or give None while the readouts could still become something else."""
    encoding = positions.encoding
    if not paths["straight"].all() or positions.stored_kz:
        return "non-Cartesian" if final or len(heads) >= SETTLING_READOUTS else None
    first, step = positions.segments(heads, paths)
    if positions.angles == "none":
        return _unturned_kind(heads, paths, positions, final)
    directions = direction_labels(np.angle(step)).max() + 1
    if abs(along_and_across(first, step).imag).max() < SPOKE_DISTANCE or line_gap(first, step) is None:
        # Blades whose lines come one of each at a time start out like spokes.
        enough = NAMED_SPOKES if encoding.trajectory in ("radial", "goldenangle") else MOST_BLADES
        return "radial" if final or directions >= enough else None
    if directions == 1:
        return ("non-Cartesian" if paths["bend"].max() > LEAST_BEND else "Cartesian") if final else None
    return "PROPELLER" if encoding.axes == 2 else "non-Cartesian"


def _unturned_kind(
    heads: np.ndarray, paths: np.ndarray, positions: SamplePositions, final: bool
) -> str | None:
    """Parallel readouts are a Cartesian scan, a first blade, or blades that lack their angles."""
    encoding, lines = positions.encoding, counter(heads, LINE)
    first, step = positions.segments(heads, paths)
    counted = isinstance(positions.raster, CounterRaster)
    width = np.ptp(along_and_across(first, step[:1]).imag) / paths["samples"][0]
    if counted:
        width = np.ptp(lines) / encoding.encoded.fov[1] * encoding.recon.fov[1] / encoding.recon.matrix[1]
    named = encoding.trajectory == "cartesian"
    stacked = encoding.axes == 3 and len(np.unique(first.round(9))) > 1 + (not named)  # not a first spoke
    if not (
        final or stacked or (named and width > WIDEST_BLADE and len(np.unique(lines)) > MOST_BLADE_LINES)
    ):
        return None
    places = np.unique(np.stack([first.round(9), counter(heads, "slice")], -1), axis=0)
    recurring = len(places) <= len(heads) / 4
    if (counted and not named) or (width < USUAL_BLADE and recurring and encoding.axes == 2):
        raise Refusal(f"the readouts look like blades or spokes, but {ASK_FOR_ANGLES}")
    return "Cartesian" if final or len(heads) >= SETTLING_READOUTS else None


def _check_centre(raster: BladeRaster, blade: list[BladeLine], encoding: HeaderEncoding) -> None:
    """Counters can mislead; the echo cannot."""
    samples = raster.assemble(blade)
    Mender(np.eye(len(samples.data)), encoding.recon.fov[:2]).remove_spikes(samples)
    power = samples.powers
    distance = abs(np.array(np.unravel_index(power.argmax(), power.shape)) - np.array(power.shape) // 2)
    cycles = distance / raster.grid.fov_mm * min(raster.grid.fov_mm)
    if (cycles > (max(3, power.shape[0] / 4), ECHO_CYCLES)).any() and power.max() > CLEAR_ECHO * np.median(
        power
    ):
        raise Refusal(
            f"a blade's echo lies {distance[0]} lines and {distance[1]} samples from where its counters put "
            f"it: without a trajectory, {LINE}, its center in the header and center_sample must be right"
        )
