"""The classic PROPELLER correction."""

from collections.abc import Sequence

from mocostream.core.rigid.correlation import correlate_discs
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.stack import Stack, blade_of
from mocostream.gadgets.whole_image import WholeImageMotion


class CorrelateDiscs(WholeImageMotion):
    """Pipe's 1999 method, as a baseline: correlate each blade's central disc with the mean of all.

    Rotations come from the magnitude of k-space and shifts from its complex values. Blades are weighted
    by their agreement with the mean. With `recover.iterations=0` the image is gridded, as in that paper.
    """

    needs = ("combined blades",)

    def estimate(self, shots: Sequence[Shot]) -> Motion:
        stack, fov_mm = Stack.of(shots), blade_of(shots[0], "correlate_discs").grid.fov_mm[0]
        poses, weights = correlate_discs(stack.k, stack.data[0], stack.trust, fov_mm)
        return Motion(key=shots[0].key, poses=poses, weights=weights)
