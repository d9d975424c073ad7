"""What the gadgets that model the motion of a gated scan share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from mocostream.core.motion.gating.extent import slab_profile
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot


class GatedEstimator(Estimator[None]):
    """It works once the scan has ended, and only if `gate` has found a signal."""

    needs = ("shots", "gating", "maps")

    @abstractmethod
    def improved(self, shots: Sequence[Shot], motion: GatedMotion) -> GatedMotion: ...

    def begin(self, first: Shot) -> None:
        return None

    def update(self, state: None, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        if moment is Moment.END and isinstance(guess.model, GatedMotion) and len(guess.model.patterns):
            motion = replace(guess.model, view=shots[0].view.grid)
            if len(motion.view.shape) == 3 and motion.slab is None:
                motion = replace(motion, slab=slab_profile(shots, motion.view))
            return replace(guess, model=self.improved(shots, motion))
        return None
