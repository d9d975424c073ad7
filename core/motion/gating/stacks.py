"""The motion of a stack of stars that came sorted into states."""

from collections.abc import Sequence
from dataclasses import replace

from mocostream.core.arrays import namespace
from mocostream.core.motion.dense.model import Fields
from mocostream.core.motion.gating.extent import slab_profile
from mocostream.core.motion.gating.fitting import SIZES, fitted
from mocostream.core.motion.gating.gating import Gating
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.gating.registration import following
from mocostream.core.samples import ShotArrays
from mocostream.core.shots import ShotKind


def is_stack_of_stars(shots: Sequence[ShotArrays]) -> bool:
    """Tell whether these are several states of a slab, whose faces stay still while tissue moves."""
    first = shots[0]
    return (
        len(shots) > 1 and first.kind is ShotKind.SPOKES and first.k.shape[-1] == 3 and first.maps is not None
    )


def fitted_states(
    shots: Sequence[ShotArrays], guess: Fields, reference: int, stiffness: float, effort: float
) -> GatedMotion:
    """Fit a field for each shot, as `fitted` does for a gated scan."""
    gating, like = Gating.of_states([len(shot.k) for shot in shots], reference), shots[0].k
    motion = replace(GatedMotion.at_first(guess.view, gating, like), slab=slab_profile(shots, guess.view))
    motion = following(motion, list(range(len(shots))), namespace(like).stack(list(guess.backward_mm)))
    return fitted(shots, motion, SIZES[3], stiffness, len(shots), effort)
