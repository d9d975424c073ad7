"""Refinement of dense fields against the k-space samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.motion.dense.estimate import DenseEstimate
from mocostream.core.motion.gating.stacks import fitted_states, is_stack_of_stars
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.motion._fields import fields_of


class RefineFields(Estimator[DenseEstimate]):
    """Fit one smooth field a shot to the k-space samples, together with an image.

    It starts from the fields or poses found before, or from no motion. The fields share the few patterns
    that the shots bear out, and do not fold. Where no field explains a blade, that place counts for less.
    Fat and the echo train are fitted too where blades show them, and poses are kept where they explain all.
    Fields from a registration halve the work, which is nearly finished before the last blade arrives.
    Without them, it gives coarse fields whenever the number of blades has doubled.
    """

    gives = ("fields",)

    effort: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """The fit takes this multiple of the usual number of iterations."""
    stiffness: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """The regularisation of the fields is this multiple of what suits the scan's noise and misfit."""
    reference: Annotated[int | None, Field(ge=0, le=limits.SHOTS)] = None
    """The image takes the geometry of this shot; by default of the first that is not an outlier."""

    def begin(self, first: Shot) -> DenseEstimate:
        return DenseEstimate(first, first.view.grid, self.effort, self.stiffness, self.reference)

    def update(
        self, state: DenseEstimate, shots: Sequence[Shot], guess: Motion, moment: Moment
    ) -> Motion | None:
        is_registered = guess.model is not None or guess.fields is not None
        is_due = moment is Moment.LAST_BUT_ONE or (moment is Moment.DOUBLING and not is_registered)
        if moment is not Moment.END and not (is_due and len(shots) >= 4):
            return None
        if moment is Moment.END and (self.reference or 0) >= len(shots):
            raise Refusal(f"refine_fields.reference is {self.reference}, but there are {len(shots)} shots")
        fields = fields_of(guess, shots[0])
        if is_stack_of_stars(shots):
            if moment is not Moment.END:
                return None
            stack = fitted_states(shots, fields, self.reference or 0, self.stiffness, self.effort)
            return replace(Motion.none(guess.key, len(shots)), reference=self.reference or 0, model=stack)
        fields = fields.start or fields
        state.extend(shots, fields.relative_to(0) if guess.reference else fields, is_registered)
        if moment is Moment.LAST_BUT_ONE:
            state.settle()
            return None
        return Motion(key=guess.key, **vars(state.finish() if moment is Moment.END else state.sketch()))
