"""Where the header and the counters alone place the samples, the samples may prove them wrong."""

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.faults import geometry
from mocostream.core.faults.coils import echo_window
from mocostream.gadgets.messages import Key
from mocostream.gadgets.sorting.layout import ASK_FOR_ANGLES, Layout
from mocostream.gadgets.sorting.positions import CounterRaster
from mocostream.gadgets.sorting.samples import DraftShot

ASK_FOR_OVERSAMPLING = "set accumulate_shots.readout_oversampling (2 on most scanners, 1 for none)"
ASK_FOR_STEPS = (
    "if the header hides skipped lines, set accumulate_shots.line_step (1 if none are skipped); if it "
    f"leaves out the readout's oversampling and states an interpolated matrix, {ASK_FOR_OVERSAMPLING}"
)
BLADE_LINES, CARTESIAN_LINES = 7, 17
"""The fading of k-space is compared over this many lines from the centre."""
BLADE_TOLERANCE, CARTESIAN_TOLERANCE = 1.3, 1.5
"""The lines may seem this many times farther apart. One direction alone shows a body's oval shape too."""
GHOST = 5
"""If reversing every other line makes the image's edge this many times darker, what lay there was a ghost."""
WRAPPED = 0.3
"""Tissue reaches the edge of the field of view if the row there has this share of the mean row's energy."""
HALF_RESOLUTION = 0.7
"""Cartesian lines that reach less than this share as far as the readouts do raise the suspicion."""


class HeaderChecks:
    """It gathers the evidence of one encoding's shots, and refuses the scan when that is clear."""

    def __init__(self, layout: Layout) -> None:
        encoding, conventions = layout.positions.encoding, layout.positions.conventions
        self._layout, self._encoding = layout, encoding
        self._counted = isinstance(layout.positions.raster, CounterRaster)
        told = conventions.readout_oversampling or conventions.trajectory_scale
        self._doubts_steps = self._counted and not (conventions.line_step or conventions.readout_oversampling)
        unstated = encoding.encoded.fov[0] < 1.1 * encoding.recon.fov[0]
        self._doubts_view = unstated and not told and layout.kind != "non-Cartesian"
        self._narrow = False
        self._decays: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        self._asymmetries: dict[int, tuple[Key, np.ndarray]] = {}

    def add(self, key: Key, samples: DraftShot, first: bool) -> None:
        """Look at a shot, which may be the `first` of its image."""
        kind = self._layout.kind
        if not ((self._counted or self._doubts_view) and samples.has_signal):
            return
        if self._counted and first and kind in ("Cartesian", "PROPELLER"):
            self._check_reversal(key, samples)
        if self._counted and first and kind == "Cartesian":
            self._check_cartesian(samples)
        if self._doubts_steps and samples.blade:
            self._check_blades(samples)
        if self._doubts_view:
            self._measure_view(samples)

    def finish(self) -> None:
        if self._doubts_view and self._narrow:
            raise Refusal(
                "the header states no oversampling, but all tissue lies in the middle half of the "
                f"readouts, so the field of view may be twice as large: {ASK_FOR_OVERSAMPLING}"
            )

    def _check_reversal(self, key: Key, samples: DraftShot) -> None:
        energies = samples.powers.sum(1) * samples.measured.any(1)
        rows = np.argsort(energies)[-min(64, int(np.count_nonzero(energies))) :]
        ranks = np.argsort(np.argsort(samples.times[:, 1]))[rows]
        found = geometry.asymmetries(samples.data[:, rows, echo_window(samples.powers[rows])[0]])
        as_stored, if_reversed = self._edges(samples) or (0, 0)
        if as_stored > GHOST * if_reversed or geometry.are_mirrored(
            found[ranks % 2 == 0], found[ranks % 2 == 1]
        ):
            raise Refusal(
                f"every other readout of {key} is reversed without the flag ACQ_IS_REVERSE, as in an "
                "echo-planar or bipolar scan"
            )
        other, known = self._asymmetries.setdefault(key.slice, (key, found))
        if (
            other.contrast != key.contrast
            and known.shape[1] == found.shape[1]
            and geometry.are_mirrored(known, found)
        ):
            raise Refusal(
                f"{key} is the mirror image of {other}: the echoes of one are reversed without the flag "
                "ACQ_IS_REVERSE"
            )

    def _edges(self, samples: DraftShot) -> tuple[float, float] | None:
        rows = np.flatnonzero(samples.measured.any(1) & (abs(samples.k[:, 0, 2:]) < 1e-6).all(1))
        steps = np.rint(samples.k[rows, 0, 1] * self._encoding.encoded.fov[1]).astype(int)
        steps = rows - len(samples.k) // 2 if samples.blade else steps
        near, used = abs(steps) <= CARTESIAN_LINES, samples.measured.any(0)
        return (
            geometry.edge_brightness(samples.data[:, rows[near]][..., used], steps[near])
            if near.any()
            else None
        )

    def _check_cartesian(self, samples: DraftShot) -> None:
        k, fov = samples.k[:, 0], self._encoding.encoded.fov
        rows = np.flatnonzero(samples.measured.any(1) & (abs(k[:, 2:]) < 1e-6).all(1))
        if not len(rows):
            return
        lines, powers = np.rint(k[rows, 1] * fov[1]).astype(int), samples.powers[rows]
        echoes = geometry.echo_lines(powers, lines)
        if len(np.unique(echoes // 4)) > 3 and np.ptp(echoes) > max(16, np.ptp(lines) / 2):
            raise Refusal(
                "lines all over k-space pass through its centre, so the readouts are spokes or blades and "
                f"not Cartesian, but {ASK_FOR_ANGLES}"
            )
        coarse = abs(k[rows, 1]).max() < HALF_RESOLUTION * abs(samples.k[rows[0], :, 0]).max()
        self._doubts_view &= coarse
        if coarse and self._doubts_steps and len(np.unique(lines)) > np.ptp(lines):
            halved = np.ptp(lines) < self._encoding.encoded.matrix[1] / 2
            if halved and len(echoes) and (self._edges(samples) or (0, 0))[0] > WRAPPED:
                raise Refusal(
                    f"half the lines of the header's matrix came, and the image wraps around: {ASK_FOR_STEPS}"
                )
            raster = np.zeros((np.ptp(lines) + 1, powers.shape[1]), np.float32)
            raster[lines - lines.min()] = powers
            per_line = 1 / (fov[1] * abs(float(samples.k[rows[0], 1, 0] - samples.k[rows[0], 0, 0])))
            if found := geometry.decays(raster, round(5 * per_line * CARTESIAN_LINES), CARTESIAN_LINES):
                self._judge(geometry.true_line_step(*found, per_line), 0, CARTESIAN_TOLERANCE)

    def _check_blades(self, samples: DraftShot) -> None:
        assert samples.blade
        across, along = samples.blade.grid.fov_mm
        if found := geometry.decays(samples.powers, round(5 * along / across * BLADE_LINES), BLADE_LINES):
            self._decays.setdefault(round(samples.blade.angle % np.pi, 2), found)
        angles = sorted(self._decays)
        if len(angles) >= 5 and np.diff([*angles, angles[0] + np.pi]).max() < np.pi / 4:
            means = (np.median(side, 0) for side in zip(*self._decays.values(), strict=True))
            step = geometry.true_line_step(next(means), next(means), along / across)
            self._judge(step, 1 / BLADE_TOLERANCE, BLADE_TOLERANCE)

    def _judge(self, step: float | None, least: float, most: float) -> None:
        self._doubts_steps = False
        if step and not least < step < most:
            raise Refusal(
                f"by the signal, the lines lie about {step:.1f} times as far apart, beside the samples, as "
                f"the header says: {ASK_FOR_STEPS}"
            )

    def _measure_view(self, samples: DraftShot) -> None:
        """A stored trajectory is doubted only if a second sign is there."""
        encoding, raster = self._encoding, self._layout.raster
        skips = raster and raster.lines < 0.6 * raster.grid.shape[0] and encoding.acceleration[0] == 1
        interpolated = encoding.encoded.matrix[0] > 1.4 * encoding.recon.matrix[0]
        self._doubts_view = samples.step * encoding.recon.fov[0] > 0.55 and bool(
            skips or interpolated or (self._counted and not raster)
        )
        if self._doubts_view and (share := geometry.occupied_share(samples.data)) is not None:
            self._doubts_view = self._narrow = share <= 0.52
