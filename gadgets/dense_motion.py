"""What the gadgets that work with dense fields share."""

from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.operators.fields import linear_resize
from mocostream.core.poses import relative_to, turn
from mocostream.gadgets.messages import Motion, Shot

STRAY_WEIGHT = 0.25
"""A shot of less weight is an outlier as a whole."""


def checked(shot: Shot, gadget: str) -> Shot:
    """The shot, if it has coil maps or is a blade of one channel."""
    if shot.maps is None and (shot.blade is None or len(shot.data) > 1):
        raise Refusal(
            f"{gadget} needs blades of one channel or shots with coil maps; "
            "put combine_coils or estimate_maps before it"
        )
    return shot


def levelled(shots: list[Shot], motion: Motion) -> list[Shot]:
    """With the gains of the lines divided out."""
    if motion.gains is None:
        return shots
    factors = namespace(shots[0].data).asarray(1 / motion.gains[..., None], np.float32)
    return [replace(shot, data=shot.data * factor) for shot, factor in zip(shots, factors, strict=True)]


def then_moved(field_mm: Array, pose: np.ndarray, grid: Grid) -> Array:
    """The field (axis, *any shape) that does `field_mm`, and then moves the tissue by `pose`."""
    xp = namespace(field_mm)
    origins = grid.resized(*field_mm.shape[1:]).positions(xp)
    x, y, angle = xp.asarray(pose, np.float32)
    turned = turn(xp.moveaxis(origins + field_mm, 0, -1), angle)
    return xp.stack([turned[..., 0] + x - origins[0], turned[..., 1] + y - origins[1], *field_mm[2:]])


def fields_of(motion: Motion, first: int, grid: Grid, like: Array) -> Array:
    """(shot, axis, *grid.shape) in mm, from shot `first` on. Without fields, the poses stand in."""
    if motion.fields is not None:
        return linear_resize(motion.fields[first:], grid.shape)
    none = namespace(like).zeros((len(grid.shape), *grid.shape), np.float32)
    return namespace(like).stack(
        [then_moved(none, pose, grid) for pose in relative_to(motion.poses, 0)[first:]]
    )
