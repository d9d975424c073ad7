"""The classic PROPELLER correction."""

from collections.abc import Sequence

import numpy as np

from mocostream.core.motion.rigid.correlation import correlate_discs
from mocostream.core.samples import Samples
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.whole_image import WholeImageMotion


class CorrelateDiscs(WholeImageMotion):
    """Follow Pipe's 1999 method, as a baseline: correlate each blade's central disc with the mean of all.

    Rotations come from the magnitude of k-space and shifts from its complex values. With
    `recover.iterations=0` the image is then gridded, as in that paper.
    """

    needs = ("combined blades",)

    def estimate(self, shots: Sequence[Shot]) -> Motion:
        blades = [shot.geometry("correlate_discs") for shot in shots]
        angles = np.array([blade.angle for blade in blades])
        poses = correlate_discs(
            Samples.of(shots, shots[0].view.grid).data[0], angles, blades[0].grid.fov_mm[0]
        )
        return Motion(key=shots[0].key, poses=poses, weights=np.ones(len(shots)))
