"""The displacement of every pixel in every shot, as one NumPy array."""

from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.io.results import Results, StoredImage
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Series


def write(results: Results, path: Path, staging: Staging) -> None:
    """float32 (image, shot, axis, [z,] y, x) in mm; NaN where an image has no such shot or no estimate."""
    images = results.series(Series.CORRECTED)
    shapes = {stored.image.view.output.shape for stored in images}
    if len(shapes) != 1:
        raise Refusal("the scan's images differ in size, so their fields do not fit into one array")
    [shape] = shapes
    shots = max(len(stored.image.motion.poses) if stored.image.motion else 0 for stored in images)
    unknown = np.full((len(shape), *shape), np.nan, "<f4")
    with staging.path(path).open("wb") as file:
        layout = {"descr": "<f4", "fortran_order": False, "shape": (len(images), shots, *unknown.shape)}
        npy.write_array_header_1_0(file, layout)
        for stored in images:
            fields = shot_fields(stored)
            for field in (*fields, *[unknown] * (shots - len(fields))):
                file.write(np.ascontiguousarray(field, "<f4").data)


def shot_fields(stored: StoredImage) -> list[np.ndarray]:
    if (fields := stored.fields()) is not None:
        return list(fields)
    motion = stored.image.motion
    return [rigid_field(pose, stored.image.view.output) for pose in motion.poses] if motion else []


def rigid_field(pose: np.ndarray, grid: Grid) -> np.ndarray:
    """(axis, [z,] y, x) in mm, for a shift x, a shift y and a rotation in the plane."""
    field = grid.positions()
    moved = (field[0] + 1j * field[1]) * (np.exp(1j * pose[2]) - 1) + complex(pose[0], pose[1])
    field[0], field[1], field[2:] = moved.real, moved.imag, 0
    return field
