"""What the gadgets for dense fields share."""

from mocostream.core.arrays import namespace
from mocostream.core.motion.dense.encoding import coarser
from mocostream.core.motion.dense.model import Fields
from mocostream.gadgets.messages import Motion, Shot

SIZE = 48
"""The fields of other models get this many pixels along the longest side: more than the finest lattice."""


def fields_of(motion: Motion, first: Shot) -> Fields:
    """Give the estimate's model, or else convert its forward fields or its poses."""
    if isinstance(motion.model, Fields) and motion.fields is None:
        return motion.model
    xp, grid = namespace(first.data), coarser(first.view.grid, SIZE)
    forward = motion.model.fields(grid) if motion.model and motion.fields is None else motion.fields
    if forward is None:
        return Fields.of_poses(motion.poses, grid, xp)
    return Fields.of_forward(xp.asarray(forward, "float32"), grid)
