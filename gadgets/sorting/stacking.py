"""Readouts that are not blades become the arrays of a shot, and give its image a grid."""

from typing import NamedTuple

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.faults.geometry import occupied_share
from mocostream.core.grid import Grid
from mocostream.gadgets.mrd.records import counter
from mocostream.gadgets.sorting.encoding import checked_grid
from mocostream.gadgets.sorting.layout import Layout, like_imaging
from mocostream.gadgets.sorting.samples import DraftShot, LineTime, line_times
from mocostream.gadgets.sorting.screening import Lines, calibration_only
from mocostream.gadgets.sorting.units import full_length

MOST_PADDING = 8
"""Padding short readouts to the longest may multiply their size by this; reference scans stay far below."""


class Row(NamedTuple):
    """This is one readout, with data (coil, sample) and k (sample, axis)."""

    data: np.ndarray
    k: np.ndarray
    imaging: bool
    """It is false for the lines of a separate calibration scan."""
    average: int
    time: LineTime


def rows_of(lines: Lines, layout: Layout) -> tuple[Lines, list[Row]]:
    """Give the lines that can be placed in k-space, and the same as rows."""
    unlike = lines.paths["stored"] != layout.stored
    if unlike.any():
        if not calibration_only(lines.heads)[unlike].all():
            raise Refusal("some readouts have a trajectory and others have none")
        lines = lines[~unlike]
    if not len(lines):
        return lines, []
    imaging = like_imaging(lines.heads, lines.paths, layout.samples, layout.stored, layout.positions.encoding)
    columns = imaging.tolist(), counter(lines.heads, "average").tolist(), line_times(lines)
    return lines, list(map(Row, lines.data, layout.positions.k(lines), *columns))


def stack_rows(rows: list[Row], cartesian: bool) -> DraftShot:
    """Short readouts are padded, Cartesian ones run forward, and separate calibration is unmeasured."""
    lengths = [len(row.k) for row in rows]
    if max(lengths) * len(rows) > MOST_PADDING * sum(lengths):
        raise Refusal(f"the readouts of one image have from {min(lengths)} to {max(lengths)} samples")
    if cartesian:
        rows = [_forward(row) for row in rows]
    longest = rows[int(np.argmax(lengths))].k
    data = np.zeros((len(rows[0].data), len(rows), len(longest)), np.complex64)
    k = np.zeros((len(rows), *longest.shape), np.float32)
    measured = np.zeros(k.shape[:2], np.float32)
    for index, row in enumerate(rows):
        spare, start = len(longest) - len(row.k), 0
        if cartesian and spare:  # on the raster of the others, so that all can be cropped alike
            start = int(abs(longest[: spare + 1, 0] - row.k[0, 0]).argmin())
            k[index] = longest - longest[start] + row.k[0]
        place = slice(start, start + len(row.k))
        data[:, index, place], k[index, place], measured[index, place] = row.data, row.k, row.imaging
    return DraftShot(data, k, measured, np.array([row.time for row in rows]))


def _forward(row: Row) -> Row:
    return row._replace(data=row.data[:, ::-1], k=row.k[::-1]) if row.k[0, 0] > row.k[-1, 0] else row


def image_grid(layout: Layout, shots: list[DraftShot], readout: np.ndarray) -> Grid:
    """The grid has the samples' resolution, over the field of view that they encode without aliasing.

    `readout` is the (sample, axis) k of one imaging readout.
    """
    encoding, axes = layout.positions.encoding, layout.positions.encoding.axes
    low, high = (
        np.array([extreme([extreme(shot.k[..., axis]) for shot in shots]) for axis in range(axes)])
        for extreme in (np.min, np.max)
    )
    fov, matrix = encoding.encoded.fov[:axes].copy(), encoding.encoded.matrix[:axes].copy()
    encoding.check_reach(np.maximum(-low, high).max())
    if layout.kind == "Cartesian" and abs(readout[-1, 1] - readout[0, 1]) < 1e-6:
        fov[0], matrix[0] = (len(readout) - 1) / abs(readout[-1, 0] - readout[0, 0]), 0
        matrix = np.maximum(matrix, [full_length(*ends) for ends in zip(low * fov, high * fov, strict=True)])
        shown = encoding.recon.fov[:axes]
        kept = min(matrix[0], round(matrix[0] * shown[0] / fov[0]))
        fov[0], matrix[0] = fov[0] * kept / matrix[0], kept
        return checked_grid(matrix, np.where(np.isclose(fov, shown, 1e-4), shown, fov))
    pixel = fov / matrix
    pixel[:2] = pixel[:2].min()
    fov[:2] = encoding.recon.fov[:2].max()
    seen = 1 / max(np.median(np.linalg.norm(np.diff(readout, axis=0), axis=1)), 1e-9)
    if layout.kind == "radial" and seen > 1.1 * fov[0]:  # tissue beyond the grid would streak
        wanted = seen * (occupied_share(shots[0].data) or 1) / fov[0]
        fov[:2] *= np.clip(np.ceil(4 * wanted) / 4, 1, min(2, seen / fov[0]))
    return checked_grid(fov / pixel, fov)
