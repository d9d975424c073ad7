"""The displacement of every pixel in every shot, as one NumPy array."""

from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from mocostream.core.errors import Refusal
from mocostream.core.poses import pose_fields
from mocostream.gadgets.io.results import Results, StoredImage
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Series


def write(results: Results, path: Path, staging: Staging) -> None:
    """Write float32 (image, shot, axis, [z,] y, x) in mm, with NaN where an image has no such shot."""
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
    return list(pose_fields(motion.poses, stored.image.view.output)) if motion else []
