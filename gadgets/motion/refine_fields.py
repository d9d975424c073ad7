"""Refinement of dense fields against the k-space samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.motion.dense.fitting import FieldFit
from mocostream.core.motion.gating.stacks import fitted_states, is_stack_of_stars
from mocostream.core.motion.weights import reference_shot
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.motion._fields import fields_of


class RefineFields(Estimator[FieldFit]):
    """Fit one smooth field a shot to the k-space samples, together with an image.

    It starts from the fields or poses found before, or from no motion. The fields share the few patterns
    that the shots bear out, and do not fold. Where no field explains a blade, that place counts for less.
    Refinement advances whenever the number of blades has doubled, so its total work is linear in them,
    and is nearly finished before the last one arrives.
    """

    gives = ("fields",)

    effort: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """The fit takes this multiple of the usual number of iterations."""
    stiffness: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """The regularisation of the fields is this multiple of what suits the scan's noise and misfit."""
    reference: Annotated[int | None, Field(ge=0, le=limits.SHOTS)] = None
    """The image takes the geometry of this shot; by default of the first that is not an outlier."""

    def begin(self, first: Shot) -> FieldFit:
        return FieldFit(first, first.view.grid, self.effort, self.stiffness)

    def update(self, state: FieldFit, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        if moment is not Moment.END and (moment is Moment.ARRIVAL or len(shots) < 4):
            return None
        if moment is Moment.END and (self.reference or 0) >= len(shots):
            raise Refusal(f"refine_fields.reference is {self.reference}, but there are {len(shots)} shots")
        fields = fields_of(guess, shots[0])
        if is_stack_of_stars(shots):
            if moment is not Moment.END:
                return None
            stack = fitted_states(shots, fields, self.reference or 0, self.stiffness, self.effort)
            return replace(Motion.none(guess.key, len(shots)), reference=self.reference or 0, model=stack)
        state.extend(shots, fields.relative_to(0) if guess.reference else fields)
        if moment is Moment.LAST_BUT_ONE:  # The last stage still moves the fields, so recovery must wait.
            state.settle()
            return None
        state.finish() if moment is Moment.END else state.sketch()
        reference = reference_shot(state.weights, self.reference)
        model, poses = state.result(reference)
        gains = None if state.gains is None else np.broadcast_to(state.gains, (len(shots), len(state.gains)))
        return Motion(
            key=guess.key, poses=poses, weights=state.weights, reference=reference, gains=gains, model=model
        )
